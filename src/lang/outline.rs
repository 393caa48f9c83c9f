//! An experiment as it will be evaluated: with what it inherits, what `--set` replaced, and the defaults of its fields.

use std::collections::HashSet;
use std::sync::Arc;

use super::builtins::unsupported;
use super::fields::{self, EXPERIMENT};
use super::module::Module;
use super::resolve::Resolver;
use super::scope::{Definition, Kind};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::syntax::{self, Expr, Name, Pattern};

#[derive(Clone)]
pub struct Axis {
    pub pattern: Pattern,
    pub values: Expr,
    /// For each name, whether something else has taken it over.
    pub replaced: Vec<bool>,
    pub inherited: bool,
    /// `--set` may give one value in place of a list.
    pub from_flag: bool,
}

impl Axis {
    pub fn new(pattern: Pattern, values: Expr, from_flag: bool) -> Self {
        Self { replaced: vec![false; pattern.len()], pattern, values, inherited: false, from_flag }
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.pattern.iter().zip(&self.replaced).filter(|(_, replaced)| !**replaced).map(|(name, _)| name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.names().any(|own| *own.text == *name)
    }
}

#[derive(Clone)]
pub struct Outline {
    pub name: Name,
    /// Fields and lets.
    pub definitions: Vec<Definition>,
    pub axes: Vec<Axis>,
    pub conditions: Vec<Expr>,
    pub overridden: bool,
    /// The names that the fields, lets and axes mention.
    pub mentions: HashSet<Arc<str>>,
}

impl Outline {
    pub fn all(experiments: &[syntax::Experiment]) -> Result<Vec<Self>, Vec<Diagnostic>> {
        let mut resolver = Resolver::new(&[]);
        resolver.unique(experiments.iter().map(|experiment| &experiment.name));
        for experiment in experiments {
            let axes = experiment.axes.iter().flat_map(|axis| &axis.pattern);
            resolver.unique(experiment.bindings.iter().map(|binding| &binding.name).chain(axes));
            for binding in &experiment.bindings {
                let name = &binding.name;
                match (fields::find(EXPERIMENT, &name.text), binding.is_let) {
                    (None, false) => resolver.faults.push(fields::unknown(EXPERIMENT, "an experiment", name)),
                    (Some(_), true) => resolver.faults.push(
                        Diagnostic::error(Code::NotAField, format!("`{name}` is a field of the experiment"))
                            .at(&name.span)
                            .help("leave out `let` to set the field, or choose another name"),
                    ),
                    _ => {}
                }
            }
            resolver.faults.extend(experiment.vary.iter().map(|span| unsupported("`vary`", span)));
        }
        if !resolver.faults.is_empty() {
            return Err(resolver.faults);
        }
        Ok(experiments.iter().map(|experiment| Self::inherit(experiment, experiments)).collect::<Result<_>>()?)
    }

    fn inherit(experiment: &syntax::Experiment, all: &[syntax::Experiment]) -> Result<Self> {
        let mut lineage = vec![experiment];
        while let Some(name) = &lineage[lineage.len() - 1].extends {
            let parent = all.iter().find(|other| other.name.text == name.text).ok_or_else(|| {
                Diagnostic::error(Code::UnknownName, format!("there is no experiment `{name}` in this file"))
                    .at(&name.span)
                    .suggest(&name.text, all.iter().map(|other| &*other.name.text))
            })?;
            if lineage.iter().any(|known| known.name.text == name.text) {
                return Err(
                    Diagnostic::error(Code::Cycle, format!("the experiment `{name}` extends itself")).at(&name.span)
                );
            }
            lineage.push(parent);
        }

        let mut outline = Self {
            name: experiment.name.clone(),
            definitions: Vec::new(),
            axes: Vec::new(),
            conditions: Vec::new(),
            overridden: false,
            mentions: HashSet::new(),
        };
        for generation in lineage.into_iter().rev() {
            outline.axes.iter_mut().for_each(|axis| axis.inherited = true);
            Definition::all(&generation.bindings).into_iter().for_each(|definition| outline.define(definition));
            for axis in &generation.axes {
                outline.sweep(Axis::new(axis.pattern.clone(), axis.values.clone(), false));
            }
            outline.conditions.extend(generation.conditions.iter().cloned());
        }
        Ok(outline)
    }

    /// Removes whatever gives `name` its value, and returns the position of the axis that did.
    fn release(&mut self, name: &str) -> Option<usize> {
        self.definitions.retain(|definition| !definition.is(name));
        let position = self.axes.iter().position(|axis| axis.has(name))?;
        let axis = &mut self.axes[position];
        axis.replaced.iter_mut().zip(&axis.pattern).for_each(|(replaced, own)| *replaced |= *own.text == *name);
        Some(position)
    }

    pub fn define(&mut self, definition: Definition) {
        self.release(&definition.name.text);
        self.axes.retain(|axis| axis.names().next().is_some());
        self.definitions.push(definition);
    }

    /// An axis that replaces another takes its place in the order.
    pub fn sweep(&mut self, axis: Axis) {
        let position = axis.pattern.iter().filter_map(|name| self.release(&name.text)).min();
        self.axes.insert(position.unwrap_or(self.axes.len()), axis);
        self.axes.retain(|axis| axis.names().next().is_some());
    }

    pub fn has_axis(&self, name: &str) -> bool {
        self.axes.iter().any(|axis| axis.has(name))
    }

    pub fn sets(&self, name: &str) -> bool {
        self.has_axis(name) || self.definitions.iter().any(|definition| definition.is(name))
    }

    /// Like [`Self::sets`], but a default does not count.
    pub fn writes(&self, name: &str) -> bool {
        self.has_axis(name)
            || self.definitions.iter().any(|definition| definition.is(name) && definition.kind != Kind::Default)
    }

    /// Adds the defaults and checks the names.
    pub fn complete(&mut self, module: &Module) -> Vec<Diagnostic> {
        let mut faults = Vec::new();
        for field in EXPERIMENT {
            let name = Name { text: field.name.into(), span: self.name.span.clone() };
            if self.sets(field.name) {
                continue;
            }
            let Some(default) = field.default_value() else {
                let message = format!("the experiment `{}` needs a field `{name}`", self.name);
                faults.push(Diagnostic::error(Code::Field, message).at(&self.name.span));
                continue;
            };
            // A name of the file stays visible, so it is not given a default here that would hide it.
            match module.names.iter().rfind(|declared| declared.text == name.text) {
                None => self.definitions.push(Definition::new(&name, &default, Kind::Default)),
                Some(declared) if field.doc.is_some() => faults.push(
                    Diagnostic::warning(
                        Code::NotAField,
                        format!("this does not set the field `{name}` of `{}`", self.name),
                    )
                    .at(&declared.span)
                    .help(format!(
                        "the field is `{default}`; to use this value, write `{name} = {name}` in the experiment"
                    )),
                ),
                Some(_) => {}
            }
        }

        let mut resolver = Resolver::new(&module.names);
        resolver.scoped(|resolver| {
            resolver.declare(self.axes.iter().flat_map(Axis::names));
            resolver.definitions(&self.definitions);
        });
        resolver.declare(self.definitions.iter().map(|definition| &definition.name));
        for axis in &self.axes {
            resolver.scoped(|resolver| resolver.expr(&axis.values));
            resolver.declare(axis.names());
        }
        self.conditions.iter().for_each(|condition| resolver.expr(condition));
        self.mentions = resolver.used();
        faults.extend(resolver.faults);
        faults
    }
}
