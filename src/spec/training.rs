//! How a model is trained.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub struct Training {
    pub optimizer: Optimizer,
    pub schedule: Schedule,
    pub loss: Loss,
    pub batch: usize,
    pub epochs: usize,
    pub shuffle: bool,
    pub drop_last: bool,
    pub seed: u64,
}

impl Training {
    pub fn updates_per_epoch(&self, samples: usize) -> usize {
        if self.drop_last { samples / self.batch } else { samples.div_ceil(self.batch) }
    }

    /// The learning rate of an update, counted from 0 over all epochs.
    pub fn learning_rate(&self, update: usize, samples: usize) -> f64 {
        let per_epoch = self.updates_per_epoch(samples);
        let warmup = self.schedule.warmup.updates(per_epoch);
        let factor = match self.schedule.curve {
            _ if update < warmup => update as f64 / warmup as f64,
            Curve::Constant => 1.0,
            Curve::Cosine { end } => {
                let progress = (update - warmup) as f64 / (per_epoch * self.epochs - warmup) as f64;
                end + (1.0 - end) * 0.5 * (1.0 + libm::cos(std::f64::consts::PI * progress))
            }
        };
        self.optimizer.lr * factor
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Optimizer {
    pub lr: f64,
    pub weight_decay: f64,
    pub rule: Rule,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Rule {
    Sgd {
        momentum: f64,
        nesterov: bool,
    },
    /// With `decoupled` weight decay this is AdamW.
    Adam {
        betas: [f64; 2],
        eps: f64,
        decoupled: bool,
    },
}

impl Rule {
    /// The tensors that the optimizer keeps for each parameter.
    pub fn moments(self) -> usize {
        match self {
            Rule::Sgd { momentum, .. } => usize::from(momentum != 0.0),
            Rule::Adam { .. } => 2,
        }
    }
}

/// What changes from one update of an optimizer to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Update {
    /// Counts from 1.
    pub number: usize,
    pub lr: f64,
}

impl Update {
    /// What Adam divides a moment with this decay by, to undo its start from zero.
    pub fn bias_correction(self, beta: f64) -> f64 {
        1.0 - libm::pow(beta, self.number as f64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub curve: Curve,
    pub warmup: Warmup,
}

impl Schedule {
    /// Whether the rate of an early update depends on how long the training is.
    pub fn depends_on_length(self) -> bool {
        self.curve != Curve::Constant
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Curve {
    Constant,
    Cosine { end: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Warmup {
    Epochs(f64),
    Steps(usize),
}

impl Warmup {
    pub fn updates(self, per_epoch: usize) -> usize {
        match self {
            Warmup::Epochs(epochs) => (epochs * per_epoch as f64).round() as usize,
            Warmup::Steps(steps) => steps,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Loss {
    CrossEntropy { smoothing: f64 },
}

/// What "best" means among the trials of an experiment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Select {
    pub metric: String,
    pub highest: bool,
}
