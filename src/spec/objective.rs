//! Losses and objectives: what each output of a model is trained towards, and how it is judged.

use serde::{Deserialize, Serialize};

use super::{Metric, Positive, Target, Task};

/// A loss function. Class weights have one entry for each class. An empty list stands for `balanced`, until the data's
/// counts are known.
#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    CrossEntropy {
        smoothing: f64,
        weights: Option<Vec<f64>>,
    },
    Bce,
    /// `bce` with a `pos_weight`: one for all classes, or one for each.
    WeightedBce(Vec<f64>),
    Mse,
    Mae,
    Huber {
        delta: f64,
    },
    /// Tensor code, which the graph has. The text is its call with all arguments, and tells it from other losses.
    Code(String),
}

impl Loss {
    pub const CROSS_ENTROPY: Loss = Loss::CrossEntropy { smoothing: 0.0, weights: None };

    pub fn name(&self) -> &'static str {
        match self {
            Loss::CrossEntropy { .. } => "cross_entropy",
            Loss::Bce | Loss::WeightedBce(_) => "bce",
            Loss::Mse => "mse",
            Loss::Mae => "mae",
            Loss::Huber { .. } => "huber",
            Loss::Code(_) => "the loss",
        }
    }

    pub fn is_code(&self) -> bool {
        matches!(self, Loss::Code(_))
    }

    pub fn takes_logits(&self) -> bool {
        self.is_bce() || matches!(self, Loss::CrossEntropy { .. })
    }

    pub fn is_bce(&self) -> bool {
        matches!(self, Loss::Bce | Loss::WeightedBce(_))
    }

    pub fn class_weights(&self) -> Option<&[f64]> {
        match self {
            Loss::CrossEntropy { weights: Some(weights), .. } | Loss::WeightedBce(weights) => Some(weights),
            _ => None,
        }
    }
}

/// In a stored key, this comes between a metric's name and the hash of its code.
pub const VERSION: char = '@';

/// Which of a result's stored metrics a trial has asked for, where one name may stand for several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MetricChoices {
    /// The classes that `f1` scores.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub positives: Vec<Positive>,
    /// The keys of the metrics of tensor code, without their split, and with the hash of that code.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub code_metrics: Vec<String>,
}

impl MetricChoices {
    /// Returns the name that users see for a stored `key`, or `None` for a score that was not asked for.
    pub fn shown<'k>(&self, key: &'k str) -> Option<&'k str> {
        let shown = Self::name_of(key);
        if key.contains(VERSION) {
            return key
                .split_once('_')
                .is_some_and(|(_, metric)| self.code_metrics.iter().any(|own| own == metric))
                .then_some(shown);
        }
        let metric = shown.split_once('_').map(|(_, metric)| metric);
        let wants_class_0 = self.positives.iter().any(|own| own.class == 0 && Some(&*own.metric) == metric);
        ((shown != key) == wants_class_0).then_some(shown)
    }

    /// Returns the key under which a metric of tensor code is stored. Any other `key` stays as it is.
    pub fn stored(&self, key: &str) -> String {
        let own = key.split_once('_').and_then(|(split, metric)| {
            Some(format!("{split}_{}", self.code_metrics.iter().find(|own| Self::name_of(own) == metric)?))
        });
        own.unwrap_or_else(|| key.into())
    }

    /// A stored key without what tells it from others of its name.
    pub fn name_of(key: &str) -> &str {
        key.split_once(VERSION).map_or(key.trim_end_matches(Positive::CLASS_0), |(name, _)| name)
    }
}

/// The task, the loss and the metrics of one output of a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Objective {
    /// The name of the head, or `None` for the one output of a model without heads.
    pub head: Option<String>,
    pub task: Task,
    pub loss: Loss,
    /// The loss's factor in the sum that is minimised.
    pub weight: f64,
    /// These are computed on the held-out splits only.
    pub metrics: Vec<Metric>,
    /// The last part of the stored key of each metric of tensor code: its name, [`VERSION`] and a hash of its code.
    pub code_metrics: Vec<String>,
    /// Whether the output has the shape of a prediction for the task. Only a loss of tensor code can do without that.
    pub predicts: bool,
    /// Whether `augment` mixes samples, and so their targets.
    pub is_mixed: bool,
    /// With two classes, the positive one of each metric that scores a single class.
    pub positives: Vec<Positive>,
    /// Whether its targets have one number for each pixel, and so must move with the image.
    pub is_a_mask: bool,
    /// What the data says of the target.
    pub target: Target,
}

impl Objective {
    /// Whether the loss reads a class index for each prediction. Any other reads a target for each output element.
    pub fn reads_labels(&self) -> bool {
        matches!(self.loss, Loss::CrossEntropy { weights: None, .. }) && !self.is_mixed
    }

    /// Whether all of its metrics follow from each prediction's loss, and from whether that prediction is right.
    pub fn scores_are_enough(&self) -> bool {
        self.metrics.iter().all(|&metric| metric == Metric::Perplexity && self.loss == Loss::CROSS_ENTROPY)
    }

    pub fn has_accuracy(&self) -> bool {
        (self.task.has_classes() || self.task == Task::Multilabel) && self.predicts
    }

    /// Whether some pixels or tokens may have no label, and then count in no loss and no metric.
    pub fn may_ignore(&self) -> bool {
        self.task.is_dense() || self.target.has_ignored
    }

    /// Whether the gradient of its built-in loss is multiplied by weights that are fed. Cross-entropy against
    /// probabilities has them in its targets.
    pub fn weighs_its_gradient(&self) -> bool {
        match self.loss {
            Loss::WeightedBce(_) => true,
            Loss::CrossEntropy { .. } => self.may_ignore() && self.reads_labels(),
            Loss::Code(_) => false,
            _ => self.may_ignore(),
        }
    }

    /// Returns a metric's key in a result, such as `val_accuracy`, or `val_policy_accuracy` for a head.
    pub fn key(&self, split: &str, metric: &str) -> String {
        self.head.as_ref().map_or_else(|| format!("{split}_{metric}"), |head| format!("{split}_{head}_{metric}"))
    }

    /// Returns all the keys that a result has for this output on `split`.
    pub fn keys(&self, split: &str) -> impl Iterator<Item = String> {
        let always = ["loss"].into_iter().chain(self.has_accuracy().then_some("accuracy")).map(String::from);
        let asked = self.metrics.iter().map(|metric| metric.key()).chain(self.code_metrics.iter().cloned());
        always.chain(asked.filter(move |_| split != "train")).map(move |metric| self.key(split, &metric))
    }
}
