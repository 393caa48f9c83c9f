//! From a text to the tokens of a language model, and back.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use super::tokenizer::Tokenizer;
use crate::data::contents::Reader;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{DataFile, Located, Shape};

pub enum Speech {
    /// Each has its place as its id.
    Characters(Vec<char>),
    Tokens(Box<Tokenizer>),
}

impl Speech {
    pub(in crate::data) fn of_tokenizer(reader: &Reader, file: &Located<DataFile>, input: Shape) -> Result<Self> {
        Ok(Self::Tokens(Tokenizer::read(reader, file)?.within(input)?.into()))
    }

    /// `name` is what a message calls the text.
    pub fn ids(&self, text: &str, name: impl std::fmt::Display) -> Result<Vec<u32>> {
        let ids: HashMap<_, _> = match self {
            Self::Tokens(tokenizer) => return tokenizer.ids(text, false),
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
        }
    }
}
