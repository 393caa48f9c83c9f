//! The front end's entry point, which resolves a file and lowers each of its experiments to trials.

use super::eval::{Evaluator, Value};
use super::lower::search_space::SearchSpaces;
use super::resolve::{Module, Outline, ResolvedFile, unknown_experiment, version};
use super::syntax::ExperimentDecl;
use super::{Request, World, remove_repeats};
use crate::diagnostic::{Code, Diagnostic};
use crate::ir::model::Graph;
use crate::spec::{Experiment, Located, Start, Trial};

/// The result of evaluating a file. If there are errors, the experiments hold only the trials that are free of them.
pub struct Evaluated {
    pub experiments: Vec<Experiment<Graph>>,
    pub diagnostics: Vec<Diagnostic>,
    /// This is `None` if the file could not be evaluated at all.
    pub spaces: Option<SearchSpaces>,
}

/// Turns a spec file into trials. An error in the syntax or in a name does not keep the rest from being evaluated.
pub fn evaluate(world: &dyn World, request: &Request) -> Evaluated {
    let mut evaluated = match ResolvedFile::new(world, request, &request.experiments) {
        Ok(file) => lower(world, request, file),
        Err(diagnostics) => Evaluated { experiments: Vec::new(), diagnostics, spaces: None },
    };
    remove_repeats(&mut evaluated.diagnostics);
    Evaluated { diagnostics: evaluated.diagnostics.into_iter().map(Diagnostic::concealed).collect(), ..evaluated }
}

fn lower(world: &dyn World, request: &Request, file: ResolvedFile) -> Evaluated {
    let ResolvedFile { module, declared, outlines, versions, mut others, mut usage, redactor, mut diagnostics } = file;
    let is_resolved = !diagnostics.iter().any(Diagnostic::is_error);
    let (mut spaces, mut found) = (SearchSpaces::new(module, redactor), Vec::new());
    let has_starts = outlines.iter().chain(&others).any(|outline| outline.writes("start_from"));
    // Of the flags, only `--device` and changes to the file's declarations reach an experiment that was not asked for.
    let unasked = |other| Outline { device: request.device, overridden: request.device.is_some(), ..other };
    let position = |name: &str| declared.iter().position(|known| *known.name.text == *name);
    // This is a stack of the experiments that are still to be lowered, each with whether it was asked for.
    let mut pending = Vec::from_iter(versions.into_iter().rev().map(|versions| (versions, true)));
    let (mut experiments, mut unasked_found) = (Vec::<Experiment<Graph>>::new(), Vec::new());
    loop {
        // The model that `trained` names must be known first, and the experiment of `start_from` may come last.
        let is_needed = |other: &Outline| match pending.last() {
            Some((next, _)) => {
                usage.trained.contains(&other.name.text)
                    && position(&other.name.text) < position(&next[0].outline.name.text)
            }
            None => experiments.iter().any(|one| one.sources().any(|name| *name == *other.name.text)),
        };
        if let Some(at) = others.iter().position(is_needed) {
            let outline = unasked(others.remove(at));
            pending.push((version::all(&outline, &spaces.module, &mut usage, &mut diagnostics), false));
            continue;
        }
        let Some((versions, is_asked)) = pending.pop() else { break };
        let (has_starts, mut own) = (has_starts || !usage.trained.is_empty(), Vec::new());
        let experiment = Experiment { is_asked, ..spaces.expand(world, versions, has_starts, &mut own) };
        if is_asked {
            found.extend(own);
            experiments.push(experiment);
        } else {
            unasked_found.push((experiment.name.clone(), own));
            experiments.insert(0, experiment);
        }
    }
    drop_unused(&mut experiments);
    let has_errors = found.iter().any(Diagnostic::is_error);
    unasked_found.retain(|(name, _)| has_errors || experiments.iter().any(|one| one.name == *name));
    found.extend(unasked_found.into_iter().flat_map(|(_, own)| own));
    let sources: Vec<_> = experiments.iter().flat_map(|experiment| experiment.sources()).map(String::from).collect();
    experiments.retain(|one| !one.trials.is_empty() || (!one.left_out.is_empty() && sources.contains(&one.name)));
    found.extend(unknown_starts(&experiments, &declared));
    found.extend(declaration_errors(world, &spaces.module));
    // Evaluation runs into each cycle that name resolution has already reported.
    let has_cycle = diagnostics.iter().any(|error| error.code == Code::Cycle);
    found.retain(|error| !(error.is_already_reported || (has_cycle && error.code == Code::Cycle)));
    diagnostics.extend(found);
    if let Some(filter) = outlines.first().and_then(|outline| outline.filters.first())
        && experiments.is_empty()
        && !diagnostics.iter().any(Diagnostic::is_error)
    {
        diagnostics.push(Diagnostic::error(Code::NoMatch, "`--where` leaves no trial").at(&filter.span));
    }
    // A file without experiments is there to be imported, and flags may take away a name's readers.
    let is_unchanged = request.overrides.is_empty() && request.sweeps.is_empty();
    if is_resolved && !outlines.is_empty() && outlines.len() == declared.len() && is_unchanged {
        let is_new = |warning: &Diagnostic| !diagnostics.iter().any(|known| known.span() == warning.span());
        diagnostics.extend(usage.unused_lets().filter(is_new).collect::<Vec<_>>());
    }
    Evaluated { experiments, diagnostics, spaces: Some(spaces) }
}

/// Drops the experiments that were neither asked for nor turn out to give weights to another.
fn drop_unused(experiments: &mut Vec<Experiment<Graph>>) {
    let is_unused = |one: &Experiment<Graph>, all: &[Experiment<Graph>]| {
        !one.is_asked && all.iter().all(|other| other.sources().all(|name| name != one.name))
    };
    while let Some(at) = experiments.iter().position(|one| is_unused(one, experiments)) {
        experiments.remove(at);
    }
}

/// Evaluates every declaration of the file, to find the errors of those that no trial has used.
fn declaration_errors(world: &dyn World, module: &Module) -> Vec<Diagnostic> {
    let (mut evaluator, mut errors) = (Evaluator::new(world), Vec::new());
    for slot in module.frame.slots() {
        evaluator.restart();
        let own = match evaluator.force(&slot, &slot.definition().name.span).map(|term| term.value) {
            Ok(Value::Dataset(dataset)) => dataset.lower().err().unwrap_or_default(),
            other => other.err().into_iter().collect(),
        };
        for error in own.into_iter().filter(|error| error.code != Code::OutsideModel) {
            // Running into a limit is slow, and may be so for every later declaration.
            if errors.push_mut(error).code == Code::Limit {
                return errors;
            }
        }
    }
    errors
}

fn unknown_starts<N>(experiments: &[Experiment<N>], declared: &[ExperimentDecl]) -> Vec<Diagnostic> {
    let unknown = |trial: &Trial<N>| match trial.training.start_from.as_ref()? {
        Located { value: Start::Best(name), span } if !declared.iter().any(|known| *known.name.text == **name) => {
            Some(unknown_experiment(name, declared).at(span))
        }
        _ => None,
    };
    experiments.iter().filter_map(|experiment| experiment.trials.iter().find_map(unknown)).collect()
}
