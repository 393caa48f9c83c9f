//! Reads text as token ids for language modelling. A file becomes runs of tokens; a run's label is the token after it.

mod chunks;
pub mod dialogues;
mod text_encoder;
mod tokenizer;
mod words;

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

use unicode_normalization::UnicodeNormalization;

pub use text_encoder::{Padded, TextEncoder, TokenCache};
pub use tokenizer::{TextTokenizer, Tokenizer, vocabulary_digest};
pub use words::{WordSplitting, count_words};

use super::{Array, ArrayElement, Contents, LabelForm, LoadedValues, MappedValues, RawLabels, ReadContext, Values};
use crate::data::errors::{self, malformed, unreadable};
use crate::data::files::{self, NamedFile, cache};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::record::Event;
use crate::spec::{DataFile, Digest, Located, PerHead, Shape, TextEncoding};

/// The tokens of files with more bytes than this go to the cache, and are mapped from there.
const CACHED_BYTES: u64 = 4 << 20;

/// The files of one text, with their encoding.
struct TextFiles {
    files: Vec<NamedFile>,
    encoding: Option<TextEncoding>,
}

impl TextFiles {
    fn obtain(reader: &ReadContext, sources: &[Located<DataFile>], encoding: Option<TextEncoding>) -> Result<Self> {
        let each = sources.iter().map(|source| files::obtain_all(source, reader.observer));
        Ok(Self { files: each.collect::<Result<Vec<_>>>()?.concat(), encoding })
    }

    /// Takes out each file that has the bytes of an earlier one, and says so for each.
    fn drop_copies(&mut self) -> Result<Vec<String>> {
        let size = |file: &NamedFile| file.metadata().map_or(0, |metadata| metadata.len());
        let (mut counts, mut firsts, mut copies) = (HashMap::<u64, usize>::new(), HashMap::new(), Vec::new());
        self.files.iter().for_each(|file| *counts.entry(size(file)).or_default() += 1);
        for file in std::mem::take(&mut self.files) {
            if counts.get(&size(&file)) > Some(&1) {
                let hash = || files::open(&file).and_then(files::read_all).map(|bytes| Digest::of_bytes(&bytes));
                let digest = match size(&file) > CACHED_BYTES {
                    true => files::stamp_of(&file).and_then(|stamp| cache::memoized("texts", stamp, hash)),
                    false => hash(),
                };
                match firsts.entry(digest.map_err(|error| unreadable(&file, &error))?) {
                    Entry::Vacant(place) => _ = place.insert(file.display().to_string()),
                    Entry::Occupied(first) => {
                        copies.push(format!("{} equals {}", file.display(), first.get()));
                        continue;
                    }
                }
            }
            self.files.push(file);
        }
        Ok(copies)
    }

    fn is_large(&self) -> bool {
        self.files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>() > CACHED_BYTES
    }

    fn stamp(&self) -> Result<Digest> {
        let each = self.files.iter().map(|file| files::stamp_of(file).map_err(|error| unreadable(file, &error)));
        Ok(Digest::of(&(each.collect::<Result<Vec<_>>>()?, self.encoding.map(|encoding| encoding.name()))))
    }

    fn characters(&self) -> Result<BTreeSet<char>> {
        let find = || {
            let mut all = BTreeSet::new();
            for file in &self.files {
                all.extend(files::text::read(file, self.encoding)?.nfc());
            }
            Ok(all)
        };
        if self.is_large() { cache::memoized("characters", self.stamp()?, find) } else { find() }
    }

    /// Hands `take` the ids of one file after another. A tokenizer's end of text stands between two files.
    fn tokenize(
        &self,
        reader: &ReadContext,
        tokenizer: &TextTokenizer,
        mut take: impl FnMut(&[u32]) -> Result<()>,
    ) -> Result<()> {
        for (done, file) in self.files.iter().enumerate() {
            let text = files::text::read(file, self.encoding)?;
            let TextTokenizer::Tokens(tokenizer) = tokenizer else {
                take(&tokenizer.ids(&text, file.display())?)?;
                continue;
            };
            take(tokenizer.end_of_text().filter(|_| done > 0).as_slice())?;
            take(&(reader.pool)().install(|| chunks::ids(&text, &|chunk| tokenizer.ids(chunk, false)))?)?;
            let (done, total) = (done as u64 + 1, Some(self.files.len() as u64));
            (reader.observer)(Event::Working { what: "tokenising", done, total, counts_bytes: false });
        }
        Ok(())
    }
}

pub fn read(
    reader: &ReadContext,
    sources: &[Located<DataFile>],
    context: usize,
    tokenizer: Option<&Located<DataFile>>,
    encoding: Option<TextEncoding>,
) -> Result<Contents> {
    let mut text = TextFiles::obtain(reader, sources, encoding)?;
    let copies = if reader.options.keeps_copies { Vec::new() } else { text.drop_copies()? };
    let (tokenizer, vocabulary, key) = match tokenizer.map(|file| Tokenizer::read(reader, file)).transpose()? {
        Some(own) => {
            let (vocabulary, key) = (own.vocabulary, Digest::of_bytes(own.json.as_bytes()));
            (TextTokenizer::Tokens(own.into()), vocabulary, key)
        }
        None => {
            let all = reader.options.characters.clone().map_or_else(|| characters(reader, &text), Ok)?;
            let (vocabulary, key) = (all.len(), Digest::of_json(&all));
            (TextTokenizer::Characters(all), vocabulary, key)
        }
    };
    let (file, shape) = (&text.files[0], Shape::Tokens { count: context, vocabulary });
    let mut contents = if text.is_large() {
        let (key, width) = (text.stamp()?.then(key), if vocabulary <= 1 << 16 { 2 } else { 4 });
        let (map, ()) = cache::mapped("tokens", key, |write| {
            let bytes =
                |ids: &[u32]| Vec::from_iter(ids.iter().flat_map(|id| id.to_le_bytes().into_iter().take(width)));
            text.tokenize(reader, &tokenizer, |ids| ids.chunks(1 << 20).try_for_each(|ids| write(&bytes(ids))))
        })?;
        let count = map.len() / width;
        mapped_runs(reader, file, MappedValues::new(map, 0, ArrayElement::unsigned(width), shape, key), count, |_| {
            Ok(())
        })?
    } else {
        let mut ids = Vec::new();
        text.tokenize(reader, &tokenizer, |more| {
            ids.extend_from_slice(more);
            Ok(())
        })?;
        let count = count_runs(file, ids.len(), context)?;
        let next = (1..=count).map(|run| ids[run * context]).collect();
        let values = Values::Floats(ids.into_iter().take(count * context).map(|id| id as f32).collect());
        labelled(file, Array::now(shape, values), next)
    };
    contents.remarks.extend((!copies.is_empty()).then(|| {
        let message = format!("a file that repeats another is left out: {}", plural(copies.len(), "file"));
        errors::with_first_lines(Diagnostic::new(Severity::Note, Code::Leak, message).at(&file.span), &copies)
    }));
    if let super::Inputs::Array(array) = &mut contents.inputs {
        match tokenizer {
            TextTokenizer::Characters(all) => array.vocabulary = all.iter().map(char::to_string).collect(),
            TextTokenizer::Tokens(tokenizer) => array.tokenizer = Some(*tokenizer),
            TextTokenizer::Ids(_) => {}
        }
    }
    Ok(contents)
}

fn count_runs(file: &NamedFile, tokens: usize, context: usize) -> Result<usize> {
    match tokens.saturating_sub(1) / context {
        0 => {
            Err(malformed(file, format!("has {}, but a sample takes {context} and one more", plural(tokens, "token"))))
        }
        count if count > u32::MAX as usize => {
            Err(malformed(file, format!("has more than {} samples at this `context`", u32::MAX)))
        }
        count => Ok(count),
    }
}

fn labelled(file: &NamedFile, array: Array, next: Vec<u32>) -> Contents {
    let next = LabelForm::Numbered { ids: next, classes: array.shape.vocabulary().unwrap_or(0), names: Vec::new() };
    Contents::of_array(array, PerHead::All(RawLabels::at_indices(next, file.display(), &file.span)))
}

/// Cuts a mapped file of so many `tokens` into runs. The token after each run is cached, because looking it up would
/// read the whole file.
pub fn mapped_runs(
    reader: &ReadContext,
    file: &NamedFile,
    mut mapped: MappedValues,
    tokens: usize,
    check: impl Fn(&LoadedValues) -> Result<()> + 'static,
) -> Result<Contents> {
    const KIND: &str = "next-tokens";
    let (context, vocabulary) = (mapped.shape.elements(), mapped.shape.vocabulary().unwrap_or(0));
    let count = count_runs(file, tokens, context)?;
    mapped.len = count * context;
    let known = cache::recall(KIND, mapped.stamp).filter(|bytes| bytes.len() == count * size_of::<u32>());
    let is_provisional = known.is_none() && reader.may_glance && tokens as u64 > CACHED_BYTES;
    let next = match known {
        Some(bytes) => bytemuck::pod_collect_to_vec(&bytes),
        None if is_provisional => vec![0; count],
        None => {
            let after = |run: usize| {
                let mut id = [0.0];
                mapped.write_floats(run * context, &mut id);
                let is_known = (0.0..vocabulary as f32).contains(&id[0]);
                is_known
                    .then_some(id[0] as u32)
                    .ok_or_else(|| beyond_the_vocabulary(file, run * context, id[0], vocabulary))
            };
            let next = (1..=count).map(after).collect::<Result<Vec<_>>>()?;
            cache::remember(KIND, mapped.stamp, bytemuck::cast_slice(&next));
            next
        }
    };
    Ok(Contents { is_provisional, ..labelled(file, Array::mapped(mapped, check), next) })
}

pub fn beyond_the_vocabulary(file: &NamedFile, at: usize, id: f32, vocabulary: usize) -> Diagnostic {
    malformed(file, format!("has the id {id} at index {at}, but the `vocabulary` is {vocabulary}"))
        .help("raw ids have 16 bits, or 32 for a `vocabulary` above 65536; a `.npy` file may have any type")
}

/// Returns the sorted characters of all the dataset's texts, of which one is `own`.
fn characters(reader: &ReadContext, own: &TextFiles) -> Result<Vec<char>> {
    let mut all = own.characters()?;
    for (sources, encoding) in &reader.options.texts {
        let other = TextFiles::obtain(reader, sources, *encoding)?;
        if other.files != own.files {
            all.extend(other.characters()?);
        }
    }
    Ok(all.into_iter().collect())
}
