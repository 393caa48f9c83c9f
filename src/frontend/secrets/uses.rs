//! Collects from a spec's syntax trees where its strings are named, concatenated and used.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::diagnostic::{Origin, Source, Span};
use crate::frontend::syntax::{
    self, Argument, Binding, Expr, ExprKind, LayerOperator, Literal, Name, Operator, Statement,
};

/// The name of the parameter of `download` that takes the URL.
const URL: &str = "url";

/// Which item of a list or a tuple is taken. `None` means any.
pub type Pick = Option<usize>;

/// How a spec uses its strings. Scopes are ignored: a name stands for every value that gets that name anywhere.
#[derive(Default)]
pub struct TextUses {
    /// The values of each name, each with the items to take from it, outermost first.
    pub definitions: HashMap<Arc<str>, Vec<(Expr, Vec<Pick>)>>,
    /// The expressions that may be a URL, and whether each is known to be meant as one.
    pub texts: Vec<(Expr, bool)>,
    /// The expressions that the trials depend on.
    pub needed: Vec<Expr>,
    /// The two sides of each `==` and `!=`.
    pub compared: Vec<[Expr; 2]>,
    /// The files that have syntax errors.
    pub damaged: Vec<Arc<Source>>,
    /// The names of lets, axes, models and datasets, as opposed to fields and built-ins.
    declared: HashSet<Arc<str>>,
    /// Values that are needed if any of the names that they go through is not declared.
    passed: Vec<(Vec<Arc<str>>, Expr)>,
}

impl TextUses {
    pub fn read(files: &[Arc<Source>], assignments: &[&Source]) -> Self {
        let mut uses = Self::default();
        uses.declared.extend([URL, "replace"].map(Arc::from));
        files.iter().for_each(|file| uses.file(file));
        assignments.iter().for_each(|assignment| uses.assignment(&assignment.text));
        for (names, value) in std::mem::take(&mut uses.passed) {
            if !names.iter().all(|name| uses.declared.contains(name)) {
                uses.needed.push(value);
            }
        }
        uses
    }

    fn file(&mut self, source: &Arc<Source>) {
        let (file, errors) = syntax::parse_file(source);
        if !errors.is_empty() {
            self.damaged.push(Arc::clone(source));
        }
        for (name, alias) in file.imports.iter().flat_map(|import| &import.names) {
            self.declare(&alias.text, &Expr::new(ExprKind::Name(name.clone()), name.span.clone()), Vec::new());
        }
        for Binding { name, value, .. } in &file.declarations {
            self.declare(&name.text, value, Vec::new());
            self.expr(value);
        }
        for experiment in &file.experiments {
            let changes = experiment.variants.iter().flat_map(|variant| &variant.changes);
            experiment.bindings.iter().chain(changes).for_each(|binding| self.binding(binding));
            experiment.conditions.iter().for_each(|condition| self.expr(condition));
            experiment.axes.iter().for_each(|axis| self.pattern(&axis.pattern, &axis.values));
        }
    }

    fn assignment(&mut self, text: &str) {
        let (target, value) = text.split_once('=').unwrap_or(("", text));
        let source = Source::new("", value.trim(), Origin::Flag);
        let whole = || Expr::new(ExprKind::Damaged, Span::new(&source, 0..source.text.len()));
        let value = syntax::parse_expression(&source).unwrap_or_else(|_| whole());
        let name = target.rsplit('.').next().unwrap_or_default().trim();
        // It may be an axis, whose name stands for each of its items.
        match &*value.kind {
            ExprKind::List(items) => items.iter().for_each(|item| self.pass(vec![name.into()], item)),
            _ => self.pass(vec![name.into()], &value),
        }
        self.texts.push((value, name == URL));
    }

    fn declare(&mut self, name: &Arc<str>, value: &Expr, picks: Vec<Pick>) {
        self.declared.insert(Arc::clone(name));
        self.definitions.entry(Arc::clone(name)).or_default().push((value.clone(), picks));
    }

    /// Records a field, a flag or a named argument, called `names[0]`. It overrides a `let`, or else sets something.
    fn pass(&mut self, names: Vec<Arc<str>>, value: &Expr) {
        self.definitions.entry(Arc::clone(&names[0])).or_default().push((value.clone(), Vec::new()));
        self.passed.push((names, value.clone()));
        self.expr(value);
    }

    fn binding(&mut self, Binding { name, value, is_let }: &Binding) {
        if *is_let {
            self.declared.insert(Arc::clone(&name.text));
        }
        self.pass(vec![Arc::clone(&name.text)], value);
    }

    fn pattern(&mut self, names: &[Name], items: &Expr) {
        for (index, name) in names.iter().enumerate() {
            self.declare(&name.text, items, if names.len() == 1 { vec![None] } else { vec![None, Some(index)] });
        }
        self.expr(items);
    }

    fn block(&mut self, lines: &[Statement]) {
        for line in lines {
            match line {
                Statement::Let(binding) => self.binding(binding),
                Statement::Layer(layer) => self.expr(layer),
            }
        }
    }

    fn need(&mut self, expr: &Expr) {
        self.needed.push(expr.clone());
        self.expr(expr);
    }

    fn call(&mut self, callee: &Expr, arguments: &[Argument]) {
        self.expr(callee);
        let callee = if let ExprKind::Name(name) = &*callee.kind { &*name.text } else { "replace" };
        for (place, Argument { name, value }) in arguments.iter().enumerate() {
            let is_an_address = name.as_ref().map_or(callee == "download" && place == 0, |name| *name.text == *URL);
            if is_an_address {
                self.texts.push((value.clone(), true));
            }
            match (callee, name) {
                ("env" | "error" | "len", _) => self.expr(value),
                ("download", _) if is_an_address => self.expr(value),
                (_, Some(name)) => self.pass(vec![Arc::clone(&name.text), callee.into()], value),
                (_, None) => self.need(value),
            }
        }
    }

    fn expr(&mut self, expr: &Expr) {
        match &*expr.kind {
            ExprKind::Literal(Literal::Text(_)) => self.texts.push((expr.clone(), false)),
            ExprKind::Literal(_) | ExprKind::Name(_) | ExprKind::Damaged | ExprKind::Ellipsis => {}
            ExprKind::List(items) | ExprKind::Tuple(items) => items.iter().for_each(|item| self.expr(item)),
            ExprKind::Group(inner) | ExprKind::Not(inner) | ExprKind::Negative(inner) | ExprKind::Member(inner, _) => {
                self.expr(inner);
            }
            ExprKind::Index(base, subscripts) => [base].into_iter().chain(subscripts).for_each(|part| self.expr(part)),
            ExprKind::Slice(bounds) => bounds.iter().flatten().for_each(|bound| self.expr(bound)),
            ExprKind::Comprehension(each) => {
                self.pattern(&each.pattern, &each.items);
                each.condition.iter().chain([&each.item]).for_each(|part| self.expr(part));
            }
            ExprKind::Binary(left, _, right) => {
                match *expr.kind {
                    ExprKind::Binary(_, Operator::Add, _) => self.texts.push((expr.clone(), false)),
                    ExprKind::Binary(_, Operator::Equal | Operator::NotEqual, _) => {
                        self.compared.push([left.clone(), right.clone()]);
                    }
                    _ => {}
                }
                self.expr(left);
                self.expr(right);
            }
            ExprKind::If { condition, then, otherwise } => {
                [condition, then, otherwise].into_iter().for_each(|part| self.expr(part));
            }
            ExprKind::Chain(first, links) => {
                self.expr(first);
                for link in links {
                    if let LayerOperator::Then(next) | LayerOperator::On(next) = link {
                        self.expr(next);
                    }
                }
            }
            ExprKind::Call(callee, arguments) => self.call(callee, arguments),
            ExprKind::For(each) => {
                self.pattern(&each.pattern, &each.items);
                self.block(&each.body);
            }
            ExprKind::Model(model) => {
                model.parameters.iter().flat_map(|parameter| &parameter.default).for_each(|default| self.need(default));
                self.block(&model.body);
            }
            ExprKind::Dataset(_, bindings) => bindings.iter().for_each(|binding| self.binding(binding)),
        }
    }
}
