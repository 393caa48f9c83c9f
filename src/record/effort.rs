//! Where a training's time went, and the speed-up from more workers.

use serde::{Deserialize, Serialize};

use super::TrialId;

/// The seconds in which a worker was busy, by activity.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct BusyTime {
    pub compute: f64,
    /// The time spent making samples, or waiting for them.
    pub data: f64,
    /// The time spent copying and summing what goes between workers.
    pub communication: f64,
}

impl BusyTime {
    pub fn add(&mut self, other: Self, share: f64) {
        self.compute += share * other.compute;
        self.data += share * other.data;
        self.communication += share * other.communication;
    }

    /// Completes the breakdown of `seconds`, the rest of which was spent waiting.
    pub fn of(self, seconds: f64) -> TimeBreakdown {
        let Self { compute, data, communication } = self;
        TimeBreakdown { compute, data, communication, waiting: (seconds - compute - data - communication).max(0.0) }
    }
}

/// Where a training's time went, in seconds and as the mean over the workers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TimeBreakdown {
    pub compute: f64,
    pub data: f64,
    pub communication: f64,
    pub waiting: f64,
}

/// Gradient staleness: the updates between the weights that a gradient was computed on and its own update.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Staleness {
    pub mean: f64,
    pub max: usize,
}

/// The hardware of a trial, by which it is compared with trials that differ in their placement alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlacementSize {
    /// The id that all those trials share.
    pub work: TrialId,
    pub devices: usize,
    pub gpus: usize,
    /// The threads of the CPU devices.
    pub threads: usize,
}

impl PlacementSize {
    /// Returns a key that orders placements: fewer devices are smaller, and a CPU is smaller than a GPU.
    pub fn size(&self) -> [usize; 3] {
        [self.devices, self.gpus, self.threads]
    }

    /// Returns how many times the threads, or the GPUs, of `base` it has. Mixed or different hardware gives `None`.
    pub fn times(&self, base: &Self) -> Option<f64> {
        match [self.gpus, self.threads, base.gpus, base.threads] {
            [0, own, 0, theirs] | [own, 0, theirs, 0] => Some(own as f64 / theirs as f64),
            _ => None,
        }
    }
}

/// The speed-up and the parallel efficiency against the smallest placement that did the same work.
#[derive(Clone, Copy, Debug)]
pub struct Gain {
    pub speed_up: f64,
    pub efficiency: Option<f64>,
}
