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
        let is_member = self.flags(members);
        let aliases = self.other_keys().filter(|&(sample, _)| is_member[sample as usize]).map(|(_, key)| key);
        members.iter().map(|&member| self.keys[member as usize]).chain(aliases).collect()
    }

    /// Tells for each sample whether the `set` has any of its keys.
    pub fn found_in(&self, set: &KeySet) -> Vec<bool> {
        let mut is_found = Vec::from_iter(self.keys.iter().map(|key| set.contains(key)));
        for (sample, _) in self.other_keys().filter(|(_, key)| set.contains(key)) {
            is_found[sample as usize] = true;
        }
        is_found
    }

    /// Yields for each sample a key that tells it from those which equal it, by how many come before it.
    fn occurrences(&self) -> impl Iterator<Item = u64> {
        let mut counts = KeyMap::<u64>::default();
        self.keys.iter().map(move |&key| {
            let count = counts.entry(key).or_default();
            *count += 1;
            pair(key, *count)
        })
    }

    /// Tells for each sample whether a training has had it, or another of its group.
    pub fn seen_in(&self, record: &TrainedOn) -> Vec<bool> {
        let mut all = self.found_in(&record.keys);
        if self.are_separate {
            let is_same_source = self.origin().iter().zip(&record.origin).any(|(own, theirs)| own == theirs);
            for (is_seen, occurrence) in all.iter_mut().zip(self.occurrences()) {
                *is_seen = *is_seen && is_same_source && !record.spared.contains(&occurrence);
            }
        } else if let Some(by_some_columns) = self.sketch.found_in(&record.sketch) {
            all.iter_mut().zip(by_some_columns).for_each(|(is_seen, is_found)| *is_seen |= is_found);
        }
        all.iter_mut().zip(&*self.groups).for_each(|(is_seen, group)| *is_seen |= record.groups.contains(group));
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
    keys: KeySet,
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
        let (keys, is_member) = (source.set_of(members), source.flags(members));
        let is_found = source.found_in(&keys);
        let spared = source.occurrences().enumerate().filter(|&(sample, _)| is_found[sample] && !is_member[sample]);
        let spared = spared.map(|(_, occurrence)| occurrence).collect();
        let groups = members.iter().filter_map(|&member| source.groups.get(member as usize).copied()).collect();
        Self { origin: source.origin(), keys, groups, spared, sketch: source.sketch.of_training(members) }
    }

    pub fn has_group(&self, group: u64) -> bool {
        self.groups.contains(&group)
    }

    /// Writes little-endian words: the magic, the origin, the numbers of keys, of groups and of spared occurrences,
    /// those three sets, each sorted, and the sketch.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut words = vec![u64::from_le_bytes(*Self::MAGIC), self.origin[0], self.origin[1]];
        words.extend([self.keys.len() as u64, self.groups.len() as u64, self.spared.len() as u64]);
        for set in [&self.keys, &self.groups, &self.spared] {
            let start = words.len();
            words.extend(set);
            words[start..].sort_unstable();
        }
        words.into_iter().chain(self.sketch.to_words()).flat_map(u64::to_le_bytes).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let words =
            Vec::from_iter(bytes.strip_prefix(Self::MAGIC)?.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let (&[location, contents, keys, groups, spared], mut rest) = words.split_first_chunk()?;
        let mut take = |len: u64| Some(rest.split_off(..len as usize)?.iter().copied().collect::<KeySet>());
        let (keys, groups, spared) = (take(keys)?, take(groups)?, take(spared)?);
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
