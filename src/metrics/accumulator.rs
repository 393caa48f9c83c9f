//! Losses and metrics as sums over predictions, so that a short batch weighs no more than its share.

use super::formulas::{Errors, Rankings};
use super::supervision::Supervision;
use crate::data::Split;
use crate::record::Metrics;
use crate::spec::{Loss, Metric, Task};

/// The losses and outputs of a step on one micro-batch. The `Values` may still be on their way from the device.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Scores<Values> {
    pub is_mixed: bool,
    /// The position of each sample. For a mixed sample, it is that of its largest part.
    pub samples: Vec<usize>,
    /// The heads whose loss is computed in this part of the model.
    pub heads: Vec<HeadScores<Values>>,
    pub metrics: Vec<MetricScores<Values>>,
}

/// What a metric of tensor code gave for each sample. `metric` counts those of the head.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct MetricScores<Values> {
    pub head: usize,
    pub metric: usize,
    pub scores: Values,
}

/// What a step gave for one output of the model.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct HeadScores<Values> {
    pub index: usize,
    /// The mean class weight of the whole batch.
    pub mean_weight: f64,
    pub scores: Values,
    /// The outputs and the targets, if the metrics need them.
    pub outputs: Option<Values>,
    pub targets: Option<Values>,
}

/// Adds up the losses and metrics of all outputs over the steps on one split.
pub struct Accumulator<'g> {
    pub split: &'static str,
    heads: Vec<HeadAccumulator<'g>>,
}

struct HeadAccumulator<'g> {
    supervision: &'g Supervision<'g>,
    metrics: &'g [Metric],
    /// The sum of the loss as it is minimised, the same in the data's own units, and what both are divided by.
    minimised: f64,
    reported: f64,
    terms: f64,
    predictions: usize,
    right: f64,
    rankings: Rankings,
    errors: Errors,
    /// For each metric of tensor code, its sum and the number of samples in that.
    of_code: Vec<[f64; 2]>,
}

impl<'g> Accumulator<'g> {
    /// `split` is `train`, `val` or `test`.
    pub fn new(supervisions: &'g [Supervision<'g>], split: &'static str) -> Self {
        let head = |supervision: &'g Supervision<'g>| HeadAccumulator {
            supervision,
            metrics: if split == "train" { &[] } else { &supervision.objective.metrics },
            minimised: 0.0,
            reported: 0.0,
            terms: 0.0,
            predictions: 0,
            right: 0.0,
            rankings: Rankings::default(),
            errors: Errors::default(),
            of_code: vec![[0.0; 2]; supervision.objective.code_metrics.len()],
        };
        Self { split, heads: supervisions.iter().map(head).collect() }
    }

    /// Lists each output's supervision, with whether its outputs are needed beside the scores.
    pub fn needs(&self) -> impl Iterator<Item = (&'g Supervision<'g>, bool)> {
        self.heads.iter().map(|head| (head.supervision, head.needs_outputs()))
    }

    pub fn add(&mut self, split: &Split, micro_batches: &[Scores<Vec<f32>>]) {
        for micro_batch in micro_batches {
            for head in &micro_batch.heads {
                self.heads[head.index].add(split, micro_batch, head);
            }
            for MetricScores { head, metric, scores } in &micro_batch.metrics {
                let [sum, count] = &mut self.heads[*head].of_code[*metric];
                scores.iter().for_each(|&score| *sum += f64::from(score));
                *count += scores.len() as f64;
            }
        }
    }

    /// The whole state of an accumulator for the training split, which takes no other metrics. Checkpoints hold it.
    pub fn sums(&self) -> Vec<[f64; 5]> {
        self.heads
            .iter()
            .map(|head| [head.minimised, head.reported, head.terms, head.predictions as f64, head.right])
            .collect()
    }

    pub fn set_sums(&mut self, sums: &[[f64; 5]]) {
        for (head, &[minimised, reported, terms, predictions, right]) in self.heads.iter_mut().zip(sums) {
            (head.minimised, head.reported, head.terms, head.predictions, head.right) =
                (minimised, reported, terms, predictions as usize, right);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.heads.iter().all(|head| head.predictions == 0)
    }

    /// The mean loss. For several heads, it is the weighted sum that is minimised.
    pub fn loss(&self) -> f64 {
        let sum = |head: &HeadAccumulator| {
            if head.supervision.objective.head.is_some() { head.minimised } else { head.reported }
        };
        self.heads.iter().map(|head| head.supervision.objective.weight * head.mean(sum(head))).sum()
    }

    /// Writes the losses and metrics into `metrics`, and returns whether the loss is finite.
    pub fn record(&self, metrics: &mut Metrics) -> bool {
        let mut put = |key: String, value: f64| _ = metrics.insert(key, Some(value).filter(|value| value.is_finite()));
        put(format!("{}_loss", self.split), self.loss());
        for head in &self.heads {
            let objective = head.supervision.objective;
            if objective.head.is_some() {
                put(objective.key(self.split, "loss"), head.mean(head.reported));
            }
            if objective.has_accuracy() {
                put(objective.key(self.split, "accuracy"), head.right / head.predictions as f64);
            }
            head.metrics.iter().for_each(|&metric| put(objective.key(self.split, &metric.key()), head.value(metric)));
            for (name, [sum, count]) in
                objective.code_metrics.iter().zip(&head.of_code).filter(|_| self.split != "train")
            {
                put(objective.key(self.split, name), sum / count);
            }
        }
        self.loss().is_finite()
    }
}

impl HeadAccumulator<'_> {
    /// Whether the `metric` follows from the loss, with no look at the outputs.
    fn follows_from_loss(&self, metric: Metric) -> bool {
        metric == Metric::Perplexity && self.supervision.objective.loss == Loss::CROSS_ENTROPY
    }

    fn needs_outputs(&self) -> bool {
        let objective = self.supervision.objective;
        (objective.has_accuracy() && !objective.reads_labels())
            || self.metrics.iter().any(|&metric| !self.follows_from_loss(metric))
    }

    fn add(&mut self, split: &Split, micro_batch: &Scores<Vec<f32>>, head: &HeadScores<Vec<f32>>) {
        let (supervision, width) = (self.supervision, self.supervision.shape.channels());
        let (loss, reads_labels) = (&supervision.objective.loss, supervision.objective.reads_labels());
        self.predictions += micro_batch.samples.len() * supervision.shape.positions();
        if reads_labels {
            for &[loss, right] in head.scores.as_chunks().0 {
                self.minimised += f64::from(loss);
                self.right += f64::from(right);
            }
            (self.reported, self.terms) = (self.minimised, self.predictions as f64);
        } else if loss.is_code() {
            head.scores.iter().for_each(|&score| self.minimised += f64::from(score));
            self.reported = self.minimised;
        } else {
            for (&score, column) in head.scores.iter().zip((0..width).cycle()) {
                self.minimised += f64::from(score) * head.mean_weight;
                self.reported += f64::from(score) * head.mean_weight * supervision.unit(column);
            }
        }

        let labels = (supervision.objective.task.has_classes() && self.needs_outputs())
            .then(|| supervision.labels(split, &micro_batch.samples));
        self.terms += match loss {
            _ if reads_labels => 0.0,
            Loss::CrossEntropy { weights: Some(weights), .. } if !micro_batch.is_mixed => {
                labels.iter().flatten().map(|&label| weights[label]).sum()
            }
            Loss::CrossEntropy { .. } => (head.scores.len() / width) as f64,
            _ => head.scores.len() as f64,
        };
        let Some(outputs) = &head.outputs else { return };
        for (row, label) in outputs.chunks_exact(width).zip(labels.into_iter().flatten()) {
            // A single logit is that of class 1 against class 0.
            let pair = [0.0, row[0]];
            let row = if width == 1 && (*loss == Loss::Bce || loss.is_code()) { &pair } else { row };
            let is_right =
                self.rankings.add(row, label, self.metrics, matches!(loss, Loss::CrossEntropy { .. } | Loss::Code(_)));
            self.right += f64::from(is_right && !reads_labels);
        }
        if let Some(targets) = head.targets.as_ref().filter(|_| !supervision.objective.task.has_classes()) {
            for ((&output, &target), column) in outputs.iter().zip(targets).zip((0..width).cycle()) {
                let output = if *loss == Loss::Bce { 1.0 / (1.0 + libm::expf(-output)) } else { output };
                // A reconstruction is judged as one column, whatever shape it is given in.
                let judged = if supervision.objective.task == Task::Regress { column } else { 0 };
                self.errors.add(judged, supervision.unscaled(column, output), supervision.unscaled(column, target));
            }
        }
    }

    /// Labels that all weigh nothing have no loss.
    fn mean(&self, sum: f64) -> f64 {
        if self.terms == 0.0 { sum } else { sum / self.terms }
    }

    fn value(&self, metric: Metric) -> f64 {
        match metric {
            _ if self.follows_from_loss(metric) => libm::exp(self.mean(self.minimised)),
            Metric::Top(count) => self.rankings.top(count),
            Metric::F1 => self.rankings.f1(),
            Metric::F1OfClass0 => self.rankings.f1_of(0),
            Metric::Auc => self.rankings.auc(),
            Metric::Perplexity => self.rankings.perplexity(),
            Metric::Rmse => self.errors.rmse(),
            Metric::Mae => self.errors.mae(),
            Metric::R2 => self.errors.r2(),
        }
    }
}
