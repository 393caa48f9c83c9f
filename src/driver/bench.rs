//! Times one training step of each trial.

use super::Driver;
use super::datasets::Datasets;
use super::job::Site;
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
        let (mut datasets, site) =
            (Datasets::new(self, experiments, true)?, Site { machine: &self.machine, observer: self.observer });
        let mut timings = Vec::new();
        for experiment in experiments {
            for trial in &experiment.trials {
                let (label, data, device) = (&trial.label(&experiment.name), datasets.get(trial)?, trial.place.first());
                (self.observer)(Event::Timing { label: &site.with_device(label, device) });
                timings.push(site.on_device(trial, device, label, &data, |job| runtime::bench(job, SECONDS, profile))?);
            }
        }
        Ok(timings)
    }
}
