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
    let mut experiments: Vec<_> =
        versions.into_iter().map(|versions| spaces.expand(world, versions, has_starts, &mut found)).collect();
    // Of the flags, only `--device` and changes to the file's declarations reach an experiment that was not asked for.
    while let Some(at) = others
        .iter()
        .position(|other| experiments.iter().any(|one| one.sources().any(|name| *name == *other.name.text)))
    {
        let outline = Outline { device: request.device, overridden: request.device.is_some(), ..others.remove(at) };
        let versions = version::all(&outline, &spaces.module, &mut usage, &mut diagnostics);
        experiments.insert(0, Experiment { is_asked: false, ..spaces.expand(world, versions, has_starts, &mut found) });
    }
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
