//! Losses and metrics as sums over predictions, so that a short batch weighs no more than its share.

use super::code_mean::CodeMean;
use super::entities::EntityCounts;
use super::formulas::{Errors, Rankings, largest, mean};
use super::supervision::Supervision;
use crate::record::{Metrics, have_a_winner};
use crate::spec::{Loss, Metric, Task};

/// The losses and outputs of a step on one micro-batch. The `Values` may still be on their way from the device.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Scores<Values> {
    pub is_mixed: bool,
    pub samples: usize,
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
    /// The label of each prediction that has one, if the metrics or the loss need them. A mixed sample has that of its
    /// largest part.
    pub labels: Vec<Option<u32>>,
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
    /// Whether it has seen an output that predicts nothing, because it is not finite.
    has_seen_no_prediction: bool,
    rankings: Rankings,
    /// For `multilabel`, each class is a choice between two.
    of_labels: Vec<Rankings>,
    entities: EntityCounts,
    errors: Errors,
    /// The errors of a reconstruction, before its input was normalised.
    errors_of_pixels: Errors,
    /// The loss, if it is tensor code, and each metric that is.
    code_loss: Option<CodeMean>,
    code_metrics: Vec<CodeMean>,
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
            has_seen_no_prediction: false,
            rankings: Rankings::default(),
            of_labels: Vec::new(),
            entities: EntityCounts::default(),
            errors: Errors::default(),
            errors_of_pixels: Errors::default(),
            code_loss: supervision.objective.loss.is_code().then(CodeMean::default),
            code_metrics: vec![CodeMean::default(); supervision.objective.code_metrics.len()],
        };
        Self { split, heads: supervisions.iter().map(head).collect() }
    }

    /// Lists each output's supervision, with whether its outputs are needed beside the scores.
    pub fn needs(&self) -> impl Iterator<Item = (&'g Supervision<'g>, bool)> {
        self.heads.iter().map(|head| (head.supervision, head.needs_outputs()))
    }

    pub fn add(&mut self, micro_batches: &[Scores<Vec<f32>>]) {
        for micro_batch in micro_batches {
            for head in &micro_batch.heads {
                self.heads[head.index].add(micro_batch, head);
            }
            for MetricScores { head, metric, scores } in &micro_batch.metrics {
                self.heads[*head].code_metrics[*metric].add(scores, micro_batch.samples);
            }
        }
    }

    /// The whole state of an accumulator for the training split, which takes no other metrics. Checkpoints hold it.
    pub fn sums(&self) -> Vec<[f64; 5]> {
        let plain = self
            .heads
            .iter()
            .map(|head| [head.minimised, head.reported, head.terms, head.predictions as f64, head.right]);
        plain.chain(self.heads.iter().filter_map(|head| head.code_loss).map(CodeMean::sums)).collect()
    }

    pub fn set_sums(&mut self, sums: &[[f64; 5]]) {
        let mut sums = sums.iter().copied();
        for (head, [minimised, reported, terms, predictions, right]) in self.heads.iter_mut().zip(&mut sums) {
            (head.minimised, head.reported, head.terms, head.predictions, head.right) =
                (minimised, reported, terms, predictions as usize, right);
        }
        let of_code = self.heads.iter_mut().filter_map(|head| head.code_loss.as_mut());
        of_code.zip(sums).for_each(|(mean, sums)| *mean = CodeMean::from_sums(sums));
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

    /// Writes the losses and metrics into `metrics`, and returns whether the loss is finite. A head that lacks a prediction has no metrics.
    pub fn record(&self, metrics: &mut Metrics) -> bool {
        let mut put = |key: String, value: f64| _ = metrics.insert(key, Some(value).filter(|value| value.is_finite()));
        put(format!("{}_loss", self.split), self.loss());
        for head in &self.heads {
            let objective = head.supervision.objective;
            let mut put = |key: String, value: f64| put(key, if head.lacks_a_prediction() { f64::NAN } else { value });
            if objective.head.is_some() {
                put(objective.key(self.split, "loss"), head.mean(head.reported));
            }
            if objective.has_accuracy() {
                put(objective.key(self.split, "accuracy"), head.right / head.predictions as f64);
            }
            head.metrics.iter().for_each(|&metric| put(objective.key(self.split, &metric.key()), head.value(metric)));
            for (name, mean) in objective.code_metrics.iter().zip(&head.code_metrics).filter(|_| self.split != "train")
            {
                put(objective.key(self.split, name), mean.value());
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

    /// Whether an output was not finite, and would count as a guess of the first class. A class that is ruled out may have an infinite loss.
    fn lacks_a_prediction(&self) -> bool {
        let loss = self.mean(self.reported);
        self.has_seen_no_prediction
            || loss.is_nan()
            || (loss.is_infinite() && !self.supervision.objective.task.has_classes())
    }

    fn needs_outputs(&self) -> bool {
        let objective = self.supervision.objective;
        (objective.has_accuracy() && !objective.reads_labels())
            || matches!(objective.loss, Loss::WeightedBce(_))
            || self.metrics.iter().any(|&metric| !self.follows_from_loss(metric))
    }

    fn add(&mut self, micro_batch: &Scores<Vec<f32>>, head: &HeadScores<Vec<f32>>) {
        let ignored = head.labels.iter().filter(|label| label.is_none()).count();
        let predictions = micro_batch.samples * self.supervision.shape.positions() - ignored;
        self.predictions += predictions;
        match &mut self.code_loss {
            Some(mean) => mean.add(&head.scores, micro_batch.samples),
            None => self.add_losses(head, predictions, micro_batch.is_mixed),
        }
        let Some(outputs) = &head.outputs else { return };
        match (self.supervision.objective.task, &head.targets) {
            (task, _) if task.has_classes() => self.add_classes(outputs, &head.labels),
            (Task::Multilabel, Some(targets)) => self.add_labels(outputs, targets),
            (_, Some(targets)) => self.add_numbers(outputs, targets),
            _ => {}
        }
    }

    fn add_losses(&mut self, head: &HeadScores<Vec<f32>>, predictions: usize, is_mixed: bool) {
        let (supervision, width) = (self.supervision, self.supervision.shape.channels());
        let loss = &supervision.objective.loss;
        let counts = |prediction: usize| head.labels.get(prediction).is_none_or(Option::is_some);
        if supervision.objective.reads_labels() {
            for (_, &[loss, right]) in head.scores.as_chunks().0.iter().enumerate().filter(|&(at, _)| counts(at)) {
                self.minimised += f64::from(loss);
                self.right += f64::from(right);
            }
            (self.reported, self.terms) = (self.minimised, self.predictions as f64);
            return;
        }
        for (at, &score) in head.scores.iter().enumerate().filter(|&(at, _)| counts(at / width)) {
            let weight = match (loss, &head.targets) {
                (Loss::CrossEntropy { .. }, _) => head.mean_weight,
                (Loss::WeightedBce(_), Some(targets)) => supervision.unweighed(at % width, targets[at]).1.into(),
                _ => 1.0,
            };
            self.minimised += f64::from(score) * weight;
            self.reported += f64::from(score) * weight * supervision.unit(at % width);
        }
        self.terms += match loss {
            Loss::CrossEntropy { weights: Some(weights), .. } if !is_mixed => {
                head.labels.iter().flatten().map(|&label| weights[label as usize]).sum()
            }
            Loss::CrossEntropy { .. } => predictions as f64,
            _ => (predictions * width) as f64,
        };
    }

    fn add_classes(&mut self, outputs: &[f32], labels: &[Option<u32>]) {
        let Supervision { objective, shape, tag_scheme, .. } = self.supervision;
        let (loss, width) = (&objective.loss, shape.channels());
        let compete = matches!(loss, Loss::CrossEntropy { .. } | Loss::Code(_));
        for (outputs, labels) in outputs.chunks_exact(shape.elements()).zip(labels.chunks_exact(shape.positions())) {
            let mut sentence = Vec::new();
            for (row, label) in outputs.chunks_exact(width).zip(labels) {
                let Some(label) = label.map(|label| label as usize) else { continue };
                self.has_seen_no_prediction |= !have_a_winner(row);
                // A single logit is that of class 1 against class 0.
                let pair = [0.0, row[0]];
                let row = if width == 1 && (loss.is_bce() || loss.is_code()) { &pair } else { row };
                let is_right = self.rankings.add(row, label, self.metrics, compete);
                self.right += f64::from(is_right && !objective.reads_labels());
                sentence.extend(tag_scheme.as_ref().map(|_| [label, largest(row)]));
            }
            tag_scheme.iter().for_each(|scheme| self.entities.add(scheme, &sentence));
        }
    }

    /// A sample is right if all of its labels are.
    fn add_labels(&mut self, outputs: &[f32], targets: &[f32]) {
        let width = self.supervision.shape.channels();
        self.has_seen_no_prediction |= !outputs.iter().all(|output| output.is_finite());
        self.of_labels.resize_with(width, Rankings::default);
        for (outputs, targets) in outputs.chunks_exact(width).zip(targets.chunks_exact(width)) {
            let mut is_right = true;
            for (class, rankings) in self.of_labels.iter_mut().enumerate() {
                let has_it = self.supervision.unweighed(class, targets[class]).0 > 0.5;
                is_right &= rankings.add(&[0.0, outputs[class]], has_it.into(), self.metrics, true);
            }
            self.right += f64::from(is_right);
        }
    }

    fn add_numbers(&mut self, outputs: &[f32], targets: &[f32]) {
        let (supervision, width) = (self.supervision, self.supervision.shape.channels());
        let objective = supervision.objective;
        // An image or a reconstruction is judged as one column.
        let is_one = objective.task == Task::Reconstruct || objective.target.scale.is_some();
        let columns = if is_one { 1 } else { objective.target.classes };
        for ((&output, &target), column) in outputs.iter().zip(targets).zip((0..width).cycle()) {
            let output = if objective.loss.is_bce() { 1.0 / (1.0 + libm::expf(-output)) } else { output };
            let [output, target] =
                [output, supervision.unweighed(column, target).0].map(|value| supervision.unscaled(column, value));
            self.errors.add(column % columns, output, target);
            if let Some(deviations) = &supervision.deviations_of_pixels {
                self.errors_of_pixels.add(0, (output - target) * f64::from(deviations[column]), 0.0);
            }
        }
    }

    /// The mean loss, from one of the sums of a built-in one. Labels that all weigh nothing have no loss.
    fn mean(&self, sum: f64) -> f64 {
        self.code_loss.map_or(if self.terms == 0.0 { sum } else { sum / self.terms }, CodeMean::value)
    }

    /// Takes a score, which for `multilabel` is the mean over the classes that have one.
    fn over_labels(&self, score: impl Fn(&Rankings) -> f64) -> f64 {
        match &self.of_labels[..] {
            [] => score(&self.rankings),
            all => mean(all.iter().map(score).filter(|score| !score.is_nan())),
        }
    }

    fn value(&self, metric: Metric) -> f64 {
        match metric {
            _ if self.follows_from_loss(metric) => libm::exp(self.mean(self.minimised)),
            Metric::Top(count) => self.rankings.top(count),
            Metric::OfClasses(score) if self.supervision.tag_scheme.is_some() => self.entities.score(score),
            Metric::OfClasses(score) => self.over_labels(|rankings| rankings.mean_score(score)),
            Metric::OfClass0(score) => self.rankings.score_of(score, 0),
            Metric::Auc => self.over_labels(Rankings::auc),
            Metric::BalancedAccuracy => self.rankings.balanced_accuracy(),
            Metric::Psnr if self.supervision.deviations_of_pixels.is_some() => self.errors_of_pixels.psnr(),
            Metric::Psnr => self.errors.psnr(),
            Metric::Perplexity => self.rankings.perplexity(),
            Metric::Rmse => self.errors.rmse(),
            Metric::Mae => self.errors.mae(),
            Metric::R2 => self.errors.r2(),
        }
    }
}
