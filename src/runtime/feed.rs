//! Loads the samples and targets of a micro-batch into a program, and fetches their scores from it.

use std::rc::Rc;
use std::sync::Arc;

use super::executor::{Executor, Frame};
use crate::backend::Fetched;
use crate::backend::error::{RunError, RunResult};
use crate::data::{Batch, MicroBatch};
use crate::ir::model::Fed;
use crate::ir::program::ValueId;
use crate::metrics::accumulator::{Accumulator, HeadScores, MetricScores, Scores};
use crate::metrics::supervision::Supervision;

/// What the micro-batches of one batch share as they are loaded and scored.
pub struct Feed<'a> {
    pub split_name: &'static str,
    is_mixed: bool,
    /// For each output: its supervision, the batch's mean class weight, and whether the metrics need the outputs.
    supervisions: Vec<(&'a Supervision<'a>, f64, bool)>,
}

impl<'a> Feed<'a> {
    /// The losses of the samples in `batch` are weighed against each other.
    pub fn new(accumulator: &Accumulator<'a>, batch: &Batch<'a>) -> Self {
        let is_mixed = batch.preprocessing.mixes() > 0;
        // PyTorch divides the weighted loss of mixed targets by their number, and not by their weights.
        let weigh = |(supervision, needs_outputs): (&'a Supervision<'a>, bool)| {
            (supervision, if is_mixed { 1.0 } else { supervision.mean_weight(batch) }, needs_outputs)
        };
        Self { split_name: accumulator.split, is_mixed, supervisions: accumulator.needs().map(weigh).collect() }
    }

    pub fn training(supervisions: &'a [Supervision<'a>], batch: &Batch<'a>) -> Arc<Self> {
        Arc::new(Self::new(&Accumulator::new(supervisions, "train"), batch))
    }

    pub fn load(&self, executor: &mut Executor, frame: &mut Frame, micro_batch: &MicroBatch) -> RunResult<()> {
        let program = Rc::clone(&frame.program);
        if program.has(program.inputs[0]) {
            executor.write_samples(frame, micro_batch)?;
        }
        let mut write = |value: ValueId, fill: &dyn Fn(&mut [f32]) -> RunResult<()>| {
            let mut written = Ok(());
            if program.has(value) {
                executor.write(frame, value, micro_batch.range.len(), |to| written = fill(to))?;
            }
            written
        };
        for (&(supervision, mean_weight, _), head) in self.supervisions.iter().zip(&program.heads) {
            if let Some([targets, _]) = head.targets {
                write(targets, &|to| supervision.write_targets(micro_batch, mean_weight, to))?;
            }
        }
        for &(fed, value) in &program.fed {
            write(value, &|to| match fed {
                Fed::View(view) => {
                    micro_batch.batch.write_view(view, micro_batch.range.clone(), to).map_err(RunError::Data)
                }
                Fed::Target(output, part) => {
                    let (supervision, mean_weight, _) = self.supervisions[output];
                    supervision.write_part(micro_batch, part, mean_weight, to)
                }
                Fed::Position => unreachable!("only sampling has one"),
                Fed::Parameter | Fed::Gradient | Fed::State(_) => unreachable!("an update supplies these itself"),
            })?;
        }
        Ok(())
    }

    pub fn scores(
        &self,
        executor: &mut Executor,
        frame: &mut Frame,
        micro_batch: &MicroBatch,
    ) -> RunResult<Scores<Fetched>> {
        executor.check_indices(frame)?;
        let (program, mut heads, mut metrics) = (Rc::clone(&frame.program), Vec::new(), Vec::new());
        let mut fetch = |value| executor.fetch(frame, value, micro_batch.range.len());
        for (index, (&(supervision, mean_weight, needs_outputs), head)) in
            self.supervisions.iter().zip(&program.heads).enumerate()
        {
            if program.has(head.scores) {
                let scores = fetch(head.scores)?;
                let outputs = head.output.filter(|_| needs_outputs).map(&mut fetch).transpose()?;
                let targets = head.targets.filter(|_| needs_outputs).map(|[_, targets]| fetch(targets)).transpose()?;
                let objective = supervision.objective;
                let needs_labels =
                    objective.task.has_classes() && objective.predicts && (needs_outputs || objective.may_ignore());
                let labels = needs_labels.then(|| supervision.labels(&micro_batch.batch, micro_batch.range.clone()));
                heads.push(HeadScores {
                    index,
                    mean_weight,
                    scores,
                    outputs,
                    targets,
                    labels: labels.unwrap_or_default(),
                });
            }
            for (metric, &value) in head.metrics.iter().enumerate().filter(|&(_, &value)| program.has(value)) {
                metrics.push(MetricScores { head: index, metric, scores: fetch(value)? });
            }
        }
        let samples = micro_batch.range.len();
        Ok(Scores { is_mixed: self.is_mixed, samples, heads, metrics })
    }
}

impl Scores<Fetched> {
    /// Waits until the values have come from the device.
    pub fn wait(self) -> RunResult<Scores<Vec<f32>>> {
        let (mut heads, mut metrics) = (Vec::new(), Vec::new());
        let wait = |values: Option<Fetched>| values.map(|values| values()).transpose();
        for HeadScores { index, mean_weight, scores, outputs, targets, labels } in self.heads {
            heads.push(HeadScores {
                index,
                labels,
                mean_weight,
                scores: scores()?,
                outputs: wait(outputs)?,
                targets: wait(targets)?,
            });
        }
        for MetricScores { head, metric, scores } in self.metrics {
            metrics.push(MetricScores { head, metric, scores: scores()? });
        }
        Ok(Scores { is_mixed: self.is_mixed, samples: self.samples, heads, metrics })
    }
}
