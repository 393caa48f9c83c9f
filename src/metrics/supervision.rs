//! One output of a model, and the targets that its loss reads.

use std::ops::Range;

use super::entities::TagScheme;
use crate::backend::error::{RunError, RunResult};
use crate::data::{Batch, MicroBatch, PreparedData};
use crate::ir::model::{Graph, TargetPart};
use crate::record::TargetScaling;
use crate::spec::{Loss, Metric, Objective, Shape, Task};

/// One output of a model with its objective. It writes the targets that the output is compared with.
pub struct Supervision<'a> {
    pub objective: &'a Objective,
    pub shape: Shape,
    /// What a regression's targets are standardised by, if they are.
    pub scaling: Option<TargetScaling>,
    /// How the classes mark entities, if they do.
    pub tag_scheme: Option<TagScheme>,
    /// Whether its loss is tensor code that is averaged over all labels of a batch.
    has_mean_over_labels: bool,
    /// For the `psnr` of a reconstruction: what each column of the output has been divided by.
    pub deviations_of_pixels: Option<Vec<f32>>,
}

impl<'a> Supervision<'a> {
    pub fn all(graph: &Graph, objectives: &'a [Objective], data: &PreparedData) -> Vec<Self> {
        let supervision = |(index, objective): (usize, &'a Objective)| {
            let (head, shape) = (objective.head.as_deref(), graph.output_shape(index));
            let names = data.class_names.get(head).filter(|_| objective.task == Task::Tag);
            let has_psnr = objective.task == Task::Reconstruct && objective.metrics.contains(&Metric::Psnr);
            // An image that is given back flat has its channels first.
            let run = shape.channels() / graph.input().channels();
            let deviations = || data.normalizer.std.iter().flat_map(|&std| vec![std; run]).collect();
            Self {
                objective,
                shape,
                scaling: graph.standardizes(index, objective).then(|| data.target_scaling(head)),
                has_mean_over_labels: graph.code.loss(index).is_some_and(|loss| graph.is_mean_over_labels(loss)),
                tag_scheme: names.and_then(|names| TagScheme::of(names)),
                deviations_of_pixels: has_psnr.then(deviations),
            }
        };
        objectives.iter().enumerate().map(supervision).collect()
    }

    /// The label of each prediction for some samples of a batch, in a task with classes.
    pub fn labels(&self, batch: &Batch, range: Range<usize>) -> Vec<Option<u32>> {
        let (head, count) = (self.objective.head.as_deref(), self.shape.positions());
        range.flat_map(|index| batch.labels(head, batch.leading(index), count)).collect()
    }

    /// The mean weight of a batch's labels, by which PyTorch divides its loss. One that is ignored weighs nothing.
    pub fn mean_weight(&self, batch: &Batch) -> f64 {
        let weights = self.objective.loss.class_weights().filter(|_| !self.objective.loss.is_bce());
        let places = match self.objective.loss.is_code() {
            true if self.has_mean_over_labels => batch.preprocessing.shape.positions(),
            false if weights.is_some() || self.objective.may_ignore() => self.shape.positions(),
            _ => return 1.0,
        };
        let weight = |label: u32| weights.map_or(1.0, |weights| weights[label as usize]);
        let labels = (0..batch.len())
            .flat_map(|index| batch.labels(self.objective.head.as_deref(), batch.leading(index), places));
        let mean = labels.flatten().map(weight).sum::<f64>() / (batch.len() * places) as f64;
        // A batch of classes that weigh nothing teaches nothing, where PyTorch would divide 0 by 0.
        if mean > 0.0 { mean } else { 1.0 }
    }

    /// Writes the targets of a micro-batch. `mean_weight` is the mean class weight of its whole batch.
    pub fn write_targets(&self, micro_batch: &MicroBatch, mean_weight: f64, to: &mut [f32]) -> RunResult<()> {
        let (Objective { head, task, loss, .. }, batch, width) =
            (self.objective, &micro_batch.batch, self.shape.channels());
        let (head, input, len) = (head.as_deref(), batch.preprocessing.shape, to.len() / micro_batch.range.len());
        if *task == Task::Reconstruct {
            write_originals(micro_batch, to)?;
            if self.shape != input {
                to.chunks_exact_mut(width).for_each(|sample| flatten(input, sample));
            }
        }
        for (index, to) in micro_batch.range.clone().zip(to.chunks_exact_mut(len)) {
            match task {
                Task::Reconstruct => {}
                Task::Regress | Task::Multilabel => self.write_numbers(batch, index, to)?,
                _ if self.objective.reads_labels() => write_ids(batch.labels(head, index, len), to),
                _ => self.write_probabilities(batch, index, mean_weight, to),
            }
        }
        if let Loss::WeightedBce(weights) = loss {
            // The weighted loss is that of another target, times a factor. See `unweighed`.
            for (target, &weight) in to.iter_mut().zip(weights.iter().cycle()) {
                *target = weight as f32 * *target / (weight as f32 * *target + 1.0 - *target);
            }
        }
        Ok(())
    }

    /// Returns the true target behind one that was written for a `pos_weight`, and the factor on its loss.
    pub fn unweighed(&self, column: usize, written: f32) -> (f32, f32) {
        let Loss::WeightedBce(weights) = &self.objective.loss else { return (written, 1.0) };
        let weight = weights[column % weights.len()] as f32;
        let factor = weight / (weight - written * (weight - 1.0));
        (written * factor / weight, factor)
    }

    fn write_numbers(&self, batch: &Batch, index: usize, to: &mut [f32]) -> RunResult<()> {
        let (head, split) = (self.objective.head.as_deref(), batch.preprocessing.split);
        let moved = match self.objective.target.scale {
            Some(_) => Some(batch.target_image(head, index).map_err(RunError::Data)?),
            None => (self.objective.is_a_mask && batch.preprocessing.moves()).then(|| batch.moved_mask(index, head)),
        };
        for (column, to) in to.iter_mut().enumerate() {
            let parts = batch
                .parts(index)
                .map(|(part, share)| f64::from(share) * split.numbers(head, batch.positions[part])[column]);
            let value = moved.as_ref().map_or_else(|| parts.sum(), |values| f64::from(values[column]));
            let (mean, std) = self.scale(column);
            *to = ((value - mean) / std) as f32;
        }
        Ok(())
    }

    fn write_probabilities(&self, batch: &Batch, index: usize, mean_weight: f64, to: &mut [f32]) {
        let (Objective { head, loss, .. }, width) = (self.objective, self.shape.channels());
        let mut own_labels = Vec::new();
        to.fill(0.0);
        for (part, share) in batch.parts(index) {
            own_labels = batch.labels(head.as_deref(), part, self.shape.positions());
            for (row, label) in to.chunks_exact_mut(width).zip(&own_labels) {
                match *label {
                    // A single logit is that of class 1.
                    Some(label) if loss.is_bce() && width == 1 => row[0] += share * label as f32,
                    Some(label) => row[label as usize] += share,
                    None => {}
                }
            }
        }
        let Loss::CrossEntropy { smoothing, weights } = loss else { return };
        for (row, _) in to.chunks_exact_mut(width).zip(own_labels).filter(|(_, label)| label.is_some()) {
            for (class, to) in row.iter_mut().enumerate() {
                let weight = weights.as_ref().map_or(1.0, |weights| weights[class]);
                *to = ((f64::from(*to) * (1.0 - smoothing) + smoothing / width as f64) * weight / mean_weight) as f32;
            }
        }
    }

    fn write_weights(&self, micro_batch: &MicroBatch, mean_weight: f64, to: &mut [f32]) -> RunResult<()> {
        let width = self.shape.channels();
        if let Loss::WeightedBce(_) = self.objective.loss {
            self.write_targets(micro_batch, mean_weight, to)?;
            to.iter_mut().zip((0..width).cycle()).for_each(|(to, column)| *to = self.unweighed(column, *to).1);
        } else {
            to.fill(1.0);
        }
        if self.objective.may_ignore() {
            let labels = self.labels(&micro_batch.batch, micro_batch.range.clone());
            for (row, label) in to.chunks_exact_mut(to.len() / labels.len()).zip(labels) {
                let factor = if label.is_some() { 1.0 / mean_weight as f32 } else { 0.0 };
                row.iter_mut().for_each(|weight| *weight *= factor);
            }
        }
        Ok(())
    }

    /// Writes what is fed of the targets besides those of a built-in loss.
    pub fn write_part(
        &self,
        micro_batch: &MicroBatch,
        part: TargetPart,
        mean_weight: f64,
        to: &mut [f32],
    ) -> RunResult<()> {
        let (batch, len, head) =
            (&micro_batch.batch, to.len() / micro_batch.range.len(), self.objective.head.as_deref());
        match part {
            TargetPart::Values if self.objective.task == Task::Reconstruct => return write_originals(micro_batch, to),
            TargetPart::Weights if self.has_mean_over_labels => {
                to.as_chunks_mut().0.fill([1.0 / mean_weight as f32, 0.0, 1.0]);
                return Ok(());
            }
            TargetPart::Weights => return self.write_weights(micro_batch, mean_weight, to),
            _ => {}
        }
        for (index, to) in micro_batch.range.clone().zip(to.chunks_exact_mut(len)) {
            // A sample that is not mixed, as in evaluation, has no further parts.
            let mixed_from = |back: usize| batch.parts(index).nth(back).unwrap_or((index, 0.0));
            match part {
                TargetPart::Values => self.write_numbers(batch, index, to)?,
                TargetPart::Labels(back) => write_ids(batch.labels(head, mixed_from(back).0, len), to),
                TargetPart::Ignored => to
                    .iter_mut()
                    .zip(batch.labels(head, index, len))
                    .for_each(|(to, label)| *to = label.is_none().into()),
                TargetPart::Share(back) => to.fill(mixed_from(back).1),
                TargetPart::Mean => (0..).zip(to).for_each(|(column, to)| *to = self.scale(column).0 as f32),
                _ => (0..).zip(to).for_each(|(column, to)| *to = self.scale(column).1 as f32),
            }
        }
        Ok(())
    }

    fn scale(&self, column: usize) -> (f64, f64) {
        self.scaling.as_ref().map_or((0.0, 1.0), |scaling| scaling.of(column))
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

/// Writes class ids, and 0 for a label that is ignored.
fn write_ids(labels: Vec<Option<u32>>, to: &mut [f32]) {
    to.iter_mut().zip(labels).for_each(|(to, label)| *to = label.unwrap_or(0) as f32);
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
