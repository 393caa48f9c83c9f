//! One output of a model, and the targets that its loss reads.

use crate::data::{Prepared, Split};
use crate::graph::Graph;
use crate::record::Scaling;
use crate::spec::{Loss, Objective, Shape, Task};

pub struct Goal<'a> {
    pub objective: &'a Objective,
    pub shape: Shape,
    /// What a regression's targets are standardised by, if they are.
    pub scaling: Option<Scaling>,
    data: &'a Prepared,
}

impl<'a> Goal<'a> {
    pub fn all(graph: &Graph, objectives: &'a [Objective], data: &'a Prepared) -> Vec<Self> {
        let goal = |(index, objective): (usize, &'a Objective)| {
            let is_free =
                objective.task == Task::Regress && !objective.loss.takes_logits() && !graph.sets_its_range(index);
            let scaling = is_free.then(|| data.train.target_scaling(objective.head.as_deref()));
            Self { objective, shape: graph.output_shape(index), scaling, data }
        };
        objectives.iter().enumerate().map(goal).collect()
    }

    /// One for each prediction of a task with classes.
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

    /// `mean_weight` is that of the whole batch, which `piece` may be a part of.
    pub fn write_targets(&self, split: &Split, piece: &[usize], mean_weight: f64, to: &mut [f32]) {
        let Objective { head, task, loss, .. } = self.objective;
        let width = self.shape.channels();
        match task {
            Task::Reconstruct => {
                split.write_samples(piece, &self.data.normalizer, to);
                if self.shape != split.shape() {
                    to.chunks_exact_mut(width).for_each(|sample| flatten(split.shape(), sample));
                }
            }
            Task::Regress => {
                let targets =
                    piece.iter().flat_map(|&sample| split.numbers(head.as_deref(), sample).iter().enumerate());
                for (to, (column, target)) in to.iter_mut().zip(targets) {
                    let (mean, std) = self.scale(column);
                    *to = ((target - mean) / std) as f32;
                }
            }
            _ if loss.reads_labels() || (*loss == Loss::Bce && width == 1) => {
                split.write_labels(head.as_deref(), piece, to)
            }
            Task::Classify | Task::NextToken => {
                for (row, label) in to.chunks_exact_mut(width).zip(self.labels(split, piece)) {
                    for (class, to) in row.iter_mut().enumerate() {
                        let hot = f64::from(class == label);
                        *to = match loss {
                            Loss::CrossEntropy { smoothing, weights: Some(weights) } => {
                                (hot * (1.0 - smoothing) + smoothing / width as f64) * weights[class] / mean_weight
                            }
                            _ => hot,
                        } as f32;
                    }
                }
            }
        }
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

/// From channels last to the order of `flatten`.
fn flatten(shape: Shape, sample: &mut [f32]) {
    if let Shape::Image { channels, .. } = shape {
        let pixels = sample.to_vec();
        for (index, value) in pixels.into_iter().enumerate() {
            sample[index % channels * shape.positions() + index / channels] = value;
        }
    }
}
