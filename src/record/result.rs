//! What training a trial leaves behind. None of it depends on the experiment that asked for the trial.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Digest, Scale, Staleness, Time, TrialId};
use crate::spec::Shape;

/// `None` stands for a number that is not finite.
pub type Metrics = IndexMap<String, Option<f64>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Done,
    /// By `stop`, before its length was reached.
    Stopped,
    Diverged,
    Failed,
    Interrupted,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Status::Done => "done",
            Status::Stopped => "stopped",
            Status::Diverged => "diverged",
            Status::Failed => "failed",
            Status::Interrupted => "interrupted",
        }
    }
}

/// The end of an epoch, or an evaluation within one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Epoch {
    /// Counts from 1.
    pub epoch: usize,
    /// The updates so far.
    pub step: usize,
    /// Training time so far.
    pub seconds: f64,
    pub metrics: Metrics,
}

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
    /// A result that an earlier release stored may lack this, and the next three.
    #[serde(default)]
    pub provenance: Option<Provenance>,
    #[serde(default)]
    pub time: Option<Time>,
    /// Under a parameter server.
    #[serde(default)]
    pub staleness: Option<Staleness>,
    #[serde(default)]
    pub scale: Option<Scale>,
    /// Why it has failed. Such a result is never stored.
    #[serde(skip)]
    pub cause: Option<String>,
}

/// What it takes to train a trial again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provenance {
    /// Of this trial alone.
    pub spec: Option<String>,
    /// Of the samples of all splits.
    pub data_hash: String,
    /// Of the processor. A GPU has none.
    pub isa: Option<String>,
    /// The trial whose weights it started from.
    pub started_from: Option<TrialId>,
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
            cause: None,
        }
    }

    pub fn has_weights(&self) -> bool {
        matches!(self.status, Status::Done | Status::Stopped)
    }
}

/// A trial's stored weights, as another starts from them.
pub struct First {
    /// By name, with their axes.
    pub tensors: std::collections::HashMap<String, (Vec<usize>, Vec<f32>)>,
    /// The mean and the deviation of each input channel.
    pub normalizer: [Vec<f32>; 2],
    /// Of a table.
    pub columns: Option<serde_json::Value>,
}

/// In PyTorch's layout.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    pub dims: Vec<usize>,
    /// False for batch-norm statistics.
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
    /// For the outputs that predict standardised targets.
    pub scalings: Vec<Scaling>,
    /// What its inputs and outputs stand for: `classes`, `columns` and `vocabulary`, where there are such.
    pub legend: serde_json::Map<String, serde_json::Value>,
}

/// Each target of a regression is `output * std + mean`.
#[derive(Clone, Debug, Serialize)]
pub struct Scaling {
    pub head: Option<String>,
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
}

impl Weights {
    pub fn hash(&self) -> Digest {
        let part = |tensor: &Tensor| {
            Digest::of(&(&tensor.name, &tensor.dims, Digest::of_bytes(bytemuck::cast_slice(&tensor.values))))
        };
        Digest::of(&self.tensors.iter().map(part).collect::<Vec<_>>())
    }
}
