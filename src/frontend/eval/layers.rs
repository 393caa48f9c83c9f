//! Evaluates chains: layers or transforms joined with `->`, and the `as` and `on` that follow layers.

use std::rc::Rc;
use std::sync::Arc;

use super::{Evaluator, LayerUse, LayerValue, Scope, Setting, Term, Value};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::syntax::{Expr, ExprKind, LayerOperator};
use crate::spec::{Pipeline, Transform};

impl Evaluator<'_> {
    pub fn layer(&mut self, expr: &Expr, scope: &mut Scope, place: &str) -> Result<LayerUse> {
        let term = self.eval(expr, scope)?;
        Setting::unnamed(place, &self.call_if_bare(term)?).layer()
    }

    pub fn chain(&mut self, first: &Expr, links: &[LayerOperator], scope: &mut Scope) -> Result<Value> {
        let has_arrow = links.iter().any(|link| matches!(link, LayerOperator::Then(_)));
        let start = self.eval(first, scope).and_then(|term| self.call_if_bare(term))?;
        if has_arrow
            && matches!(start.value, Value::Pipeline(_) | Value::None)
            && let Some(steps) = self.steps(&start, links, scope)?
        {
            return Ok(Value::Pipeline(steps.into()));
        }
        let place = if has_arrow { "each side of `->`" } else { "what comes before `as` or `on`" };
        let operand = |expr: &Expr, part: LayerUse| match (&*expr.kind, &*part.layer) {
            (ExprKind::Binary(left, operator, right), LayerValue::Join(..)) if has_arrow => {
                let symbol = operator.symbol();
                let message = format!("`->` beside a `{symbol}` of two layers needs parentheses");
                let label = "this is worked out before the `->`";
                let branch = format!("{left} {symbol} ({right} -> …)");
                let help = format!("write `({expr})` if that is meant, or put the `->` into a branch: `{branch}`");
                Err(Diagnostic::error(Code::Ambiguous, message).label(&expr.span, label).help(help))
            }
            _ => Ok(part),
        };
        // A chain that starts with a tensor applies the rest of itself to that.
        let is_applied = start.value.holds_tensors() && matches!(links[0], LayerOperator::Then(_));
        let mut parts = Vec::new();
        if !is_applied {
            parts.push(operand(first, Setting::unnamed(place, &start).layer()?)?);
        }
        for link in links {
            match link {
                LayerOperator::Then(next) => parts.push(operand(next, self.layer(next, scope, place)?)?),
                LayerOperator::As(name) => {
                    let (span, name) = (first.span.to(&name.span), Rc::new(name.clone()));
                    *scope = scope.with(&name, Value::from(LayerValue::Output(Rc::clone(&name))).at(&name.span));
                    parts = vec![LayerUse { layer: Rc::new(LayerValue::Named(name, sequence(parts))), span }];
                }
                LayerOperator::On(number) => {
                    let span = first.span.to(&number.span);
                    let number = Setting::unnamed("what follows `on`", &self.eval(number, scope)?)
                        .located(|number| number.at_least(0))?;
                    parts = vec![LayerUse { layer: Rc::new(LayerValue::On(number, sequence(parts))), span }];
                }
            }
        }
        if is_applied {
            self.apply_layer(&sequence(parts), start.value)
        } else {
            Ok(Value::Layer(sequence(parts).layer))
        }
    }

    /// Applies a layer from within tensor code, whose `channels` and whose `let` stay as they are.
    pub fn apply_layer(&mut self, layer: &LayerUse, input: Value) -> Result<Value> {
        let (channels, binding) = (self.channels, self.graph(&layer.span)?.binding.take());
        let output = self.elaborate(layer, input)?;
        (self.channels, self.graph(&layer.span)?.binding) = (channels, binding);
        Ok(output)
    }

    /// Evaluates a chain of transforms, in which `none` does nothing. It gives `None` for a chain of layers.
    fn steps(&mut self, first: &Term, links: &[LayerOperator], scope: &mut Scope) -> Result<Option<Pipeline>> {
        let mut steps = Setting::unnamed("a step", first).pipeline()?;
        for link in links {
            let LayerOperator::Then(next) = link else { return Ok(None) };
            let next = self.eval(next, scope).and_then(|term| self.call_if_bare(term))?;
            if steps.0.is_empty() && matches!(next.value, Value::Layer(_)) {
                return Ok(None);
            }
            let more = Setting::unnamed("what follows a step for samples", &next).pipeline();
            let more =
                more.map_err(|error| error.note("steps belong in `transform` and `augment`, and layers in a model"))?.0;
            self.spend(more.len(), &next.span)?;
            if let Some(views) = steps.0.iter().chain(&more).find(|step| matches!(step.value, Transform::Views(_))) {
                let error =
                    Diagnostic::error(Code::Transform, "`views` cannot be one step among others").at(&views.span);
                return Err(error.help("put all steps inside it"));
            }
            steps.0.extend(more);
        }
        Ok(Some(steps))
    }
}

fn sequence(mut parts: Vec<LayerUse>) -> LayerUse {
    // An operand may be an argument or a default that was written elsewhere.
    let (first, last) = (&parts[0].span, &parts[parts.len() - 1].span);
    let span = if Arc::ptr_eq(&first.source, &last.source) && first.range.start <= last.range.start {
        first.to(last)
    } else {
        first.clone()
    };
    if parts.len() == 1 { parts.remove(0) } else { LayerUse { layer: Rc::new(LayerValue::Sequence(parts)), span } }
}
