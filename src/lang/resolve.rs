//! Checks every name without evaluating anything, so that a slip in a branch that no trial takes is found too, and all
//! such slips are found at once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::builtins;
use super::eval::cycle;
use super::scope::{Definition, Kind};
use crate::diagnostic::{Code, Diagnostic};
use crate::syntax::{Expr, ExprKind, Line, Link, Name};

/// The faults in a file's declarations.
pub fn file(imports: &[Name], declarations: &[Definition]) -> Vec<Diagnostic> {
    let mut resolver = Resolver::new(imports);
    resolver.unique(imports);
    resolver.definitions(declarations);
    resolver.faults
}

pub struct Resolver {
    /// Innermost last. A definition is `None` while its own value is checked.
    visible: Vec<Option<Arc<str>>>,
    /// Each use so far, with the position in `visible` that it resolved to.
    uses: Vec<(usize, Name)>,
    pub faults: Vec<Diagnostic>,
}

impl Resolver {
    pub fn new(outer: &[Name]) -> Self {
        let mut resolver = Self { visible: Vec::new(), uses: Vec::new(), faults: Vec::new() };
        resolver.declare(outer);
        resolver
    }

    pub fn declare<'n>(&mut self, names: impl IntoIterator<Item = &'n Name>) {
        self.visible.extend(names.into_iter().map(|name| Some(Arc::clone(&name.text))));
    }

    pub fn used(&self) -> HashSet<Arc<str>> {
        self.uses.iter().map(|(_, name)| Arc::clone(&name.text)).collect()
    }

    pub fn unique<'n>(&mut self, names: impl IntoIterator<Item = &'n Name>) {
        let mut seen: HashMap<&str, &Name> = HashMap::new();
        for name in names {
            if let Some(first) = seen.insert(&name.text, name) {
                let error = Diagnostic::error(Code::Duplicate, format!("`{name}` is given twice"));
                self.faults.push(error.label(&name.span, "again here").label(&first.span, "first here"));
            }
        }
    }

    /// Definitions that see each other, but not themselves. They stay visible afterwards.
    pub fn definitions(&mut self, definitions: &[Definition]) {
        let names = || definitions.iter().map(|definition| &definition.name);
        self.unique(names());
        let first = self.visible.len();
        self.declare(names());

        let mut needs = DiGraph::<(), Name>::new();
        names().for_each(|_| _ = needs.add_node(()));
        for (index, definition) in definitions.iter().enumerate() {
            let (own, uses) = (self.visible[first + index].take(), self.uses.len());
            let value = (definition.kind != Kind::Default).then_some(&definition.value);
            for expr in value.into_iter().chain(definition.patches.iter().map(|(_, value)| value)) {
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
            self.faults.push(cycle(&definitions[start.index()].name, &needs[edge].span));
        }
    }

    pub fn scoped(&mut self, check: impl FnOnce(&mut Self)) {
        let outer = self.visible.len();
        check(self);
        self.visible.truncate(outer);
    }

    fn name(&mut self, name: &Name, called: bool) {
        match self.visible.iter().rposition(|known| known.as_ref() == Some(&name.text)) {
            // A call may skip this meaning, so it proves no cycle. Evaluation finds one that is real.
            Some(_) if called && builtins::find(&name.text).is_some() => self.uses.push((usize::MAX, name.clone())),
            Some(at) => self.uses.push((at, name.clone())),
            None if builtins::exists(&name.text) => {}
            None => self.faults.push(builtins::unknown(name, self.visible.iter().rev().flatten().map(|name| &**name))),
        }
    }

    pub fn expr(&mut self, expr: &Expr) {
        match &*expr.kind {
            ExprKind::Literal(_) => {}
            ExprKind::Name(name) => self.name(name, false),
            ExprKind::List(items) | ExprKind::Tuple(items) => items.iter().for_each(|item| self.expr(item)),
            ExprKind::Group(inner) | ExprKind::Not(inner) | ExprKind::Negative(inner) | ExprKind::Member(inner, _) => {
                self.expr(inner);
            }
            ExprKind::Binary(left, _, right) | ExprKind::Index(left, right) => {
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
                        Link::Then(next) | Link::On(next) => self.expr(next),
                        Link::As(name) => self.declare([name]),
                    }
                }
            }
            ExprKind::Call(callee, arguments) => {
                match &*callee.kind {
                    ExprKind::Name(name) => self.name(name, true),
                    _ => self.expr(callee),
                }
                arguments.iter().for_each(|argument| self.expr(&argument.value));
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

    fn block(&mut self, lines: &[Line]) {
        for line in lines {
            match line {
                Line::Let(binding) => {
                    self.expr(&binding.value);
                    self.declare([&binding.name]);
                }
                Line::Layer(expr) => self.expr(expr),
            }
        }
    }
}
