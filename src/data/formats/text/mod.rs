//! Reads text as token ids for language modelling. A file becomes runs of tokens; a run's label is the token after it.

mod chunks;
mod text_encoder;
mod tokenizer;
mod words;

use std::collections::BTreeSet;

use unicode_normalization::UnicodeNormalization;

pub use text_encoder::{Padded, TextEncoder, TokenCache};
pub use tokenizer::{TextTokenizer, Tokenizer};
pub use words::{WordSplitting, count_words};

use super::{Array, Contents, LabelForm, RawLabels, ReadContext, Values};
use crate::data::errors::malformed;
use crate::data::files;
use crate::diagnostic::{Result, plural};
use crate::spec::{DataFile, Located, PerHead, Shape, TextEncoding};

pub fn read(
    reader: &ReadContext,
    source: &Located<DataFile>,
    context: usize,
    tokenizer: Option<&Located<DataFile>>,
    encoding: Option<TextEncoding>,
) -> Result<Contents> {
    let file = reader.obtain(source)?;
    let text = files::text::read(&file, encoding)?;
    let tokenizer = tokenizer.map(|file| Tokenizer::read(reader, file)).transpose()?;
    let (ids, vocabulary, characters): (Vec<u32>, _, _) = match &tokenizer {
        Some(tokenizer) => {
            let ids = (reader.pool)().install(|| chunks::ids(&text, &|chunk| tokenizer.ids(chunk, false)))?;
            (ids, tokenizer.vocabulary, Vec::new())
        }
        None => {
            let characters = reader.options.characters.clone().map_or_else(|| characters(reader, source, &text), Ok)?;
            let names = Vec::from_iter(characters.iter().map(char::to_string));
            (TextTokenizer::Characters(characters).ids(&text, file.display())?, names.len(), names)
        }
    };

    let count = ids.len().saturating_sub(1) / context;
    if count == 0 {
        let reason = format!("has {}, but a sample takes {context} and one more", plural(ids.len(), "token"));
        return Err(malformed(&file, reason));
    }
    let next = (1..=count).map(|run| ids[run * context]).collect();
    let next = LabelForm::Numbered { ids: next, classes: vocabulary, names: Vec::new() };
    let values = Values::Floats(ids.into_iter().take(count * context).map(|id| id as f32).collect());
    let mut array = Array::now(Shape::Tokens { count: context, vocabulary }, values);
    (array.vocabulary, array.tokenizer) = (characters, tokenizer);
    Ok(Contents::of_array(array, PerHead::All(RawLabels::at_indices(next, file.display(), &file.span))))
}

/// Returns the sorted characters of all the dataset's texts. `text` is that of `source`.
fn characters(reader: &ReadContext, source: &Located<DataFile>, text: &str) -> Result<Vec<char>> {
    let mut all = BTreeSet::from_iter(text.nfc());
    for (other, encoding) in reader.options.texts.iter().filter(|(other, _)| other != source) {
        all.extend(files::text::read(&reader.obtain(other)?, *encoding)?.nfc());
    }
    Ok(all.into_iter().collect())
}
