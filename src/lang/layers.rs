//! Layers as values. A recipe has no weights and no shapes; it gets both each time that it is unfolded.

use std::rc::Rc;
use std::sync::Arc;

use super::eval::Evaluator;
use super::operators::mismatch;
use super::scope::Scope;
use super::setting::Setting;
use super::value::{Call, Term, Value};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Join, Layer};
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
    Named(Rc<Name>, Part),
    /// What the part with this very name gave.
    Output(Rc<Name>),
    Model(Rc<Call>, Span),
    Loop {
        each: Arc<Loop>,
        items: Rc<[Term]>,
        scope: Scope,
    },
    /// A call that cannot be evaluated until a trial's classes are known.
    Later(Expr, Scope),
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
        let operand = |this: &mut Self, expr: &Expr, scope: &mut Scope| {
            let part = this.layer(
                expr,
                scope,
                if has_arrow { "each side of `->`" } else { "what comes before `as` or `on`" },
            )?;
            match (&*expr.kind, &*part.recipe) {
                (ExprKind::Binary(left, operator, right), Recipe::Join(..)) if has_arrow => {
                    let symbol = operator.symbol();
                    Err(Diagnostic::error(Code::Ambiguous, format!("`->` beside a `{symbol}` of two layers needs parentheses"))
                        .label(&expr.span, "this is worked out before the `->`")
                        .help(format!("write `({expr})` if that is meant, or put the `->` into a branch: `{left} {symbol} ({right} -> …)`")))
                }
                _ => Ok(part),
            }
        };
        let mut parts = vec![operand(self, first, scope)?];
        for link in links {
            match link {
                Link::Then(next) => parts.push(operand(self, next, scope)?),
                Link::As(name) => {
                    let (span, name) = (first.span.to(&name.span), Rc::new(name.clone()));
                    *scope = scope.with(&name, Value::from(Recipe::Output(Rc::clone(&name))).at(&name.span));
                    let inner = Part { recipe: sequence(parts), span: span.clone() };
                    parts = vec![Part { recipe: Rc::new(Recipe::Named(name, inner)), span }];
                }
                // Parts matter only to a model that is spread over several devices.
                Link::On(part) => _ = Setting::unnamed("what follows `on`", &self.eval(part, scope)?).at_least(0)?,
            }
        }
        Ok(Value::Layer(sequence(parts)))
    }
}

fn sequence(mut parts: Vec<Part>) -> Rc<Recipe> {
    if parts.len() == 1 { parts.remove(0).recipe } else { Rc::new(Recipe::Sequence(parts)) }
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
