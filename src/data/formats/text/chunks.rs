//! Tokenises a long text in small chunks, because a tokenizer takes some hundred bytes for each token of its input.
//!
//! A chunk is given with the text that leads up to it, whose ids are then left out. So what a tokenizer does at the
//! start of a text, such as adding a space, does not happen at each cut.

use std::ops::Range;

use rayon::prelude::*;

use crate::diagnostic::Result;

const PASSAGE_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 1 << 14;
/// A cut has this much context on either side, which is more than the longest word that WordPiece takes apart.
const CONTEXT_BYTES: usize = 512;
/// A cut is tried at so many ends of words, and then between any characters.
const TRIES: usize = 12;
/// So many chunks are worked on at once, however many threads there are.
const LANES: usize = 16;
/// The lanes take so many chunks before their ids are joined.
const CHUNKS_A_ROUND: usize = 16 * LANES;

type Tokenize<'a> = &'a (dyn Fn(&str) -> Result<Vec<u32>> + Sync);

pub fn ids(text: &str, tokenize: Tokenize) -> Result<Vec<u32>> {
    let mut chunks = Vec::new();
    for passage in passages(text) {
        let count = (passage.len() / CHUNK_BYTES).max(1);
        let cuts = in_lanes(&Vec::from_iter(1..count), |chunk| cut(passage, chunk * CHUNK_BYTES, tokenize))?;
        let bounds = [&[0], &cuts[..], &[passage.len()]].concat();
        chunks.extend(bounds.windows(2).map(|pair| (passage, pair[0]..pair[1])));
    }
    let mut all = Vec::new();
    for round in chunks.chunks(CHUNKS_A_ROUND) {
        let ids = in_lanes(round, |(passage, chunk)| of_chunk(passage, chunk.clone(), tokenize))?;
        all.extend(ids.into_iter().flatten());
    }
    Ok(all)
}

fn in_lanes<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> Result<U> + Sync + Send) -> Result<Vec<U>> {
    items.par_iter().with_min_len(items.len().div_ceil(LANES).max(1)).map(work).collect()
}

/// Splits a text before line breaks that stand between two words. Each passage is a text of its own to the tokenizer,
/// so the ids of stored trials depend on where they end.
fn passages(mut text: &str) -> Vec<&str> {
    let mut passages = Vec::new();
    let is_a_cut = |around: &[u8]| matches!(around, [b'!'..=b'~', b'\n', b'!'..=b'~']);
    while let Some(before) = text.as_bytes().windows(3).skip(PASSAGE_BYTES).position(is_a_cut) {
        let (passage, rest) = text.split_at(PASSAGE_BYTES + before + 1);
        passages.push(passage);
        text = rest;
    }
    passages.push(text);
    passages
}

/// Finds where a cut's context starts. After a word's end, digits and runs of a sign group as in the whole text.
fn lead(text: &str, cut: usize) -> usize {
    let latest = text.floor_char_boundary(cut.saturating_sub(CONTEXT_BYTES));
    let earliest = text.floor_char_boundary(latest.saturating_sub(CONTEXT_BYTES));
    word_ends(text, earliest..latest).last().unwrap_or(latest)
}

fn word_ends(text: &str, within: Range<usize>) -> impl Iterator<Item = usize> {
    let (start, part) = (within.start, &text[within]);
    let pairs = part.chars().zip(part.char_indices().skip(1));
    let ends = |last: char, next: char| last.is_alphanumeric() && !next.is_alphanumeric();
    pairs.filter(move |&(last, (_, next))| ends(last, next)).map(move |(_, (at, _))| start + at)
}

/// Finds a place soon after `wanted` where what follows changes no earlier token. If there is none, a token is split.
fn cut(text: &str, wanted: usize, tokenize: Tokenize) -> Result<usize> {
    let near = text.floor_char_boundary(wanted)..text.floor_char_boundary(wanted + CHUNK_BYTES / 2);
    let anywhere = text[near.clone()].char_indices().map(|(at, _)| near.start + at);
    for cut in word_ends(text, near.clone()).take(TRIES).chain(anywhere.take(2 * TRIES)) {
        let (start, end) = (lead(text, cut), text.floor_char_boundary(cut + CONTEXT_BYTES));
        if tokenize(&text[start..end])?.starts_with(&tokenize(&text[start..cut])?) {
            return Ok(cut);
        }
    }
    Ok(near.start)
}

fn of_chunk(text: &str, chunk: Range<usize>, tokenize: Tokenize) -> Result<Vec<u32>> {
    if chunk.start > 0 {
        let start = lead(text, chunk.start);
        let (before, both) = (tokenize(&text[start..chunk.start])?, tokenize(&text[start..chunk.end])?);
        if let Some(own) = both.strip_prefix(&before[..]) {
            return Ok(own.into());
        }
    }
    tokenize(&text[chunk])
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    fn text(syllables: &[&str], between: &str) -> String {
        let (key, mut text) = (crate::random::Key::new(0, ""), String::new());
        for draw in (0..).map(|index| key.bits(index) as usize) {
            text.extend([syllables[draw % syllables.len()], if (draw >> 8).is_multiple_of(4) { between } else { "" }]);
            if text.len() > 5 * CHUNK_BYTES {
                break;
            }
        }
        text
    }

    #[test]
    fn the_chunks_of_a_text_without_line_breaks_give_the_ids_of_the_whole() {
        let (latin, chinese) = (["ka", "to", "mi", "s", "12", "7"], ["猫", "坐在", "垫子", "上", "狗"]);
        let texts =
            [text(&latin, " "), text(&latin, ",  "), text(&latin, ""), text(&chinese, "。"), text(&chinese, "")];
        let all: serde_json::Value =
            serde_json::from_str(include_str!("../../../../tests/fixtures/readers/tokenizers.json")).unwrap();
        for (name, file) in all.as_object().unwrap() {
            let (tokenizer, longest) =
                (file.to_string().parse::<tokenizers::Tokenizer>().unwrap(), AtomicUsize::new(0));
            let whole = |text: &str| tokenizer.encode_fast(text, false).unwrap().get_ids().to_vec();
            let tokenize = |chunk: &str| {
                longest.fetch_max(chunk.len(), Relaxed);
                Ok(whole(chunk))
            };
            for (index, text) in texts.iter().enumerate() {
                assert!(ids(text, &tokenize).unwrap() == whole(text), "{name}, on text {index}");
            }
            assert!(longest.into_inner() < 3 * CHUNK_BYTES);
        }
    }
}
