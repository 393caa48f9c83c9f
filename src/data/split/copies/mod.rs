//! Duplicate detection: what makes two samples equal in each kind of source, and whether equal ones are copies.

mod arrays;
mod chance;
mod rows;

use std::sync::Arc;

use super::groups;
use crate::data::files;
use crate::data::fingerprints::{ArrayFingerprints, Fingerprints, Repeats, pair};
use crate::data::formats::{Contents, Inputs};
use crate::diagnostic::Result;
use crate::spec::{DataFile, DataSource, Dataset, Digest, Duplicates};
use rows::RowKeys;

/// These are the fingerprints of a dataset's sources. The training source settles how they are taken.
pub struct Copies {
    pub repeats: Repeats,
    pub of_sources: [Option<Fingerprints>; 3],
}

impl Copies {
    /// Fingerprints the sources, or returns `None` if it `may_glance` and that is too little. `features` are the
    /// columns that the model gets. `usual` is what equal samples were to a trained model, which settles those that
    /// repeat by chance. Tables are sketched if they `meet_records`.
    pub fn find(
        dataset: &Dataset,
        sources: [Option<(&DataSource, &Contents)>; 3],
        features: &[String],
        usual: Option<Duplicates>,
        may_glance: bool,
        meet_records: bool,
    ) -> Result<Option<Self>> {
        let mut keys = [None, None, None];
        let (mut repeats, mut of_rows) = (Repeats::Copies, None::<RowKeys>);
        for (index, own) in sources.into_iter().enumerate() {
            let Some((source, contents)) = own else { continue };
            let (own, shown) = match &contents.inputs {
                // The labels of noise mean nothing, so there is nothing to leak.
                _ if matches!(source, DataSource::Noise { .. }) => (Fingerprints::default(), Repeats::Separate),
                _ if contents.is_glanced_at() => return Ok(None),
                Inputs::Table(_) if !contents.pictures.is_empty() => {
                    let of_row =
                        |row: usize| contents.pictures.iter().fold(0, |key, own| pair(key, own.facts[row].fingerprint));
                    (Fingerprints::of_keys((0..contents.len()).map(of_row).collect()), Repeats::Copies)
                }
                Inputs::Images(image_index) => {
                    let keys = Arc::from_iter(image_index.facts.iter().map(|facts| facts.fingerprint));
                    let shown =
                        if keys.iter().all(|&key| key == keys[0]) { Repeats::Separate } else { Repeats::Copies };
                    (Fingerprints::of_keys(keys), shown)
                }
                Inputs::Array(array) => match ArrayFingerprints::of(array, may_glance)? {
                    Some(fingerprints) => (fingerprints.fingerprints.clone(), fingerprints.repeats),
                    None => return Ok(None),
                },
                Inputs::Table(table) => match &of_rows {
                    Some(of_rows) => (of_rows.fingerprints(table), repeats),
                    None => {
                        let (chosen, own, shown) = RowKeys::choose(table, features, dataset);
                        of_rows = Some(chosen);
                        (own, shown)
                    }
                },
            };
            repeats = if index == 0 { shown } else { repeats };
            let group = dataset.group.as_ref().filter(|_| dataset.time.is_none());
            let groups = group.map(|group| groups::groups(contents, group)).transpose()?.unwrap_or_default().into();
            let sketch = match (&contents.inputs, &of_rows) {
                (Inputs::Table(table), Some(of_rows)) if meet_records => of_rows.sketch(table),
                _ => Default::default(),
            };
            keys[index] = Some(Fingerprints {
                groups,
                sketch,
                location: location(source),
                are_runs: source.is_running_text(),
                later_rows: dataset.window.as_ref().map_or(0, |window| window.steps - 1),
                ..own
            });
        }
        let repeats = match (repeats, usual) {
            (Repeats::ByChance { .. }, Some(Duplicates::Together)) => Repeats::Copies,
            (Repeats::ByChance { .. }, Some(Duplicates::Independent)) => Repeats::Separate,
            _ => repeats,
        };
        let are_separate = match dataset.duplicates {
            _ if keys.iter().flatten().any(|own| own.keys.is_empty()) => true,
            Some(duplicates) => duplicates == Duplicates::Independent,
            None => repeats == Repeats::Separate,
        };
        Ok(Some(Self { repeats, of_sources: keys.map(|own| Some(Fingerprints { are_separate, ..own? })) }))
    }
}

fn location(source: &DataSource) -> u64 {
    let paths = source.files().into_iter().map(|file| files::find(file).map(|path| files::location(&path)));
    let within = match source {
        DataSource::Cifar { test, .. } => test.to_string(),
        DataSource::Shapes { size, seed, .. } => format!("{size} {seed}"),
        _ => match source.files().first().map(|file| &file.value) {
            Some(DataFile::Inside { path, .. }) => path.clone(),
            _ => String::new(),
        },
    };
    Digest::of(&(Vec::from_iter(paths), within)).start()
}
