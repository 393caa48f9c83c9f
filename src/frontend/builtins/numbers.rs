//! The built-in functions on numbers, lists and texts, with the meaning that Python and NumPy give them.

use std::sync::Arc;

use super::entry::{Arguments, BuiltinEntry, builtins};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::eval::{Setting, Term, Value};
use crate::frontend::world::Insight;
use crate::ir::scalar::Unary;

const MAX_ITEMS: usize = 1_000_000;

pub const NUMBERS: &[BuiltinEntry] = builtins! {
    /// Whole numbers up to but not including `stop`; `range(3)` is `[0, 1, 2]`.
    "range(start, stop = none, step = 1)" => range,
    /// `num` evenly spaced numbers, both ends included.
    "linspace(start, stop, num = 50)" => |args| {
        spaced(args, args.get("start").number()?, args.get("stop").number()?, |x| x, |x| x)
    },
    /// `num` numbers evenly spaced on a log scale, both ends included.
    "geomspace(start, stop, num = 50)" => |args| {
        spaced(args, args.get("start").positive()?, args.get("stop").positive()?, libm::log10, |x| libm::pow(10.0, x))
    },
    /// The length of a list, a tuple or a text.
    "len(items)" => |args| {
        let length = match &args.get("items").term.value {
            Value::Text(text, _) => text.chars().count(),
            _ => args.get("items").list()?.len(),
        };
        Ok(Value::Int(length as i64))
    },
    /// The least of several numbers, or of one list.
    "min(numbers…)" => |args| extreme(args, |new, best| new < best),
    /// The greatest of several numbers, or of one list.
    "max(numbers…)" => |args| extreme(args, |new, best| new > best),
    /// Rounds to the nearest whole number, or to `ndigits` decimals. Ties go to the even side, as in Python.
    "round(number, ndigits = none)" => round,
    /// Fails the trial with this message, so that a model can check its arguments.
    "error(message)" => |args| Err(Diagnostic::error(Code::Range, args.get("message").text()?).at(args.span)),
    /// An environment variable, read as a number or a boolean where `default` is one.
    "env(name, default = none)" => env,
    /// What `value` would be with other arguments, as `--set` replaces them: `replace(sgd(0.1), lr = 0.2)`.
    "replace(value, name = new, …)" => |_| unreachable!("the evaluator calls what made the value"),
};

pub const MATH: &[BuiltinEntry] = builtins! {
    /// The absolute value.
    "abs(number)" => |args| whole_or_float(args, Unary::Abs),
    /// -1, 0 or 1.
    "sign(number)" => |args| whole_or_float(args, Unary::Sign),
    /// Rounds down to a whole number.
    "floor(number)" => |args| Ok(Value::Int(args.get("number").number_that("within ±9e18", |x| x.abs() < 9e18)?.floor() as i64)),
    /// The exponential.
    "exp(number)" => |args| float(args, |x| Unary::Exp.of(x)),
    /// The natural logarithm.
    "log(number)" => |args| float(args, |x| Unary::Log.of(x)),
    /// `log(1 + number)`, exact near 0.
    "log1p(number)" => |args| float(args, |x| Unary::Log1p.of(x)),
    /// `exp(number) - 1`, exact near 0.
    "expm1(number)" => |args| float(args, |x| Unary::Expm1.of(x)),
    /// The square root.
    "sqrt(number)" => |args| Ok(Value::Float(args.get("number").not_negative()?.sqrt())),
    /// `1 / sqrt(number)`.
    "rsqrt(number)" => |args| float(args, |x| 1.0 / x.sqrt()),
    /// The sine.
    "sin(number)" => |args| float(args, |x| Unary::Sin.of(x)),
    /// The cosine.
    "cos(number)" => |args| float(args, |x| Unary::Cos.of(x)),
    /// The error function.
    "erf(number)" => |args| float(args, |x| Unary::Erf.of(x)),
};

fn float(args: &Arguments, function: fn(f64) -> f64) -> Result<Value> {
    let expected = format!("one for which `{}` is finite", args.builtin.name);
    Ok(Value::Float(function(args.get("number").number_that(&expected, |x| function(x).is_finite())?)))
}

fn whole_or_float(args: &Arguments, function: Unary) -> Result<Value> {
    let (setting, result) = (args.get("number"), function.of(args.get("number").number()?));
    Ok(if let Value::Int(_) = setting.term.value { Value::Int(result as i64) } else { Value::Float(result) })
}

fn list(args: &Arguments, values: impl Iterator<Item = Value>) -> Result<Value> {
    Ok(Value::List(values.map(|value| value.at(args.span)).collect()))
}

fn range(args: &Arguments) -> Result<Value> {
    let (first, step) = (i128::from(args.get("start").integer()?), i128::from(args.get("step").integer()?));
    let (start, stop) = args.get("stop").optional(Setting::integer)?.map_or((0, first), |stop| (first, stop.into()));
    if step == 0 {
        return Err(args.get("step").must_be(Code::Range, "other than 0"));
    }
    let count = (stop - start + step - step.signum()) / step;
    if count > MAX_ITEMS as i128 {
        return Err(Diagnostic::error(Code::Limit, format!("a range may have {MAX_ITEMS} items at most")).at(args.span));
    }
    list(args, (0..count).map(|index| Value::Int((start + index * step) as i64)))
}

/// Makes a list that is evenly spaced on the scale that `to` leads to and `from` leads back from. Its ends are exact.
fn spaced(args: &Arguments, start: f64, stop: f64, to: fn(f64) -> f64, from: fn(f64) -> f64) -> Result<Value> {
    let count = args.get("num").between(0, MAX_ITEMS)?;
    let step = (to(stop) - to(start)) / count.saturating_sub(1).max(1) as f64;
    if !step.is_finite() {
        return Err(Diagnostic::error(Code::Range, "the ends are too far apart").at(args.span));
    }
    let point = |index: usize| match index {
        0 => start,
        _ if index == count - 1 => stop,
        _ => from(index as f64 * step + to(start)),
    };
    list(args, (0..count).map(point).map(Value::Float))
}

fn extreme(args: &Arguments, beats: fn(f64, f64) -> bool) -> Result<Value> {
    let setting = args.get("numbers");
    let items: &[Term] = match &**setting.list()? {
        [key @ Term { value: Value::Key(_), .. }] => {
            let error = setting.item(key).must_be(Code::Type, "numbers");
            return Err(error.help("`select` takes `highest(…)` or `lowest(…)`"));
        }
        [only] => setting.item(only).list()?,
        several => several,
    };
    let mut best: Option<(f64, &Term)> = None;
    for item in items {
        let number = setting.item(item).number()?;
        best = best.filter(|&(best, _)| !beats(number, best)).or(Some((number, item)));
    }
    let empty = || {
        Diagnostic::error(Code::Argument, format!("`{}` needs at least one number", args.builtin.name)).at(args.span)
    };
    best.map(|(_, item)| item.value.clone()).ok_or_else(empty)
}

fn round(args: &Arguments) -> Result<Value> {
    let setting = args.get("number");
    match (&setting.term.value, args.get("ndigits").optional(|digits| digits.between(0, 300))?) {
        (Value::Int(whole), _) => Ok(Value::Int(*whole)),
        (_, None) => Ok(Value::Int(setting.number_that("within ±9e18", |x| x.abs() < 9e18)?.round_ties_even() as i64)),
        // Formatting rounds the exact binary value, as Python does; scaling by a power of ten would not.
        (_, Some(digits)) => {
            Ok(Value::Float(format!("{:.digits$}", setting.number()?).parse().expect("a float was written")))
        }
    }
}

fn env(args: &Arguments) -> Result<Value> {
    variable(args)
        .inspect(|value| args.world.observe(Insight::Variable { at: args.span, literal: &|| value.literal() }))
}

fn variable(args: &Arguments) -> Result<Value> {
    let (name, default) = (args.get("name").text()?, &args.get("default").term.value);
    let Some(text) = args.world.variable(name) else { return Ok(default.clone()) };
    let word = text.trim();
    let (value, expected) = match default {
        Value::Int(_) | Value::Float(_) => {
            let float = || word.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float);
            (word.parse().ok().map(Value::Int).or_else(float), "a number")
        }
        Value::Bool(_) => (word.parse().ok().map(Value::Bool), "`true` or `false`"),
        Value::None | Value::Text(..) => return Ok(Value::Text(text.into(), Arc::clone(&args.span.source))),
        _ => return Err(args.get("default").must_be(Code::Type, "a text, a number, a boolean or `none`")),
    };
    value.ok_or_else(|| {
        let text = args.span.source.redactor().conceal_value(&text);
        let message = format!("the variable {name} must be {expected}, like its default, but is {text:?}");
        Diagnostic::error(Code::Type, message).at(args.span)
    })
}
