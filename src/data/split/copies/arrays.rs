//! Fingerprints the samples of an array. Those of a large file are cached, so that a stored run need not read it.

use std::sync::Arc;

use super::chance::RepeatCounts;
use crate::data::files::cache;
use crate::data::fingerprints::{ArrayFingerprints, Fingerprints, Repeats, key_of, pair};
use crate::data::formats::{Array, Values};
use crate::diagnostic::Result;
use crate::spec::{Digest, Shape};

const CACHE_KIND: &str = "keys";
/// A window of so many tokens is in two texts only where one has copied it.
const WINDOW: usize = 64;
/// One in so many windows, chosen by its contents, marks its run. So a text is recognised however it is cut into runs.
const MARKED_ONE_IN: u64 = 32;
/// A text of more tokens than this has fewer marks, which are some of those that it would have.
const FULLY_MARKED: usize = 1 << 25;

impl ArrayFingerprints {
    /// Fingerprints an array once. Returns `None` if it `may_glance`, and would have to read a large file.
    pub(super) fn of(array: &Array, may_glance: bool) -> Result<Option<&Self>> {
        if let Some(known) = array.fingerprints.get() {
            return Ok(Some(known));
        }
        let fingerprints = match array.stamp.filter(|_| !array.is_read()) {
            None => Self::new(array)?,
            Some(stamp) if let Some(known) = Self::recall(stamp) => known,
            Some(_) if may_glance => return Ok(None),
            Some(stamp) => {
                let fingerprints = Self::new(array)?;
                cache::remember(CACHE_KIND, stamp, &fingerprints.to_bytes());
                fingerprints
            }
        };
        Ok(Some(array.fingerprints.get_or_init(|| fingerprints)))
    }

    fn new(array: &Array) -> Result<Self> {
        let (loaded, width) = (array.values()?, array.shape.elements());
        let values = &loaded.values;
        if array.shape.vocabulary().is_some() && array.chat.is_none() {
            return Ok(Self { fingerprints: of_text(values, array), repeats: Repeats::Copies });
        }
        let raw = move |sample: usize| values.raw(sample * width..(sample + 1) * width);
        let keys = Arc::from_iter((0..values.len() / width).map(|sample| key_of(&raw(sample))));
        let repeat_counts = RepeatCounts::of(&keys);
        let value_bytes = if array.has_bytes { 1 } else { size_of::<f32>() };
        let column = |at: usize| move |sample| key_of(&raw(sample)[at * value_bytes..][..value_bytes]);
        let repeats = match array.shape {
            _ if repeat_counts.distinct == 1 => Repeats::Separate,
            Shape::Vector(1) if repeat_counts.distinct < repeat_counts.samples => Repeats::Separate,
            Shape::Vector(_) if repeat_counts.mostly_repeats() && repeat_counts.is_chance((0..width).map(column)) => {
                Repeats::ByChance { distinct: repeat_counts.distinct }
            }
            _ => Repeats::Copies,
        };
        Ok(Self { fingerprints: Fingerprints::of_keys(keys), repeats })
    }

    /// Writes a word for the repeats, the number of keys, the keys, and each alias as its sample and its key.
    fn to_bytes(&self) -> Vec<u8> {
        let repeats = match self.repeats {
            Repeats::Copies => 0,
            Repeats::Separate => u64::MAX,
            Repeats::ByChance { distinct } => distinct as u64,
        };
        let Fingerprints { keys, aliases, .. } = &self.fingerprints;
        let aliases = aliases.iter().flat_map(|&(sample, key)| [sample.into(), key]);
        [repeats, keys.len() as u64]
            .into_iter()
            .chain(keys.iter().copied())
            .chain(aliases)
            .flat_map(u64::to_ne_bytes)
            .collect()
    }

    fn recall(stamp: Digest) -> Option<Self> {
        let bytes = cache::recall(CACHE_KIND, stamp)?;
        let (&[first, count], rest) = bytes.as_chunks().0.split_first_chunk()?;
        let (keys, aliases) = rest.split_at_checked(u64::from_ne_bytes(count) as usize)?;
        let alias = |&[sample, key]: &[[u8; 8]; 2]| (u64::from_ne_bytes(sample) as u32, u64::from_ne_bytes(key));
        let aliases = aliases.as_chunks().0.iter().map(alias).collect();
        let repeats = match u64::from_ne_bytes(first) {
            0 => Repeats::Copies,
            u64::MAX => Repeats::Separate,
            distinct => Repeats::ByChance { distinct: distinct as usize },
        };
        let keys = keys.iter().copied().map(u64::from_ne_bytes).collect();
        Some(Self { fingerprints: Fingerprints { aliases, ..Fingerprints::of_keys(keys) }, repeats })
    }
}

/// A run is known by the window that starts where it does, and by the marked windows that start within it.
fn of_text(ids: &Values, array: &Array) -> Fingerprints {
    let (context, len) = (array.shape.elements(), ids.len());
    // The id of a character depends on which others the text has.
    let of_token = |id: usize| {
        array.vocabulary.get(id).map_or_else(|| key_of(&(id as f32).to_le_bytes()), |own| key_of(own.as_bytes()))
    };
    let of_tokens = Vec::from_iter((0..array.shape.vocabulary().unwrap_or(0)).map(of_token));
    let marked_below = u64::MAX / MARKED_ONE_IN / len.div_ceil(FULLY_MARKED) as u64;
    let (mut keys, mut aliases, mut window, mut run) = (vec![0; len / context], Vec::new(), 0u64, vec![0.0; context]);
    // Going backwards, each token shifts one bit further up, and so has left the hash after a whole window.
    const _: () = assert!(WINDOW == u64::BITS as usize);
    for (sample, key) in keys.iter_mut().enumerate().rev() {
        ids.write(sample, &mut run);
        for (offset, &id) in run.iter().enumerate().rev() {
            window = (window << 1).wrapping_add(of_tokens[id as usize]);
            let is_whole = sample * context + offset + WINDOW <= len;
            if offset == 0 {
                // A shorter window at the end could be anywhere by chance.
                *key = pair(window, if is_whole { 0 } else { len as u64 });
            } else if is_whole && window <= marked_below {
                aliases.push((sample as u32, pair(window, 0)));
            }
        }
    }
    Fingerprints { keys: keys.into(), aliases: aliases.into(), ..Fingerprints::default() }
}
