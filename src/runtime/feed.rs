//! Loads the samples and targets of a micro-batch into a program, and fetches their scores from it.

use std::rc::Rc;
use std::sync::Arc;

use super::executor::{Executor, Frame};
use crate::backend::Fetched;
use crate::backend::error::RunResult;
use crate::data::{Batch, MicroBatch, Preprocessing};
use crate::metrics::accumulator::{Accumulator, HeadScores, Scores};
use crate::metrics::supervision::Supervision;

/// What the micro-batches of one batch share as they are loaded and scored.
pub struct Feed<'a> {
    pub split_name: &'static str,
    is_mixed: bool,
    /// For each output: its supervision, the batch's mean class weight, and whether the metrics need the outputs.
    supervisions: Vec<(&'a Supervision<'a>, f64, bool)>,
}

impl<'a> Feed<'a> {
    /// `batch` has the positions whose losses are weighed against each other.
    pub fn new(accumulator: &Accumulator<'a>, recipe: &Preprocessing<'a>, batch: &[usize]) -> Self {
        let (split, is_mixed) = (recipe.split, recipe.mixes() > 0);
        // PyTorch divides the weighted loss of mixed targets by their number, and not by their weights.
        let weigh = |(supervision, needs_outputs): (&'a Supervision<'a>, bool)| {
            (supervision, if is_mixed { 1.0 } else { supervision.mean_weight(split, batch) }, needs_outputs)
        };
        Self { split_name: accumulator.split, is_mixed, supervisions: accumulator.needs().map(weigh).collect() }
    }

    pub fn training(supervisions: &'a [Supervision<'a>], batch: &Batch<'a>) -> Arc<Self> {
        Arc::new(Self::new(&Accumulator::new(supervisions, "train"), &batch.preprocessing, &batch.positions))
    }

    pub fn load(&self, executor: &mut Executor, frame: &mut Frame, micro_batch: &MicroBatch) -> RunResult<()> {
        let program = Rc::clone(&frame.program);
        if program.has(program.inputs[0]) {
            executor.write_samples(frame, micro_batch)?;
        }
        for (&(supervision, mean_weight, _), &targets) in self.supervisions.iter().zip(&program.inputs[1..]) {
            if program.has(targets) {
                let mut written = Ok(());
                executor.write(frame, targets, micro_batch.range.len(), |to| {
                    written = supervision.write_targets(micro_batch, mean_weight, to)
                })?;
                written?;
            }
        }
        Ok(())
    }

    pub fn scores(
        &self,
        executor: &mut Executor,
        frame: &mut Frame,
        micro_batch: &MicroBatch,
    ) -> RunResult<Scores<Fetched>> {
        let (program, mut heads) = (Rc::clone(&frame.program), Vec::new());
        let mut fetch = |value| executor.fetch(frame, value, micro_batch.range.len());
        for (index, &(_, mean_weight, needs_outputs)) in self.supervisions.iter().enumerate() {
            if program.has(program.outputs[index]) {
                let scores = fetch(program.outputs[index])?;
                let mut more = None;
                if needs_outputs {
                    let outputs = fetch(program.outputs[self.supervisions.len() + index])?;
                    more = Some([outputs, fetch(program.inputs[1 + index])?]);
                }
                heads.push(HeadScores { index, mean_weight, scores, more });
            }
        }
        let samples = micro_batch.batch.leading(micro_batch.range.clone());
        Ok(Scores { is_mixed: self.is_mixed, samples, heads })
    }
}

impl Scores<Fetched> {
    /// Waits until the values have come from the device.
    pub fn wait(self) -> RunResult<Scores<Vec<f32>>> {
        let mut heads = Vec::new();
        for HeadScores { index, mean_weight, scores, more } in self.heads {
            let scores = scores()?;
            let more = match more {
                Some([outputs, targets]) => Some([outputs()?, targets()?]),
                None => None,
            };
            heads.push(HeadScores { index, mean_weight, scores, more });
        }
        Ok(Scores { is_mixed: self.is_mixed, samples: self.samples, heads })
    }
}
