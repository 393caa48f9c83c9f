//! Expressions to values.

use std::rc::Rc;
use std::sync::Arc;

use super::layers::Recipe;
use super::scope::{Kind, Meaning, Scope, Slot, State};
use super::setting::Setting;
use super::value::{Function, Term, Value};
use super::{World, builtins, operators};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::Metric;
use crate::syntax::{Expr, ExprKind, Name, Operator, Pattern};

pub const MAX_STEPS: usize = 2_000_000;
const MAX_DEPTH: usize = 1000;

pub struct Evaluator<'w> {
    pub world: &'w dyn World,
    /// Known while a trial's model is evaluated.
    pub classes: Option<usize>,
    /// Known on a line of a model.
    pub channels: Option<usize>,
    pub reads_of_channels: usize,
    /// A value that asked for `classes` may differ in the next trial, so it is remembered only for that number.
    reads_of_classes: usize,
    steps: usize,
    depth: usize,
}

impl<'w> Evaluator<'w> {
    pub fn new(world: &'w dyn World) -> Self {
        Self { world, classes: None, channels: None, reads_of_channels: 0, reads_of_classes: 0, steps: 0, depth: 0 }
    }

    /// Starts on another piece of work, such as a trial, with a full budget of steps.
    pub fn restart(&mut self) {
        (self.classes, self.channels, self.steps) = (None, None, 0);
    }

    /// Runs `work` on at most `budget` steps, which are taken from that and not from the trial's.
    pub fn on_budget<T>(&mut self, budget: &mut usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let own = std::mem::replace(&mut self.steps, MAX_STEPS.saturating_sub(*budget));
        let result = work(self);
        *budget = MAX_STEPS.saturating_sub(std::mem::replace(&mut self.steps, own));
        result
    }

    pub fn spend(&mut self, steps: usize, span: &Span) -> Result<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MAX_STEPS {
            return Err(
                Diagnostic::error(Code::Limit, format!("this takes more than {MAX_STEPS} steps to evaluate")).at(span)
            );
        }
        Ok(())
    }

    /// Runs `work` as one step, one level deeper.
    pub fn nested<T>(&mut self, span: &Span, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.spend(1, span)?;
        if self.depth == MAX_DEPTH {
            return Err(Diagnostic::error(
                Code::Limit,
                format!("values and models nest more than {MAX_DEPTH} deep here"),
            )
            .at(span));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    /// `as` adds its name to `scope`, for what comes later in the same block.
    pub fn eval(&mut self, expr: &Expr, scope: &mut Scope) -> Result<Term> {
        self.nested(&expr.span, |this| this.eval_kind(expr, scope))
    }

    fn eval_kind(&mut self, expr: &Expr, scope: &mut Scope) -> Result<Term> {
        let span = &expr.span;
        let value = match &*expr.kind {
            ExprKind::Literal(literal) => Value::from_literal(literal, &span.source),
            ExprKind::Damaged => return Err(Diagnostic::error(Code::Syntax, "this has been reported")),
            ExprKind::Name(name) => return self.lookup(name, scope),
            ExprKind::Group(inner) => return self.eval(inner, scope),
            ExprKind::List(items) => Value::List(self.eval_all(items, scope)?),
            ExprKind::Tuple(items) => Value::Tuple(self.eval_all(items, scope)?),
            ExprKind::Not(inner) => Value::Bool(!self.condition(inner, scope)?),
            ExprKind::Negative(inner) => {
                let (minus_one, inner) = (Value::Int(-1).at(span), self.eval(inner, scope)?);
                Setting::unnamed("what follows `-`", &inner).number()?;
                operators::arithmetic(&minus_one, Operator::Multiply, &inner, span)?
            }
            ExprKind::Binary(left, Operator::And, right) => {
                Value::Bool(self.condition(left, scope)? && self.condition(right, scope)?)
            }
            ExprKind::Binary(left, Operator::Or, right) => {
                Value::Bool(self.condition(left, scope)? || self.condition(right, scope)?)
            }
            ExprKind::Binary(left, operator, right) => {
                let (left, right) = (self.eval(left, scope)?, self.eval(right, scope)?);
                self.binary(left, *operator, right, span)?
            }
            ExprKind::If { condition, then, otherwise } => {
                let branch = if self.condition(condition, scope)? { then } else { otherwise };
                return self.eval(branch, scope);
            }
            ExprKind::Chain(first, links) => self.chain(first, links, scope)?,
            ExprKind::Call(callee, arguments) => return self.call_expression(expr, callee, arguments, scope),
            ExprKind::Index(list, index) => {
                let (list, index) = (self.eval(list, scope)?, self.eval(index, scope)?);
                return operators::index(&list, &index);
            }
            ExprKind::Member(base, name) => {
                let base = self.eval(base, scope)?;
                return Ok(self.member(base, name)?.at(span));
            }
            ExprKind::For(each) => {
                let items = self.eval(&each.items, scope)?;
                let items = Rc::clone(Setting::unnamed("what follows `in`", &items).list()?);
                Value::Layer(Rc::new(Recipe::Loop { each: Arc::clone(each), items, scope: scope.clone() }))
            }
            ExprKind::Model(model) => Value::Function(Function::Model(Arc::clone(model), scope.clone())),
            ExprKind::Dataset(name, bindings) => self.dataset(name, bindings, scope)?,
        };
        Ok(value.at(span))
    }

    fn eval_all(&mut self, items: &[Expr], scope: &mut Scope) -> Result<Rc<[Term]>> {
        items.iter().map(|item| self.eval(item, scope)).collect()
    }

    pub fn condition(&mut self, expr: &Expr, scope: &mut Scope) -> Result<bool> {
        Setting::unnamed("a condition", &self.eval(expr, scope)?).boolean()
    }

    pub fn lookup(&mut self, name: &Name, scope: &Scope) -> Result<Term> {
        match scope.meanings(&name.text).next() {
            Some(meaning) => Ok(self.term_of(meaning, &name.span)?.at(&name.span)),
            None => self.builtin(name),
        }
    }

    /// The innermost meaning of `name` that can be called, or else just the innermost.
    pub fn lookup_callable(&mut self, name: &Name, scope: &Scope) -> Result<Term> {
        let skipped = |meaning: &Meaning| matches!(meaning, Meaning::LaterAxis(_));
        for meaning in scope.meanings(&name.text).filter(|meaning| !skipped(meaning)) {
            let term = self.term_of(meaning, &name.span)?;
            if term.value.is_callable() {
                return Ok(term.at(&name.span));
            }
        }
        if builtins::find(&name.text).is_some() { self.builtin(name) } else { self.lookup(name, scope) }
    }

    fn builtin(&mut self, name: &Name) -> Result<Term> {
        let outside = |help: &str| {
            Diagnostic::error(Code::OutsideModel, format!("`{name}` has no value here")).at(&name.span).help(help)
        };
        let value = match &*name.text {
            "classes" => {
                self.reads_of_classes += 1;
                Value::Int(self.classes.ok_or_else(|| {
                    outside("it follows from a trial's data, so use it in a model; where the data has named targets, inside `heads(…)`")
                })? as i64)
            }
            "channels" => {
                self.reads_of_channels += 1;
                let help = "it is the width that comes into a line of a model, so use it inside `model name { … }`";
                Value::Int(self.channels.ok_or_else(|| outside(help))? as i64)
            }
            other => match builtins::find(other) {
                Some(builtin) => Value::Function(Function::Builtin(builtin)),
                None if Metric::is_better_higher(other).is_some() => Value::Key(other.into()),
                // Resolving has looked for what was meant, which is too slow to do at every use.
                None => return Err(builtins::undeclared(name)),
            },
        };
        Ok(value.at(&name.span))
    }

    pub fn term_of(&mut self, meaning: Meaning, user: &Span) -> Result<Term> {
        match meaning {
            Meaning::Known(term) => Ok(term),
            Meaning::Lazy(slot) => self.force(&slot, user),
            Meaning::LaterAxis(axis) => {
                Err(Diagnostic::error(Code::Grid, format!("the axis `{axis}` has no value yet"))
                    .label(user, "an earlier axis needs it here")
                    .label(&axis.span, "move this above that axis"))
            }
        }
    }

    pub fn force(&mut self, slot: &Slot, user: &Span) -> Result<Term> {
        let Slot(frame, index) = slot;
        let state = frame.states.borrow()[*index].clone();
        match state {
            State::Done(term, classes) if classes.is_none() || classes == self.classes => {
                self.reads_of_classes += usize::from(classes.is_some());
                return Ok(term);
            }
            State::Running => return Err(cycle(&slot.definition().name, user)),
            State::Waiting | State::Done(..) => frame.states.borrow_mut()[*index] = State::Running,
        }
        let (channels, reads) = (self.channels.take(), self.reads_of_classes);
        let result = self.define(slot);
        self.channels = channels;
        frame.states.borrow_mut()[*index] = match &result {
            Ok(term) if reads == self.reads_of_classes => State::Done(term.clone(), None),
            Ok(term) if self.classes.is_some() => State::Done(term.clone(), self.classes),
            _ => State::Waiting,
        };
        result
    }

    fn define(&mut self, slot: &Slot) -> Result<Term> {
        let definition = slot.definition();
        let mut scope = if definition.kind == Kind::Default { Scope::default() } else { slot.scope() };
        let mut term = self.eval(&definition.value, &mut scope)?;
        for (path, value) in &definition.patches {
            let value = self.eval(value, &mut slot.scope())?;
            term = self.replace_argument(term, path, value)?;
        }
        Ok(term)
    }
}

pub fn cycle(name: &Name, user: &Span) -> Diagnostic {
    Diagnostic::error(Code::Cycle, format!("`{name}` depends on itself"))
        .label(user, "needed here")
        .label(&name.span, "to work this out")
}

/// The scope of a loop's body for one item.
pub fn loop_scope(pattern: &Pattern, item: &Term, outer: &Scope) -> Result<Scope> {
    let values = pattern.iter().zip(destructure(pattern, item, Code::Type)?);
    Ok(values.fold(outer.clone(), |scope, (name, term)| scope.with(name, term)))
}

/// The values of a pattern's names in one item of a list.
pub fn destructure(pattern: &Pattern, item: &Term, code: Code) -> Result<Vec<Term>> {
    match (pattern.as_slice(), item.value.items()) {
        ([_], _) => Ok(vec![item.clone()]),
        (names, Some(parts)) if names.len() == parts.len() => Ok(parts.to_vec()),
        (names, _) => {
            Err(Diagnostic::error(code, format!("expected a tuple of {}, one value for each name", names.len()))
                .label(&item.span, format!("this is {}", item.value.describe()))
                .label(&names[0].span.to(&names[names.len() - 1].span), "for these names"))
        }
    }
}
