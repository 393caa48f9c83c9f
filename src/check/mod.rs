//! Checks each trial as a whole, and against a machine. The front end has already checked each setting by itself.

mod draws;
mod memory;
mod place;
mod published;
mod start;
mod support;
mod targets;
mod training;

use std::collections::HashMap;
use std::sync::Arc;

use crate::diagnostic::{Diagnostic, Severity};
use crate::frontend::{self, Evaluated, Request, SearchSpaces, TrialErrors, World};
use crate::ir::model::Graph;
use crate::plan::{Footprint, MemoryEstimator};
use crate::spec::{DeviceKind, Experiment, Gpus, Machine, Precision, Trial};

/// The experiments of a spec, with their memory estimates and diagnostics.
#[derive(Default)]
pub struct CheckedFile {
    /// With an error among the diagnostics, these hold only the trials that could be evaluated.
    pub experiments: Vec<Experiment<Graph>>,
    /// The memory estimate of each trial, experiment by experiment.
    pub memory: Vec<Vec<Footprint>>,
    pub diagnostics: Vec<Diagnostic>,
    pub spaces: Option<SearchSpaces>,
}

impl CheckedFile {
    pub fn has_errors(&self) -> bool {
        self.diagnostics.iter().any(Diagnostic::is_error)
    }

    /// Drops the experiments that are only here because another starts from them.
    pub fn asked(self) -> Self {
        let (experiments, memory) =
            self.experiments.into_iter().zip(self.memory).filter(|(one, _)| one.is_asked).unzip();
        Self { experiments, memory, ..self }
    }
}

/// Evaluates and checks a spec. What this release cannot run is an error if the trials are about `to_run`, and
/// otherwise a note that appears once there are no errors.
pub fn check(world: &dyn World, request: &Request, machine: &Machine, to_run: bool) -> CheckedFile {
    let Evaluated { mut experiments, mut diagnostics, mut spaces } = frontend::evaluate(world, request);
    let mut memory = check_trials(world, &mut experiments, machine, to_run, &mut diagnostics);
    // The points of a search are drawn and checked only after the ends of its ranges have passed.
    let has_search = experiments.iter().any(|experiment| experiment.search.is_some());
    if let Some(spaces) = spaces.as_mut().filter(|_| has_search && !diagnostics.iter().any(Diagnostic::is_error)) {
        let mut found: Vec<_> =
            experiments.iter_mut().flat_map(|experiment| draws::draw(world, spaces, experiment)).collect();
        memory = check_trials(world, &mut experiments, machine, to_run, &mut found);
        found.retain(|diagnostic| {
            diagnostic.is_error()
                || diagnostics.iter().all(|known| (known.code, known.span()) != (diagnostic.code, diagnostic.span()))
        });
        diagnostics.extend(found);
    }
    if to_run || !diagnostics.iter().any(Diagnostic::is_error) {
        diagnostics.extend(experiments.iter().filter_map(|experiment| support::check(experiment, to_run)));
    }
    frontend::remove_repeats(&mut diagnostics);
    let file = request.file.display().to_string();
    diagnostics.sort_by_cached_key(|found| {
        found.span().map(|span| (span.source.name == file, span.source.name.clone(), span.range.start))
    });
    CheckedFile { experiments, memory, diagnostics, spaces }
}

fn check_trials(
    world: &dyn World,
    experiments: &mut [Experiment<Graph>],
    machine: &Machine,
    to_run: bool,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<Vec<Footprint>> {
    let trials =
        experiments.iter_mut().flat_map(|experiment| experiment.trials.iter_mut().chain(&mut experiment.left_out));
    trials.for_each(|trial| resolve_auto_devices(trial, machine));
    let (mut checker, mut memory, mut warnings) = (Checker::new(machine, to_run), Vec::new(), Vec::new());
    let mut starts = start::StartChecker::new(world, experiments);
    for experiment in &*experiments {
        let (mut errors, footprints) = (TrialErrors::default(), memory.push_mut(Vec::new()));
        for trial in &experiment.trials {
            let (footprint, mut found) = checker.check(trial);
            found.extend(starts.check(trial, &experiment.name));
            footprints.push(footprint);
            warnings.push(Vec::from_iter(found.iter().filter(|found| found.severity == Severity::Warning).cloned()));
            found.into_iter().for_each(|diagnostic| errors.add(diagnostic, &trial.axes));
        }
        diagnostics.extend(errors.finish(experiment.trials.len()));
    }
    for (trial, found) in experiments.iter_mut().flat_map(|experiment| &mut experiment.trials).zip(warnings) {
        trial.warnings.extend(found);
    }
    memory
}

/// Checks trials against a machine, and caches the work that they have in common.
pub struct Checker<'a> {
    machine: &'a Machine,
    to_run: bool,
    estimator: MemoryEstimator<'a>,
    lints: HashMap<(*const Graph, bool), Vec<Diagnostic>>,
}

impl<'a> Checker<'a> {
    pub fn new(machine: &'a Machine, to_run: bool) -> Self {
        Self { machine, to_run, estimator: MemoryEstimator::new(machine), lints: HashMap::new() }
    }

    pub fn check(&mut self, trial: &'a Trial<Graph>) -> (Footprint, Vec<Diagnostic>) {
        let (graph, footprint) = (&trial.network, self.estimator.footprint(trial));
        let outputs = trial.training.objectives.iter().enumerate();
        let of_outputs = outputs.filter_map(|(output, objective)| graph.lint_output(output, objective, &trial.data));
        let tags = trial.training.objectives.iter().any(|objective| objective.task == crate::spec::Task::Tag);
        let lints = self
            .lints
            .entry((Arc::as_ptr(graph), tags))
            .or_insert_with(|| graph.lints(tags).into_iter().chain(published::check_files(graph)).collect())
            .iter()
            .cloned();
        let found = (of_outputs.chain(lints).map(|lint| lint.blame(&graph.span)))
            .chain(place::check(trial, &footprint, self.machine, self.to_run))
            .chain(memory::check(trial, &footprint, &mut self.estimator))
            .chain(memory::check_sharding(trial))
            .chain(training::check(trial))
            .chain(trial.refit.iter().flat_map(|refit| training::check(refit)).filter(Diagnostic::is_error))
            .chain(start::check_pretrained(trial))
            .chain(published::check_inputs(trial))
            .collect();
        (footprint, found)
    }
}

/// Turns each `auto` device into CUDA if the machine has it, or may have it and nothing else has the precision.
pub fn resolve_auto_devices(trial: &mut Trial<Graph>, machine: &Machine) {
    let is_presumed = matches!(machine.gpus, Gpus::Unknown) && *trial.training.precision == Precision::Tf32;
    let has_cuda = || is_presumed || machine.gpus(DeviceKind::Cuda).is_ok_and(|gpus| !gpus.is_empty());
    for device in trial.place.value.devices.iter_mut().filter(|device| device.kind == DeviceKind::Auto && has_cuda()) {
        device.kind = DeviceKind::Cuda;
    }
}
