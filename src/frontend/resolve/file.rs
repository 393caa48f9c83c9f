//! Runs the steps of name resolution in order on the file that a command names.

use std::sync::Arc;

use super::imports::{Module, ModuleLoader};
use super::names::Usage;
use super::outline::{Outline, explain_hidden_axis};
use super::{Definition, Version, overrides, version};
use crate::diagnostic::{Code, Diagnostic, Redactor, Result};
use crate::frontend::syntax::ExperimentDecl;
use crate::frontend::{Insight, Request, World};

/// A spec file with its imports loaded, its flags applied and its names checked.
pub struct ResolvedFile {
    pub module: Module,
    /// All experiments of the file, as they are written.
    pub declared: Vec<ExperimentDecl>,
    /// The experiments that were asked for. `versions` has an entry for each.
    pub outlines: Vec<Outline>,
    pub versions: Vec<Vec<Version>>,
    /// The experiments that were not asked for. One is still evaluated if another starts from its weights.
    pub others: Vec<Outline>,
    pub usage: Usage,
    pub redactor: Arc<Redactor>,
    pub diagnostics: Vec<Diagnostic>,
}

impl ResolvedFile {
    /// Resolves the `wanted` experiments, or all if none is named. It fails only for a bad flag or an unreadable file.
    pub fn new(world: &dyn World, request: &Request, wanted: &[String]) -> Result<Self, Vec<Diagnostic>> {
        let mut loader = ModuleLoader::new(world);
        let file = loader.parse_entry(&request.file)?;
        let mut declarations = Definition::all(&file.declarations);
        let outlines = Outline::all(&file.experiments, &mut loader.diagnostics);
        let applied = select(outlines, request, wanted).and_then(|(mut outlines, others)| {
            overrides::apply(request, &mut declarations, &mut outlines).map(|changed| (outlines, others, changed))
        });
        // A bad flag is reported only after the imports are loaded, because they may be what makes it a secret.
        let own_errors = loader.diagnostics.clone();
        let module = loader.link(&file.imports, declarations);
        let redactor = request.hide_secrets(world, &loader.sources);
        // The file's own errors come first, because a flag may name something in a part that could not be parsed.
        let (outlines, others, changed) =
            applied.map_err(|error| if own_errors.is_empty() { vec![error] } else { own_errors })?;

        let mut diagnostics =
            Vec::from_iter(loader.diagnostics.into_iter().map(|error| explain_hidden_axis(error, &file.experiments)));
        let mut usage = module.usage.clone();
        let versions =
            outlines.iter().map(|outline| version::all(outline, &module, &mut usage, &mut diagnostics)).collect();
        usage.links.iter().for_each(|(from, to)| world.observe(Insight::Link { from, to }));
        for name in file.experiments.iter().flat_map(|experiment| &experiment.extends) {
            if let Some(parent) = file.experiments.iter().find(|parent| parent.name.text == name.text) {
                world.observe(Insight::Link { from: &name.span, to: &parent.name.span });
            }
        }
        if !diagnostics.iter().any(Diagnostic::is_error) {
            diagnostics.extend(overrides::refuse_unread(&changed, &outlines, &usage));
        }
        Ok(Self { module, declared: file.experiments, outlines, versions, others, usage, redactor, diagnostics })
    }
}

/// Those that are asked for, and the others.
fn select(outlines: Vec<Outline>, request: &Request, wanted: &[String]) -> Result<(Vec<Outline>, Vec<Outline>)> {
    let names: Vec<&str> = outlines.iter().map(|outline| &*outline.name.text).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        let known = if names.is_empty() { "none".to_string() } else { names.join(", ") };
        let error =
            Diagnostic::error(Code::NoMatch, format!("{} has no experiment `{unknown}`", request.file.display()))
                .note(format!("its experiments: {known}"));
        return Err(match unknown.contains('=') {
            true => error.help(format!("a value is changed with `--set {unknown}`")),
            false => error.suggest(unknown, names),
        });
    }
    Ok(outlines
        .into_iter()
        .partition(|outline| wanted.is_empty() || wanted.iter().any(|name| **name == *outline.name.text)))
}
