//! What a trial needs in memory: the buffers of the very programs that it will run, and its data.

use std::collections::HashMap;

use crate::graph::Graph;
use crate::program::Program;
use crate::record::Digest;
use crate::spec::{Training, Trial};

/// Compiles each distinct step once.
#[derive(Default)]
pub struct MemoryEstimator(HashMap<(Digest, usize, usize, [bool; 3]), u64>);

impl MemoryEstimator {
    pub fn bytes(&mut self, trial: &Trial<Graph>) -> u64 {
        self.bytes_with(trial, &trial.training)
    }

    /// The largest batch with which the trial would need no more than `limit`.
    pub fn largest_batch(&mut self, trial: &Trial<Graph>, limit: u64) -> Option<usize> {
        let pieces = trial.training.batch.div_ceil(trial.training.piece);
        let (mut fits, mut too_large) = (0, trial.training.piece);
        while too_large - fits > 1 {
            let piece = usize::midpoint(fits, too_large);
            let training = Training { batch: piece * pieces, piece, ..trial.training.clone() };
            *if self.bytes_with(trial, &training) <= limit { &mut fits } else { &mut too_large } = piece;
        }
        (fits > 0).then_some(fits * pieces)
    }

    fn bytes_with(&mut self, trial: &Trial<Graph>, training: &Training) -> u64 {
        let graph = &*trial.network.value;
        let extras = [training.piece < training.batch, training.clip.is_some(), training.ema.is_some()];
        let buffers = self
            .0
            .entry((graph.digest, training.piece, training.optimizer.rule.moments(), extras))
            .or_insert_with(|| {
                // By then no group is frozen any more.
                let step = Program::training(graph, training, usize::MAX);
                // One more copy of the weights is the best so far, or the one that goes to the store.
                let copy =
                    graph.parameters.iter().map(|parameter| (parameter.elements() * size_of::<f32>()) as u64).sum();
                [step.state_bytes(), step.slot_bytes(), Program::evaluation(graph, training).slot_bytes(), copy]
                    .into_iter()
                    .fold(0, u64::saturating_add)
            });
        buffers.saturating_add(trial.data.description.bytes)
    }
}
