//! Reads the unlabelled inputs of `exp predict`: images, sounds, tables, arrays and texts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::expected::Expected;
use super::normalize::Normalizer;
use super::registry::DatasetRegistry;
use super::storage::ImageDatasets;
use crate::data::errors::{malformed, quoted};
use crate::data::files::{self, NamedFile};
use crate::data::formats::audio::ClipReader;
use crate::data::formats::images::{MAX_PIXELS, Medium, pictures};
use crate::data::formats::tables::{self, EmbeddedImages, Rows, Table, TableEncoder, series};
use crate::data::formats::text::{TextEncoder, TextTokenizer, Tokenizer};
use crate::data::formats::{Inputs, ReadContext, SeriesColumns, Strings, arrays, images, scale};
use crate::data::split::samples::{SampleStorage, Samples};
use crate::data::transform::{self, Image, Picture};
use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source, Span};
use crate::spec::{
    Clip, DataFile, DataSource, InputColumns, Located, NamedInput, PerHead, Shape, Task, TextEncoding, Transform,
};

/// An input is one sample to predict for, with the name that the output shows for it.
pub struct Input {
    pub name: String,
    /// For a model that tags them, these are its words, each with the position of its first token.
    pub words: Vec<(String, Option<usize>)>,
    location: InputLocation,
}

/// These are the inputs to predict for, as the command line has them.
pub struct InputArguments<'a> {
    pub all: &'a [String],
    /// If this is set, every argument is a text, and none names a file.
    pub are_texts: bool,
    /// The files have this encoding, in place of that of the training data.
    pub encoding: Option<TextEncoding>,
}

enum InputLocation {
    File(PathBuf),
    /// An image at this offset of a file, and of this length.
    Embedded(PathBuf, (u64, u64)),
    Sound(PathBuf),
    Array(Arc<Samples>, usize),
    Unreadable(String),
}

/// An input reader decodes, transforms and normalises inputs, which makes samples of them for a trained model.
pub struct InputReader<'a> {
    expected: Expected<'a>,
    steps: Vec<Transform>,
    normalizer: Normalizer,
    clip_reader: Option<ClipReader>,
}

fn has_ending(word: &str, endings: &[&str]) -> bool {
    let word = word.to_lowercase();
    endings
        .iter()
        .any(|ending| word.trim_end_matches(".gz").strip_suffix(ending).is_some_and(|rest| rest.ends_with('.')))
}

/// A word that names no file is a text, unless it looks like a file's name.
fn is_a_text(word: &str) -> bool {
    word != "-"
        && !Path::new(word).is_file()
        && (word.contains(char::is_whitespace)
            || !has_ending(word, &["txt", "csv", "tsv", "parquet", "jsonl", "json", "xlsx", "xls", "ods", "conll"]))
}

fn obtain(reader: &ReadContext, word: &str) -> Result<NamedFile> {
    let source = Source::new("input", word, Origin::Flag);
    let file = reader.obtain(&Located::new(DataFile::Local(word.into()), &Span::new(&source, 0..source.text.len())));
    file.map_err(|error| if error.is_suggestion { error } else { Diagnostic::error(error.code, &error.message) })
}

fn off_scale(file: &NamedFile, reason: String) -> Diagnostic {
    Diagnostic::error(Code::DataMismatch, format!("{} cannot be taken: {reason}", file.display()))
}

impl Input {
    fn new(name: String, location: InputLocation) -> Self {
        Self { name, words: Vec::new(), location }
    }

    /// Returns the path of an image.
    pub fn path(&self) -> Option<&Path> {
        if let InputLocation::File(path) = &self.location { Some(path) } else { None }
    }
}

fn unreadable(reason: String) -> Input {
    Input::new(String::new(), InputLocation::Unreadable(reason))
}

/// Replaces the help of a table's error, which advises arguments for a source that a command line has no place for.
fn with_help_for_predict(error: Diagnostic) -> Diagnostic {
    if error.is_suggestion || error.code == Code::DataMismatch {
        return error;
    }
    error.help(
        "this model takes tables: CSV with a header, dates such as 2024-01-31 and numbers such as 1234.5; or Parquet, JSON Lines or a workbook",
    )
}

fn rows(shape: Shape, store: SampleStorage, names: impl Iterator<Item = String>) -> Vec<Input> {
    let samples = Arc::new(Samples::unlabelled(shape, store));
    names.zip(0..).map(|(name, row)| Input::new(name, InputLocation::Array(Arc::clone(&samples), row))).collect()
}

impl DatasetRegistry<'_> {
    /// Returns the inputs that the `words` name, in order, with warnings about them.
    pub fn inputs(&self, expected: &Expected, words: &InputArguments) -> Result<(Vec<Input>, Vec<Diagnostic>)> {
        self.reading(expected, |reader| expected.inputs(reader, &self.image_datasets, words))
    }

    /// Returns a language model's tokenizer and its prompts: each word, or the text of the file that it names.
    pub fn prompts(&self, expected: &Expected, words: &InputArguments) -> Result<(TextTokenizer, Vec<String>)> {
        self.reading(expected, |reader| expected.prompts(reader, words))
    }
}

impl Expected<'_> {
    fn encoding(&self, words: &InputArguments) -> Option<TextEncoding> {
        words.encoding.or(self.data.dataset.train.encoding())
    }

    fn inputs(
        &self,
        reader: &ReadContext,
        image_datasets: &ImageDatasets,
        words: &InputArguments,
    ) -> Result<(Vec<Input>, Vec<Diagnostic>)> {
        let (are_texts, mut remarks) = (words.are_texts, Vec::new());
        let recall = |options| TableEncoder::from_legend(reader, &self.weights.legend, self.input, options);
        let encoder = self.table_options().map(recall).transpose()?;
        let text_encoder = encoder.as_ref().and_then(TableEncoder::text_encoder);
        if are_texts && text_encoder.is_none() {
            let message = format!("`--text` is for a model of texts, and this one takes {}", self.input.kind());
            return Err(Diagnostic::error(Code::DataMismatch, message));
        }
        if words.encoding.is_some() && encoder.is_none() {
            let message =
                format!("`--encoding` is for a model of tables or texts, and this one takes {}", self.input.kind());
            return Err(Diagnostic::error(Code::DataMismatch, message));
        }
        let is_tagged = self.data.description.targets.values().any(|target| target.task == Task::Tag);
        let of_one = |word: &String| match (&encoder, text_encoder) {
            (_, Some(text_encoder)) if are_texts || is_a_text(word) || has_ending(word, &["txt"]) => {
                let whole = if are_texts || is_a_text(word) {
                    word.replace('\n', " ")
                } else {
                    files::text::read(&obtain(reader, word)?, self.encoding(words))?
                };
                let texts = Strings::from_iter(whole.lines().map(tables::clean).filter(|line| !line.is_empty()));
                if texts.len() == 0 {
                    return Ok(vec![unreadable(format!("{} has no text", quoted(word)))]);
                }
                self.texts(&texts, text_encoder, is_tagged, &mut remarks)
            }
            (Some(encoder), _) => {
                let (file, mut text) = (obtain(reader, word)?, None);
                if tables::binary_format(&file).map_err(with_help_for_predict)?.is_none() {
                    let bytes = files::text::read_undecoded(&file).map_err(with_help_for_predict)?;
                    // An error in the encoding keeps its help, which names the flag.
                    text = Some(files::text::decode_file(&file, bytes, self.encoding(words))?);
                }
                let (table, left_out) = self.table(&file, text.as_deref(), encoder).map_err(with_help_for_predict)?;
                let all = match (text_encoder.filter(|_| is_tagged), &reader.options.series) {
                    (Some(own), _) => self.texts(&table.column(&encoder.columns()[0])?.cells, own, true, &mut remarks),
                    (_, Some(series)) => self.latest_windows(image_datasets, table, series, encoder, &mut remarks),
                    _ => self
                        .rows_of(reader, image_datasets, table, encoder, &mut remarks)
                        .map_err(with_help_for_predict),
                };
                Ok(all?.into_iter().chain(left_out.into_iter().map(unreadable)).collect())
            }
            _ if let DataSource::Audio { clip, .. } = *self.data.dataset.train => {
                let all = files_in(&obtain(reader, word)?, Medium::Sound, InputLocation::Sound)?;
                let waves = ClipReader::new(Clip { log_mel: None, ..clip });
                let is_cut = |input: &&Input| matches!(&input.location, InputLocation::Sound(path) if matches!(waves.read(path), Ok((_, true))));
                remarks.extend(all.iter().find(is_cut).map(|first| {
                    let message = format!("a sound is cut to the model's {} s", clip.samples as f64 / clip.rate as f64);
                    Diagnostic::warning(Code::PassedOver, message).note(format!("the first is {}", first.name))
                }));
                Ok(all)
            }
            _ if matches!(self.input, Shape::Image { .. }) && !has_ending(word, &["npy", "npz"]) => {
                let file = obtain(reader, word)?;
                self.check_scale(None).map_err(|reason| off_scale(&file, reason))?;
                if !has_ending(word, &["parquet"]) {
                    return files_in(&file, Medium::Image, InputLocation::File);
                }
                let EmbeddedImages { path, extents } = tables::unlabelled_images(reader, &file)?;
                let input =
                    |(extent, row)| Input::new(format!("{word}:{row}"), InputLocation::Embedded(path.clone(), extent));
                Ok(extents.into_iter().zip(1usize..).map(input).collect())
            }
            _ => self.array(reader, &obtain(reader, word)?),
        };
        let all = words.all.iter().map(of_one).collect::<Result<Vec<_>>>()?;
        Ok((all.into_iter().flatten().collect(), remarks))
    }

    fn texts(
        &self,
        texts: &Strings,
        encoder: &TextEncoder,
        is_tagged: bool,
        remarks: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Input>> {
        let (token_cache, context) = (Default::default(), self.input.elements());
        let lengths = encoder.lengths(texts, &token_cache)?;
        if let Some(cut) = lengths.iter().position(|&length| length > context).filter(|_| !is_tagged) {
            let message = format!("a text is cut to the model's context of {context}");
            let first = format!("the first is {}", quoted(texts.get(cut)));
            remarks.push(Diagnostic::warning(Code::PassedOver, message).note(first));
        }
        let store = SampleStorage::Rows(Rows::of_texts(encoder.padded(texts, &token_cache)?, texts.len(), context));
        let mut all = rows(self.input, store, texts.iter().map(String::from));
        for ((input, text), length) in all.iter_mut().zip(texts.iter()).zip(lengths).filter(|_| is_tagged) {
            input.words = text.split_whitespace().map(String::from).zip(encoder.word_starts(text)?).collect();
            if length > context {
                *input =
                    unreadable(format!("{} has {length} tokens, but the model tags {context} at most", quoted(text)));
            }
        }
        Ok(all)
    }

    /// Also returns what is wrong with each row that is left out.
    fn table(&self, file: &NamedFile, text: Option<&str>, encoder: &TableEncoder) -> Result<(Table, Vec<String>)> {
        let DataSource::Table { format, label, options, .. } = &*self.data.dataset.train else {
            unreachable!("it has an encoder")
        };
        tables::unlabelled(
            file,
            text,
            *format,
            &encoder.columns()[0],
            &Vec::from_iter(label.values().flatten()),
            options,
        )
    }

    fn rows_of(
        &self,
        reader: &ReadContext,
        image_datasets: &ImageDatasets,
        mut table: Table,
        encoder: &TableEncoder,
        remarks: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Input>> {
        let (dataset, mut folders) = (&self.data.dataset, Vec::new());
        for (column, folder) in &reader.options.pictures {
            // New pictures lie beside their table as the old ones did beside theirs.
            let name = if let DataFile::Local(path) | DataFile::Installed(path) = &folder.value {
                path.file_name()
            } else {
                None
            };
            let beside = name.map(|name| table.file.with_file_name(name)).filter(|path| path.is_dir());
            let folder = beside
                .map_or_else(|| images::obtain_folder(reader, folder), |path| Ok(Located::new(path, &folder.span)))?;
            folders.push((column.as_str(), folder));
        }
        let found = pictures::find(reader, &table, &folders)?;
        if found.kept.is_empty() {
            return Ok(found.errors.into_iter().map(unreadable).collect());
        }
        table.select_rows(&found.kept);
        let images =
            dataset.named_inputs().iter().zip(encoder.inputs()).filter_map(|((_, columns), input)| match columns {
                InputColumns::Pictures { transform, .. } => Some((transform, input.shape)),
                _ => None,
            });
        for (image_index, (transform, shape)) in found.columns.iter().zip(images) {
            pictures::shape(&[image_index], transform, Some(shape), &table.file.span)?;
        }
        let errors = encoder.errors(&table)?;
        remarks.extend(encoder.losses(&table)?);
        let (shape, store) = image_datasets.of_table(dataset, encoder, &table, &found.columns)?;
        let mut samples = Samples::unlabelled(shape, store);
        samples.inputs = encoder.inputs();
        let (samples, file) = (Arc::new(samples), table.file.display());
        let input = |(row, line)| Input::new(format!("{file}:{line}"), InputLocation::Array(Arc::clone(&samples), row));
        let mut all = Vec::from_iter(table.lines.iter().enumerate().map(input));
        errors.into_iter().for_each(|(row, reason)| all[row] = unreadable(reason));
        Ok(all.into_iter().chain(found.errors.into_iter().map(unreadable)).collect())
    }

    /// Returns the latest window of each series, whose forecast is of what follows the table.
    fn latest_windows(
        &self,
        image_datasets: &ImageDatasets,
        mut table: Table,
        columns: &SeriesColumns,
        encoder: &TableEncoder,
        remarks: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Input>> {
        let DataSource::Table { label, .. } = &*self.data.dataset.train else { unreachable!("it has an encoder") };
        // As in training, a row without its label is no part of a series. Such rows often stand for the future.
        let features = encoder.columns();
        let labels =
            label.values().flatten().filter(|name| features.iter().any(|own| tables::fold(own) == tables::fold(name)));
        let labels = labels.map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
        let is_labelled = |&row: &usize| labels.iter().all(|column| !table.is_missing(column.cells.get(row), true));
        let labelled = Vec::from_iter((0..table.len()).filter(is_labelled));
        if labelled.is_empty() {
            return Err(malformed(&table.file, "has no row with a label, which a window needs of its past"));
        }
        table.select_rows(&labelled);
        let (stretches, _) = series::arrange(&mut table, columns, self.step(), remarks)?;
        let errors = encoder.errors(&table)?;
        remarks.extend(encoder.losses(&table)?);
        let (shape, store) = image_datasets.of_table(&self.data.dataset, encoder, &table, &[])?;
        let (samples, past) = (Arc::new(Samples::unlabelled(shape, store)), columns.window.past);
        let (name_of, times) = (series::names(&table, columns)?, &table.column(&columns.time)?.cells);
        let input = |last: usize| {
            let name = format!("{} after {}", table.file.display(), times.get(last));
            let name = if columns.group.is_some() { format!("{} in {name}", name_of(last)) } else { name };
            match (last + 1 - stretches[last] as usize, errors.range((last + 1).saturating_sub(past)..=last).next()) {
                (rows, _) if rows < past => {
                    unreadable(format!("a forecast for {name} needs {past} rows without a gap, and has {rows}"))
                }
                (_, Some((_, reason))) => unreadable(reason.clone()),
                _ => Input::new(name, InputLocation::Array(Arc::clone(&samples), last + 1)),
            }
        };
        Ok((0..table.len())
            .filter(|&row| row + 1 == table.len() || name_of(row) != name_of(row + 1))
            .map(input)
            .collect())
    }

    fn array(&self, reader: &ReadContext, file: &NamedFile) -> Result<Vec<Input>> {
        let (whole, named) =
            (Located::new(DataFile::Local(file.value.clone()), &file.span), &self.data.description.inputs);
        let part = |input: &NamedInput| {
            let inside = DataFile::Inside { archive: whole.value.clone().into(), path: input.name.clone() };
            (input.name.clone(), Located::new(inside, &file.span))
        };
        let parts = if named.is_empty() {
            PerHead::All(whole.clone())
        } else {
            PerHead::Each(named.iter().map(part).collect())
        };
        let contents = arrays::npy::read(reader, &parts, None, false)?;
        let Inputs::Array(array) = &contents.inputs else { unreachable!("NumPy has arrays") };
        let (loaded, names) =
            (array.values()?, (0..contents.len()).map(|index| format!("{}[{index}]", file.display())));
        let vocabulary = self.input.vocabulary();
        let fits = match (array.shape, self.input) {
            (Shape::Image { channels, .. }, Shape::Image { channels: theirs, .. }) => channels == theirs,
            (own, theirs) => own.dims() == theirs.dims() && array.inputs == *named,
        };
        let is_sound = |&value: &f32| {
            !value.is_nan() && vocabulary.is_none_or(|all| value.fract() == 0.0 && (0.0..all as f32).contains(&value))
        };
        if !fits {
            return Err(malformed(file, format!("has samples of {}, but the model takes {}", array.shape, self.input)));
        } else if let Some((sample, value)) =
            loaded.values.first_refused(array.shape.elements(), |value| !is_sound(&value))
        {
            return Err(malformed(file, format!("has the value {value} at index {sample}")));
        }
        self.check_scale(loaded.range).map_err(|reason| off_scale(file, reason))?;
        Ok(rows(array.shape, SampleStorage::Array(loaded, Vec::new()), names))
    }

    fn prompts(&self, reader: &ReadContext, words: &InputArguments) -> Result<(TextTokenizer, Vec<String>)> {
        let tokenizer = match (&*self.data.dataset.train, self.characters()) {
            (DataSource::Text { tokenizer: Some(file), .. } | DataSource::Dialogues { tokenizer: file, .. }, _) => {
                TextTokenizer::Tokens(Tokenizer::read(reader, file)?.within(self.input)?.into())
            }
            (_, Some(characters)) => TextTokenizer::Characters(characters),
            (&DataSource::Tokens { vocabulary, .. }, _) => TextTokenizer::Ids(vocabulary),
            _ => {
                let message = "this model was not trained on text, so its tokens stand for nothing";
                return Err(Diagnostic::error(Code::DataMismatch, message));
            }
        };
        let prompt = |word: &String| {
            if words.are_texts || is_a_text(word) {
                Ok(word.clone())
            } else {
                files::text::read(&obtain(reader, word)?, self.encoding(words))
            }
        };
        Ok((tokenizer, words.all.iter().map(prompt).collect::<Result<_>>()?))
    }
}

/// Lists one file, or all of this `medium` in a folder.
fn files_in(file: &NamedFile, medium: Medium, location: fn(PathBuf) -> InputLocation) -> Result<Vec<Input>> {
    let paths = match file.is_dir() {
        true => Vec::from_iter(images::walk(file, medium)?.images.iter().map(|name| file.join(name))),
        false => vec![file.value.clone()],
    };
    if paths.is_empty() {
        return Err(malformed(file, format!("has no {}s", medium.noun())));
    }
    Ok(paths.into_iter().map(|path| Input::new(path.display().to_string(), location(path))).collect())
}

impl<'a> InputReader<'a> {
    pub fn new(expected: Expected<'a>) -> Self {
        let dataset = &expected.data.dataset;
        let steps = [dataset.transform.steps(), dataset.eval_transform.steps()].concat();
        let clip_reader =
            if let DataSource::Audio { clip, .. } = *dataset.train { Some(ClipReader::new(clip)) } else { None };
        Self { expected, steps, normalizer: expected.normalizer(), clip_reader }
    }

    /// Writes the sample of one input, and returns the height and the width of the area that it shows. An error is a
    /// whole sentence.
    pub fn write(&self, input: &Input, to: &mut [f32]) -> Result<[usize; 2], String> {
        let (shape, name) = (self.expected.input, &input.name);
        let mut picture = match &input.location {
            InputLocation::Unreadable(reason) => return Err(reason.clone()),
            InputLocation::Array(samples, row) => samples.picture(*row)?,
            InputLocation::Sound(path) => {
                let read = self.clip_reader.as_ref().expect("it takes sounds").read(path);
                let (values, _) = read.map_err(|reason| format!("{name} {reason}"))?;
                Picture::Floats(Image { height: shape.positions(), width: 1, channels: shape.channels(), values })
            }
            location @ (InputLocation::File(path) | InputLocation::Embedded(path, _)) => {
                let extent = if let InputLocation::Embedded(_, extent) = location { Some(*extent) } else { None };
                let image = images::open(path, extent, self.expected.data.dataset.pixel_range)
                    .map_err(|reason| format!("{name} {reason}"))?;
                Picture::Bytes(image.with_channels(shape.channels()))
            }
        };
        let is_whole = self.steps.iter().all(|step| matches!(step, Transform::Resize(_) | Transform::ResizeShorter(_)));
        let shown = transform::size_after(picture.size(), if is_whole { &[] } else { &self.steps });
        if let Shape::Image { height, width, .. } = shape {
            let mut size = picture.size();
            for step in &self.steps {
                size = step.size_after(size);
                if size[0].saturating_mul(size[1]) > MAX_PIXELS {
                    return Err(format!("{name} is so narrow that it would be resized beyond {MAX_PIXELS} pixels"));
                }
            }
            picture = transform::fixed(picture, &self.steps);
            let [own_height, own_width] = picture.size();
            if [own_height, own_width] != [height, width] {
                return Err(format!(
                    "{name} ends up as {own_height}×{own_width}, but the model takes {height}×{width}, and training stretched no image; \
                     save it in that size, or give the dataset `transform = {}` and train again",
                    Transform::steps_to([height, width])
                ));
            }
        }
        match picture {
            Picture::Bytes(image) => scale(&image.values, to),
            Picture::Floats(image) => to.copy_from_slice(&image.values),
        }
        self.normalizer.apply(to);
        Ok(shown)
    }
}
