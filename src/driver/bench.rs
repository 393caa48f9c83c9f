//! Times one training step of each trial.

use super::Driver;
use crate::diagnostic::Result;
use crate::graph::Graph;
use crate::record::{Event, Timing};
use crate::runtime;
use crate::spec::Experiment;

/// For which each step is repeated.
const SECONDS: f64 = 1.5;

impl Driver<'_> {
    /// One timing for each trial, experiment after experiment.
    pub fn bench(&self, experiments: &[Experiment<Graph>], profile: bool) -> Result<Vec<Timing>> {
        let datasets = self.prepare(experiments, true)?;
        let mut timings = Vec::new();
        for experiment in experiments {
            for trial in &experiment.trials {
                let (label, data) = (&trial.label(&experiment.name), datasets.get(&trial.data));
                (self.observer)(Event::Timing { label: &self.with_device(label, trial) });
                timings.push(self.on_device(trial, label, data, |job| runtime::bench(job, SECONDS, profile))?);
            }
        }
        Ok(timings)
    }
}
