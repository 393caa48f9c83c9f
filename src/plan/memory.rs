//! What a trial needs in memory: the buffers of the very programs that it will run, and its data.

use std::collections::HashMap;

use crate::graph::Graph;
use crate::program::Program;
use crate::record::Digest;
use crate::spec::Trial;

/// Compiles each distinct step once.
#[derive(Default)]
pub struct MemoryEstimator(HashMap<(Digest, usize, usize), u64>);

impl MemoryEstimator {
    pub fn bytes(&mut self, trial: &Trial<Graph>) -> u64 {
        let (graph, batch, training) = (&*trial.network.value, trial.batch(), &trial.training);
        let buffers = self.0.entry((graph.digest, batch, training.optimizer.rule.moments())).or_insert_with(|| {
            let step = Program::training(graph, batch, training.loss, training.optimizer);
            let evaluation = Program::evaluation(graph, batch, training.loss);
            // The state of the evaluation is the weights alone. It stands for the copy of them that goes to the store.
            [step, evaluation]
                .iter()
                .flat_map(|program| [program.state_bytes(), program.slot_bytes()])
                .fold(0, u64::saturating_add)
        });
        buffers.saturating_add(trial.data.description.bytes)
    }
}
