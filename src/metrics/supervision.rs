//! One output of a model, and the targets that its loss reads.

use crate::backend::error::{RunError, RunResult};
use crate::data::{MicroBatch, PreparedData, Split};
use crate::ir::model::{Graph, TargetPart};
use crate::record::TargetScaling;
use crate::spec::{Loss, Objective, Shape, Task};

/// One output of a model with its objective. It writes the targets that the output is compared with.
pub struct Supervision<'a> {
    pub objective: &'a Objective,
    pub shape: Shape,
    /// What a regression's targets are standardised by, if they are.
    pub scaling: Option<TargetScaling>,
}

impl<'a> Supervision<'a> {
    pub fn all(graph: &Graph, objectives: &'a [Objective], data: &PreparedData) -> Vec<Self> {
        let supervision = |(index, objective): (usize, &'a Objective)| {
            let scaling = graph.standardizes(index, objective).then(|| data.target_scaling(objective.head.as_deref()));
            Self { objective, shape: graph.output_shape(index), scaling }
        };
        objectives.iter().enumerate().map(supervision).collect()
    }

    /// The label of each prediction for these `samples`, in a task with classes.
    pub fn labels(&self, split: &Split, samples: &[usize]) -> Vec<usize> {
        let mut labels = vec![0.0; samples.len() * self.shape.positions()];
        split.write_labels(self.objective.head.as_deref(), samples, &mut labels);
        labels.into_iter().map(|label| label as usize).collect()
    }

    /// The mean of the class weights of these samples' labels, by which PyTorch divides a weighted loss.
    pub fn mean_weight(&self, split: &Split, samples: &[usize]) -> f64 {
        let Loss::CrossEntropy { weights: Some(weights), .. } = &self.objective.loss else { return 1.0 };
        let labels = self.labels(split, samples);
        let mean = labels.iter().map(|&label| weights[label]).sum::<f64>() / labels.len() as f64;
        // A batch of classes that weigh nothing teaches nothing, where PyTorch would divide 0 by 0.
        if mean > 0.0 { mean } else { 1.0 }
    }

    /// Writes the targets of a micro-batch. `mean_weight` is the mean class weight of its whole batch.
    pub fn write_targets(&self, micro_batch: &MicroBatch, mean_weight: f64, to: &mut [f32]) -> RunResult<()> {
        let (Objective { head, task, loss, .. }, batch, width) =
            (self.objective, &micro_batch.batch, self.shape.channels());
        let (head, split, input) = (head.as_deref(), batch.preprocessing.split, batch.preprocessing.shape);
        let len = to.len() / micro_batch.range.len();
        let samples = micro_batch.range.clone().zip(to.chunks_exact_mut(len));
        match task {
            Task::Reconstruct => {
                write_originals(micro_batch, to)?;
                if self.shape != input {
                    to.chunks_exact_mut(width).for_each(|sample| flatten(input, sample));
                }
            }
            Task::Regress if self.objective.is_a_mask && batch.preprocessing.moves() => {
                for (index, to) in samples {
                    for (column, (to, value)) in to.iter_mut().zip(batch.moved_mask(index, head)).enumerate() {
                        let (mean, std) = self.scale(column);
                        *to = ((f64::from(value) - mean) / std) as f32;
                    }
                }
            }
            Task::Regress => {
                for (index, to) in samples {
                    for (column, to) in to.iter_mut().enumerate() {
                        let parts = batch
                            .parts(index)
                            .map(|(part, share)| f64::from(share) * split.numbers(head, part)[column]);
                        let (mean, std) = self.scale(column);
                        *to = ((parts.sum::<f64>() - mean) / std) as f32;
                    }
                }
            }
            _ if self.objective.reads_labels() => split.write_labels(head, micro_batch.positions(), to),
            Task::Classify | Task::NextToken => {
                for (index, to) in samples {
                    to.fill(0.0);
                    for (part, share) in batch.parts(index) {
                        for (row, label) in to.chunks_exact_mut(width).zip(self.labels(split, &[part])) {
                            // A single logit is that of class 1.
                            if *loss == Loss::Bce && width == 1 {
                                row[0] += share * label as f32
                            } else {
                                row[label] += share
                            }
                        }
                    }
                    let Loss::CrossEntropy { smoothing, weights } = loss else { continue };
                    for (to, class) in to.iter_mut().zip((0..width).cycle()) {
                        let weight = weights.as_ref().map_or(1.0, |weights| weights[class]);
                        *to = ((f64::from(*to) * (1.0 - smoothing) + smoothing / width as f64) * weight / mean_weight)
                            as f32;
                    }
                }
            }
        }
        Ok(())
    }

    /// Writes what a loss or a metric of tensor code reads of the targets.
    pub fn write_part(&self, micro_batch: &MicroBatch, part: TargetPart, to: &mut [f32]) -> RunResult<()> {
        let (batch, len) = (&micro_batch.batch, to.len() / micro_batch.range.len());
        match part {
            TargetPart::Values if self.objective.task == Task::Reconstruct => return write_originals(micro_batch, to),
            TargetPart::Values => return self.write_targets(micro_batch, 1.0, to),
            _ => {}
        }
        for (index, to) in micro_batch.range.clone().zip(to.chunks_exact_mut(len)) {
            // A sample that is not mixed, as in evaluation, has no further parts.
            let mixed_from = |back: usize| batch.parts(index).nth(back).unwrap_or((batch.positions[index], 0.0));
            match part {
                TargetPart::Labels(back) => {
                    batch.preprocessing.split.write_labels(self.objective.head.as_deref(), &[mixed_from(back).0], to)
                }
                TargetPart::Share(back) => to.fill(mixed_from(back).1),
                TargetPart::Mean => (0..).zip(to).for_each(|(column, to)| *to = self.scale(column).0 as f32),
                _ => (0..).zip(to).for_each(|(column, to)| *to = self.scale(column).1 as f32),
            }
        }
        Ok(())
    }

    fn scale(&self, column: usize) -> (f64, f64) {
        self.scaling.as_ref().map_or((0.0, 1.0), |scaling| (scaling.mean[column], scaling.std[column]))
    }

    /// An output or a target of a regression, in the data's own units.
    pub fn unscaled(&self, column: usize, value: f32) -> f64 {
        let (mean, std) = self.scale(column);
        f64::from(value) * std + mean
    }

    /// What turns the loss of a scaled column into the data's own units.
    pub fn unit(&self, column: usize) -> f64 {
        let (_, std) = self.scale(column);
        if self.objective.loss == Loss::Mae { std } else { std * std }
    }
}

/// Writes what a reconstruction is compared with.
fn write_originals(micro_batch: &MicroBatch, to: &mut [f32]) -> RunResult<()> {
    let batch = &micro_batch.batch;
    let written = match batch.preprocessing.corrupts() || batch.preprocessing.has_views {
        true => batch.write_uncorrupted(micro_batch.range.clone(), to),
        false => micro_batch.write(0..micro_batch.range.len(), to),
    };
    written.map_err(RunError::Data)
}

/// Reorders a sample from channels last to the order that the layer `flatten` gives.
fn flatten(shape: Shape, sample: &mut [f32]) {
    if let Shape::Image { channels, .. } = shape {
        let pixels = sample.to_vec();
        for (index, value) in pixels.into_iter().enumerate() {
            sample[index % channels * shape.positions() + index / channels] = value;
        }
    }
}
