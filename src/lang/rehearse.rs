//! Goes through a model without shapes. Unfolding stops at a model's first fault, and cannot start without data; this
//! finds the other faults that depend on neither.

use super::eval::{Evaluator, loop_scope};
use super::layers::{Part, Recipe};
use super::scope::Scope;
use super::value::{Function, Value};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::syntax::{ExprKind, Line, Link};

struct Rehearsal<'a, 'w> {
    evaluator: &'a mut Evaluator<'w>,
    faults: Vec<Diagnostic>,
}

pub fn faults(evaluator: &mut Evaluator, model: &Part) -> Vec<Diagnostic> {
    evaluator.channels = None;
    let mut rehearsal = Rehearsal { evaluator, faults: Vec::new() };
    // At a limit it ends with what it has found; the trial is refused in any case.
    let _ = rehearsal.part(model, 0);
    rehearsal.faults
}

/// Deeper calls are most likely a recursion that only a shape would end.
const MAX_DEPTH: usize = 50;
/// Wording a fault takes about as long as this many steps.
const STEPS_OF_A_FAULT: usize = 50;

impl Rehearsal<'_, '_> {
    /// An error is a limit. What needs a shape, or fails, gives `None`.
    fn keep<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        if let Some(span) = result.as_ref().err().and_then(Diagnostic::span) {
            self.evaluator.spend(STEPS_OF_A_FAULT, span)?;
        }
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) if error.code == Code::Limit => return Err(error),
            Err(error) if error.code == Code::OutsideModel => {}
            Err(error) if self.faults.iter().any(|known| known.span() == error.span()) => {}
            Err(error) => self.faults.push(error),
        }
        Ok(None)
    }

    fn part(&mut self, part: &Part, depth: usize) -> Result<()> {
        self.evaluator.spend(1, &part.span)?;
        match &*part.recipe {
            _ if depth > MAX_DEPTH => Ok(()),
            Recipe::Single(_) | Recipe::Output(_) | Recipe::Later(_) | Recipe::Repeat(0, _) => Ok(()),
            Recipe::Sequence(parts) | Recipe::Join(_, parts) => {
                parts.iter().try_for_each(|part| self.part(part, depth + 1))
            }
            Recipe::Heads(heads) => heads.iter().try_for_each(|(_, part)| self.part(part, depth + 1)),
            Recipe::Repeat(_, part)
            | Recipe::Scaled(_, part)
            | Recipe::Shared(part)
            | Recipe::Frozen(part)
            | Recipe::On(_, part)
            | Recipe::Named(_, part) => self.part(part, depth + 1),
            Recipe::Model(call, span) => {
                let (Function::Model(model, _), known) = (&call.function, self.faults.len()) else { return Ok(()) };
                let scope = self.evaluator.bind_parameters(call);
                if let Some(scope) = self.keep(scope)? {
                    self.block(&model.body, scope, depth + 1)?;
                }
                let inside: Vec<_> =
                    self.faults.drain(known..).map(|fault| super::unfold::within(fault, model, span)).collect();
                self.faults.extend(inside);
                Ok(())
            }
            Recipe::Loop { each, items, scope } => items.iter().try_for_each(|item| {
                self.evaluator.spend(1, &item.span)?;
                let Some(scope) = self.keep(loop_scope(&each.pattern, item, scope))? else { return Ok(()) };
                self.block(&each.body, scope, depth + 1)
            }),
        }
    }

    fn block(&mut self, lines: &[Line], mut scope: Scope, depth: usize) -> Result<()> {
        for line in lines {
            let expr = match line {
                Line::Layer(expr) => expr,
                Line::Let(binding) => {
                    let term = self.evaluator.eval(&binding.value, &mut scope);
                    // What follows would read another meaning of the name, if any.
                    let Some(term) = self.keep(term)? else { return Ok(()) };
                    scope = scope.with(&binding.name, term);
                    continue;
                }
            };
            let (first, links) = match &*expr.kind {
                ExprKind::Chain(first, links) => (first, &links[..]),
                _ => (expr, &[][..]),
            };
            for link in [&Link::Then(first.clone())].into_iter().chain(links) {
                match link {
                    Link::Then(operand) => {
                        let term =
                            self.evaluator.eval(operand, &mut scope).and_then(|term| self.evaluator.settle(term));
                        if let Some(Value::Layer(recipe)) = self.keep(term)?.map(|term| term.value) {
                            self.part(&Part { recipe, span: operand.span.clone() }, depth)?;
                        }
                    }
                    Link::As(name) => {
                        scope = scope.with(name, Value::from(Recipe::Output(name.clone().into())).at(&name.span));
                    }
                    Link::On(_) => {}
                }
            }
        }
        Ok(())
    }
}
