//! Evaluates expressions to values, and looks up names.

use std::rc::Rc;
use std::sync::Arc;

use super::elaboration::CodeRole;
use super::scope::{EvalState, Lookup, Scope, Slot};
use super::{Evaluator, Function, LayerValue, Setting, Term, Value, operators};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::builtins::{self, BuiltinKind};
use crate::frontend::resolve::{DefinitionKind, cycle};
use crate::frontend::syntax::{Comprehension, Expr, ExprKind, Name, Operator, Pattern};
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
            ExprKind::Not(inner) => match self.eval(inner, scope)? {
                Term { value: Value::Tensor(x), span, .. } => self.not_tensor(x, &span)?,
                inner => Value::Bool(!truth(&inner)?),
            },
            ExprKind::Negative(inner) => {
                let (minus_one, inner) = (Value::Int(-1).at(span), self.eval(inner, scope)?);
                if let Value::Tensor(x) = inner.value {
                    return Ok(self.negate_tensor(x, span)?.at(span));
                }
                Setting::unnamed("what follows `-`", &inner).number()?;
                operators::arithmetic(&minus_one, Operator::Multiply, &inner, span)?
            }
            ExprKind::Binary(left, operator @ (Operator::And | Operator::Or), right) => {
                let left = self.eval(left, scope)?;
                if left.value.wire().is_none() && truth(&left)? == (*operator == Operator::Or) {
                    return Ok(left.value.at(span));
                }
                match self.eval(right, scope)? {
                    right if left.value.wire().is_some() => self.tensor_operator(&left, *operator, &right, span)?,
                    right if right.value.wire().is_some() => self.tensor_operator(&right, *operator, &left, span)?,
                    right => Value::Bool(truth(&right)?),
                }
            }
            ExprKind::Binary(left, operator, right) => {
                let (left, right) = (self.eval(left, scope)?, self.eval(right, scope)?);
                self.binary(left, *operator, right, span)?
            }
            ExprKind::If { condition, then, otherwise } => match self.eval(condition, scope)? {
                Term { value: Value::Tensor(x), span, .. } => self.tensor_choice(x, &span, [then, otherwise], scope)?,
                condition => return self.eval(if truth(&condition)? { then } else { otherwise }, scope),
            },
            ExprKind::Chain(first, links) => self.chain(first, links, scope)?,
            ExprKind::Call(callee, arguments) => return self.call_expression(expr, callee, arguments, scope),
            ExprKind::Index(base, subscripts) => {
                let (base, subscripts) = (self.eval(base, scope)?, self.eval_all(subscripts, scope)?);
                let Value::Tensor(x) = base.value else { return self.index_list(&base, &subscripts, span) };
                Value::Tensor(self.graph(span)?.index(x, &base.span, &subscripts)?)
            }
            ExprKind::Slice(bounds) => self.slice(bounds, scope)?,
            ExprKind::Ellipsis => Value::Ellipsis,
            ExprKind::Comprehension(each) => self.comprehension(each, scope)?,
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
        truth(&self.eval(expr, scope)?)
    }

    fn slice(&mut self, bounds: &[Option<Expr>; 3], scope: &mut Scope) -> Result<Value> {
        let mut numbers = [None; 3];
        for (at, bound) in bounds.iter().enumerate().filter_map(|(at, bound)| Some((at, bound.as_ref()?))) {
            let term = self.eval(bound, scope)?;
            let setting = Setting::unnamed(["a slice's start", "a slice's end", "a slice's step"][at], &term);
            numbers[at] = setting.optional(Setting::integer)?;
            if (at, numbers[at]) == (2, Some(0)) {
                return Err(setting.must_be(Code::Range, "other than 0"));
            }
        }
        Ok(Value::Slice(numbers))
    }

    fn comprehension(&mut self, each: &Comprehension, scope: &mut Scope) -> Result<Value> {
        let (items, mut made) = (self.eval(&each.items, scope)?, Vec::new());
        for item in Setting::unnamed("what follows `in`", &items).list()?.iter() {
            let scope = &mut loop_scope(&each.pattern, item, scope)?;
            if each.condition.as_ref().map_or(Ok(true), |condition| self.condition(condition, scope))? {
                made.push(self.eval(&each.item, scope)?);
            }
        }
        Ok(Value::List(made.into()))
    }

    pub fn lookup(&mut self, name: &Name, scope: &Scope) -> Result<Term> {
        match scope.candidates(&name.text).next() {
            Some(candidate) => Ok(self.term_of(candidate, &name.span)?.at(&name.span)),
            None => self.builtin(name),
        }
    }

    /// Finds the innermost value of `name` that can be called, or else just the innermost. If the call `has_a_tensor`,
    /// a layer can be called too.
    pub fn lookup_callable(&mut self, name: &Name, scope: &Scope, has_a_tensor: bool) -> Result<Term> {
        for candidate in scope.candidates(&name.text).filter(|candidate| !matches!(candidate, Lookup::LaterAxis(_))) {
            let term = self.term_of(candidate, &name.span)?;
            if term.value.is_callable() || (has_a_tensor && matches!(term.value, Value::Layer(_))) {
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
            "pi" => Value::Float(std::f64::consts::PI),
            other => match builtins::find(other) {
                Some(builtin) if builtin.kind == BuiltinKind::Tensor && builtin.parameters().is_empty() => {
                    return self.call(Function::Builtin(builtin), Vec::new(), &name.span);
                }
                Some(builtin) => Value::Function(Function::Builtin(builtin)),
                None if Metric::has_a_split(other) => Value::Key(other.into()),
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
        let outer = self.elaboration.as_mut().map(|state| std::mem::replace(&mut state.role, CodeRole::Constant));
        let nodes = |this: &Self| this.elaboration.as_ref().map(|state| state.graph.len());
        let (before, result) = (nodes(self), self.define(slot));
        self.elaboration.iter_mut().zip(outer).for_each(|(state, role)| state.role = role);
        self.channels = channels;
        frame.states.borrow_mut()[*index] = match &result {
            // A tensor belongs to the graph that it was made for.
            _ if nodes(self) != before => EvalState::Waiting,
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

fn truth(term: &Term) -> Result<bool> {
    Setting::unnamed("a condition", term).boolean()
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
