//! Layers as values. A recipe has no weights and no shapes; it gets both each time that it is unfolded.

use std::rc::Rc;
use std::sync::Arc;

use super::eval::Evaluator;
use super::operators::mismatch;
use super::scope::Scope;
use super::setting::Setting;
use super::value::{Call, Term, Value};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Join, Layer, Located, Pipeline};
use crate::syntax::{Expr, ExprKind, Link, Loop, Name, Operator};

/// A recipe at one place where it is used.
#[derive(Clone)]
pub struct Part {
    pub recipe: Rc<Recipe>,
    pub span: Span,
}

pub struct Single {
    pub layer: Layer,
    /// The built-in that made it, and that call.
    pub name: &'static str,
    pub span: Span,
    pub tie: Option<Part>,
}

pub enum Recipe {
    Single(Single),
    Sequence(Vec<Part>),
    Repeat(usize, Part),
    Join(Join, Vec<Part>),
    Scaled(f64, Part),
    /// All uses of this very recipe have the same weights.
    Shared(Part),
    Frozen(Part),
    /// Belongs to this part of a model on several devices.
    On(Located<usize>, Part),
    Heads(Vec<(Name, Part)>),
    Named(Rc<Name>, Part),
    /// What the part with this very name gave.
    Output(Rc<Name>),
    Model(Rc<Call>, Span),
    Loop {
        each: Arc<Loop>,
        items: Rc<[Term]>,
        scope: Scope,
    },
    Later(Later),
}

/// A call that cannot be evaluated until `classes` is known.
pub struct Later {
    pub call: Expr,
    pub scope: Scope,
    pub channels: Option<usize>,
    /// What evaluating it without `classes` gave.
    pub fault: Diagnostic,
}

impl From<Recipe> for Value {
    fn from(recipe: Recipe) -> Self {
        Value::Layer(Rc::new(recipe))
    }
}

impl Evaluator<'_> {
    pub fn layer(&mut self, expr: &Expr, scope: &mut Scope, place: &str) -> Result<Part> {
        let term = self.eval(expr, scope)?;
        Setting::unnamed(place, &self.settle(term)?).layer()
    }

    pub fn chain(&mut self, first: &Expr, links: &[Link], scope: &mut Scope) -> Result<Value> {
        let has_arrow = links.iter().any(|link| matches!(link, Link::Then(_)));
        let start = self.eval(first, scope).and_then(|term| self.settle(term))?;
        if has_arrow
            && matches!(start.value, Value::Pipeline(_) | Value::None)
            && let Some(steps) = self.steps(&start, links, scope)?
        {
            return Ok(Value::Pipeline(steps.into()));
        }
        let place = if has_arrow { "each side of `->`" } else { "what comes before `as` or `on`" };
        let operand = |expr: &Expr, part: Part| match (&*expr.kind, &*part.recipe) {
            (ExprKind::Binary(left, operator, right), Recipe::Join(..)) if has_arrow => {
                let symbol = operator.symbol();
                Err(Diagnostic::error(
                    Code::Ambiguous,
                    format!("`->` beside a `{symbol}` of two layers needs parentheses"),
                )
                .label(&expr.span, "this is worked out before the `->`")
                .help(format!(
                    "write `({expr})` if that is meant, or put the `->` into a branch: `{left} {symbol} ({right} -> …)`"
                )))
            }
            _ => Ok(part),
        };
        let mut parts = vec![operand(first, Setting::unnamed(place, &start).layer()?)?];
        for link in links {
            match link {
                Link::Then(next) => parts.push(operand(next, self.layer(next, scope, place)?)?),
                Link::As(name) => {
                    let (span, name) = (first.span.to(&name.span), Rc::new(name.clone()));
                    *scope = scope.with(&name, Value::from(Recipe::Output(Rc::clone(&name))).at(&name.span));
                    let inner = sequence(parts);
                    parts = vec![Part { recipe: Rc::new(Recipe::Named(name, inner)), span }];
                }
                Link::On(number) => {
                    let span = first.span.to(&number.span);
                    let number = Setting::unnamed("what follows `on`", &self.eval(number, scope)?)
                        .located(|number| number.at_least(0))?;
                    let inner = sequence(parts);
                    parts = vec![Part { recipe: Rc::new(Recipe::On(number, inner)), span }];
                }
            }
        }
        Ok(Value::Layer(sequence(parts).recipe))
    }

    /// A chain of steps for samples, in which `none` does nothing. `None` if it is one of layers after all.
    fn steps(&mut self, first: &Term, links: &[Link], scope: &mut Scope) -> Result<Option<Pipeline>> {
        let mut steps = Setting::unnamed("a step", first).pipeline()?;
        for link in links {
            let Link::Then(next) = link else { return Ok(None) };
            let next = self.eval(next, scope).and_then(|term| self.settle(term))?;
            if steps.0.is_empty() && matches!(next.value, Value::Layer(_)) {
                return Ok(None);
            }
            let more = Setting::unnamed("what follows a step for samples", &next).pipeline();
            let more =
                more.map_err(|error| error.note("steps belong in `transform` and `augment`, and layers in a model"))?.0;
            self.spend(more.len(), &next.span)?;
            steps.0.extend(more);
        }
        Ok(Some(steps))
    }
}

fn sequence(mut parts: Vec<Part>) -> Part {
    // An operand may be an argument or a default that was written elsewhere.
    let (first, last) = (&parts[0].span, &parts[parts.len() - 1].span);
    let span = if Arc::ptr_eq(&first.source, &last.source) && first.range.start <= last.range.start {
        first.to(last)
    } else {
        first.clone()
    };
    if parts.len() == 1 { parts.remove(0) } else { Part { recipe: Rc::new(Recipe::Sequence(parts)), span } }
}

/// An operator with a layer on at least one side.
pub fn combine(left: &Term, operator: Operator, right: &Term) -> Result<Value> {
    let part = |term: &Term| Setting::unnamed("a branch", term).layer();
    let (number, layer) = if matches!(left.value, Value::Layer(_)) { (right, left) } else { (left, right) };
    let recipe = match (operator, &number.value) {
        (Operator::Add, Value::Layer(_)) => Recipe::Join(Join::Add, vec![part(left)?, part(right)?]),
        (Operator::Multiply, Value::Layer(_)) => Recipe::Join(Join::Multiply, vec![part(left)?, part(right)?]),
        (Operator::Multiply, &Value::Float(factor)) => Recipe::Scaled(factor, part(layer)?),
        (Operator::Multiply, Value::Int(times)) => {
            let (number, layer) = (&number.span, layer.span.text());
            return Err(Diagnostic::error(Code::Ambiguous, "a whole number times a layer could repeat it or scale it")
                .at(number)
                .help(format!("write `repeat({}, {layer})`, or `{times}.0 * {layer}`", number.text())));
        }
        _ => return Err(mismatch(left, operator, right)),
    };
    Ok(recipe.into())
}
