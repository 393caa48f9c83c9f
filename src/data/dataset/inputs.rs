//! Reads the unlabelled inputs of `exp predict`: image files and folders, tables, arrays and texts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::expected::Expected;
use super::normalize::Normalizer;
use super::registry::DatasetRegistry;
use crate::data::errors::{malformed, quoted};
use crate::data::files::{self, NamedFile};
use crate::data::formats::images::MAX_PIXELS;
use crate::data::formats::tables::{self, Rows, TableEncoder};
use crate::data::formats::text::{TextTokenizer, Tokenizer};
use crate::data::formats::{Inputs, Labels, ReadContext, Strings, Values, arrays, images, scale};
use crate::data::split::samples::{SampleStorage, Samples};
use crate::data::transform::{self, Picture};
use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source, Span};
use crate::spec::{DataFile, DataSource, Located, PerHead, Shape, TextEncoding, Transform};

/// An input is one sample to predict for, with the name that the output shows for it.
pub struct Input {
    pub name: String,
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
    Array(Arc<Samples>, usize),
    Unreadable(String),
}

/// An input reader decodes, transforms and normalises inputs, which makes samples of them for a trained model.
pub struct InputReader<'a> {
    expected: Expected<'a>,
    steps: Vec<Transform>,
    normalizer: Normalizer,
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
        && (word.contains(char::is_whitespace) || !has_ending(word, &["txt", "csv", "tsv", "parquet"]))
}

fn obtain(reader: &ReadContext, word: &str) -> Result<NamedFile> {
    let source = Source::new("input", word, Origin::Flag);
    let file = reader.obtain(&Located::new(DataFile::Local(word.into()), &Span::new(&source, 0..source.text.len())));
    file.map_err(|error| if error.is_suggestion { error } else { Diagnostic::error(error.code, &error.message) })
}

fn off_scale(file: &NamedFile, reason: String) -> Diagnostic {
    Diagnostic::error(Code::DataMismatch, format!("{} cannot be taken: {reason}", file.display()))
}

fn unreadable(reason: String) -> Input {
    Input { name: String::new(), location: InputLocation::Unreadable(reason) }
}

/// Replaces the help of a table's error, which advises arguments for a source that a command line has no place for.
fn with_help_for_predict(error: Diagnostic) -> Diagnostic {
    if error.is_suggestion || error.code == Code::DataMismatch {
        return error;
    }
    error.help(
        "this model takes tables: CSV with a header, dates such as 2024-01-31 and numbers such as 1234.5, or Parquet",
    )
}

fn rows(shape: Shape, store: SampleStorage, names: impl Iterator<Item = String>) -> Vec<Input> {
    let labels = PerHead::All(Labels::Classes(Vec::new()));
    let samples = Arc::new(Samples::new(shape, store, labels, Default::default()));
    let input = |(name, row)| Input { name, location: InputLocation::Array(Arc::clone(&samples), row) };
    names.zip(0..).map(input).collect()
}

impl DatasetRegistry<'_> {
    /// Returns the inputs that the `words` name, in order, with warnings about them.
    pub fn inputs(&self, expected: &Expected, words: &InputArguments) -> Result<(Vec<Input>, Vec<Diagnostic>)> {
        self.reading(expected, |reader| expected.inputs(reader, words))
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

    fn inputs(&self, reader: &ReadContext, words: &InputArguments) -> Result<(Vec<Input>, Vec<Diagnostic>)> {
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
        let of_one = |word: &String| match (&encoder, text_encoder) {
            (_, Some(text_encoder)) if are_texts || is_a_text(word) || has_ending(word, &["txt"]) => {
                let whole = if are_texts || is_a_text(word) {
                    word.replace('\n', " ")
                } else {
                    files::text::read(&obtain(reader, word)?, self.encoding(words))?
                };
                let texts = Strings::from_iter(whole.lines().map(tables::clean).filter(|line| !line.is_empty()));
                let (token_cache, context) = (Default::default(), self.input.elements());
                if texts.len() == 0 {
                    return Ok(vec![unreadable(format!("{} has no text", quoted(word)))]);
                }
                let lengths = text_encoder.lengths(&texts, &token_cache)?;
                if let Some(cut) = lengths.into_iter().position(|length| length > context) {
                    let message = format!("a text is cut to the model's context of {context}");
                    let first = format!("the first is {}", quoted(texts.get(cut)));
                    remarks.push(Diagnostic::warning(Code::PassedOver, message).note(first));
                }
                let padded = text_encoder.padded(&texts, &token_cache)?;
                let store = SampleStorage::Rows(Rows::of_texts(padded, texts.len(), context));
                Ok(rows(self.input, store, texts.iter().map(String::from)))
            }
            (Some(encoder), _) => {
                let (file, mut text) = (obtain(reader, word)?, None);
                if !tables::is_parquet(&file).map_err(with_help_for_predict)? {
                    let bytes = files::text::read_undecoded(&file).map_err(with_help_for_predict)?;
                    // An error in the encoding keeps its help, which names the flag.
                    text = Some(files::text::decode_file(&file, bytes, self.encoding(words))?);
                }
                self.table(&file, text.as_deref(), encoder, &mut remarks).map_err(with_help_for_predict)
            }
            _ if matches!(self.input, Shape::Image { .. }) && !has_ending(word, &["npy", "npz"]) => {
                let file = obtain(reader, word)?;
                self.check_scale(None).map_err(|reason| off_scale(&file, reason))?;
                image_inputs(&file)
            }
            _ => self.array(reader, &obtain(reader, word)?),
        };
        let all = words.all.iter().map(of_one).collect::<Result<Vec<_>>>()?;
        Ok((all.into_iter().flatten().collect(), remarks))
    }

    fn table(
        &self,
        file: &NamedFile,
        text: Option<&str>,
        encoder: &TableEncoder,
        remarks: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Input>> {
        let DataSource::Table { label, options, .. } = &*self.data.dataset.train else {
            unreachable!("it has an encoder")
        };
        let labels = Vec::from_iter(label.values().flatten());

        let (table, left_out) = tables::unlabelled(file, text, &encoder.columns()[0], &labels, options)?;
        let errors = encoder.errors(&table)?;
        remarks.extend(encoder.losses(&table)?);
        let names = table.lines.iter().map(|line| format!("{}:{line}", file.display()));
        let mut all = rows(self.input, SampleStorage::Rows(encoder.encode(&table)?), names);
        errors.into_iter().for_each(|(row, reason)| all[row] = unreadable(reason));
        all.extend(left_out.into_iter().map(unreadable));
        Ok(all)
    }

    fn array(&self, reader: &ReadContext, file: &NamedFile) -> Result<Vec<Input>> {
        let contents = arrays::npy::read(reader, &Located::new(DataFile::Local(file.value.clone()), &file.span), None)?;
        let Inputs::Array(array) = &contents.inputs else { unreachable!("NumPy has arrays") };
        let (loaded, names) =
            (array.values()?, (0..contents.len()).map(|index| format!("{}[{index}]", file.display())));
        let vocabulary = self.input.vocabulary();
        let fits = match (array.shape, self.input) {
            (Shape::Image { channels, .. }, Shape::Image { channels: theirs, .. }) => channels == theirs,
            (own, theirs) => own.dims() == theirs.dims(),
        };
        let is_sound = |&value: &f32| {
            !value.is_nan() && vocabulary.is_none_or(|all| value.fract() == 0.0 && (0.0..all as f32).contains(&value))
        };
        if !fits {
            return Err(malformed(file, format!("has samples of {}, but the model takes {}", array.shape, self.input)));
        } else if let Values::Floats(values) = &loaded.values
            && let Some(at) = values.iter().position(|value| !is_sound(value))
        {
            let sample = at / array.shape.elements();
            return Err(malformed(file, format!("has the value {} at index {sample}", values[at])));
        }
        self.check_scale(loaded.range).map_err(|reason| off_scale(file, reason))?;
        Ok(rows(array.shape, SampleStorage::Array(loaded, Vec::new()), names))
    }

    fn prompts(&self, reader: &ReadContext, words: &InputArguments) -> Result<(TextTokenizer, Vec<String>)> {
        let tokenizer = match (&*self.data.dataset.train, self.characters()) {
            (DataSource::Text { tokenizer: Some(file), .. }, _) => {
                TextTokenizer::Tokens(Tokenizer::read(reader, file)?.within(self.input)?.into())
            }
            (_, Some(characters)) => TextTokenizer::Characters(characters),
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

fn image_inputs(file: &NamedFile) -> Result<Vec<Input>> {
    let paths = match file.is_dir() {
        true => Vec::from_iter(images::walk(file)?.images.iter().map(|name| file.join(name))),
        false => vec![file.value.clone()],
    };
    if paths.is_empty() {
        return Err(malformed(file, "has no images"));
    }
    let input = |path: PathBuf| Input { name: path.display().to_string(), location: InputLocation::File(path) };
    Ok(paths.into_iter().map(input).collect())
}

impl<'a> InputReader<'a> {
    pub fn new(expected: Expected<'a>) -> Self {
        let dataset = &expected.data.dataset;
        let steps = [dataset.transform.steps(), dataset.eval_transform.steps()].concat();
        Self { expected, steps, normalizer: expected.normalizer() }
    }

    /// Writes the sample of one input. An error is a whole sentence.
    pub fn write(&self, input: &Input, to: &mut [f32]) -> Result<(), String> {
        let (shape, name) = (self.expected.input, &input.name);
        let mut picture = match &input.location {
            InputLocation::Unreadable(reason) => return Err(reason.clone()),
            InputLocation::Array(samples, row) => samples.picture(*row)?,
            InputLocation::File(path) => {
                let image = images::open(path, self.expected.data.dataset.pixel_range)
                    .map_err(|reason| format!("{name} {reason}"))?;
                Picture::Bytes(image.with_channels(shape.channels()))
            }
        };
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
        Ok(())
    }
}
