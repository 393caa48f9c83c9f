//! Times one training step of each trial.

use super::Driver;
use super::datasets::Datasets;
use super::job::Site;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::graph::Graph;
use crate::record::{Event, Timing};
use crate::runtime;
use crate::spec::Experiment;

/// For which each step is repeated.
const SECONDS: f64 = 1.5;

impl Driver<'_> {
    /// One timing for each trial, experiment after experiment.
    pub fn bench(&self, experiments: &[Experiment<Graph>], profile: bool) -> Result<Vec<Timing>> {
        let mut trials = experiments.iter().flat_map(|experiment| &experiment.trials);
        if let Some(trial) = trials.find(|trial| profile && trial.place.server.is_some()) {
            let error = Diagnostic::error(Code::Unsupported, "a parameter server has no one step to profile");
            return Err(error
                .at(&trial.place.span)
                .help("`exp run` gives its time in compute, data, communication and waiting"));
        }
        let (mut datasets, site) =
            (Datasets::new(self, experiments, true)?, Site { machine: &self.machine, observer: self.observer });
        let mut timings = Vec::new();
        for experiment in experiments {
            for trial in &experiment.trials {
                let (label, data, place) = (&trial.label(&experiment.name), datasets.get(trial)?, &trial.place);
                (self.observer)(Event::Timing { label: &site.with_device(label, place) });
                timings.push(site.on_devices(trial, place, label, &data, |job| runtime::bench(job, SECONDS, profile))?);
            }
        }
        Ok(timings)
    }
}
