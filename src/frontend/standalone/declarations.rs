//! Copies the declarations that a trial reads from all of its files into one. Each is written when it is first read,
//! under another name if its own is taken.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::map::{Entry, IndexMap};

use super::pins::{SpanId, span_id};
use crate::diagnostic::Code;
use crate::frontend::builtins;
use crate::frontend::eval::{Evaluator, FrameOwner, REPLACE, Slot, Term, destructure};
use crate::frontend::lower::grid::GridPoint;
use crate::frontend::resolve::{AxisOrigin, Definition, DefinitionKind, GridAxis, Module, names, schema, version};
use crate::frontend::syntax::{self, DeclKind, Edited, Expr, ExprKind, Name};
use crate::record::VARIANT;

/// The parts of the standalone spec that have been written so far.
#[derive(Default)]
pub struct SpecText {
    taken: HashSet<String>,
    /// What is imported from the standard library, and the name that it has here.
    imports: IndexMap<String, String>,
    declarations: Vec<String>,
    /// The declared metrics. A metric's name is the key of its results, so later trials use the same declaration.
    metrics: HashMap<SpanId, String>,
}

impl SpecText {
    pub fn text(self, experiments: &[String]) -> String {
        let import = |(path, name): (&String, &String)| match path.ends_with(&format!(".{name}")) {
            true => format!("use {path}"),
            false => format!("use {path} as {name}"),
        };
        let imports = Vec::from_iter(self.imports.iter().map(import)).join("\n");
        let parts = [imports].into_iter().chain(self.declarations).chain(experiments.iter().cloned());
        Vec::from_iter(parts.filter(|part| !part.is_empty())).join("\n\n") + "\n"
    }
}

/// What a name at the top of a file stands for.
enum TopLevel {
    Declared {
        slot: Slot,
        is_callable: bool,
    },
    /// An import from the standard library, with its path there.
    Library(String),
    Imported(SpanId),
}

impl TopLevel {
    fn is_a_metric(&self) -> bool {
        let Self::Declared { slot, .. } = self else { return false };
        matches!(&*slot.definition().value.kind, ExprKind::Model(model) if model.kind == DeclKind::Metric)
    }
}

/// Prints the expressions of one trial, and adds each declaration that they read to the standalone spec.
pub struct Declarations<'a> {
    point: &'a GridPoint<'a>,
    pins: HashMap<SpanId, String>,
    /// Maps each use of a name to its declaration.
    links: HashMap<SpanId, SpanId>,
    top_level: HashMap<SpanId, (Name, TopLevel)>,
    /// Whether there is no other file whose names could be in the way.
    is_alone: bool,
    pub written: RefCell<SpecText>,
    /// The names under which top-level declarations have been written.
    names: RefCell<HashMap<SpanId, String>>,
    /// The other declarations that are read.
    read: RefCell<HashSet<(Arc<str>, SpanId)>>,
}

impl<'a> Declarations<'a> {
    pub fn new(
        evaluator: &mut Evaluator,
        module: &Module,
        point: &'a GridPoint,
        pins: HashMap<SpanId, String>,
        written: SpecText,
        is_only_trial: bool,
    ) -> Self {
        let is_alone = is_only_trial && module.imported.iter().all(|(.., from)| from.library.is_some());
        let (links, top_level, names, read) = Default::default();
        let mut all = Self { point, pins, links, top_level, is_alone, written: written.into(), names, read };
        all.link(&version::resolve(&point.version.outline, module).usage);
        all.add(evaluator, module, point.file.as_deref().unwrap_or(&module.frame));
        all
    }

    fn link(&mut self, usage: &names::Usage) {
        self.links.extend(usage.links.iter().map(|(from, to)| (span_id(from), span_id(to))));
    }

    /// Registers a module and its imports. `frame` has the module's declarations as this trial sees them.
    fn add(&mut self, evaluator: &mut Evaluator, module: &Module, frame: &FrameOwner) {
        let imports = Vec::from_iter(module.imported.iter().map(|(alias, ..)| alias.clone()));
        self.link(&names::file(&imports, frame.definitions()).usage);
        for slot in frame.slots() {
            let name = slot.definition().name.clone();
            let hides = builtins::exists(&name.text) || imports.iter().any(|import| import.text == name.text);
            let is_callable = !hides || evaluator.force(&slot, &name.span).is_ok_and(|term| term.value.is_callable());
            self.top_level.insert(span_id(&name.span), (name, TopLevel::Declared { slot, is_callable }));
        }
        for (alias, name, from) in &module.imported {
            let Some(target) = from.frame.slot(&name.text).map(|slot| span_id(&slot.definition().name.span)) else {
                continue;
            };
            if from.library.is_none() && !self.top_level.contains_key(&target) {
                self.add(evaluator, from, &from.frame);
            }
            let top = from
                .library
                .as_ref()
                .map_or(TopLevel::Imported(target), |library| TopLevel::Library(format!("{library}.{name}")));
            self.top_level.insert(span_id(&alias.span), (alias.clone(), top));
        }
    }

    pub fn is_read(&self, declaration: &Name) -> bool {
        self.read.borrow().contains(&(Arc::clone(&declaration.text), span_id(&declaration.span)))
    }

    pub fn reads_variant(&self) -> bool {
        let first = self.point.version.outline.variants.first();
        first.is_some_and(|first| self.is_read(&Name { text: VARIANT.into(), span: first.name.span.clone() }))
    }

    pub fn show(&self, expr: &Expr) -> String {
        Edited(expr, &|expr, is_called| self.edit(expr, is_called)).to_string()
    }

    /// Wraps `value` in calls of `replace` for the arguments that flags replace in `definition`.
    pub fn patched(&self, value: String, definition: &Definition) -> String {
        fn replaced(base: &str, path: &[Name], value: String) -> String {
            let [name, rest @ ..] = path else { return value };
            format!("{REPLACE}({base}, {name} = {})", replaced(&format!("({base}).{name}"), rest, value))
        }
        definition.patches.iter().fold(value, |base, (path, value)| replaced(&base, path, self.show(value)))
    }

    /// Writes the `lines` that are missing: those of fields, and those of the `let`s that have been read.
    pub fn bindings(&self, definitions: &[&Definition], lines: &mut [Option<String>]) {
        let is_due = |at: &usize, lines: &[Option<String>]| {
            lines[*at].is_none()
                && (definitions[*at].kind != DefinitionKind::Let || self.is_read(&definitions[*at].name))
        };
        while let Some(at) = (0..lines.len()).find(|at| is_due(at, lines)) {
            let Definition { name, value, kind, .. } = definitions[at];
            let value = if *kind == DefinitionKind::Default { value.to_string() } else { self.show(value) };
            let word = if *kind == DefinitionKind::Let { "let " } else { "" };
            lines[at] = Some(format!("{word}{name} = {}", self.patched(value, definitions[at])));
        }
    }

    fn edit(&self, expr: &Expr, is_called: bool) -> Option<String> {
        let ExprKind::Name(name) = &*expr.kind else { return self.pins.get(&span_id(&expr.span)).cloned() };
        if let Some(pinned) = self.pins.get(&span_id(&expr.span)).cloned().or_else(|| self.swept(name)) {
            return Some(pinned);
        }
        let target = *self.links.get(&span_id(&name.span))?;
        if self.top_level.contains_key(&target) && (!is_called || self.is_callable(target)) {
            return Some(self.name_of(target));
        }
        self.read.borrow_mut().insert((Arc::clone(&name.text), target));
        // A call skips what cannot be called.
        let is_further_out = |(&at, (top, _)): (&SpanId, &(Name, TopLevel))| {
            (is_called && top.text == name.text && at.0 == span_id(&name.span).0 && self.is_callable(at)).then_some(at)
        };
        let outer = self.name_of(self.top_level.iter().filter_map(is_further_out).max()?);
        self.top_level.contains_key(&target).then_some(outer)
    }

    /// Writes what `name` stands for in an `item` of an axis, which comes with its index if it is from a list.
    pub fn axis_value(&self, axis: &GridAxis, (item, index): &(Term, Option<usize>), name: &Name) -> String {
        let own = axis.pattern.iter().position(|own| own.text == name.text).unwrap_or(0);
        if let Some(literal) =
            destructure(&axis.pattern, item, Code::Grid).ok().and_then(|terms| terms[own].value.literal())
        {
            return literal;
        }
        let mut indices = index.iter().copied().chain((axis.pattern.len() > 1).then_some(own)).peekable();
        let mut expr = &axis.values;
        while let ExprKind::List(items) | ExprKind::Tuple(items) = &*expr.kind
            && let Some(index) = indices.next()
        {
            expr = &items[index];
        }
        let text = if indices.peek().is_some() { format!("({})", self.show(expr)) } else { self.show(expr) };
        indices.fold(text, |text, index| format!("{text}[{index}]"))
    }

    /// Writes the value of an axis that `--grid` made for an argument or a declaration, which no spec could write.
    fn swept(&self, name: &Name) -> Option<String> {
        let mut axes = self.point.version.outline.axes.iter().zip(&self.point.items);
        let (axis, item) = axes.find(|(axis, _)| {
            axis.origin == AxisOrigin::Flag && axis.pattern[0].text == name.text && axis.pattern[0].span == name.span
        })?;
        Some(self.axis_value(axis, item, name))
    }

    fn is_callable(&self, top: SpanId) -> bool {
        match self.top_level[&top].1 {
            TopLevel::Declared { is_callable, .. } => is_callable,
            TopLevel::Library(_) => true,
            TopLevel::Imported(target) => self.is_callable(target),
        }
    }

    /// Picks a name that is not taken. A name with an added number occurs nowhere in any of the files.
    fn free_name(&self, preferred: &Name) -> String {
        let mut written = self.written.borrow_mut();
        let is_unused = |name: &String| self.top_level.values().all(|(top, _)| !top.span.source.text.contains(name));
        // A declaration with the name of a built-in or a field would change what that name means in another file.
        let is_reserved = builtins::exists(&preferred.text) || schema::is_experiment_field(&preferred.text);
        let own = (self.is_alone || !is_reserved).then(|| preferred.to_string());
        let mut names = own.into_iter().chain((2..).map(|number| format!("{preferred}_{number}")).filter(is_unused));
        names.find(|name| written.taken.insert(name.clone())).expect("the numbers do not run out")
    }

    fn name_of(&self, at: SpanId) -> String {
        if let Some(known) = self.names.borrow().get(&at) {
            return known.clone();
        }
        let (preferred, top) = &self.top_level[&at];
        match top {
            TopLevel::Imported(target) if self.top_level[target].0.text == preferred.text => {
                return self.name_of(*target);
            }
            TopLevel::Library(path)
                if let Some(known) =
                    self.written.borrow().imports.get(path).filter(|known| ***known == *preferred.text) =>
            {
                return known.clone();
            }
            _ => {}
        }
        // An axis that sweeps a declaration of the file may change what a metric computes.
        let is_a_shared_metric = self.point.file.is_none() && top.is_a_metric();
        if let Some(known) = self.written.borrow().metrics.get(&at).filter(|_| is_a_shared_metric) {
            return known.clone();
        }
        let name = self.free_name(preferred);
        self.names.borrow_mut().insert(at, name.clone());
        if is_a_shared_metric {
            self.written.borrow_mut().metrics.insert(at, name.clone());
        }
        let declaration = match top {
            TopLevel::Library(path) => match self.written.borrow_mut().imports.entry(path.clone()) {
                Entry::Occupied(known) => format!("let {name} = {}", known.get()),
                Entry::Vacant(import) => return import.insert(name).clone(),
            },
            TopLevel::Imported(target) => format!("let {name} = {}", self.name_of(*target)),
            TopLevel::Declared { slot, .. } => self.declaration(&name, slot.definition()),
        };
        self.written.borrow_mut().declarations.push(declaration);
        name
    }

    fn declaration(&self, name: &str, definition: &Definition) -> String {
        let is_a_block = matches!(*definition.value.kind, ExprKind::Model(_) | ExprKind::Dataset(..));
        let own =
            if is_a_block && !definition.patches.is_empty() { self.free_name(&definition.name) } else { name.into() };
        let edit = &|expr: &Expr, is_called| self.edit(expr, is_called);
        let text = match &*definition.value.kind {
            ExprKind::Model(model) => {
                let parameters = syntax::list(model.parameters.iter().map(|one| Edited(one, edit)));
                let word = model.kind.word();
                let head =
                    if parameters.is_empty() { format!("{word} {own}") } else { format!("{word} {own}({parameters})") };
                block(&head, model.body.iter().map(|line| Edited(line, edit).to_string()))
            }
            ExprKind::Dataset(_, bindings) => {
                let (definitions, mut lines) = (Definition::all(bindings), vec![None; bindings.len()]);
                self.bindings(&Vec::from_iter(&definitions), &mut lines);
                block(&format!("dataset {own}"), lines.into_iter().flatten())
            }
            _ => return format!("let {name} = {}", self.patched(self.show(&definition.value), definition)),
        };
        if own == name { text } else { format!("{text}\n\nlet {name} = {}", self.patched(own, definition)) }
    }
}

pub fn block(head: &str, entries: impl IntoIterator<Item = String>) -> String {
    let lines: String = entries.into_iter().map(|entry| format!("  {}\n", entry.replace('\n', "\n  "))).collect();
    format!("{head} {{\n{lines}}}")
}
