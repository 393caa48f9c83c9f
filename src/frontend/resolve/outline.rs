//! Applies `extends` to experiments, and keeps their fields and grid axes consistent as flags replace them.

use std::collections::HashSet;
use std::sync::Arc;

use super::definition::{Definition, DefinitionKind, Override};
use super::names::{self, Resolver};
use super::schema::{self, EXPERIMENT};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::syntax::{ExperimentDecl, Expr, Name, Pattern, Variant};
use crate::spec::DeviceKind;

const LENGTHS: [&str; 2] = ["epochs", "steps"];

/// Returns `steps` for `epochs` and the other way round, because setting one replaces the other.
pub fn other_length(name: &str) -> Option<&'static str> {
    LENGTHS.iter().position(|length| *length == name).map(|own| LENGTHS[1 - own])
}

/// One axis of a grid, which gives values to one name or to a tuple of names.
#[derive(Clone)]
pub struct GridAxis {
    pub pattern: Pattern,
    pub values: Expr,
    /// For each name of the pattern, whether a later field or axis has replaced it.
    pub replaced: Vec<bool>,
    pub origin: AxisOrigin,
    /// Whether the file's own declarations see it, because it sweeps one of them.
    pub in_file: bool,
}

/// Where an axis was given.
#[derive(Clone, Copy, PartialEq)]
pub enum AxisOrigin {
    /// The axis is written in the experiment itself (0), or this many `extends` up.
    Written(usize),
    /// The axis is from a flag, which may give one value in place of a list.
    Flag,
}

impl GridAxis {
    fn new(pattern: Pattern, values: &Expr, origin: AxisOrigin) -> Self {
        Self { replaced: vec![false; pattern.len()], pattern, values: values.clone(), origin, in_file: false }
    }

    pub fn from_flag(name: &Name, values: &Expr) -> Self {
        Self::new(vec![name.clone()], values, AxisOrigin::Flag)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.pattern.iter().zip(&self.replaced).filter(|(_, replaced)| !**replaced).map(|(name, _)| name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.names().any(|own| *own.text == *name)
    }

    /// Whether it reads `other`, which is not written after it in the same grid.
    fn must_follow(&self, other: &GridAxis) -> bool {
        let written_before =
            self.origin == other.origin && self.values.span.range.start < other.values.span.range.start;
        !written_before && !names::mentions(other.names(), [&self.values]).is_empty()
    }
}

/// An experiment as it will be evaluated, with what it inherits and what flags have replaced.
#[derive(Clone)]
pub struct Outline {
    pub name: Name,
    /// The fields and the `let`s.
    pub definitions: Vec<Definition>,
    pub axes: Vec<GridAxis>,
    /// The conditions of `where` in the grid.
    pub conditions: Vec<Expr>,
    /// The conditions of `--where`, which choose among the trials and change none.
    pub filters: Vec<Expr>,
    pub variants: Vec<Variant>,
    /// Changes to the file's declarations that hold for this experiment alone.
    pub file_changes: Vec<Override>,
    /// The kind that `--device` gives to every device.
    pub device: Option<DeviceKind>,
    pub overridden: bool,
    /// Whether an error in its entries may have left it with other trials than were meant.
    pub has_errors: bool,
    /// The axes that were read before any flag was applied.
    pub read_as_written: HashSet<Arc<str>>,
}

/// Adds a help to the error of a declaration that names an axis of one of the `experiments`.
pub fn explain_hidden_axis(error: Diagnostic, experiments: &[ExperimentDecl]) -> Diagnostic {
    let Some(span) = error.span().filter(|_| error.code == Code::UnknownName) else { return error };
    let mut axes = experiments.iter().flat_map(|experiment| &experiment.axes).flat_map(|axis| &axis.pattern);
    match axes.find(|axis| *axis.text == *span.text() && Arc::ptr_eq(&axis.span.source, &span.source)) {
        Some(axis) => error
            .label(&axis.span, "an axis, which only its experiment sees")
            .help(format!("pass it from there, as in `model = NAME({axis})` or `data = NAME(FIELD = {axis})`")),
        None => error,
    }
}

impl Outline {
    /// Checks the entries of all experiments, and returns the outlines of those that can be evaluated.
    pub fn all(experiments: &[ExperimentDecl], diagnostics: &mut Vec<Diagnostic>) -> Vec<Self> {
        let mut resolver = Resolver::default();
        resolver.unique(experiments.iter().map(|experiment| &experiment.name));
        let mut invalid = HashSet::new();
        for experiment in experiments {
            let known = resolver.diagnostics.len();
            let axes = experiment.axes.iter().flat_map(|axis| &axis.pattern);
            let names = experiment.bindings.iter().map(|binding| &binding.name).chain(axes);
            if let [Some(epochs), Some(steps)] = LENGTHS.map(|length| names.clone().find(|name| *name.text == *length))
            {
                let error =
                    Diagnostic::error(Code::Field, "the length is given twice").at(&steps.span).at(&epochs.span);
                resolver.diagnostics.push(error.help("write either `epochs` or `steps`"));
            }
            resolver.unique(names);
            resolver.unique(experiment.variants.iter().map(|variant| &variant.name));
            for variant in &experiment.variants {
                resolver.unique(variant.changes.iter().map(|change| &change.name));
            }
            for binding in &experiment.bindings {
                let name = &binding.name;
                match (schema::find(EXPERIMENT, &name.text), binding.is_let) {
                    (None, false) => resolver.diagnostics.push(schema::unknown(EXPERIMENT, "an experiment", name)),
                    (Some(_), true) => resolver.diagnostics.push(
                        Diagnostic::error(Code::NotAField, format!("`{name}` is a field of the experiment"))
                            .at(&name.span)
                            .help("leave out `let` to set the field, or choose another name"),
                    ),
                    _ => {}
                }
            }
            invalid.extend((resolver.diagnostics.len() > known).then_some(&*experiment.name.text));
        }
        diagnostics.extend(resolver.diagnostics);
        let outline = |experiment| {
            let lineage = Self::lineage(experiment, experiments).map_err(|error| diagnostics.push(error)).ok()?;
            let has_errors = lineage.iter().any(|generation| invalid.contains(&*generation.name.text));
            let is_damaged = lineage.iter().any(|generation| generation.is_damaged);
            (!is_damaged).then(|| Self { has_errors, ..Self::inherit(&lineage) })
        };
        experiments.iter().filter_map(outline).collect()
    }

    /// Returns the experiment, and then those that it extends.
    fn lineage<'e>(experiment: &'e ExperimentDecl, all: &'e [ExperimentDecl]) -> Result<Vec<&'e ExperimentDecl>> {
        let mut lineage = vec![experiment];
        while let Some(name) = &lineage[lineage.len() - 1].extends {
            let parent = all.iter().find(|other| other.name.text == name.text).ok_or_else(|| {
                let error = unknown_experiment(&name.text, all).at(&name.span);
                if error.is_suggestion { error } else { error.help("experiments cannot be imported") }
            })?;
            if lineage.iter().any(|known| known.name.text == name.text) {
                let message = format!("the experiment `{name}` extends itself");
                return Err(Diagnostic::error(Code::Cycle, message).at(&name.span));
            }
            lineage.push(parent);
        }
        Ok(lineage)
    }

    fn inherit(lineage: &[&ExperimentDecl]) -> Self {
        let mut outline = Self {
            name: lineage[0].name.clone(),
            definitions: Vec::new(),
            axes: Vec::new(),
            conditions: Vec::new(),
            filters: Vec::new(),
            variants: Vec::new(),
            file_changes: Vec::new(),
            device: None,
            overridden: false,
            has_errors: false,
            read_as_written: HashSet::new(),
        };
        for (distance, generation) in lineage.iter().enumerate().rev() {
            Definition::all(&generation.bindings).into_iter().for_each(|definition| outline.define(definition));
            for axis in &generation.axes {
                outline.sweep(GridAxis::new(axis.pattern.clone(), &axis.values, AxisOrigin::Written(distance)));
            }
            outline.conditions.extend(generation.conditions.iter().cloned());
            if !generation.variants.is_empty() {
                outline.variants.clone_from(&generation.variants);
            }
        }
        outline.read_as_written = outline.read_axes();
        outline
    }

    /// Returns the names of the axes that set a field, or that a field, a `let`, a variant or another axis mentions.
    pub fn read_axes(&self) -> HashSet<Arc<str>> {
        let names = || self.axes.iter().flat_map(GridAxis::names);
        let changes = self.variants.iter().flat_map(|variant| &variant.changes).map(|change| &change.value);
        let readers = (self.definitions.iter().flat_map(Definition::expressions))
            .chain(self.axes.iter().map(|axis| &axis.values))
            .chain(self.file_changes.iter().map(|change| &change.value))
            .chain(changes);
        let fields = names().filter(|name| schema::is_experiment_field(&name.text));
        names::mentions(names(), readers).into_iter().chain(fields.map(|name| Arc::clone(&name.text))).collect()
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
        other_length(&definition.name.text).and_then(|other| self.release(other));
        self.release(&definition.name.text);
        self.axes.retain(|axis| axis.names().next().is_some());
        self.definitions.push(definition);
    }

    /// Adds an axis. One that replaces another takes its place, as far as each axis still follows those that it reads.
    pub fn sweep(&mut self, axis: GridAxis) {
        axis.pattern.iter().filter_map(|name| other_length(&name.text)).for_each(|other| _ = self.release(other));
        let position = axis.pattern.iter().filter_map(|name| self.release(&name.text)).min();
        let follows_all = position.is_none() && self.axes.iter().all(|other| other.origin == axis.origin);
        self.axes.insert(position.unwrap_or(self.axes.len()), axis);
        self.axes.retain(|axis| axis.names().next().is_some());
        if !follows_all {
            let mut left = std::mem::take(&mut self.axes);
            while !left.is_empty() {
                let is_ready = |index: &usize| {
                    (0..left.len()).all(|other| other == *index || !left[*index].must_follow(&left[other]))
                };
                // If axes read each other, evaluating the first of them reports it.
                self.axes.push(left.remove((0..left.len()).find(is_ready).unwrap_or(0)));
            }
        }
        // The file's declarations must be final before any other axis takes a model or a dataset from them.
        self.axes.sort_by_key(|axis| !axis.in_file);
    }

    pub fn has_axis(&self, name: &str) -> bool {
        self.axes.iter().any(|axis| axis.has(name))
    }

    pub fn sets(&self, name: &str) -> bool {
        self.has_axis(name) || self.definitions.iter().any(|definition| definition.is(name))
    }

    /// Like [`Self::sets`], but a default does not count.
    pub fn writes(&self, name: &str) -> bool {
        let is_written = |own: &Definition| own.is(name) && own.kind != DefinitionKind::Default;
        self.has_axis(name) || self.definitions.iter().any(is_written)
    }
}

pub fn unknown_experiment(name: &str, all: &[ExperimentDecl]) -> Diagnostic {
    Diagnostic::error(Code::UnknownName, format!("there is no experiment `{name}` in this file"))
        .suggest(name, all.iter().map(|other| &*other.name.text))
}
