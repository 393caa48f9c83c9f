//! Fingerprints are hashes of what samples show. They find duplicates in any file, and record what was trained on.

mod hash;
mod sketch;

use std::sync::Arc;

pub use hash::{KeySet, key_of, pair};
pub use sketch::{Sketch, SketchedColumn};

use hash::KeyMap;

/// Returns `[first, sample]` for each of these samples that has the key of an earlier one.
pub fn repeats(keys: &[u64], samples: impl Iterator<Item = u32> + Clone) -> Vec<[u32; 2]> {
    // Most keys occur once. Two bits a slot rule nearly all of those out, and unlike a map they fit the CPU's cache.
    const SLOTS_PER_KEY: usize = 8;
    let slots = (SLOTS_PER_KEY * keys.len()).next_power_of_two().max(64);
    let place = |sample: u32| {
        let slot = keys[sample as usize] as usize & (slots - 1);
        (slot / 64, 1u64 << (slot % 64))
    };
    let mut marks = vec![[0u64; 2]; slots / 64];
    for (word, bit) in samples.clone().map(place) {
        let [once, twice] = &mut marks[word];
        *twice |= *once & bit;
        *once |= bit;
    }
    let may_repeat = |&sample: &u32| {
        let (word, bit) = place(sample);
        marks[word][1] & bit != 0
    };
    let mut firsts = KeyMap::default();
    let with_first = |sample: u32| [*firsts.entry(keys[sample as usize]).or_insert(sample), sample];
    samples.filter(may_repeat).map(with_first).filter(|[first, sample]| first != sample).collect()
}

/// These are the fingerprints of all samples of one source.
#[derive(Clone, Default)]
pub struct Fingerprints {
    /// Each sample has one key, which its copies share.
    pub keys: Arc<[u64]>,
    /// This is empty, or has one more key for each sample.
    pub second_keys: Arc<[u64]>,
    /// Each of these further keys comes with the sample that is known by it too.
    pub aliases: Arc<[(u32, u64)]>,
    /// This is empty, or has for each sample the key of a group that stays on one side of a split.
    pub groups: Arc<[u64]>,
    /// A table has a sketch where a training record may be made of it or compared with it.
    pub sketch: Sketch,
    /// This is a hash of where the source's files are.
    pub location: u64,
    /// Says whether equal samples are separate observations.
    pub are_separate: bool,
    /// Says whether the samples are runs of one text, of which only some have an alias that any cut of it would have.
    pub are_runs: bool,
    /// The target of a window has so many rows after the one that the window is known by.
    pub later_rows: usize,
}

impl Fingerprints {
    pub fn of_keys(keys: Arc<[u64]>) -> Self {
        Self { keys, ..Self::default() }
    }

    /// Identifies the source. It is the same one if it is in the same place, or has the same samples.
    fn origin(&self) -> [u64; 2] {
        [self.location, key_of(bytemuck::cast_slice(&self.keys))]
    }

    fn other_keys(&self) -> impl Iterator<Item = (u32, u64)> {
        (0..).zip(self.second_keys.iter().copied()).chain(self.aliases.iter().copied())
    }

    fn flags(&self, members: &[u32]) -> Vec<bool> {
        let mut is_member = vec![false; self.keys.len()];
        members.iter().for_each(|&member| is_member[member as usize] = true);
        is_member
    }

    /// Returns all keys of these samples.
    pub fn set_of(&self, members: &[u32]) -> KeySet {
        self.keys_of(&self.flags(members)).map(|(_, key)| key).collect()
    }

    /// Yields each key of the samples that are chosen, with its sample.
    fn keys_of(&self, is_chosen: &[bool]) -> impl Iterator<Item = (u32, u64)> {
        let all = (0..).zip(self.keys.iter().copied()).chain(self.other_keys());
        all.filter(|&(sample, _)| is_chosen[sample as usize])
    }

    /// Tells for each sample whether the `set` has any of its keys.
    pub fn found_in(&self, set: &KeySet) -> Vec<bool> {
        self.found_by(|key| set.contains(key))
    }

    fn found_by(&self, is_known: impl Fn(&u64) -> bool) -> Vec<bool> {
        let mut is_found = Vec::from_iter(self.keys.iter().map(&is_known));
        for (sample, _) in self.other_keys().filter(|(_, key)| is_known(key)) {
            is_found[sample as usize] = true;
        }
        if self.are_runs {
            // One key may be known because it is another cut's alias, but hardly three in a row.
            let around = |run: usize| &self.keys[run.saturating_sub(2)..self.keys.len().min(run + 3)];
            self.find_unmarked(&mut is_found, |run| around(run).windows(3).any(|keys| keys.iter().all(&is_known)));
        }
        is_found
    }

    /// A run without an alias is found if the nearest runs with one are. Where those `are_cut_alike`, its own key tells.
    fn find_unmarked(&self, is_found: &mut [bool], are_cut_alike: impl Fn(usize) -> bool) {
        let is_marked = self.flags(&Vec::from_iter(self.aliases.iter().map(|&(run, _)| run)));
        let (count, mut start) = (is_found.len(), 0usize);
        for end in 0..=count {
            if end == count || is_marked[end] || is_found[end] {
                let neighbours = || start.checked_sub(1).into_iter().chain((end < count).then_some(end));
                if start < end && neighbours().all(|run| is_found[run]) && !neighbours().all(&are_cut_alike) {
                    is_found[start..end].fill(true);
                }
                start = end + 1;
            }
        }
    }

    /// Yields each sample whose key `is_wanted`, with a key that tells it from its equals by how many come before it.
    fn occurrences(&self, is_wanted: impl Fn(&u64) -> bool) -> impl Iterator<Item = (usize, u64)> {
        let mut counts = KeyMap::<u64>::default();
        self.keys.iter().enumerate().filter(move |(_, key)| is_wanted(key)).map(move |(sample, &key)| {
            let count = counts.entry(key).or_default();
            *count += 1;
            (sample, pair(key, *count))
        })
    }

    /// Tells for each sample whether a training has had it, or another of its group.
    pub fn seen_in(&self, record: &TrainedOn) -> Vec<bool> {
        let mut all = self.found_by(|key| record.keys.binary_search(key).is_ok());
        if self.are_separate {
            let is_same_source = self.origin().iter().zip(&record.origin).any(|(own, theirs)| own == theirs);
            for (sample, occurrence) in self.occurrences(|_| true) {
                all[sample] &= is_same_source && !record.spared.contains(&occurrence);
            }
        } else if let Some(by_some_columns) = self.sketch.found_in(&record.sketch) {
            all.iter_mut().zip(by_some_columns).for_each(|(is_seen, is_found)| *is_seen |= is_found);
        }
        all.iter_mut().zip(&*self.groups).for_each(|(is_seen, group)| *is_seen |= record.groups.contains(group));
        let mut next_seen = None;
        for (row, is_seen) in all.iter_mut().enumerate().rev() {
            next_seen = is_seen.then_some(row).or(next_seen);
            *is_seen = next_seen.is_some_and(|next| next - row <= self.later_rows);
        }
        all
    }

    /// Takes from the `members` those that any of the `records` has, and returns how many they are.
    pub fn leave_out(&self, members: &mut Vec<u32>, records: &[Arc<TrainedOn>]) -> usize {
        let before = members.len();
        for is_seen in records.iter().filter(|_| !self.keys.is_empty()).map(|record| self.seen_in(record)) {
            members.retain(|&member| !is_seen[member as usize]);
        }
        before - members.len()
    }
}

/// A training record holds the fingerprints of the samples that some weights were trained on.
#[derive(Default)]
pub struct TrainedOn {
    origin: [u64; 2],
    /// They are sorted. A set would take several times the memory, and a text may have tens of millions.
    keys: Vec<u64>,
    groups: KeySet,
    /// These occurrences of the source's samples were not trained on, though an equal sample was.
    spared: KeySet,
    sketch: Sketch,
}

impl TrainedOn {
    const MAGIC: &[u8; 8] = b"samples1";

    /// Records a training on these `members`. The record is empty where the source has no fingerprints.
    pub fn new(source: &Fingerprints, members: &[u32]) -> Self {
        if source.keys.is_empty() {
            return Self::default();
        }
        let is_member = source.flags(members);
        let mut keys = Vec::from_iter(source.keys_of(&is_member).map(|(_, key)| key));
        keys.sort_unstable();
        keys.dedup();
        let is_left = Vec::from_iter(is_member.iter().map(|is| !is));
        let found = source.keys_of(&is_left).filter(|(_, key)| keys.binary_search(key).is_ok());
        let found = Vec::from_iter(found.map(|(sample, _)| sample));
        let (is_spared, among) =
            (source.flags(&found), found.iter().map(|&sample| source.keys[sample as usize]).collect());
        let spared = source.occurrences(|key| KeySet::contains(&among, key)).filter(|&(sample, _)| is_spared[sample]);
        let spared = spared.map(|(_, occurrence)| occurrence).collect();
        let groups = members.iter().filter_map(|&member| source.groups.get(member as usize).copied()).collect();
        Self { origin: source.origin(), keys, groups, spared, sketch: source.sketch.of_training(members) }
    }

    pub fn has_group(&self, group: u64) -> bool {
        self.groups.contains(&group)
    }

    /// Writes little-endian words: the magic, the origin, the numbers of keys, of groups and of spared occurrences,
    /// those three sets, each sorted, and the sketch.
    pub fn into_words(self) -> Vec<u64> {
        let start = [u64::from_le_bytes(*Self::MAGIC), self.origin[0], self.origin[1]];
        let counts = [self.keys.len(), self.groups.len(), self.spared.len()].map(|count| count as u64);
        let [groups, spared] = [&self.groups, &self.spared].map(|set| {
            let mut sorted = Vec::from_iter(set.iter().copied());
            sorted.sort_unstable();
            sorted
        });
        let mut words = self.keys;
        words.splice(..0, start.into_iter().chain(counts));
        words.extend(groups.into_iter().chain(spared).chain(self.sketch.to_words()));
        words.iter_mut().for_each(|word| *word = word.to_le());
        words
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let words =
            Vec::from_iter(bytes.strip_prefix(Self::MAGIC)?.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let (&[location, contents, keys, groups, spared], mut rest) = words.split_first_chunk()?;
        let keys = rest.split_off(..keys as usize)?.to_vec();
        let mut take = |len: u64| Some(rest.split_off(..len as usize)?.iter().copied().collect::<KeySet>());
        let (groups, spared) = (take(groups)?, take(spared)?);
        Some(Self { origin: [location, contents], keys, groups, spared, sketch: Sketch::from_words(rest)? })
    }
}

/// This is the verdict on whether the equal samples of a training source are duplicates.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeats {
    /// They are copies, or so few that it does no harm to treat them so.
    Copies,
    /// Most repeat, as chance would have it. Only their owner knows whether they are copies.
    ByChance { distinct: usize },
    /// A sample holds too little to be told by it, so they are separate observations.
    Separate,
}

/// These are the fingerprints of an array's samples, with the verdict on its equal samples.
pub struct ArrayFingerprints {
    pub fingerprints: Fingerprints,
    pub repeats: Repeats,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Key;

    #[test]
    fn repeats_are_those_that_a_comparison_of_all_pairs_finds() {
        for case in 0..100 {
            let key = Key::new(case, "test");
            let (count, kinds) = (key.below(0, 300) as u32, 1 + key.below(1, 1000));
            let keys = Vec::from_iter((0..count).map(|at| pair(case, key.with(1).below(at.into(), kinds) as u64)));
            let samples = (0..count).filter(|sample| sample % 7 != 3);
            let with_first = |sample: u32| {
                let mut earlier = samples.clone().take_while(|&other| other < sample);
                Some([earlier.find(|&other| keys[other as usize] == keys[sample as usize])?, sample])
            };
            assert_eq!(repeats(&keys, samples.clone()), Vec::from_iter(samples.clone().filter_map(with_first)));
        }
    }
}
