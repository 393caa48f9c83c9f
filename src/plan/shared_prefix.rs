//! Shared prefixes. Each job starts at the furthest state that it shares with a stored checkpoint or an earlier job.

use std::collections::HashMap;

use petgraph::graph::NodeIndex;

use super::TrialKey;
use crate::record::{CheckpointIndex, PrefixKey};

/// Where a job begins.
pub struct JobStart {
    /// The number of updates that it need not repeat.
    pub step: usize,
    /// An earlier job that begins alike, and the number of updates that are taken over from it.
    pub shared: Option<(NodeIndex, usize)>,
}

/// A job that trains through some epoch, from update `start` to update `end`.
struct PrefixUser {
    node: NodeIndex,
    start: usize,
    end: usize,
    patience: Option<usize>,
}

/// The jobs of a plan so far, by the prefix keys of the epochs that they train.
pub struct PrefixIndex<'a> {
    stored: &'a CheckpointIndex,
    users: HashMap<PrefixKey, Vec<PrefixUser>>,
    /// For each key of a first epoch, the first job that has it.
    firsts: HashMap<PrefixKey, NodeIndex>,
}

impl<'a> PrefixIndex<'a> {
    pub fn new(stored: &'a CheckpointIndex) -> Self {
        Self { stored, users: HashMap::new(), firsts: HashMap::new() }
    }

    /// Finds where the job `node` begins, and offers its epochs to later jobs.
    pub fn add(&mut self, node: NodeIndex, key: &TrialKey, prefix_keys: &[PrefixKey]) -> JobStart {
        let (end, training) = (key.end, &key.trial.training);
        let per_epoch = training.updates_per_epoch();
        let patience = training.patience.as_ref().map(|patience| patience.updates);
        let furthest = prefix_keys.iter().enumerate().rev().find_map(|(epoch, prefix_key)| {
            let last = end.min((epoch + 1) * per_epoch);
            // A job that has more patience may go past where this one stops.
            let reached =
                self.users.get(prefix_key)?.iter().filter(|other| other.start <= last && other.patience <= patience);
            reached.map(|other| (other.node, other.end.min(last))).rev().max_by_key(|&(_, step)| step)
        });
        let stored = self.stored.furthest(prefix_keys, end).map_or(0, |checkpoint| checkpoint.step);
        // An earlier job may remove its own latest checkpoint, so where it passes that step, it is the one to ask.
        let taken_over = furthest.filter(|&(_, step)| step >= stored);
        let start = taken_over.map_or(stored, |(_, step)| step);
        for &prefix_key in prefix_keys.iter().skip(start.saturating_sub(1) / per_epoch) {
            self.users.entry(prefix_key).or_default().push(PrefixUser { node, start, end, patience });
        }
        let first = prefix_keys.first().map(|&key| *self.firsts.entry(key).or_insert(node));
        let sibling = first.filter(|&first| first != node).map(|first| (first, 0));
        JobStart { step: start, shared: taken_over.or(sibling) }
    }
}
