//! Makes the versions of an experiment, one for itself and one for each entry of `vary`, and fills in their defaults.

use std::rc::Rc;

use super::definition::{Definition, DefinitionKind, Override};
use super::imports::Module;
use super::names::{Resolver, Usage};
use super::outline::{GridAxis, Outline, other_length};
use super::schema::{self, EXPERIMENT};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::hints;
use crate::frontend::syntax::{Name, Variant};
use crate::record::{BASE, VARIANT};

/// A file may well use the names of these fields for something else, so doing that draws no warning.
const COMMON_WORDS: [&str; 6] = ["augment", "metrics", "precision", "search", "start_from", "stop"];

/// An experiment or one of its variants, with its defaults added and its names checked.
pub struct Version {
    /// The value of the axis `variant`, where there is one.
    pub variant: Option<Name>,
    pub outline: Outline,
    /// The outline's definitions, in a form that all trials can share.
    pub definitions: Rc<[Definition]>,
}

pub fn all(outline: &Outline, module: &Module, usage: &mut Usage, diagnostics: &mut Vec<Diagnostic>) -> Vec<Version> {
    let base = outline.variants.first().map(|first| Name { text: BASE.into(), span: first.name.span.clone() });
    let mut outlines = vec![(base, outline.clone())];
    for variant in &outline.variants {
        match vary(outline, variant, module) {
            Ok(varied) => outlines.push((Some(variant.name.clone()), varied)),
            Err(error) => {
                diagnostics.push(error);
                outlines[0].1.has_errors = true;
            }
        }
    }
    let complete = |(variant, mut outline): (Option<Name>, Outline)| {
        add_defaults(&mut outline, module, diagnostics);
        let resolver = resolve(&outline, module);
        diagnostics.extend(resolver.diagnostics);
        usage.merge(resolver.usage);
        Version { variant, definitions: outline.definitions.as_slice().into(), outline }
    };
    outlines.into_iter().map(complete).collect()
}

fn vary(outline: &Outline, variant: &Variant, module: &Module) -> Result<Outline> {
    if *variant.name.text == *BASE || outline.sets(VARIANT) {
        let message = format!("`vary` itself adds the axis `{VARIANT}`, and its value `{BASE}`");
        return Err(Diagnostic::error(Code::Duplicate, message).at(&variant.name.span));
    }
    let mut varied = outline.clone();
    for change in &variant.changes {
        let name = &change.name;
        if let Some(axis) =
            [&*name.text].into_iter().chain(other_length(&name.text)).find(|axis| outline.has_axis(axis))
        {
            let error = Diagnostic::error(Code::Grid, format!("`{axis}` is an axis, so a variant cannot replace it"));
            return Err(error.at(&name.span).help("add the value to the axis"));
        } else if outline.sets(&name.text) || schema::is_experiment_field(&name.text) {
            // The arguments that flags replace are replaced in the variant's value too.
            let replaced = outline.definitions.iter().filter(|definition| definition.is(&name.text));
            let patches = replaced.flat_map(|definition| definition.patches.clone()).collect();
            varied.define(Definition { patches, ..Definition::new(name, &change.value, DefinitionKind::Written) });
        } else if module.frame.slot(&name.text).is_some() {
            varied.file_changes.push(Override { name: name.clone(), path: Vec::new(), value: change.value.clone() });
        } else {
            return Err(schema::unknown(EXPERIMENT, "an experiment", name));
        }
    }
    Ok(varied)
}

fn add_defaults(outline: &mut Outline, module: &Module, diagnostics: &mut Vec<Diagnostic>) {
    for field in EXPERIMENT {
        if outline.sets(field.name) {
            continue;
        }
        let (name, experiment) = (Name { text: field.name.into(), span: outline.name.span.clone() }, &outline.name);
        let Some(default) = field.default_value() else {
            let is_misspelt = |other: &Definition| {
                let written = &*other.name.text;
                other.kind == DefinitionKind::Written
                    && (strsim::damerau_levenshtein(written, field.name) <= 2
                        || hints::field_for(written) == Some(field.name))
            };
            if !outline.definitions.iter().any(is_misspelt) {
                let message = format!("the experiment `{experiment}` needs a field `{name}`");
                diagnostics.push(Diagnostic::error(Code::Field, message).at(&name.span));
            }
            outline.definitions.push(Definition::damaged(&name));
            continue;
        };
        // A name of the file stays visible, so it is not given a default here that would hide it.
        match module.names.iter().rfind(|declared| declared.text == name.text) {
            None => outline.definitions.push(Definition::new(&name, &default, DefinitionKind::Default)),
            Some(declared)
                if COMMON_WORDS.contains(&field.name)
                    || module.frame.slot(&declared.text).is_some_and(|slot| slot.definition().is_damaged()) => {}
            Some(declared) => {
                let message = format!("this does not set the field `{name}` of `{experiment}`");
                let help =
                    format!("the field is `{default}`; to use this value, write `{name} = {name}` in the experiment");
                diagnostics.push(Diagnostic::warning(Code::NotAField, message).at(&declared.span).help(help));
            }
        }
    }
}

pub fn resolve(outline: &Outline, module: &Module) -> Resolver {
    let mut resolver = Resolver::new(&module.names);
    let variant = outline.variants.first().map(|first| Name { text: VARIANT.into(), span: first.name.span.clone() });
    resolver.declare(&variant);
    resolver.scoped(|resolver| {
        resolver.declare(outline.axes.iter().flat_map(GridAxis::names));
        resolver.definitions(&outline.definitions);
        outline.conditions.iter().chain(&outline.filters).for_each(|condition| resolver.expr(condition));
        outline.file_changes.iter().for_each(|change| resolver.expr(&change.value));
    });
    resolver.declare(outline.definitions.iter().map(|definition| &definition.name));
    for (index, axis) in outline.axes.iter().enumerate() {
        resolver.scoped(|resolver| {
            resolver.declare(outline.axes[..index].iter().chain(&outline.axes[index + 1..]).flat_map(GridAxis::names));
            resolver.expr(&axis.values);
        });
    }

    for name in outline.axes.iter().filter(|axis| !axis.in_file).flat_map(GridAxis::names) {
        if let Some(hidden) =
            module.names.iter().rfind(|declared| declared.text == name.text && module.usage.is_used(declared))
        {
            let message = format!("the file's models and datasets do not see the axis `{name}`");
            let warning =
                Diagnostic::warning(Code::Hidden, message).at(&name.span).label(&hidden.span, "they read this");
            resolver.diagnostics.push(warning.help("pass the axis to them as an argument"));
        }
    }
    resolver
}
