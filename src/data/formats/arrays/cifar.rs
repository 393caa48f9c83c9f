//! Reads CIFAR-10 and CIFAR-100, in the binary and the Python release: batch files, a folder of them, or an archive.
//!
//! A binary record is a label, or a coarse and a fine one, and then the red, green and blue planes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::pickle::Pickle;
use crate::data::errors::{malformed, unreadable};
use crate::data::files::{self, NamedFile, archive};
use crate::data::formats::{Array, Contents, LabelForm, RawLabels, ReadContext, Values};
use crate::diagnostic::{Diagnostic, Result};
use crate::spec::{DataFile, DataSource, Located, PerHead};

const PIXELS: usize = 3 * 32 * 32;
const MOST_CLASSES: f64 = 256.0;
const NAME_FILES: [&str; 4] = ["batches.meta.txt", "fine_label_names.txt", "batches.meta", "meta"];

#[derive(Default)]
struct CifarBatches {
    planes: Vec<u8>,
    labels: Vec<u32>,
    names: Vec<String>,
}

impl CifarBatches {
    fn add(&mut self, file: &NamedFile, bytes: &[u8]) -> Result<()> {
        // No label of either set is as large as the byte that a pickle starts with.
        let added = if bytes.first() == Some(&0x80) { self.add_pickle(bytes) } else { self.add_records(file, bytes) };
        added.map_err(|reason| malformed(file, reason))
    }

    fn add_records(&mut self, path: &Path, bytes: &[u8]) -> Result<(), String> {
        let fits = |labels: &usize| {
            let most = if *labels == 1 { 10 } else { 100 };
            bytes.len().is_multiple_of(labels + PIXELS)
                && bytes.iter().skip(labels - 1).step_by(labels + PIXELS).all(|&label| label < most)
        };
        let labels = if name_of(path).contains("batch") { [1, 2] } else { [2, 1] }.into_iter().find(fits);
        let labels = labels.filter(|_| !bytes.is_empty()).ok_or_else(|| {
            format!("is cut short, or is no batch of CIFAR: its {} bytes are not records of 3073 or 3074 with a label first", bytes.len())
        })?;
        for record in bytes.chunks_exact(labels + PIXELS) {
            self.labels.push(record[labels - 1].into());
            self.planes.extend_from_slice(&record[labels..]);
        }
        Ok(())
    }

    fn add_pickle(&mut self, bytes: &[u8]) -> Result<(), String> {
        let pickle = Pickle::parse(bytes)?;
        let data = pickle.get(&["data"]).and_then(|data| pickle.array(data));
        let data = data.filter(|(element, dims, _)| element.is_byte() && matches!(dims[..], [(1..), PIXELS]));
        let (_, dims, planes) = data.ok_or("has no `data` with a row of 3072 bytes for each image")?;
        let labels = pickle.get(&["labels", "fine_labels"]).and_then(|labels| pickle.numbers(labels));
        let labels = labels
            .filter(|labels| labels.iter().all(|label| label.fract() == 0.0 && (0.0..MOST_CLASSES).contains(label)));
        let labels = labels.ok_or("has no `labels` or `fine_labels` that count from 0")?;
        if labels.len() != dims[0] {
            return Err(format!("has {} images, but {} labels", dims[0], labels.len()));
        }
        self.labels.extend(labels.into_iter().map(|label| label as u32));
        self.planes.extend_from_slice(&planes);
        Ok(())
    }

    fn name_classes(&mut self, file: &NamedFile, bytes: &[u8]) -> Result<()> {
        self.names = if bytes.first() == Some(&0x80) {
            let pickle = Pickle::parse(bytes).map_err(|reason| malformed(file, reason))?;
            let names = pickle.get(&["label_names", "fine_label_names"]).and_then(|names| pickle.texts(names));
            names.ok_or_else(|| malformed(file, "has no names of classes"))?
        } else {
            let text = String::from_utf8_lossy(bytes);
            text.lines().map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect()
        };
        Ok(())
    }

    /// Adds the batches of one split from a folder or an archive, which may hold both releases.
    fn add_split(&mut self, whole: &NamedFile, test: bool) -> Result<()> {
        let mut found = BTreeMap::new();
        let is_wanted = |path: &Path| number(path, test).is_some() || NAME_FILES.contains(&&*name_of(path));
        if whole.is_dir() {
            let below = |folder: &PathBuf| {
                files::names_in(folder).into_iter().map(|name| folder.join(name)).collect::<Vec<_>>()
            };
            let levels =
                std::iter::successors(Some(below(whole)), |paths| Some(paths.iter().flat_map(below).collect()));
            let paths: Vec<_> = levels.take(3).flatten().collect();
            let first = paths.iter().find(|path| path.is_file() && number(path, test).is_some());
            let Some(first) = first else {
                let packed =
                    paths.iter().find(|path| name_of(path).starts_with("cifar-") && archive::kind(path).is_some());
                return packed.map_or(Err(no_batches(whole, test)), |path| {
                    self.add_split(&Located::new(path.clone(), &whole.span), test)
                });
            };
            for path in paths.iter().filter(|path| path.parent() == first.parent() && path.is_file() && is_wanted(path))
            {
                found.insert(path.clone(), read(&Located::new(path.clone(), &whole.span))?);
            }
        } else {
            archive::each_file(whole, |name, bytes| {
                if is_wanted(Path::new(name)) {
                    found.insert(whole.join(name), files::read_all(bytes).map_err(|error| unreadable(whole, &error))?);
                }
                Ok(())
            })?;
        }

        let first =
            found.keys().find(|path| number(path, test).is_some()).ok_or_else(|| no_batches(whole, test))?.clone();
        let mut batches = BTreeMap::new();
        for (path, bytes) in found.into_iter().filter(|(path, _)| path.parent() == first.parent()) {
            let file = Located::new(path, &whole.span);
            match number(&file, test) {
                Some(number) => _ = batches.insert(number, (file, bytes)),
                None => self.name_classes(&file, &bytes)?,
            }
        }
        let gap = (1..).zip(batches.keys()).find_map(|(expected, &number)| (expected != number).then_some(expected));
        let (count, before) = (batches.len(), self.labels.len());
        batches.into_values().try_for_each(|(file, bytes)| self.add(&file, &bytes))?;
        // CIFAR-10 has five batches of 10,000.
        let is_short =
            name_of(&first).starts_with("data_batch") && count < 5 && self.labels.len() - before == count * 10_000;
        gap.or(is_short.then_some(count + 1))
            .map_or(Ok(()), |gap| Err(malformed(whole, format!("lacks data_batch_{gap}"))))
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Returns the place of a batch in its split, counting from 1.
fn number(path: &Path, test: bool) -> Option<usize> {
    match (name_of(path).trim_end_matches(".bin"), test) {
        ("train", false) | ("test" | "test_batch", true) => Some(1),
        (name, false) => name.strip_prefix("data_batch_")?.parse().ok().filter(|&number| number > 0),
        _ => None,
    }
}

fn no_batches(whole: &NamedFile, test: bool) -> Diagnostic {
    let names = if test { "test_batch or test" } else { "data_batch_1 or train" };
    malformed(whole, format!("has no batch of CIFAR: no file {names}, with or without .bin"))
}

fn read(file: &NamedFile) -> Result<Vec<u8>> {
    files::open(file).and_then(files::read_all).map_err(|error| unreadable(file, &error))
}

pub fn read_all(reader: &ReadContext, all: &[Located<DataFile>], test: bool) -> Result<Contents> {
    let all = all.iter().map(|file| reader.obtain(file)).collect::<Result<Vec<_>>>()?;
    let mut batches = CifarBatches::default();
    for file in &all {
        if file.is_dir() || archive::kind(file).is_some() {
            batches.add_split(file, test)?;
            continue;
        }
        if test && name_of(file).starts_with("data_batch") {
            return Err(malformed(file, "is a training batch, but `test = true` asks for the test split"));
        }
        batches.add(file, &read(file)?)?;
        let mut beside = NAME_FILES.iter().map(|name| Located::new(file.with_file_name(name), &file.span));
        beside.find(|names| names.is_file()).map_or(Ok(()), |names| batches.name_classes(&names, &read(&names)?))?;
    }

    let CifarBatches { planes, labels, names } = batches;
    let form = match labels.iter().find(|&&label| label as usize >= names.len()) {
        _ if names.is_empty() => LabelForm::numbered(labels),
        Some(label) => {
            return Err(malformed(&all[0], format!("has the label {label}, but names only {} classes", names.len())));
        }
        None => LabelForm::named(labels, names),
    };
    let shape = DataSource::CIFAR_SHAPE;
    let array = Array::now(shape, Values::Bytes(super::channels_last(planes, shape, true)));
    Ok(Contents::of_array(array, PerHead::All(RawLabels::at_indices(form, all[0].display(), &all[0].span))))
}
