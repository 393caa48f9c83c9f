//! Where a training's time went, and what more workers have gained.

use serde::{Deserialize, Serialize};

use super::TrialId;

/// Seconds in which a worker was busy.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Spent {
    pub compute: f64,
    /// Making samples, or waiting for them.
    pub data: f64,
    /// Copying and adding what goes between workers.
    pub communication: f64,
}

impl Spent {
    pub fn add(&mut self, other: Self, share: f64) {
        self.compute += share * other.compute;
        self.data += share * other.data;
        self.communication += share * other.communication;
    }

    /// The rest of `seconds` was spent waiting.
    pub fn of(self, seconds: f64) -> Time {
        let Self { compute, data, communication } = self;
        Time { compute, data, communication, waiting: (seconds - compute - data - communication).max(0.0) }
    }
}

/// In seconds, as the mean over the workers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Time {
    pub compute: f64,
    pub data: f64,
    pub communication: f64,
    pub waiting: f64,
}

/// The updates between the weights that a gradient was computed on and its own update.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Staleness {
    pub mean: f64,
    pub max: usize,
}

/// What a trial is compared by with those that differ from it in their place alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scale {
    /// The same for all of those.
    pub work: TrialId,
    pub devices: usize,
    pub gpus: usize,
    /// Of the devices that are no GPU.
    pub threads: usize,
}

impl Scale {
    /// Fewer devices are smaller, and a processor is smaller than a GPU.
    pub fn size(&self) -> [usize; 3] {
        [self.devices, self.gpus, self.threads]
    }

    /// How many times the threads, or the GPUs, of `base` it has. `None` where it has other things.
    pub fn times(&self, base: &Self) -> Option<f64> {
        match [self.gpus, self.threads, base.gpus, base.threads] {
            [0, own, 0, theirs] | [own, 0, theirs, 0] => Some(own as f64 / theirs as f64),
            _ => None,
        }
    }
}

/// Against the smallest place that did the same work.
#[derive(Clone, Copy, Debug)]
pub struct Gain {
    pub speed_up: f64,
    pub efficiency: Option<f64>,
}
