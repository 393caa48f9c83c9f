//! Converts a text to tokens and back: by its characters, or by a Hugging Face `tokenizer.json`.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use unicode_normalization::UnicodeNormalization;

use crate::data::errors::malformed;
use crate::data::files::{self, NamedFile};
use crate::data::formats::ReadContext;
use crate::data::formats::guard::guarded;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{DataFile, Dataset, Digest, Located, Shape};

/// This is a Hugging Face tokenizer, without its own padding and truncation.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    file: NamedFile,
    pub json: Arc<str>,
    /// The vocabulary's size is one more than the largest id.
    pub vocabulary: usize,
    pub padding: Option<u32>,
}

fn digest(tokenizer: &tokenizers::Tokenizer) -> Digest {
    Digest::of(&BTreeMap::from_iter(tokenizer.get_vocab(true)))
}

/// Returns the [`Tokenizer::digest`] of a file, if that is a tokenizer. It is cached while the file is unchanged.
pub fn vocabulary_digest(file: &Path) -> Option<Digest> {
    let parse = || guarded(|| tokenizers::Tokenizer::from_file(file).map_err(|error| error.to_string()));
    files::cache::memoized("vocabularies", files::stamp_of(file).ok()?, || parse().map(|own| digest(&own))).ok()
}

impl Tokenizer {
    /// Loads a tokenizer. One that is stored with a model takes the place of the file.
    pub fn read(reader: &ReadContext, file: &Located<DataFile>) -> Result<Self> {
        let (file, json) = match &reader.options.tokenizer {
            Some(json) => (Located::new("the model's tokenizer".into(), &file.span), Arc::clone(json)),
            None => {
                let file = Self::file_in(reader.obtain(file)?);
                let json = files::text::read(&file, None)?.into();
                (file, json)
            }
        };
        let inner = guarded(|| json.parse::<tokenizers::Tokenizer>().map_err(|error| error.to_string()));
        let mut inner = inner.map_err(|cause| malformed(&file, format!("is no tokenizer.json: {cause}")))?;
        let usual = || ["[PAD]", "<pad>"].iter().find_map(|pad| inner.token_to_id(pad));
        let padding = inner.get_padding().map(|padding| padding.pad_id).or_else(usual);
        // The file's lengths are those of another model.
        _ = inner.with_padding(None).with_truncation(None);
        let vocabulary =
            inner.get_vocab(true).into_values().chain(padding).max().map_or(0, |largest| largest as usize + 1);
        if !(1..Dataset::MAX_CLASSES).contains(&vocabulary) {
            return Err(malformed(&file, format!("has a vocabulary of {vocabulary} tokens")));
        }
        Ok(Self { inner, file, json, vocabulary, padding })
    }

    /// A folder stands for the file of the usual name in it.
    pub fn file_in(named: NamedFile) -> NamedFile {
        named.map(|path| if path.is_dir() { path.join("tokenizer.json") } else { path })
    }

    /// Hashes the vocabulary, so the digest is the same for tokenizers in which each id stands for the same token.
    pub fn digest(&self) -> Digest {
        digest(&self.inner)
    }

    /// Checks that the vocabulary fits a model with this `input`. A table may have added an id for padding.
    pub fn within(self, input: Shape) -> Result<Self> {
        let (ours, theirs) = (self.vocabulary, input.vocabulary().unwrap_or(0));
        if !(ours..=ours + 1).contains(&theirs) {
            return Err(malformed(&self.file, format!("has {ours} tokens, but the model was trained on {theirs}")));
        }
        Ok(self)
    }

    /// Returns the token that ends a document, if the vocabulary has one of the usual ones.
    pub fn end_of_text(&self) -> Option<u32> {
        ["<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"].iter().find_map(|token| self.inner.token_to_id(token))
    }

    /// Counts the special tokens that it puts at the end of a text, such as `[SEP]`.
    pub fn closing_tokens(&self) -> usize {
        let tokens = guarded(|| self.inner.encode("a", true).map_err(|error| error.to_string()));
        tokens.map_or(0, |all| all.get_sequence_ids().iter().rev().position(Option::is_some).unwrap_or(0))
    }

    /// Like [`Self::ids`], with the bytes of the text that each token stands for. An added token has none.
    pub fn ids_with_offsets(&self, text: &str, whole: bool) -> Result<Vec<(u32, Range<usize>)>> {
        let tokens = guarded(|| self.inner.encode(text, whole).map_err(|error| error.to_string()));
        let tokens = tokens.map_err(|cause| malformed(&self.file, format!("cannot take the text: {cause}")))?;
        Ok(self
            .checked(tokens.get_ids())?
            .into_iter()
            .zip(tokens.get_offsets().iter().map(|&(start, end)| start..end))
            .collect())
    }

    pub fn text(&self, ids: &[u32]) -> Result<String> {
        let text = guarded(|| self.inner.decode(ids, false).map_err(|error| error.to_string()));
        text.map_err(|cause| malformed(&self.file, format!("cannot make a text of its tokens: {cause}")))
    }

    /// Tokenises a text. One that is `whole` gets the tokenizer's special tokens, such as `[CLS]`.
    pub fn ids(&self, text: &str, whole: bool) -> Result<Vec<u32>> {
        let tokens = guarded(|| self.inner.encode_fast(text, whole).map_err(|error| error.to_string()));
        let tokens = tokens.map_err(|cause| malformed(&self.file, format!("cannot take the text: {cause}")))?;
        self.checked(tokens.get_ids())
    }

    fn checked(&self, ids: &[u32]) -> Result<Vec<u32>> {
        match ids.iter().find(|&&id| id as usize >= self.vocabulary) {
            Some(id) => Err(malformed(&self.file, format!("gives the id {id}, which is not in its vocabulary"))),
            None => Ok(ids.to_vec()),
        }
    }
}

/// A language model's tokens are single characters, or those of a `tokenizer.json`.
pub enum TextTokenizer {
    /// Each character has its place as its id.
    Characters(Vec<char>),
    Tokens(Box<Tokenizer>),
    /// The model knows only ids below this number, which are written with spaces between them.
    Ids(usize),
}

impl TextTokenizer {
    /// Tokenises a text, which a message calls by this `name`.
    pub fn ids(&self, text: &str, name: impl std::fmt::Display) -> Result<Vec<u32>> {
        let ids: HashMap<_, _> = match self {
            Self::Tokens(tokenizer) => return tokenizer.ids(text, false),
            &Self::Ids(vocabulary) => {
                let id = |word: &str| word.parse().ok().filter(|&id: &u32| (id as usize) < vocabulary);
                let message = format!(
                    "this model was trained on `tokens`, so {name} must be ids below {vocabulary}, such as \"15 7\""
                );
                return text
                    .split_whitespace()
                    .map(id)
                    .collect::<Option<_>>()
                    .ok_or_else(|| Diagnostic::error(Code::DataMismatch, message));
            }
            Self::Characters(all) => all.iter().copied().zip(0..).collect(),
        };
        let unknown = |char: char| {
            let line = 1 + text.nfc().take_while(|&own| own != char).filter(|&own| own == '\n').count();
            let message =
                format!("line {line} of {name} has the character {char:?}, which the model was not trained on");
            Diagnostic::error(Code::DataMismatch, message)
        };
        // macOS may store an accent as a character of its own.
        text.nfc().map(|char| ids.get(&char).copied().ok_or_else(|| unknown(char))).collect()
    }

    pub fn text(&self, ids: &[u32]) -> Result<String> {
        match self {
            Self::Characters(all) => Ok(ids.iter().filter_map(|&id| all.get(id as usize)).collect()),
            Self::Tokens(tokenizer) => tokenizer.text(ids),
            Self::Ids(_) => Ok(Vec::from_iter(ids.iter().map(u32::to_string)).join(" ")),
        }
    }

    pub fn id_of(&self, token: &str) -> Option<u32> {
        if let Self::Tokens(tokenizer) = self { tokenizer.inner.token_to_id(token) } else { None }
    }
}
