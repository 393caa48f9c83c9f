//! Times one training step of each trial.

use super::datasets::Datasets;
use super::ranks::Brief;
use super::{Driver, Mode, Ran, Request};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::graph::Graph;
use crate::record::{Event, Timing};
use crate::runtime;
use crate::spec::Experiment;

/// For which each step is repeated.
const SECONDS: f64 = 1.5;

type Timed = (Vec<Experiment<Graph>>, Vec<Timing>);

impl Driver<'_> {
    /// The experiments that were asked for, and one timing for each of their trials.
    pub fn bench(&self, request: &Request, profile: bool) -> Result<Ran<Timed>, Vec<Diagnostic>> {
        if self.ranks.is_follower() {
            return self.follow(request, Mode::Missing);
        }
        let checked = self.load_to_run(request)?;
        let (brief, experiments) = (Brief::of(&checked.experiments, &self.machine), checked.asked().experiments);
        let mut trials = experiments.iter().flat_map(|experiment| &experiment.trials);
        if let Some(trial) = trials.find(|trial| profile && trial.place.server.is_some()) {
            let error = Diagnostic::error(Code::Unsupported, "a parameter server has no one step to profile");
            return Err(error
                .at(&trial.place.span)
                .help("`exp run` gives its time in compute, data, communication and waiting")
                .into());
        }
        let (mut datasets, site) = (Datasets::new(self, &experiments, true)?, self.site());
        self.muster(&brief, &mut datasets)?;
        if brief.nodes() > 1 && site.team.is_none() {
            return Ok(Ran::NeedsRanks(brief.nodes()));
        }
        let mut timings = Vec::new();
        for experiment in &experiments {
            for trial in &experiment.trials {
                let (label, data, place) = (&trial.label(&experiment.name), datasets.get(trial)?, &trial.place);
                (self.observer)(Event::Timing { label: &site.with_device(label, place) });
                let time = |job: runtime::Job| runtime::bench(job, SECONDS, profile);
                timings.push(site.on_devices((&experiment.name, trial), place, label, &data, time)?);
            }
        }
        Ok(Ran::Here((experiments, timings)))
    }
}
