//! Checkpoints: their names, their index, and the state of the training loop that they hold.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{BusyTime, Epoch, Staleness, TrialId};
use crate::spec::{Digest, Patience};

/// A hash of all that a training does up to the end of some epoch. Trials with the same prefix key for an epoch are in
/// the same state after each of its updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PrefixKey(u64);

impl From<Digest> for PrefixKey {
    fn from(digest: Digest) -> Self {
        Self(digest.start())
    }
}

/// Why a checkpoint was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CheckpointReason {
    /// It is its trial's latest state, and is removed when the next one is written.
    Latest,
    /// Another trial starts from it.
    Fork,
    /// A longer trial could go on from it.
    End,
}

impl CheckpointReason {
    fn name(self) -> &'static str {
        match self {
            Self::Latest => "latest",
            Self::Fork => "fork",
            Self::End => "end",
        }
    }
}

/// Names a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CheckpointId {
    pub prefix_key: PrefixKey,
    /// The number of updates so far. The last of them is in the prefix key's epoch.
    pub step: usize,
    /// The trial that wrote it.
    pub trial: TrialId,
    pub reason: CheckpointReason,
}

impl CheckpointId {
    /// Parses the name that `Display` writes.
    pub fn parse(name: &str) -> Option<Self> {
        let [prefix_key, step, trial, reason] = name.split('-').collect::<Vec<_>>()[..] else { return None };
        let reason = [CheckpointReason::Latest, CheckpointReason::Fork, CheckpointReason::End]
            .into_iter()
            .find(|known| known.name() == reason)?;
        let prefix_key = PrefixKey(u64::from_str_radix(prefix_key, 16).ok()?);
        Some(Self { prefix_key, step: step.parse().ok()?, trial: trial.to_string().try_into().ok()?, reason })
    }
}

impl fmt::Display for PrefixKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Display for CheckpointId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}-{}-{}", self.prefix_key, self.step, self.trial, self.reason.name())
    }
}

/// The existing checkpoints, by their prefix key.
#[derive(Default)]
pub struct CheckpointIndex(HashMap<PrefixKey, Vec<CheckpointId>>);

impl CheckpointIndex {
    pub fn insert(&mut self, id: CheckpointId) {
        let known = self.0.entry(id.prefix_key).or_default();
        if !known.contains(&id) {
            known.push(id);
        }
    }

    pub fn remove(&mut self, id: &CheckpointId) {
        if let Some(known) = self.0.get_mut(&id.prefix_key) {
            known.retain(|other| other != id);
        }
    }

    pub fn on(&self, prefix_key: PrefixKey) -> &[CheckpointId] {
        self.0.get(&prefix_key).map_or(&[], Vec::as_slice)
    }

    /// Finds the furthest checkpoint that a training of `updates`, with one prefix key for each epoch, can resume from.
    pub fn furthest(&self, prefix_keys: &[PrefixKey], updates: usize) -> Option<&CheckpointId> {
        let last_on = |&key: &PrefixKey| self.on(key).iter().filter(|id| id.step <= updates).max_by_key(|id| id.step);
        prefix_keys.iter().rev().find_map(last_on)
    }
}

impl FromIterator<CheckpointId> for CheckpointIndex {
    fn from_iter<I: IntoIterator<Item = CheckpointId>>(all: I) -> Self {
        let mut index = Self::default();
        all.into_iter().for_each(|id| index.insert(id));
        index
    }
}

/// All of a checkpoint but its tensors. The position in the data and all random draws follow from `step` and `swapped`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub step: usize,
    /// The number of samples trained on, over all epochs.
    pub samples: usize,
    pub seconds: f64,
    pub history: Vec<Epoch>,
    /// For each output, the sums behind the training metrics since the last entry of the history.
    pub sums: Vec<[f64; 5]>,
    pub plateau: Plateau,
    /// The best score so far and its entry in the history, under `keep = best`.
    pub best: Option<(f64, usize)>,
    /// The instruction set of the CPU that trained it, or else the model of its GPU with the libraries.
    pub isa: Option<String>,
    #[serde(default)]
    pub spent: BusyTime,
    #[serde(default)]
    pub staleness: Staleness,
    /// A parameter server takes batches out of order. These are the batches below `step` that it still owes, and those
    /// from `step` on that it has already applied.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub swapped: BTreeSet<usize>,
}

impl Progress {
    /// Counts one more update, made from the batch with the number `batch`.
    pub fn count(&mut self, batch: usize, samples: usize, staleness: usize) {
        for number in [batch, self.step] {
            if !self.swapped.remove(&number) {
                self.swapped.insert(number);
            }
        }
        (self.step, self.samples) = (self.step + 1, self.samples + samples);
        self.staleness.mean += (staleness as f64 - self.staleness.mean) / self.step as f64;
        self.staleness.max = self.staleness.max.max(staleness);
    }

    /// Returns the numbers of the batches that are still to be trained on, without end.
    pub fn batches_to_come(&self) -> impl Iterator<Item = usize> + Send + use<> {
        let (step, swapped) = (self.step, self.swapped.clone());
        (swapped.first().copied().unwrap_or(step)..).filter(move |number| (*number >= step) != swapped.contains(number))
    }
}

/// The state of `patience`, which follows from the history: the best score so far, and the update that it dates from.
#[derive(Default)]
pub struct PatienceState(Option<(Option<f64>, usize)>);

impl PatienceState {
    /// Takes the next entry of the history, and returns whether the patience has run out with it.
    pub fn runs_out(&mut self, patience: &Patience, entry: &Epoch) -> bool {
        let Some(value) = entry.metrics.get(&patience.select.metric) else { return false };
        let score = value.map(|value| patience.select.score(value));
        let (_, since) = *self.0.insert(self.0.filter(|&(best, _)| score <= best).unwrap_or((score, entry.step)));
        entry.step - since >= patience.updates
    }

    /// Takes a whole history, and returns the update at which the patience has first run out.
    pub fn replay(&mut self, patience: &Patience, history: &[Epoch]) -> Option<usize> {
        history.iter().find(|entry| self.runs_out(patience, entry)).map(|entry| entry.step)
    }
}

/// The state of a `plateau` schedule. Under any other its factor stays 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plateau {
    pub factor: f64,
    pub lowest: Option<f64>,
    pub waited: usize,
}

impl Default for Plateau {
    fn default() -> Self {
        Self { factor: 1.0, lowest: None, waited: 0 }
    }
}

/// A checkpoint on its way to the store.
pub struct Checkpoint<'a> {
    pub progress: &'a Progress,
    /// The checksums of the parts that sharded workers have written.
    pub parts: Vec<String>,
    pub tensors: TensorSource<'a>,
}

/// Tensors that come one at a time, so that memory never holds them twice.
pub struct TensorSource<'a> {
    /// The name and the shape of each tensor.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// Gives a tensor by its number. `None` means that its device has failed, and nothing is saved.
    pub values: &'a mut dyn FnMut(usize) -> Option<Vec<f32>>,
}

/// A checkpoint that is being read from the store.
pub struct Resumed {
    pub progress: Progress,
    pub values: Box<TensorReader>,
}

/// A function that reads a checkpoint's tensor by its name. An error is a whole sentence.
pub type TensorReader = dyn FnMut(&str) -> Result<Vec<f32>, String>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_that_were_taken_out_of_order_are_neither_repeated_nor_lost() {
        let (mut progress, order) = (Progress::default(), [1, 0, 3, 5, 7, 2, 4, 6]);
        for (done, &batch) in order.iter().enumerate() {
            let owed = (0..10).filter(|number| !order[..done].contains(number));
            assert!(progress.batches_to_come().take(10 - done).eq(owed));
            progress.count(batch, 1, batch % 2);
        }
        assert!(progress.swapped.is_empty() && (progress.staleness.mean - 0.5).abs() < 1e-12);
    }
}
