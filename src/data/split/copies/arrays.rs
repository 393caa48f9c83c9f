//! Fingerprints the samples of an array. Those of a large file are cached, so that a stored run need not read it.

use std::sync::Arc;

use super::chance::RepeatCounts;
use crate::data::files::cache;
use crate::data::fingerprints::{ArrayFingerprints, Fingerprints, Repeats, key_of, pair};
use crate::data::formats::{Array, Values};
use crate::diagnostic::Result;
use crate::spec::{Digest, Shape};

const CACHE_KIND: &str = "fingerprints";
/// A window of so many tokens is in two texts only where one has copied it.
const WINDOW: usize = 64;
/// One in so many windows, chosen by its contents, marks its run. So a text is recognised however it is cut into runs.
const MARKED_ONE_IN: u64 = 32;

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
        if let (Shape::Tokens { .. }, Values::Floats(ids)) = (array.shape, &loaded.values) {
            return Ok(Self { fingerprints: of_text(ids, width, &array.vocabulary), repeats: Repeats::Copies });
        }
        let value_bytes = if array.has_bytes { 1 } else { size_of::<f32>() };
        let bytes = loaded.values.as_bytes();
        let keys = Arc::from_iter(bytes.chunks_exact(width * value_bytes).map(key_of));
        let repeat_counts = RepeatCounts::of(&keys);
        let value = |sample: usize, at: usize| &bytes[(sample * width + at) * value_bytes..][..value_bytes];
        let column = |at: usize| move |sample| key_of(value(sample, at));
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

    /// Writes a word for the repeats, and then the keys.
    fn to_bytes(&self) -> Vec<u8> {
        let repeats = match self.repeats {
            Repeats::Copies => 0,
            Repeats::Separate => u64::MAX,
            Repeats::ByChance { distinct } => distinct as u64,
        };
        [&repeats.to_ne_bytes(), bytemuck::cast_slice(&self.fingerprints.keys)].concat()
    }

    fn recall(stamp: Digest) -> Option<Self> {
        let bytes = cache::recall(CACHE_KIND, stamp)?;
        let (&first, keys) = bytes.as_chunks().0.split_first()?;
        let repeats = match u64::from_ne_bytes(first) {
            0 => Repeats::Copies,
            u64::MAX => Repeats::Separate,
            distinct => Repeats::ByChance { distinct: distinct as usize },
        };
        let keys = keys.iter().copied().map(u64::from_ne_bytes).collect();
        Some(Self { fingerprints: Fingerprints::of_keys(keys), repeats })
    }
}

/// A run is known by the window that starts where it does, and by the marked windows that start within it.
fn of_text(ids: &[f32], context: usize, characters: &[String]) -> Fingerprints {
    // The id of a character depends on which others the text has.
    let of_characters = Vec::from_iter(characters.iter().map(|character| key_of(character.as_bytes())));
    let of_token = |id: f32| of_characters.get(id as usize).copied().unwrap_or_else(|| key_of(&id.to_le_bytes()));
    let (mut keys, mut aliases, mut window) = (vec![0; ids.len() / context], Vec::new(), 0u64);
    // Going backwards, each token shifts one bit further up, and so has left the hash after a whole window.
    const _: () = assert!(WINDOW == u64::BITS as usize);
    for (at, &id) in ids.iter().enumerate().rev() {
        window = (window << 1).wrapping_add(of_token(id));
        let is_whole = at + WINDOW <= ids.len();
        if at.is_multiple_of(context) {
            // A shorter window at the end could be anywhere by chance.
            keys[at / context] = pair(window, if is_whole { 0 } else { ids.len() as u64 });
        } else if is_whole && window <= u64::MAX / MARKED_ONE_IN {
            aliases.push(((at / context) as u32, pair(window, 0)));
        }
    }
    Fingerprints { keys: keys.into(), aliases: aliases.into(), ..Fingerprints::default() }
}
