//! A table's column of text as rows of token ids, each cut or padded to one length.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::tokenizer::Tokenizer;
use crate::data::contents::Reader;
use crate::diagnostic::Result;
use crate::spec::{Shape, TableOptions};

const MOST_WORDS: usize = 20_000;
const LONGEST_CONTEXT: usize = 256;
/// The first two words. No text splits into either.
const MARKS: [&str; 2] = ["<pad>", "<unknown>"];

pub struct Sentences {
    tokens: Tokens,
    context: usize,
    pub padding: u32,
}

enum Tokens {
    Words(IndexSet<String>),
    Of(Box<Tokenizer>),
}

/// Runs of letters and digits, and each other sign by itself. Chinese and Japanese have no spaces, so each of their
/// characters stands alone too.
fn words(text: &str) -> Vec<String> {
    let joins = |char: &char| char.is_alphanumeric() && !('\u{3040}'..='\u{9fff}').contains(char);
    let chars: Vec<_> = text.to_lowercase().chars().collect();
    chars.chunk_by(|a, b| joins(a) && joins(b)).filter(|word| !word[0].is_whitespace()).map(String::from_iter).collect()
}

impl Sentences {
    /// `texts` are those of the training split.
    pub fn fit<'t>(
        reader: &Reader,
        options: &TableOptions,
        mut texts: impl Iterator<Item = &'t str> + Clone,
    ) -> Result<Self> {
        let (tokens, padding) = match &options.tokenizer {
            Some(file) => {
                let tokenizer = Tokenizer::read(reader, file)?;
                let padding = tokenizer.padding.unwrap_or(tokenizer.vocabulary as u32);
                (Tokens::Of(tokenizer.into()), padding)
            }
            None => {
                let mut counts = BTreeMap::<_, usize>::new();
                texts.clone().flat_map(words).for_each(|word| *counts.entry(word).or_default() += 1);
                let mut counts: Vec<_> = counts.into_iter().collect();
                counts.sort_by_key(|&(_, count)| Reverse(count));
                (
                    Tokens::Words(
                        MARKS
                            .map(String::from)
                            .into_iter()
                            .chain(counts.into_iter().map(|(word, _)| word).take(MOST_WORDS))
                            .collect(),
                    ),
                    0,
                )
            }
        };
        let mut sentences = Self { tokens, context: options.context.unwrap_or(1), padding };
        while let Some(text) = texts.next().filter(|_| options.context.is_none() && sentences.context < LONGEST_CONTEXT)
        {
            sentences.context = sentences.ids(text)?.len().clamp(sentences.context, LONGEST_CONTEXT);
        }
        Ok(sentences)
    }

    /// Of a model that takes this `input`. Without `words`, it had the tokenizer of the `options`.
    pub fn recall(
        reader: &Reader,
        options: &TableOptions,
        words: Option<IndexSet<String>>,
        padding: u32,
        input: Shape,
    ) -> Result<Self> {
        let tokens = match &options.tokenizer {
            Some(file) => Tokens::Of(Tokenizer::read(reader, file)?.within(input)?.into()),
            None => Tokens::Words(words.unwrap_or_default()),
        };
        Ok(Self { tokens, context: input.elements(), padding })
    }

    fn ids(&self, text: &str) -> Result<Vec<u32>> {
        match &self.tokens {
            Tokens::Words(known) => {
                Ok(words(text).iter().map(|word| known.get_index_of(word).unwrap_or(1) as u32).collect())
            }
            Tokens::Of(tokenizer) => tokenizer.ids(text, true),
        }
    }

    pub fn shape(&self) -> Shape {
        let vocabulary = match &self.tokens {
            Tokens::Words(known) => known.len(),
            Tokens::Of(tokenizer) => tokenizer.vocabulary.max(self.padding as usize + 1),
        };
        Shape::Tokens { count: self.context, vocabulary }
    }

    /// `None` with a tokenizer.
    pub fn words(&self) -> Option<&IndexSet<String>> {
        if let Tokens::Words(known) = &self.tokens { Some(known) } else { None }
    }

    pub fn is_cut(&self, text: &str) -> Result<bool> {
        Ok(self.ids(text)?.len() > self.context)
    }

    pub fn write(&self, text: &str, to: &mut [f32]) -> Result<()> {
        let ids = self.ids(text)?.into_iter().chain(std::iter::repeat(self.padding));
        to.iter_mut().zip(ids).for_each(|(to, id)| *to = id as f32);
        Ok(())
    }
}
