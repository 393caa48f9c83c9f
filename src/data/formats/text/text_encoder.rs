//! Encodes a table's column of text as rows of token ids, each truncated or padded to one length.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::IndexSet;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::{Tokenizer, WordSplitting};
use crate::data::formats::{LabelGrids, ReadContext, Strings};
use crate::diagnostic::Result;
use crate::spec::{Digest, Shape, TableOptions};

const MOST_WORDS: usize = 20_000;
const LONGEST_CONTEXT: usize = 256;
/// These are the first two words of a vocabulary. No text splits into either.
const SPECIAL_WORDS: [&str; 2] = ["<pad>", "<unknown>"];
const UNKNOWN: usize = 1;
const TEXTS_A_TASK: usize = 1024;
const TASKS_A_ROUND: usize = 256;

/// A text encoder has a vocabulary of words or a tokenizer, and the length of a sample.
pub struct TextEncoder {
    tokens: Tokens,
    context: usize,
    pub padding: u32,
    /// A text that is truncated keeps so many tokens of its end, as in `transformers`.
    pub closing: usize,
    pool: Arc<ThreadPool>,
}

enum Tokens {
    Words(IndexSet<String>, WordSplitting),
    Of(Box<Tokenizer>),
}

/// These are a column's tokens, whatever the split. A word is its place among `words`, and any other token its id.
#[derive(Default)]
pub struct Tokenized {
    tokens: Vec<u32>,
    ends: Vec<usize>,
    words: IndexSet<String>,
}

impl Tokenized {
    fn append(&mut self, more: Self) {
        let places = Vec::from_iter(more.words.into_iter().map(|word| self.words.insert_full(word).0 as u32));
        self.ends.extend(more.ends.into_iter().map(|end| self.tokens.len() + end));
        self.tokens.extend(more.tokens.into_iter().map(|token| places.get(token as usize).copied().unwrap_or(token)));
    }

    pub fn text(&self, index: usize) -> &[u32] {
        &self.tokens[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }
}

/// This caches each way in which one column has been tokenised, so that its folds share them.
#[derive(Default)]
pub struct TokenCache(RefCell<Vec<(Digest, Arc<Tokenized>)>>);

/// Padded texts are a model's samples.
pub struct Padded {
    texts: Arc<Tokenized>,
    /// Each word of the texts has this id in the vocabulary. Under a tokenizer there are none.
    ids: Vec<u32>,
    padding: u32,
    closing: usize,
    context: usize,
}

impl Padded {
    pub fn write(&self, index: usize, to: &mut [f32]) {
        let to = &mut to[..self.context];
        to.fill(self.padding as f32);
        let text = self.texts.text(index);
        let closing = if text.len() > self.context { self.closing.min(self.context - 1) } else { 0 };
        let kept = text.iter().take(self.context - closing).chain(&text[text.len() - closing..]);
        for (to, &token) in to.iter_mut().zip(kept) {
            *to = self.ids.get(token as usize).copied().unwrap_or(token) as f32;
        }
    }
}

impl Tokens {
    fn tokenize_some<'t>(&self, texts: impl Iterator<Item = &'t str>) -> Result<Tokenized> {
        let mut all = Tokenized::default();
        for text in texts {
            match self {
                Self::Of(tokenizer) => all.tokens.extend(tokenizer.ids(text, true)?),
                Self::Words(_, splitting) => splitting.each_word(text, |word| {
                    let place = all.words.get_index_of(word).unwrap_or_else(|| all.words.insert_full(word.into()).0);
                    all.tokens.push(place as u32);
                }),
            }
            all.ends.push(all.tokens.len());
        }
        Ok(all)
    }

    fn tokenize(&self, texts: &Strings, TokenCache(known): &TokenCache, pool: &ThreadPool) -> Result<Arc<Tokenized>> {
        let key = match self {
            Self::Words(_, splitting) => Digest::of_json(splitting),
            Self::Of(tokenizer) => Digest::of_bytes(tokenizer.json.as_bytes()),
        };
        if let Some((_, tokenized)) = known.borrow().iter().find(|(own, _)| *own == key) {
            return Ok(Arc::clone(tokenized));
        }
        let mut all = Tokenized::default();
        let chunks = Vec::from_iter((0..texts.len()).step_by(TEXTS_A_TASK));
        for round in chunks.chunks(TASKS_A_ROUND) {
            let task = |&first: &usize| {
                self.tokenize_some((first..texts.len().min(first + TEXTS_A_TASK)).map(|at| texts.get(at)))
            };
            for some in pool.install(|| round.par_iter().map(task).collect::<Result<Vec<_>>>())? {
                all.append(some);
            }
        }
        Ok(Arc::clone(&known.borrow_mut().push_mut((key, Arc::new(all))).1))
    }
}

/// Lists the special words, and then the most common words that these `rows` have `least` times. Ties go by their bytes.
fn vocabulary(texts: &Tokenized, rows: &[u32], least: usize) -> IndexSet<String> {
    let mut counts = vec![0usize; texts.words.len()];
    rows.iter().flat_map(|&row| texts.text(row as usize)).for_each(|&word| counts[word as usize] += 1);
    let mut words = Vec::from_iter(counts.into_iter().zip(&texts.words).filter(|&(count, _)| count >= least));
    words.sort_unstable_by_key(|&(count, word)| (Reverse(count), word));
    let common = words.into_iter().map(|(_, word)| word.as_str()).take(MOST_WORDS);
    SPECIAL_WORDS.into_iter().chain(common).map(String::from).collect()
}

impl TextEncoder {
    /// Fits the vocabulary and the length on the `rows` of the training split.
    pub fn fit(
        reader: &ReadContext,
        options: &TableOptions,
        splitting: WordSplitting,
        texts: &Strings,
        token_cache: &TokenCache,
        rows: &[u32],
    ) -> Result<Self> {
        let (mut tokens, padding) = match &options.tokenizer {
            Some(file) => {
                let tokenizer = Tokenizer::read(reader, file)?;
                let padding = tokenizer.padding.unwrap_or(tokenizer.vocabulary as u32);
                (Tokens::Of(tokenizer.into()), padding)
            }
            None => (Tokens::Words(IndexSet::new(), splitting), 0),
        };
        let pool = (reader.pool)();
        let texts = tokens.tokenize(texts, token_cache, &pool)?;
        if let Tokens::Words(words, _) = &mut tokens {
            // A tagger meets many new names, and learns what to make of them from the words that occur once.
            *words = vocabulary(&texts, rows, if splitting == WordSplitting::Given { 2 } else { 1 });
        }
        let longest = rows.iter().map(|&row| texts.text(row as usize).len()).max().unwrap_or(1);
        let closing = if let Tokens::Of(tokenizer) = &tokens { tokenizer.closing_tokens() } else { 0 };
        Ok(Self {
            tokens,
            context: options.context.unwrap_or(longest.clamp(1, LONGEST_CONTEXT)),
            padding,
            closing,
            pool,
        })
    }

    /// Restores the encoder of a model that takes this `input`. Without `words`, it had the tokenizer of the `options`.
    pub fn restore(
        reader: &ReadContext,
        options: &TableOptions,
        (words, splitting): (Option<IndexSet<String>>, WordSplitting),
        (padding, closing): (u32, usize),
        input: Shape,
    ) -> Result<Self> {
        let tokens = match &options.tokenizer {
            Some(file) => Tokens::Of(Tokenizer::read(reader, file)?.within(input)?.into()),
            None => Tokens::Words(words.unwrap_or_default(), splitting),
        };
        Ok(Self { tokens, context: input.elements(), padding, closing, pool: (reader.pool)() })
    }

    pub fn shape(&self) -> Shape {
        let vocabulary = match &self.tokens {
            Tokens::Words(known, _) => known.len(),
            Tokens::Of(tokenizer) => tokenizer.vocabulary.max(self.padding as usize + 1),
        };
        Shape::Tokens { count: self.context, vocabulary }
    }

    pub fn words(&self) -> Option<(&IndexSet<String>, WordSplitting)> {
        if let Tokens::Words(known, splitting) = &self.tokens { Some((known, *splitting)) } else { None }
    }

    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        if let Tokens::Of(tokenizer) = &self.tokens { Some(tokenizer) } else { None }
    }

    /// Counts the tokens of each text, before it is truncated or padded.
    pub fn lengths(&self, texts: &Strings, token_cache: &TokenCache) -> Result<Vec<usize>> {
        let tokenized = self.tokens.tokenize(texts, token_cache, &self.pool)?;
        Ok((0..texts.len()).map(|index| tokenized.text(index).len()).collect())
    }

    pub fn set_context(&mut self, context: usize) {
        self.context = context;
    }

    /// Returns the position of the first token of each word of a text, whose words are given. A word that the tokenizer
    /// drops has none.
    pub fn word_starts(&self, text: &str) -> Result<Vec<Option<usize>>> {
        let words = text.split_whitespace();
        let Tokens::Of(tokenizer) = &self.tokens else { return Ok((0..words.count()).map(Some).collect()) };
        let (tokens, mut next) = (tokenizer.ids_with_offsets(text, true)?, 0);
        let kept = if tokens.len() > self.context { self.context.saturating_sub(self.closing) } else { self.context };
        let start = |word: &str| {
            let first = word.as_ptr().addr() - text.as_ptr().addr();
            next += tokens[next..].iter().take_while(|(_, bytes)| bytes.end <= first).count();
            tokens
                .get(next)
                .filter(|(_, bytes)| bytes.start < first + word.len())
                .map(|_| if next < kept { next } else { next.max(self.context) })
        };
        Ok(words.map(start).collect())
    }

    /// Gives each word's tag to its first token, and none to its other tokens.
    pub fn aligned(&self, texts: &Strings, tags: &LabelGrids) -> Result<LabelGrids> {
        let mut aligned = LabelGrids::default();
        for (sample, text) in texts.iter().enumerate() {
            let mut labels = vec![None; self.context];
            for (start, tag) in self.word_starts(text)?.into_iter().zip(tags.labels(sample)) {
                start.and_then(|start| labels.get_mut(start)).into_iter().for_each(|label| *label = label.or(tag));
            }
            aligned.push_sequence(&labels);
        }
        Ok(aligned)
    }

    pub fn padded(&self, texts: &Strings, token_cache: &TokenCache) -> Result<Padded> {
        let texts = self.tokens.tokenize(texts, token_cache, &self.pool)?;
        let id = |word: &String| self.words().and_then(|(known, _)| known.get_index_of(word)).unwrap_or(UNKNOWN) as u32;
        Ok(Padded {
            ids: texts.words.iter().map(id).collect(),
            texts,
            padding: self.padding,
            closing: self.closing,
            context: self.context,
        })
    }
}
