//! Evaluates expressions to values, and looks up names.

use std::rc::Rc;
use std::sync::Arc;

use super::scope::{EvalState, Lookup, Scope, Slot};
use super::{Evaluator, Function, LayerValue, Setting, Term, Value, operators};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::builtins;
use crate::frontend::resolve::{DefinitionKind, cycle};
use crate::frontend::syntax::{Expr, ExprKind, Name, Operator, Pattern};
use crate::spec::Metric;

impl Evaluator<'_> {
    /// Evaluates an expression. An `as` in it adds its name to `scope`, for what comes later in the same block.
    pub fn eval(&mut self, expr: &Expr, scope: &mut Scope) -> Result<Term> {
        self.nested(&expr.span, |this| this.eval_kind(expr, scope))
    }

    fn eval_kind(&mut self, expr: &Expr, scope: &mut Scope) -> Result<Term> {
        let span = &expr.span;
        let value = match &*expr.kind {
            ExprKind::Literal(literal) => Value::from_literal(literal, &span.source),
            ExprKind::Damaged => return Err(Diagnostic::already_reported()),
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
                LayerValue::Loop(Arc::clone(each), items, scope.clone()).into()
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
        match scope.candidates(&name.text).next() {
            Some(candidate) => Ok(self.term_of(candidate, &name.span)?.at(&name.span)),
            None => self.builtin(name),
        }
    }

    /// Finds the innermost value of `name` that can be called, or else just the innermost.
    pub fn lookup_callable(&mut self, name: &Name, scope: &Scope) -> Result<Term> {
        for candidate in scope.candidates(&name.text).filter(|candidate| !matches!(candidate, Lookup::LaterAxis(_))) {
            let term = self.term_of(candidate, &name.span)?;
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
                let help = "it follows from a trial's data, so use it in a model; where the data has named targets, inside `heads(…)`";
                Value::Int(self.classes.ok_or_else(|| outside(help))? as i64)
            }
            "channels" => {
                self.reads_of_channels += 1;
                let help = "it is the width that comes into a line of a model, so use it inside `model name { … }`";
                Value::Int(self.channels.ok_or_else(|| outside(help))? as i64)
            }
            other => match builtins::find(other) {
                Some(builtin) => Value::Function(Function::Builtin(builtin)),
                None if Metric::is_better_higher(other).is_some() => Value::Key(other.into()),
                // Name resolution has already offered a suggestion, which is too slow to do at every use.
                None => return Err(builtins::undeclared(name)),
            },
        };
        Ok(value.at(&name.span))
    }

    pub fn term_of(&mut self, candidate: Lookup, user: &Span) -> Result<Term> {
        match candidate {
            Lookup::Known(term) => Ok(term),
            Lookup::Lazy(slot) => self.force(&slot, user),
            Lookup::LaterAxis(axis) => {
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
            EvalState::Done(term, classes) if classes.is_none() || classes == self.classes => {
                self.reads_of_classes += usize::from(classes.is_some());
                return Ok(term);
            }
            EvalState::Running => return Err(cycle(&slot.definition().name, user)),
            EvalState::Waiting | EvalState::Done(..) => frame.states.borrow_mut()[*index] = EvalState::Running,
        }
        let (channels, reads) = (self.channels.take(), self.reads_of_classes);
        let result = self.define(slot);
        self.channels = channels;
        frame.states.borrow_mut()[*index] = match &result {
            Ok(term) if reads == self.reads_of_classes => EvalState::Done(term.clone(), None),
            Ok(term) if self.classes.is_some() => EvalState::Done(term.clone(), self.classes),
            _ => EvalState::Waiting,
        };
        result
    }

    fn define(&mut self, slot: &Slot) -> Result<Term> {
        let definition = slot.definition();
        let mut scope = if definition.kind == DefinitionKind::Default { Scope::default() } else { slot.scope() };
        let mut term = self.eval(&definition.value, &mut scope)?;
        for (path, value) in &definition.patches {
            let value = self.eval(value, &mut slot.scope())?;
            term = self.replace_argument(term, path, value)?;
        }
        Ok(term)
    }
}

/// Makes the scope of a loop's body for one item.
pub fn loop_scope(pattern: &Pattern, item: &Term, outer: &Scope) -> Result<Scope> {
    let values = pattern.iter().zip(destructure(pattern, item, Code::Type)?);
    Ok(values.fold(outer.clone(), |scope, (name, term)| scope.with(name, term)))
}

/// Unpacks one item of a list into a value for each name of the pattern.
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
