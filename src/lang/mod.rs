//! Trees to trials: imports, names, evaluation and grids.
//!
//! Nothing here touches a file or the environment; it asks a [`World`]. Evaluation is bounded, so it always ends.

mod builtins;
mod call;
mod data_lints;
mod dataset;
mod eval;
mod experiment;
mod faults;
mod fields;
mod grid;
mod habits;
mod idle;
mod input;
mod layers;
mod lower;
mod module;
mod networks;
mod objective;
mod operators;
mod outline;
mod output;
mod overrides;
mod pace;
mod rehearse;
mod resolve;
mod schema;
mod scope;
mod setting;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod training;
mod trial;
mod unfold;
mod uses;
mod value;
mod version;

use std::hash::Hash;
use std::path::{Path, PathBuf};

pub use builtins::{DATASET_FIELDS, EXPERIMENT_FIELDS, exists as is_builtin, is_field, topics};
pub use data_lints::all as data_lints;
pub use faults::{Faults, remove_repeats};
pub use habits::for_name as habit;
pub use input::shape as input_shape;
pub use overrides::Assignment;
pub use uses::{DataUse, datasets};

use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Assembler, Dataset, Description, DeviceKind, Experiment, Located, Shape, Start, Trial};
use outline::Outline;

/// All that evaluation needs from outside.
pub trait World {
    /// A file's text, and one path for all the ways to name that file.
    fn read(&self, path: &Path) -> Result<(String, PathBuf)>;

    fn exists(&self, path: &Path) -> bool;

    fn variable(&self, name: &str) -> Option<String>;

    fn describe(&self, dataset: &Dataset) -> Result<Description>;

    fn observe(&self, _: Insight) {}
}

/// What evaluation learns along the way that an editor can show.
pub enum Insight<'a> {
    /// From a use of a name to its declaration.
    Link {
        from: &'a Span,
        to: &'a Span,
    },
    Shape {
        layer: &'a Span,
        input: Shape,
        output: Shape,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub file: PathBuf,
    /// The experiments to evaluate; all of them if this is empty.
    pub experiments: Vec<String>,
    /// Of `--set-file` and then of `--set`.
    pub overrides: Vec<Assignment>,
    /// Of `--grid`.
    pub sweeps: Vec<Assignment>,
    /// Of `--where`.
    pub conditions: Vec<String>,
    /// Of `--device`.
    pub device: Option<DeviceKind>,
}

impl Request {
    /// Those that change or narrow the file, for people to read.
    pub fn flags(&self) -> Vec<String> {
        let assignments = [("--set", &self.overrides), ("--grid", &self.sweeps)].into_iter();
        let flags = assignments
            .flat_map(|(flag, all)| all.iter().map(move |one| format!("{flag} {}", one.text().trim_start())));
        let flags = flags.chain(self.conditions.iter().map(|text| format!("--where {text}")));
        flags.chain(self.device.map(|kind| format!("--device {}", kind.name()))).collect()
    }
}

/// With an error among the diagnostics, the experiments hold only the trials that are free of it.
pub struct Outcome<N> {
    pub experiments: Vec<Experiment<N>>,
    pub diagnostics: Vec<Diagnostic>,
}

/// A fault in the syntax or in a name does not keep the rest from being evaluated.
pub fn evaluate<A: Assembler<Network: Eq + Hash>>(world: &dyn World, request: &Request) -> Outcome<A::Network> {
    let (mut loader, mut diagnostics) = (module::Loader::new(world), Vec::new());
    let experiments = experiments::<A>(world, &mut loader, request, &mut diagnostics).unwrap_or_else(|error| {
        // A flag may name what is in a part of the file that could not be read.
        let is_intact = loader.faults.is_empty();
        diagnostics.extend(loader.faults.into_iter().chain(is_intact.then_some(error)));
        Vec::new()
    });
    faults::remove_repeats(&mut diagnostics);
    Outcome { experiments, diagnostics }
}

fn experiments<A: Assembler<Network: Eq + Hash>>(
    world: &dyn World,
    loader: &mut module::Loader,
    request: &Request,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Vec<Experiment<A::Network>>> {
    let file = loader.parse_entry(&request.file)?;
    let mut declarations = scope::Definition::all(&file.declarations);
    let mut outlines = select(Outline::all(&file.experiments, &mut loader.faults), request)?;
    let changed = overrides::apply(request, &mut declarations, &mut outlines)?;
    let module = loader.link(&file.imports, declarations);
    diagnostics.append(&mut loader.faults);
    let mut usage = module.usage.clone();
    let versions: Vec<_> =
        outlines.iter().map(|outline| version::all(outline, &module, &mut usage, diagnostics)).collect();
    usage.links.iter().for_each(|(from, to)| world.observe(Insight::Link { from, to }));
    for name in file.experiments.iter().flat_map(|experiment| &experiment.extends) {
        let mut parents = file.experiments.iter().map(|parent| &parent.name);
        parents
            .find(|parent| parent.text == name.text)
            .inspect(|parent| world.observe(Insight::Link { from: &name.span, to: &parent.span }));
    }
    let is_sound = !diagnostics.iter().any(Diagnostic::is_error);
    diagnostics.extend(overrides::refuse_idle(&changed, &outlines, &usage).filter(|_| is_sound));

    let (mut evaluator, mut maker, mut found) = (eval::Evaluator::new(world), trial::Maker::<A>::default(), Vec::new());
    let expand = |versions: &Vec<_>| experiment::expand(&mut evaluator, &mut maker, &module, versions, &mut found);
    let mut experiments: Vec<_> = versions.iter().map(expand).collect();
    experiments.retain(|experiment| !experiment.trials.is_empty());
    found.extend(unknown_starts(&experiments, &file.experiments));
    found.extend(module.faults(&mut evaluator));
    // Evaluation meets what is damaged, and each cycle, again.
    let has_cycle = diagnostics.iter().any(|fault| fault.code == Code::Cycle);
    diagnostics.extend(
        found.into_iter().filter(|fault| fault.code != Code::Syntax && !(has_cycle && fault.code == Code::Cycle)),
    );
    if let Some(filter) = outlines.first().and_then(|outline| outline.filters.first())
        && experiments.is_empty()
        && !diagnostics.iter().any(Diagnostic::is_error)
    {
        diagnostics.push(Diagnostic::error(Code::NoMatch, "`--where` leaves no trial").at(&filter.span));
    }
    // A file without experiments is there to be imported, and flags may take away a name's readers.
    if is_sound && !outlines.is_empty() && outlines.len() == file.experiments.len() && changed.is_empty() {
        let is_new = |warning: &Diagnostic| !diagnostics.iter().any(|known| known.span() == warning.span());
        diagnostics.extend(usage.unused_lets().filter(is_new).collect::<Vec<_>>());
    }
    Ok(experiments)
}

fn unknown_starts<N>(experiments: &[Experiment<N>], declared: &[crate::syntax::Experiment]) -> Vec<Diagnostic> {
    let names = || declared.iter().map(|experiment| &*experiment.name.text);
    let unknown = |trial: &Trial<N>| match trial.training.start_from.as_ref()? {
        Located { value: Start::Best(name), span } if !names().any(|known| known == name) => {
            let error = Diagnostic::error(Code::UnknownName, format!("there is no experiment `{name}` in this file"));
            Some(error.at(span).suggest(name, names()))
        }
        _ => None,
    };
    experiments.iter().filter_map(|experiment| experiment.trials.iter().find_map(unknown)).collect()
}

fn select(mut outlines: Vec<Outline>, request: &Request) -> Result<Vec<Outline>> {
    let names: Vec<&str> = outlines.iter().map(|outline| &*outline.name.text).collect();
    if let Some(unknown) = request.experiments.iter().find(|wanted| !names.contains(&wanted.as_str())) {
        let known = if names.is_empty() { "none".to_string() } else { names.join(", ") };
        return Err(Diagnostic::error(
            Code::NoMatch,
            format!("{} has no experiment `{unknown}`", request.file.display()),
        )
        .note(format!("its experiments: {known}"))
        .suggest(unknown, names));
    }
    outlines.retain(|outline| {
        request.experiments.is_empty() || request.experiments.iter().any(|wanted| **wanted == *outline.name.text)
    });
    Ok(outlines)
}
