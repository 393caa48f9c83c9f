//! Checks every name without evaluating anything, so that all typos are found at once, even in an untaken branch.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::definition::{Definition, DefinitionKind, cycle};
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::frontend::builtins::{self, Builtin};
use crate::frontend::hints;
use crate::frontend::syntax::{Argument, Expr, ExprKind, LayerOperator, Name, Statement};
use crate::spec::Metric;

/// Checks a file's declarations.
pub fn file(imports: &[Name], declarations: &[Definition]) -> Resolver {
    let mut resolver = Resolver::new(imports);
    resolver.unique(imports);
    resolver.definitions(declarations);
    resolver
}

/// Returns those of `names` that the expressions read.
pub fn mentions<'a>(
    names: impl IntoIterator<Item = &'a Name>,
    readers: impl IntoIterator<Item = &'a Expr>,
) -> HashSet<Arc<str>> {
    let mut resolver = Resolver { lenient: true, ..Resolver::default() };
    resolver.declare(names);
    readers.into_iter().for_each(|expr| resolver.scoped(|resolver| resolver.expr(expr)));
    resolver.visible.into_iter().flatten().filter(|name| resolver.usage.is_used(name)).map(|name| name.text).collect()
}

/// Records which `let`s there are, and which declarations are read.
#[derive(Clone, Default)]
pub struct Usage {
    lets: Vec<Name>,
    /// The declarations that are read, by their text and their place.
    used: HashSet<(Arc<str>, usize, usize)>,
    /// Each use of a name, with the declaration that it means.
    pub links: Vec<(Span, Span)>,
    /// The experiments that a call of `trained` names.
    pub trained: Vec<Arc<str>>,
}

fn identity(name: &Name) -> (Arc<str>, usize, usize) {
    (Arc::clone(&name.text), Arc::as_ptr(&name.span.source).addr(), name.span.range.start)
}

impl Usage {
    pub fn merge(&mut self, other: Usage) {
        self.lets.extend(other.lets);
        self.used.extend(other.used);
        self.links.extend(other.links);
        self.trained.extend(other.trained);
    }

    pub fn is_used(&self, declaration: &Name) -> bool {
        self.used.contains(&identity(declaration))
    }

    /// Whether any declaration of this name is read.
    pub fn reads(&self, name: &str) -> bool {
        self.used.iter().any(|(text, ..)| **text == *name)
    }

    pub fn unused_lets(&self) -> impl Iterator<Item = Diagnostic> {
        self.lets.iter().filter(|name| !self.is_used(name) && !name.text.starts_with('_')).map(|name| {
            let warning = Diagnostic::warning(Code::UnusedLet, format!("nothing reads `{name}`")).at(&name.span);
            match hints::field_for(&name.text) {
                Some(field) => warning.help(hints::how_to_set(field, &name.text)),
                None => warning.help(format!("use it, remove it, or call it `_{name}`")),
            }
        })
    }
}

/// Walks expressions and matches each name to its declaration.
#[derive(Default)]
pub struct Resolver {
    /// The names in scope, innermost last. A definition is `None` while its own value is checked.
    visible: Vec<Option<Name>>,
    /// Each use so far that may close a cycle, with the position in `visible` that it resolved to.
    uses: Vec<(usize, Name)>,
    /// Whether unknown names are ignored.
    lenient: bool,
    pub usage: Usage,
    pub diagnostics: Vec<Diagnostic>,
}

impl Resolver {
    pub fn new(outer: &[Name]) -> Self {
        Self { visible: outer.iter().cloned().map(Some).collect(), ..Self::default() }
    }

    pub fn declare<'n>(&mut self, names: impl IntoIterator<Item = &'n Name>) {
        self.visible.extend(names.into_iter().cloned().map(Some));
    }

    pub fn unique<'n>(&mut self, names: impl IntoIterator<Item = &'n Name>) {
        let mut seen: HashMap<&str, &Name> = HashMap::new();
        for name in names {
            if let Some(first) = seen.insert(&name.text, name) {
                let error = Diagnostic::error(Code::Duplicate, format!("`{name}` is given twice"));
                self.diagnostics.push(error.label(&name.span, "again here").label(&first.span, "first here"));
            }
        }
    }

    /// Checks definitions that see each other, but not themselves. They stay visible afterwards.
    pub fn definitions(&mut self, definitions: &[Definition]) {
        let names = || definitions.iter().map(|definition| &definition.name);
        self.unique(names());
        let first = self.visible.len();
        self.declare(names());

        let mut needs = DiGraph::<(), Name>::new();
        names().for_each(|_| _ = needs.add_node(()));
        for (index, definition) in definitions.iter().enumerate() {
            let (own, uses) = (self.visible[first + index].take(), self.uses.len());
            self.usage.lets.extend((definition.kind == DefinitionKind::Let).then(|| definition.name.clone()));
            for expr in definition.expressions() {
                self.scoped(|this| this.expr(expr));
            }
            self.visible[first + index] = own;
            for (target, name) in
                self.uses[uses..].iter().filter(|(at, _)| (first..first + definitions.len()).contains(at))
            {
                needs.add_edge(NodeIndex::new(index), NodeIndex::new(target - first), name.clone());
            }
        }
        for circle in kosaraju_scc(&needs).into_iter().filter(|circle| circle.len() > 1) {
            let start = *circle.iter().min().expect("the circle is not empty");
            let edge = circle.iter().find_map(|&from| needs.find_edge(from, start)).expect("the circle leads back");
            self.diagnostics.push(cycle(&definitions[start.index()].name, &needs[edge].span));
        }
    }

    pub fn scoped(&mut self, check: impl FnOnce(&mut Self)) {
        let outer = self.visible.len();
        check(self);
        self.visible.truncate(outer);
    }

    fn name(&mut self, name: &Name, called: bool) {
        let mut visible = self.visible.iter().enumerate().rev();
        let found = visible.find_map(|(at, known)| Some((at, known.as_ref().filter(|known| known.text == name.text)?)));
        match found {
            Some((at, declaration)) => {
                self.usage.used.insert(identity(declaration));
                self.usage.links.push((name.span.clone(), declaration.span.clone()));
                // A call may skip this declaration, so it proves no cycle. Evaluation finds a cycle that is real.
                if !called || builtins::find(&name.text).is_none() {
                    self.uses.push((at, name.clone()));
                }
            }
            None if self.lenient || builtins::exists(&name.text) || self.is_a_key_of_code(&name.text) => {}
            None => self
                .diagnostics
                .push(builtins::unknown(name, self.visible.iter().rev().flatten().map(|name| &*name.text))),
        }
    }

    /// Whether a name such as `val_margin` may be the key of a declared metric.
    fn is_a_key_of_code(&self, key: &str) -> bool {
        let ends_it = |name: &Name| key.strip_suffix(&*name.text).is_some_and(|start| start.ends_with('_'));
        Metric::has_a_split(key) && self.visible.iter().flatten().any(ends_it)
    }

    pub fn expr(&mut self, expr: &Expr) {
        match &*expr.kind {
            ExprKind::Literal(_) | ExprKind::Damaged | ExprKind::Ellipsis => {}
            ExprKind::Name(name) => self.name(name, false),
            ExprKind::List(items) | ExprKind::Tuple(items) => items.iter().for_each(|item| self.expr(item)),
            ExprKind::Group(inner) | ExprKind::Not(inner) | ExprKind::Negative(inner) | ExprKind::Member(inner, _) => {
                self.expr(inner);
            }
            ExprKind::Index(base, subscripts) => [base].into_iter().chain(subscripts).for_each(|part| self.expr(part)),
            ExprKind::Slice(bounds) => bounds.iter().flatten().for_each(|bound| self.expr(bound)),
            ExprKind::Comprehension(each) => {
                self.expr(&each.items);
                self.unique(&each.pattern);
                self.scoped(|this| {
                    this.declare(&each.pattern);
                    each.condition.iter().chain([&each.item]).for_each(|part| this.expr(part));
                });
            }
            ExprKind::Binary(left, _, right) => {
                self.expr(left);
                self.expr(right);
            }
            ExprKind::If { condition, then, otherwise } => {
                [condition, then, otherwise].into_iter().for_each(|part| self.expr(part))
            }
            ExprKind::Chain(first, links) => {
                self.expr(first);
                for link in links {
                    match link {
                        LayerOperator::Then(next) | LayerOperator::On(next) => self.expr(next),
                        LayerOperator::As(name) => self.declare([name]),
                    }
                }
            }
            ExprKind::Call(callee, arguments) => {
                let called = if let ExprKind::Name(name) = &*callee.kind { Some(name) } else { None };
                match called {
                    Some(name) => self.name(name, true),
                    None => self.expr(callee),
                }
                let quoter = called.filter(|name| builtins::find(&name.text).is_some_and(Builtin::quotes_names));
                // Only evaluation tells whether a declaration of that name is what is called.
                let may_be_hidden =
                    quoter.is_some_and(|name| self.visible.iter().flatten().any(|known| known.text == name.text));
                for Argument { name, value } in arguments {
                    // The names in `update(m = …)` are those of states.
                    if let Some(state) = name.as_ref().filter(|_| called.is_some_and(|name| &*name.text == "update")) {
                        let declared = self.visible.iter().flatten().filter(|known| known.text == state.text);
                        self.usage.used.extend(declared.map(identity));
                    }
                    if quoter.is_some_and(|name| &*name.text == "trained")
                        && let ExprKind::Name(experiment) = &*value.kind
                    {
                        self.usage.trained.push(Arc::clone(&experiment.text));
                    }
                    let is_quoted = quoter.is_some() && name.is_none() && value.is_path();
                    let lenient = self.lenient;
                    self.lenient |= is_quoted;
                    if !is_quoted || may_be_hidden {
                        self.expr(value);
                    }
                    self.lenient = lenient;
                }
            }
            ExprKind::For(each) => {
                self.expr(&each.items);
                self.unique(&each.pattern);
                self.scoped(|this| {
                    this.declare(&each.pattern);
                    this.block(&each.body);
                });
            }
            ExprKind::Model(model) => self.scoped(|this| {
                this.unique(model.parameters.iter().map(|parameter| &parameter.name));
                for parameter in &model.parameters {
                    parameter.default.iter().for_each(|default| this.scoped(|this| this.expr(default)));
                    this.declare([&parameter.name]);
                }
                this.block(&model.body);
            }),
            ExprKind::Dataset(_, bindings) => self.scoped(|this| this.definitions(&Definition::all(bindings))),
        }
    }

    fn block(&mut self, lines: &[Statement]) {
        for line in lines {
            match line {
                Statement::Let(binding) => {
                    self.expr(&binding.value);
                    self.declare([&binding.name]);
                    self.usage.lets.push(binding.name.clone());
                }
                Statement::Layer(expr) => self.expr(expr),
            }
        }
    }
}
