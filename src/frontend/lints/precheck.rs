//! Checks a model without shapes. Elaboration stops at a model's first error, and cannot start without data; this finds
//! the other errors that depend on neither.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::eval::{Evaluator, Function, LayerUse, LayerValue, Scope, Value, loop_scope, within};
use crate::frontend::syntax::{DeclKind, ExprKind, LayerOperator, Statement};

struct Precheck<'a, 'w> {
    evaluator: &'a mut Evaluator<'w>,
    errors: Vec<Diagnostic>,
}

pub fn errors(evaluator: &mut Evaluator, model: &LayerUse) -> Vec<Diagnostic> {
    evaluator.channels = None;
    let mut precheck = Precheck { evaluator, errors: Vec::new() };
    // At a limit the precheck ends with what it has found; the trial is refused in any case.
    let _ = precheck.part(model, 0);
    precheck.errors
}

/// Deeper calls are most likely a recursion that only a shape would end.
const MAX_DEPTH: usize = 50;
/// Wording an error takes about as long as this many steps.
const STEPS_PER_ERROR: usize = 50;

impl Precheck<'_, '_> {
    /// Records an error and gives `None`, as it does for what needs a shape. Only running into a limit is passed on.
    fn keep<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        if let Some(span) = result.as_ref().err().and_then(Diagnostic::span) {
            self.evaluator.spend(STEPS_PER_ERROR, span)?;
        }
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) if error.code == Code::Limit => return Err(error),
            Err(error) if error.code == Code::OutsideModel => {}
            Err(error) if self.errors.iter().any(|known| known.span() == error.span()) => {}
            Err(error) => self.errors.push(error),
        }
        Ok(None)
    }

    fn part(&mut self, part: &LayerUse, depth: usize) -> Result<()> {
        self.evaluator.spend(1, &part.span)?;
        match &*part.layer {
            _ if depth > MAX_DEPTH => Ok(()),
            LayerValue::Single(_)
            | LayerValue::Trained(_)
            | LayerValue::Published(_)
            | LayerValue::Output(_)
            | LayerValue::Deferred(_)
            | LayerValue::Repeat(0, _) => Ok(()),
            LayerValue::Sequence(parts) | LayerValue::Join(_, parts) => {
                parts.iter().try_for_each(|part| self.part(part, depth + 1))
            }
            LayerValue::Heads(heads) => heads.iter().try_for_each(|(_, part)| self.part(part, depth + 1)),
            LayerValue::Repeat(_, part)
            | LayerValue::Scaled(_, part)
            | LayerValue::Shared(part)
            | LayerValue::Frozen(part)
            | LayerValue::On(_, part)
            | LayerValue::Named(_, part) => self.part(part, depth + 1),
            LayerValue::Model(call, span) => {
                let (Function::Model(model, _), known) = (&call.function, self.errors.len()) else { return Ok(()) };
                // Tensor code cannot be evaluated without shapes.
                if model.kind != DeclKind::Model {
                    return Ok(());
                }
                let scope = self.evaluator.bind_parameters(call);
                if let Some(scope) = self.keep(scope)? {
                    self.block(&model.body, scope, depth + 1)?;
                }
                for error in &mut self.errors[known..] {
                    *error = within(error.clone(), model, span);
                }
                Ok(())
            }
            LayerValue::Loop(each, items, scope) => items.iter().try_for_each(|item| {
                self.evaluator.spend(1, &item.span)?;
                let Some(scope) = self.keep(loop_scope(&each.pattern, item, scope))? else { return Ok(()) };
                self.block(&each.body, scope, depth + 1)
            }),
        }
    }

    fn block(&mut self, lines: &[Statement], mut scope: Scope, depth: usize) -> Result<()> {
        for line in lines {
            let expr = match line {
                Statement::Layer(expr) => expr,
                Statement::Let(binding) => {
                    let term = self.evaluator.eval(&binding.value, &mut scope);
                    // The lines that follow would read another binding of the name, if there is any.
                    let Some(term) = self.keep(term)? else { return Ok(()) };
                    scope = scope.with(&binding.name, term);
                    continue;
                }
            };
            let (first, links) = match &*expr.kind {
                ExprKind::Chain(first, links) => (first, &links[..]),
                _ => (expr, &[][..]),
            };
            for link in [&LayerOperator::Then(first.clone())].into_iter().chain(links) {
                match link {
                    LayerOperator::Then(operand) => {
                        let term =
                            self.evaluator.eval(operand, &mut scope).and_then(|term| self.evaluator.call_if_bare(term));
                        if let Some(Value::Layer(layer)) = self.keep(term)?.map(|term| term.value) {
                            self.part(&LayerUse { layer, span: operand.span.clone() }, depth)?;
                        }
                    }
                    LayerOperator::As(name) => {
                        scope = scope.with(name, Value::from(LayerValue::Output(name.clone().into())).at(&name.span));
                    }
                    LayerOperator::On(_) => {}
                }
            }
        }
        Ok(())
    }
}
