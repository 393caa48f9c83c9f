//! What is wrong with a trial as a whole, or on a given machine. The language has found each setting sound in itself.

mod memory;
mod place;
mod start;
mod support;
mod training;

use std::collections::HashMap;
use std::sync::Arc;

use crate::diagnostic::Diagnostic;
use crate::graph::Graph;
use crate::lang::{self, Faults, Outcome, Request, World};
use crate::plan::{Footprint, MemoryEstimator};
use crate::spec::{DeviceKind, Experiment, Machine};

#[derive(Default)]
pub struct Checked {
    /// With an error among the diagnostics, these hold only the trials that could be evaluated.
    pub experiments: Vec<Experiment<Graph>>,
    /// Of each trial, experiment by experiment.
    pub memory: Vec<Vec<Footprint>>,
    pub diagnostics: Vec<Diagnostic>,
}

/// What this release cannot run is an error if the trials are about `to_run`, and otherwise a note once all errors
/// are mended.
pub fn check(world: &dyn World, request: &Request, machine: &Machine, to_run: bool) -> Checked {
    let Outcome { mut experiments, mut diagnostics } = lang::evaluate::<crate::graph::Builder>(world, request);
    let devices = experiments
        .iter_mut()
        .flat_map(|experiment| &mut experiment.trials)
        .flat_map(|trial| &mut trial.place.value.devices);
    let has_cuda = || machine.gpus(DeviceKind::Cuda).is_ok_and(|gpus| !gpus.is_empty());
    for device in devices.filter(|device| device.kind == DeviceKind::Auto && has_cuda()) {
        device.kind = DeviceKind::Cuda;
    }

    let (mut estimator, mut starts, mut memory) =
        (MemoryEstimator::new(machine), start::Starts::new(world, &experiments), Vec::new());
    for experiment in &experiments {
        let (mut faults, mut lints, mut footprints) = (Faults::default(), HashMap::new(), Vec::new());
        for trial in &experiment.trials {
            let (graph, footprint) = (&trial.network, footprints.push_mut(estimator.footprint(trial)));
            let outputs = trial.training.objectives.iter().enumerate();
            let of_outputs = outputs.filter_map(|(output, aim)| graph.lint_output(output, aim, &trial.data));
            let lints = lints.entry(Arc::as_ptr(graph)).or_insert_with(|| graph.lints()).iter().cloned();
            let found = (of_outputs.chain(lints).map(|lint| lint.blame(&graph.span)))
                .chain(place::check(trial, footprint, machine, to_run))
                .chain(memory::check(trial, footprint, &mut estimator))
                .chain(training::check(trial))
                .chain(starts.check(trial, &experiment.name));
            found.for_each(|fault| faults.add(fault, &trial.axes));
        }
        diagnostics.extend(faults.finish(experiment.trials.len()));

        memory.push(footprints);
    }
    if to_run || !diagnostics.iter().any(Diagnostic::is_error) {
        diagnostics.extend(experiments.iter().filter_map(|experiment| support::check(experiment, to_run)));
    }
    lang::remove_repeats(&mut diagnostics);
    let file = request.file.display().to_string();
    diagnostics.sort_by_cached_key(|found| {
        found.span().map(|span| (span.source.name == file, span.source.name.clone(), span.range.start))
    });
    Checked { experiments, memory, diagnostics }
}
