//! Trees to trials: imports, names, evaluation and grids.
//!
//! Nothing here touches a file or the environment; it asks a [`World`]. Evaluation is bounded, so it always ends.

mod builtins;
mod call;
mod dataset;
mod eval;
mod experiment;
mod faults;
mod fields;
mod grid;
mod habits;
mod idle;
mod layers;
mod module;
mod networks;
mod operators;
mod outline;
mod output;
mod overrides;
mod resolve;
mod scope;
mod setting;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod training;
mod trial;
mod unfold;
mod value;
mod version;

use std::hash::Hash;
use std::path::{Path, PathBuf};

pub use builtins::topics;
pub use faults::{Faults, remove_repeats};

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Assembler, Dataset, Description, Experiment};
use outline::Outline;

/// All that evaluation needs from outside.
pub trait World {
    /// A file's text, and one path for all the ways to name that file.
    fn read(&self, path: &Path) -> Result<(String, PathBuf)>;

    fn variable(&self, name: &str) -> Option<String>;

    fn describe(&self, dataset: &Dataset) -> Result<Description>;
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub file: PathBuf,
    /// The experiments to evaluate; all of them if this is empty.
    pub experiments: Vec<String>,
    /// Of `--set`, each as `NAME=EXPR`.
    pub overrides: Vec<String>,
    /// Of `--grid`, each as `NAME=LIST`.
    pub sweeps: Vec<String>,
    /// Of `--where`.
    pub conditions: Vec<String>,
}

impl Request {
    /// Those that change or narrow the file, for people to read.
    pub fn flags(&self) -> Vec<String> {
        let flags = [("--set", &self.overrides), ("--grid", &self.sweeps), ("--where", &self.conditions)];
        flags.into_iter().flat_map(|(flag, texts)| texts.iter().map(move |text| format!("{flag} {text}"))).collect()
    }
}

/// With an error among the diagnostics, the experiments hold only the trials that are free of it.
pub struct Outcome<N> {
    pub experiments: Vec<Experiment<N>>,
    pub diagnostics: Vec<Diagnostic>,
}

pub fn evaluate<A: Assembler<Network: Eq + Hash>>(world: &dyn World, request: &Request) -> Outcome<A::Network> {
    try_evaluate::<A>(world, request).unwrap_or_else(|diagnostics| Outcome { experiments: Vec::new(), diagnostics })
}

fn try_evaluate<A: Assembler<Network: Eq + Hash>>(
    world: &dyn World,
    request: &Request,
) -> Result<Outcome<A::Network>, Vec<Diagnostic>> {
    let mut loader = module::Loader::new(world);
    let file = loader.parse_entry(&request.file)?;
    let mut declarations = scope::Definition::all(&file.declarations);
    let mut outlines = select(Outline::all(&file.experiments)?, request)?;
    let changed = overrides::apply(request, &mut declarations, &mut outlines)?;
    let module = loader.link(&file.imports, declarations)?;
    let (mut diagnostics, mut usage) = (module.unresolved.clone(), module.usage.clone());
    let versions: Vec<_> =
        outlines.iter().map(|outline| version::all(outline, &module, &mut usage, &mut diagnostics)).collect();
    diagnostics.extend(overrides::refuse_idle(&changed, &outlines, &usage));
    faults::remove_repeats(&mut diagnostics);
    if diagnostics.iter().any(Diagnostic::is_error) {
        return Err(diagnostics);
    }

    let mut evaluator = eval::Evaluator::new(world);
    let mut maker = trial::Maker::<A>::default();
    let expand =
        |versions: &Vec<_>| experiment::expand(&mut evaluator, &mut maker, &module, versions, &mut diagnostics);
    let mut experiments: Vec<_> = versions.iter().map(expand).collect();
    experiments.retain(|experiment| !experiment.trials.is_empty());
    diagnostics.extend(module.faults(&mut evaluator));
    if let Some(filter) = outlines.first().and_then(|outline| outline.filters.first())
        && experiments.is_empty()
        && !diagnostics.iter().any(Diagnostic::is_error)
    {
        diagnostics.push(Diagnostic::error(Code::NoMatch, "`--where` leaves no trial").at(&filter.span));
    }
    // A file without experiments is there to be imported, and flags may take away a name's readers.
    if !outlines.is_empty() && outlines.len() == file.experiments.len() && changed.is_empty() {
        let is_new = |warning: &Diagnostic| !diagnostics.iter().any(|known| known.span() == warning.span());
        diagnostics.extend(usage.unused_lets().filter(is_new).collect::<Vec<_>>());
    }
    faults::remove_repeats(&mut diagnostics);
    Ok(Outcome { experiments, diagnostics })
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
