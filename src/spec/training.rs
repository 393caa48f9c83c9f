//! How a model is trained. Lengths are counted in updates, so they hold for one size of training split.

use std::path::PathBuf;
use std::sync::Arc;

use super::{
    Located, Objective, Optimizer, ParamGroup, Patience, Pipeline, Pretrained, Schedule, Search, Select, Stop,
};

/// The settings of one trial's training loop.
#[derive(Clone, Debug, PartialEq)]
pub struct Training {
    pub optimizer: Optimizer,
    pub groups: Vec<ParamGroup>,
    pub schedule: Schedule,
    /// There is one objective for each output of the model.
    pub objectives: Vec<Objective>,
    /// The number of samples in an update. It is never more than the training split has.
    pub batch: usize,
    /// The most samples that go through the model at once. Their gradients are summed over a batch.
    pub micro_batch: usize,
    pub clip: Option<f64>,
    pub ema: Option<f64>,
    /// The number of samples in an epoch, without those that `drop_last` leaves out.
    pub samples: usize,
    pub updates: usize,
    pub eval_every: usize,
    /// The metric that picks the evaluation whose weights are kept. With `None`, the last one is kept.
    pub keep: Option<Select>,
    pub shuffle: bool,
    pub seed: u64,
    pub augment: Pipeline,
    pub precision: Located<Precision>,
    pub start_from: Option<Located<Start>>,
    /// What `start_from` names, if that is a file on this machine.
    pub pretrained: Option<Arc<Pretrained>>,
    pub search: Option<Located<Search>>,
    pub stop: Option<Located<Stop>>,
    pub patience: Option<Patience>,
}

/// The floating-point format that a training computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    F32,
    /// The operands of matmuls are rounded to 11 bits. Only CUDA has it.
    Tf32,
    Bf16,
}

impl Precision {
    pub const ALL: [Self; 3] = [Precision::F32, Precision::Tf32, Precision::Bf16];

    pub fn name(self) -> &'static str {
        match self {
            Precision::F32 => "f32",
            Precision::Tf32 => "tf32",
            Precision::Bf16 => "bf16",
        }
    }
}

/// Where the initial weights come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    /// The best trial of the experiment with this name.
    Best(String),
    /// A local safetensors file.
    File(PathBuf),
    /// A model on the Hugging Face Hub.
    Hub { name: String, revision: String },
}

impl Training {
    pub fn updates_per_epoch(&self) -> usize {
        self.samples.div_ceil(self.batch)
    }

    /// Returns the number of epochs, including a last one that is only begun.
    pub fn epochs(&self) -> usize {
        self.updates.div_ceil(self.updates_per_epoch())
    }

    /// Returns the number of updates in the first `epochs`, or all of them if the training ends earlier.
    pub fn end_after(&self, epochs: usize) -> usize {
        self.updates.min(epochs.saturating_mul(self.updates_per_epoch()))
    }

    /// Returns the number of samples in the first `updates`.
    pub fn samples_in(&self, updates: usize) -> usize {
        updates / self.updates_per_epoch() * self.samples + updates % self.updates_per_epoch() * self.batch
    }

    /// The schedule's factor for an update, counted from 0 over all epochs.
    pub fn factor(&self, update: usize) -> f64 {
        self.schedule.factor(update, self.updates_per_epoch(), self.updates)
    }

    /// Whether some step has a single sample, if each micro-batch is cut into steps of at most `most` samples.
    pub fn has_single_sample_step(&self, most: usize) -> bool {
        let full_and_last = |batch: usize| [batch.min(self.micro_batch), batch % self.micro_batch];
        let sizes = [self.batch, self.samples % self.batch].map(full_and_last);
        most == 1 || sizes.as_flattened().iter().any(|size| size % most == 1)
    }
}
