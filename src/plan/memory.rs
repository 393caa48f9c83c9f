//! What a trial needs in memory: the buffers of the very programs that it will run, and its data.

use std::collections::HashMap;

use crate::graph::Graph;
use crate::program::Program;
use crate::record::Digest;
use crate::spec::Trial;

/// Compiles each distinct step once.
#[derive(Default)]
pub struct MemoryEstimator(HashMap<(Digest, usize, usize, [bool; 3]), u64>);

impl MemoryEstimator {
    pub fn bytes(&mut self, trial: &Trial<Graph>) -> u64 {
        let (graph, training) = (&*trial.network.value, &trial.training);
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
