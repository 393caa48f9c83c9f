//! Evaluates operators, with Python's meaning on numbers and lists, and as branches and scaling on layers.

use std::cmp::Ordering;
use std::sync::Arc;

use super::subscripts::resolve_slice;
use super::{Evaluator, LayerValue, LossSum, LossTerm, Setting, Term, Value};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::syntax::Operator;
use crate::spec::{Join, PerHead};

impl Evaluator<'_> {
    pub fn binary(&mut self, left: Term, operator: Operator, right: Term, span: &Span) -> Result<Value> {
        // `mask == none` asks whether there is a tensor at all.
        let is_none = [&left, &right].iter().any(|term| matches!(term.value, Value::None));
        let has_a_tensor =
            [&left, &right].iter().any(|term| matches!(term.value, Value::Tensor(_) | Value::Outputs(_)));
        if has_a_tensor && !(is_none && matches!(operator, Operator::Equal | Operator::NotEqual)) {
            return self.tensor_operator(&left, operator, &right, span);
        }
        if let Operator::Equal | Operator::NotEqual = operator {
            return Ok(Value::Bool(self.equal(&left, &right)? == (operator == Operator::Equal)));
        }
        let (left, right) = (self.call_if_bare(left)?, self.call_if_bare(right)?);
        match (&left.value, operator, &right.value) {
            (Value::Layer(_), ..) | (.., Value::Layer(_)) => combine_layers(&left, operator, &right),
            (Value::Loss(loss), Operator::Multiply, Value::Int(_) | Value::Float(_)) => weighted(loss, &right),
            (Value::Int(_) | Value::Float(_), Operator::Multiply, Value::Loss(loss)) => weighted(loss, &left),
            (Value::Loss(a), Operator::Add, Value::Loss(b)) if let (Some(a), Some(b)) = (a.get(None), b.get(None)) => {
                self.spend(a.len() + b.len(), span)?;
                Ok(Value::Loss(PerHead::All([&a[..], b].concat()).into()))
            }
            (_, Operator::MatMul, _) => Err(mismatch(&left, operator, &right)),
            (Value::Text(start, source), Operator::Add, Value::Text(end, _)) => {
                self.spend(start.len() + end.len(), span)?;
                Ok(Value::Text(format!("{start}{end}").into(), Arc::clone(source)))
            }
            (Value::List(start), Operator::Add, Value::List(end)) => {
                self.spend(start.len() + end.len(), span)?;
                Ok(Value::List(start.iter().chain(end.iter()).cloned().collect()))
            }
            (Value::List(items), Operator::Multiply, &Value::Int(times))
            | (&Value::Int(times), Operator::Multiply, Value::List(items)) => {
                let length = items.len().saturating_mul(times.max(0) as usize);
                self.spend(length, span)?;
                Ok(Value::List(items.iter().cycle().take(length).cloned().collect()))
            }
            _ => arithmetic(&left, operator, &right, span),
        }
    }

    /// Things made by a call are equal if the callee and the arguments are, so `relu == relu()`.
    pub fn equal(&mut self, left: &Term, right: &Term) -> Result<bool> {
        self.nested(&left.span, |this| match (&left.value, &right.value) {
            (Value::None, Value::None) => Ok(true),
            (Value::None, _) | (_, Value::None) => Ok(false),
            (Value::Bool(a), Value::Bool(b)) => Ok(a == b),
            (Value::Text(a, _), Value::Text(b, _)) => Ok(a == b),
            (Value::Key(a), Value::Key(b)) => Ok(a == b),
            (Value::Tensor(_), _) | (_, Value::Tensor(_)) => Err(mismatch(left, Operator::Equal, right)),
            (Value::Function(a), Value::Function(b)) => Ok(a.is(b)),
            (Value::List(a), Value::List(b)) | (Value::Tuple(a), Value::Tuple(b)) => {
                Ok(a.len() == b.len() && this.all_equal(a.iter().zip(b.iter()))?)
            }
            (Value::Dataset(a), Value::Dataset(b)) => match (a.lower(), b.lower()) {
                (Ok(a), Ok(b)) => Ok(a == b),
                (Err(mut errors), _) | (_, Err(mut errors)) => Err(errors.remove(0)),
            },
            (a, b) if order(a, b).is_some() => Ok(order(a, b) == Some(Ordering::Equal)),
            _ => match (this.call_if_bare(left.clone())?.call, this.call_if_bare(right.clone())?.call) {
                (Some(a), Some(b)) if a.function.is(&b.function) => {
                    let given = a.arguments.iter().map(Option::is_some).eq(b.arguments.iter().map(Option::is_some));
                    Ok(given && this.all_equal(a.arguments.iter().flatten().zip(b.arguments.iter().flatten()))?)
                }
                // `act == "relu"` would always be false.
                (Some(_), None) | (None, Some(_))
                    if [left, right].iter().any(|term| matches!(term.value, Value::Text(..))) =>
                {
                    Err(mismatch(left, Operator::Equal, right).help("a built-in or a model is compared without quotes"))
                }
                (None, None) if matches!((&left.value, &right.value), (Value::Layer(_), Value::Layer(_))) => {
                    Err(mismatch(left, Operator::Equal, right))
                }
                _ => Ok(false),
            },
        })
    }

    /// Takes an item or a slice of a list.
    pub fn index_list(&mut self, list: &Term, subscripts: &[Term], span: &Span) -> Result<Term> {
        match subscripts {
            [Term { value: Value::Slice(bounds), .. }] => {
                let items = Setting::unnamed("what comes before `[`", list).list()?;
                let (start, step, count) = resolve_slice(*bounds, items.len());
                self.spend(count, span)?;
                Ok(Value::List(
                    (0..count as isize).map(|at| items[start.wrapping_add_signed(at * step)].clone()).collect(),
                )
                .at(span))
            }
            [only] => index(list, only),
            _ => Err(Setting::unnamed("what takes several indices", list).must_be(Code::Type, "a tensor")),
        }
    }

    fn all_equal<'t>(&mut self, pairs: impl Iterator<Item = (&'t Term, &'t Term)>) -> Result<bool> {
        for (left, right) in pairs {
            if !self.equal(left, right)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn weighted(loss: &PerHead<LossSum>, factor: &Term) -> Result<Value> {
    let factor = Setting::unnamed("the factor of a loss", factor).not_negative()?;
    let scaled = |term: &LossTerm| LossTerm { weight: term.weight * factor, ..term.clone() };
    Ok(Value::Loss(loss.map(|_, sum| sum.iter().map(scaled).collect()).into()))
}

fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Int(a), Value::Int(b)) => Some(a.cmp(b)),
        (Value::Bytes(a), Value::Bytes(b)) | (Value::Steps(a), Value::Steps(b)) => Some(a.cmp(b)),
        (Value::Seconds(a), Value::Seconds(b)) => a.partial_cmp(b),
        _ => left.number()?.partial_cmp(&right.number()?),
    }
}

fn mismatch(left: &Term, operator: Operator, right: &Term) -> Diagnostic {
    Diagnostic::error(Code::Type, format!("`{}` does not work on these values", operator.symbol()))
        .label(&left.span, left.value.describe())
        .label(&right.span, right.value.describe())
}

pub fn arithmetic(left: &Term, operator: Operator, right: &Term, span: &Span) -> Result<Value> {
    use Operator::*;
    let ordering = || order(&left.value, &right.value).ok_or_else(|| mismatch(left, operator, right));
    match operator {
        Less => return Ok(Value::Bool(ordering()?.is_lt())),
        LessOrEqual => return Ok(Value::Bool(ordering()?.is_le())),
        Greater => return Ok(Value::Bool(ordering()?.is_gt())),
        GreaterOrEqual => return Ok(Value::Bool(ordering()?.is_ge())),
        _ => {}
    }
    let (Some(a), Some(b)) = (left.value.number(), right.value.number()) else {
        return Err(mismatch(left, operator, right));
    };
    if b == 0.0 && matches!(operator, Divide | FloorDivide | Remainder) {
        return Err(Diagnostic::error(Code::Range, "division by zero").label(&right.span, "this is 0"));
    }
    let result = match (&left.value, &right.value) {
        (&Value::Int(a), &Value::Int(b)) if operator != Divide && (operator != Power || b >= 0) => {
            on_integers(a, operator, b).map(Value::Int)
        }
        _ => Some(on_floats(a, operator, b)).filter(|result| result.is_finite()).map(Value::Float),
    };
    result.ok_or_else(|| Diagnostic::error(Code::Range, "the result is too large, or not a real number").at(span))
}

fn on_integers(a: i64, operator: Operator, b: i64) -> Option<i64> {
    let floor = || Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)));
    match operator {
        Operator::Add => a.checked_add(b),
        Operator::Subtract => a.checked_sub(b),
        Operator::Multiply => a.checked_mul(b),
        Operator::FloorDivide => floor(),
        Operator::Remainder => a.checked_sub(floor()?.checked_mul(b)?),
        _ => a.checked_pow(b.try_into().ok()?),
    }
}

fn on_floats(a: f64, operator: Operator, b: f64) -> f64 {
    // The remainder has the sign of the divisor, and the quotient follows from it.
    let remainder = || if a % b != 0.0 && (a < 0.0) != (b < 0.0) { a % b + b } else { a % b };
    match operator {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        Operator::Divide => a / b,
        Operator::FloorDivide => ((a - remainder()) / b).round(),
        Operator::Remainder => remainder(),
        _ => libm::pow(a, b),
    }
}

fn index(list: &Term, index: &Term) -> Result<Term> {
    let items = Setting::unnamed("what comes before `[`", list).list()?;
    let position = Setting::unnamed("an index", index).integer()?;
    let from_start = if position < 0 { position + items.len() as i64 } else { position };
    usize::try_from(from_start).ok().and_then(|position| items.get(position)).cloned().ok_or_else(|| {
        Diagnostic::error(Code::Range, format!("there is no item {position} in {}", list.value.describe()))
            .at(&index.span)
            .help("items count from 0")
    })
}

/// Evaluates an operator that has a layer on at least one side.
fn combine_layers(left: &Term, operator: Operator, right: &Term) -> Result<Value> {
    let part = |term: &Term| Setting::unnamed("a branch", term).layer();
    let (number, layer) = if matches!(left.value, Value::Layer(_)) { (right, left) } else { (left, right) };
    let layer = match (operator, &number.value) {
        (Operator::Add, Value::Layer(_)) => LayerValue::Join(Join::Add, vec![part(left)?, part(right)?]),
        (Operator::Multiply, Value::Layer(_)) => LayerValue::Join(Join::Multiply, vec![part(left)?, part(right)?]),
        (Operator::Multiply, &Value::Float(factor)) => LayerValue::Scaled(factor, part(layer)?),
        (Operator::Multiply, Value::Int(times)) => {
            let (number, layer) = (&number.span, layer.span.text());
            return Err(Diagnostic::error(Code::Ambiguous, "a whole number times a layer could repeat it or scale it")
                .at(number)
                .help(format!("write `repeat({}, {layer})`, or `{times}.0 * {layer}`", number.text())));
        }
        _ => return Err(mismatch(left, operator, right)),
    };
    Ok(layer.into())
}
