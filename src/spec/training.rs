//! How a model is trained. Lengths are counted in updates, so they hold for one size of training split.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Group, Located, Objective, Optimizer, Patience, Pipeline, Pretrained, Schedule, Search, Stop};

#[derive(Clone, Debug, PartialEq)]
pub struct Training {
    pub optimizer: Optimizer,
    pub groups: Vec<Group>,
    pub schedule: Schedule,
    /// One for each output of the model.
    pub objectives: Vec<Objective>,
    /// The samples of an update; never more than there are.
    pub batch: usize,
    /// The most samples that go through the model at once. Their gradients are summed over a batch.
    pub piece: usize,
    pub clip: Option<f64>,
    pub ema: Option<f64>,
    /// Samples in an epoch, without those that `drop_last` leaves out.
    pub samples: usize,
    pub updates: usize,
    pub eval_every: usize,
    /// What makes an evaluation the one to keep. With `None` that is the last.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    F32,
    Bf16,
}

/// Where the first weights come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    /// The best trial of the experiment with this name.
    Best(String),
    File(PathBuf),
    Hub {
        name: String,
        revision: String,
    },
}

impl Training {
    pub fn updates_per_epoch(&self) -> usize {
        self.samples.div_ceil(self.batch)
    }

    /// Those that are begun.
    pub fn epochs(&self) -> usize {
        self.updates.div_ceil(self.updates_per_epoch())
    }

    /// The updates of so many `epochs`, unless the training is over before.
    pub fn end_after(&self, epochs: usize) -> usize {
        self.updates.min(epochs.saturating_mul(self.updates_per_epoch()))
    }

    /// Of the first so many `updates`.
    pub fn samples_in(&self, updates: usize) -> usize {
        updates / self.updates_per_epoch() * self.samples + updates % self.updates_per_epoch() * self.batch
    }

    /// The schedule's factor for an update, counted from 0 over all epochs.
    pub fn factor(&self, update: usize) -> f64 {
        self.schedule.factor(update, self.updates_per_epoch(), self.updates)
    }

    /// Whether some step has a single sample, where each piece is cut into steps of at most `most`.
    pub fn has_a_step_of_one(&self, most: usize) -> bool {
        let pieces = [self.batch, self.samples % self.batch].map(|batch| [batch.min(self.piece), batch % self.piece]);
        most == 1 || pieces.as_flattened().iter().any(|piece| piece % most == 1)
    }
}

/// What "best" means among the trials of an experiment, or among the evaluations of a trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Select {
    pub metric: String,
    pub highest: bool,
}

impl Select {
    /// The higher the better.
    pub fn score(&self, value: f64) -> f64 {
        if self.highest { value } else { -value }
    }
}
