//! Decodes every image once before training, to find those that cannot be read and to hash the others. What is found
//! is remembered by each file's size and times, so a later run decodes only what has changed.

use rayon::prelude::*;

use super::decode::DecodeError;
use super::index::{ImageEntry, ImageFacts, ImageLocation};
use crate::data::files::cache;
use crate::data::formats::ReadContext;
use crate::record::Event;
use crate::spec::Digest;

/// This version of the cached facts goes up when they change, or when a change to decoding changes any pixel.
const DECODING: u32 = 2;
/// Progress is reported after so many images.
const CHUNK: usize = 512;

/// Returns the facts of the readable entries, and the index and the error of each other one. `purpose` tells apart the
/// listings that one location may have.
pub fn scan(
    reader: &ReadContext,
    location: &ImageLocation,
    entries: &[ImageEntry],
    purpose: Option<Digest>,
) -> (Vec<ImageFacts>, Vec<(usize, DecodeError)>) {
    let key = Digest::of_json(&(DECODING, location.location(), purpose, reader.options.pixel_range));
    let known = cache::recall("images", key).filter(|bytes| bytes.len().is_multiple_of(size_of::<ImageFacts>()));
    let mut known: Vec<ImageFacts> = known.map_or(Vec::new(), |bytes| bytemuck::pod_collect_to_vec(&bytes));
    known.sort_unstable_by_key(|facts| facts.stamp);
    let pixel_range = reader.options.pixel_range;
    let look_up = |entry| {
        let (stamp, _) = location.stamp(entry).ok()?;
        known.binary_search_by_key(&stamp, |facts| facts.stamp).ok().map(|at| known[at])
    };

    let (pool, mut all, mut errors, mut has_news) =
        ((reader.pool)(), Vec::with_capacity(entries.len()), Vec::new(), false);
    for chunk in entries.chunks(CHUNK) {
        let examine = |entry| match look_up(entry) {
            Some(facts) => Ok((facts, false)),
            None => ImageFacts::of(location, entry, pixel_range).map(|facts| (facts, true)),
        };
        for found in pool.install(|| chunk.par_iter().map(examine).collect::<Vec<_>>()) {
            match found {
                Ok((facts, is_new)) => {
                    all.push(facts);
                    has_news |= is_new;
                }
                Err(reason) => errors.push((all.len() + errors.len(), reason)),
            }
        }
        let (done, total) = ((all.len() + errors.len()) as u64, Some(entries.len() as u64));
        (reader.observer)(Event::Working { what: "reading images", done, total, counts_bytes: false });
    }
    drop(known);
    if has_news {
        cache::remember("images", key, bytemuck::cast_slice(&all));
    }
    (all, errors)
}
