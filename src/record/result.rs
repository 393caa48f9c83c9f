//! The result and the weights of a trial. None of it depends on the experiment that asked for the trial.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{PlacementSize, Staleness, TimeBreakdown, TrialId};
use crate::spec::{Description, Digest, Legend, MetricChoices, Shape, legend};

/// Metrics by their key. `None` stands for a number that is not finite.
pub type Metrics = IndexMap<String, Option<f64>>;

/// Returns the metrics under the keys that users see.
pub fn shown_metrics(metrics: &Metrics, choices: &MetricChoices) -> Metrics {
    metrics.iter().filter_map(|(key, value)| Some((choices.shown(key)?.into(), *value))).collect()
}

/// How a training has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Done,
    /// The rule in `stop` has ended it early.
    Stopped,
    Diverged,
    Failed,
    Interrupted,
    /// It is still in training, so its result is only what its log has so far.
    Running,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Status::Done => "done",
            Status::Stopped => "stopped",
            Status::Diverged => "diverged",
            Status::Failed => "failed",
            Status::Interrupted => "interrupted",
            Status::Running => "running",
        }
    }
}

/// An entry of a training's history: the end of an epoch, or an evaluation within one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Epoch {
    /// The number of the epoch, from 1.
    pub epoch: usize,
    /// The updates so far.
    pub step: usize,
    /// Training time so far.
    pub seconds: f64,
    pub metrics: Metrics,
}

impl Epoch {
    /// See [`shown_metrics`].
    pub fn shown(&self, choices: &MetricChoices) -> Self {
        Self { metrics: shown_metrics(&self.metrics, choices), ..*self }
    }
}

/// A warning about a trial, as it is stored with the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Warning {
    pub code: String,
    pub message: String,
}

/// What always making one guess would score on a trial's data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// The guess in words, such as "the mean".
    pub guess: String,
    pub metrics: IndexMap<String, f64>,
}

/// The outcome of one trial, as `result.json` holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrialResult {
    pub trial: TrialId,
    pub status: Status,
    /// The epochs that were begun.
    pub epochs: usize,
    /// The updates that the weights and the metrics are from.
    pub kept_step: usize,
    pub parameters: usize,
    pub device: String,
    pub exclusive: bool,
    pub seconds: f64,
    pub samples_per_s: Option<f64>,
    pub weights_hash: Option<String>,
    pub metrics: Metrics,
    pub history: Vec<Epoch>,
    /// The release of `exp` that trained it.
    pub version: String,
    /// A trial that has failed lacks `provenance`, `time`, `staleness` and `scale`.
    pub provenance: Option<Provenance>,
    pub time: Option<TimeBreakdown>,
    /// Only a training with a parameter server has staleness.
    pub staleness: Option<Staleness>,
    pub scale: Option<PlacementSize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub baselines: Vec<Baseline>,
    /// For each held-out accuracy, the number of samples that it is of, if they are independent of each other.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub sample_sizes: IndexMap<String, usize>,
    /// Where it has diverged, or why it has failed. A failed result is never stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

/// What it takes to train a trial again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provenance {
    /// A standalone spec of this one trial.
    pub spec: Option<String>,
    /// The hash of the samples of all splits.
    pub data_hash: String,
    /// The CPU's instruction set. A GPU has none.
    pub isa: Option<String>,
    /// The trial whose weights it started from.
    pub started_from: Option<TrialId>,
    /// The description of its data, so that the spec can be evaluated where the data is absent.
    pub description: Description,
    /// The attachments that record the samples which it and its ancestors were trained on. Release 0.1.0 wrote none.
    #[serde(default)]
    pub trained_on: Vec<Digest>,
    /// Its nearest ancestor that has no such record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unrecorded: Option<TrialId>,
    /// The attachment with its `tokenizer.json`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokenizer: Option<Digest>,
}

impl TrialResult {
    pub fn failed(trial: &TrialId) -> Self {
        Self {
            trial: trial.clone(),
            status: Status::Failed,
            epochs: 0,
            kept_step: 0,
            parameters: 0,
            device: String::new(),
            exclusive: false,
            seconds: 0.0,
            samples_per_s: None,
            weights_hash: None,
            metrics: Metrics::new(),
            history: Vec::new(),
            version: env!("CARGO_PKG_VERSION").into(),
            provenance: None,
            time: None,
            staleness: None,
            scale: None,
            warnings: Vec::new(),
            baselines: Vec::new(),
            sample_sizes: IndexMap::new(),
            cause: None,
        }
    }

    /// Makes the result so far from the entries of a trial's `log`.
    pub fn running(trial: &TrialId, log: &[Value]) -> Self {
        let mut history = Vec::<Epoch>::new();
        for entry in log {
            match entry["event"].as_str() {
                Some("started") if entry["from_epoch"] == 0 && entry["from_update"] == 0 => history.clear(),
                // A training that was resumed repeats what came after its checkpoint.
                Some("epoch") if let Ok(epoch) = Epoch::deserialize(entry) => {
                    history.truncate(history.partition_point(|earlier| earlier.step < epoch.step));
                    history.push(epoch);
                }
                _ => {}
            }
        }
        let blank = Self { status: Status::Running, ..Self::failed(trial) };
        let Some(&Epoch { epoch, step, seconds, .. }) = history.last() else { return blank };
        // Not every entry has an evaluation, so each metric has its latest value.
        let metrics = history.iter().flat_map(|entry| entry.metrics.clone()).collect();
        Self { epochs: epoch, kept_step: step, seconds, metrics, history, ..blank }
    }

    /// See [`shown_metrics`].
    pub fn shown(&self, choices: &MetricChoices) -> Self {
        let mut shown = self.clone();
        if self.metrics.keys().any(|key| choices.shown(key) != Some(key)) {
            shown.metrics = shown_metrics(&self.metrics, choices);
            shown.history = self.history.iter().map(|epoch| epoch.shown(choices)).collect();
        }
        shown
    }

    pub fn has_weights(&self) -> bool {
        matches!(self.status, Status::Done | Status::Stopped)
    }
}

/// Stored weights, as a training starts from them or a prediction uses them.
pub struct StoredWeights {
    /// The shape and the values of each tensor, by name.
    pub tensors: std::collections::HashMap<String, (Vec<usize>, Vec<f32>)>,
    /// The mean and the deviation of each input channel.
    pub normalizer: Option<[Vec<f32>; 2]>,
    pub legend: Legend,
}

impl StoredWeights {
    /// Returns the scalings of the outputs, which are empty unless a regression's targets were standardised.
    pub fn scalings(&self) -> Vec<TargetScaling> {
        self.legend.get("output").and_then(|all| Vec::deserialize(all).ok()).unwrap_or_default()
    }

    /// Returns the Euclidean distance relative to its own norm, or `None` unless both have the same tensors.
    pub fn distance_to(&self, other: &Self) -> Option<f64> {
        let (mut apart, mut own, mut all) = (0.0, 0.0, Vec::from_iter(&self.tensors));
        all.sort_by_key(|&(name, _)| name);
        for (name, (dims, values)) in all {
            let (_, theirs) = other.tensors.get(name).filter(|(theirs, _)| theirs == dims)?;
            apart += values.iter().zip(theirs).map(|(&a, &b)| f64::from(a - b).powi(2)).sum::<f64>();
            own += values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
        }
        (self.tensors.len() == other.tensors.len() && own > 0.0).then(|| (apart / own).sqrt())
    }

    pub fn class_names(&self, head: Option<&str>) -> Option<Vec<String>> {
        legend::class_names(&self.legend, head)
    }
}

/// A named tensor in PyTorch's layout.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    pub dims: Vec<usize>,
    /// It is false for batch-norm statistics.
    pub trainable: bool,
    pub values: Vec<f32>,
}

/// A trained model's tensors, in the order that the spec applies them, and the input that it expects.
#[derive(Clone, Debug)]
pub struct Weights {
    pub tensors: Vec<Tensor>,
    pub input: Shape,
    /// What was subtracted from each input channel, and what the difference was divided by.
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    /// The scalings of the outputs that predict standardised targets.
    pub scalings: Vec<TargetScaling>,
    pub legend: Legend,
}

/// Undoes the standardisation of a regression: each target is `output * std + mean`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TargetScaling {
    pub head: Option<String>,
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
}

impl TargetScaling {
    /// Returns the mean and the deviation of an output's element. The channels of an image come round with each pixel.
    pub fn of(&self, element: usize) -> (f64, f64) {
        (self.mean[element % self.mean.len()], self.std[element % self.std.len()])
    }
}

impl Weights {
    pub fn hash(&self) -> Digest {
        let part = |tensor: &Tensor| {
            Digest::of(&(&tensor.name, &tensor.dims, Digest::of_bytes(bytemuck::cast_slice(&tensor.values))))
        };
        Digest::of(&self.tensors.iter().map(part).collect::<Vec<_>>())
    }
}
