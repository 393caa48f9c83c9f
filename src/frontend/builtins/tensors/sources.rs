//! The functions that make a tensor of no other: constants, weights, states, draws, and what only a step knows.

use super::call::{TensorCall, TensorEntry, tensor_functions};
use crate::diagnostic::{Code, Result};
use crate::frontend::eval::{CodeRole, DeclaredState, Value};
use crate::frontend::syntax::Name;
use crate::ir::model::{
    Draw, Element, Fed, InitDistribution, LARGEST_INTEGER, Parameter, StepVariable, TensorType, Varies, Wire,
};
use crate::ir::scalar::{Binary, Unary};
use crate::spec::Init;

const WITH_SAMPLES: &[CodeRole] = &[CodeRole::Model, CodeRole::Score];

pub const SOURCES: &[TensorEntry] = tensor_functions! {
    /// A constant, from a list of numbers or from lists of such lists.
    "tensor(values)" => |call| call.state.literal(call.get("values")),
    /// The integers from 0 up to but not including `n`.
    "arange(n)" => |call| count(call, "n").map(|count| call.graph().arange(count)),
    /// A constant with one value in all places.
    "full(shape, value)" => |call| {
        let (dims, value) = (call.shape()?, call.tensor("value")?);
        if !call.dims(value).is_empty() {
            return Err(call.mismatch("`value` must be one number", &[(value, "value")]));
        }
        Ok(call.graph().expand(value, dims))
    },
    /// The identity matrix.
    "eye(n)" => |call| {
        let (count, graph) = (count(call, "n")?, call.graph());
        let positions = graph.arange(count);
        let ones = graph.one_hot(positions, count);
        Ok(graph.as_float(ones))
    },
    /// Infinity, as a tensor of no axes. `-inf` hides a score from a softmax.
    "inf" => |call| Ok(call.graph().float(f64::INFINITY)),
    /// A weight that is learned. `init` is a number or an initializer. It is named by its `let`, and numbered like a layer,
    /// unless it has a `name`.
    "param(shape, init, name = none)" => param,
    /// In an optimizer: a tensor that is kept for each parameter from one update to the next.
    "state(shape, init = 0)" => |call| {
        call.state.allow("`state`", &[CodeRole::Optimizer], call.args.span)?;
        let (tensor, start) = (TensorType::new(call.fixed_shape()?, Element::Float, Varies::ByStep), call.get("init").number()?);
        let wire = call.state.graph.fed(Fed::State(call.state.states.len() - 1), tensor);
        call.state.states.push(DeclaredState { wire, start: start as f32, span: call.args.span.clone() });
        Ok(wire)
    },
    /// In an optimizer: the number of this update of the parameter, from 1.
    "updates" => |call| variable(call, StepVariable::Updates, &[CodeRole::Optimizer]),
    /// Draws from the standard normal. Draws are keyed as those of dropout are, and repeat in each evaluation.
    "randn(shape)" => |call| draw(call, Draw::Normal),
    /// Draws uniformly from 0 to 1.
    "rand(shape)" => |call| draw(call, Draw::Uniform),
    /// Draws integers from 0 up to but not including `high`.
    "randint(high, shape = [])" => |call| {
        let high = call.get("high").between(1, LARGEST_INTEGER)? as f64;
        let (shares, graph) = (draw(call, Draw::Uniform)?, call.graph());
        let scaled = graph.with_float(Binary::Multiply, shares, high);
        let whole = graph.unary(Unary::Floor, scaled);
        let below = graph.with_float(Binary::Minimum, whole, high - 1.0);
        Ok(graph.retyped(below, |own| (own.element, own.range) = (Element::Int, [0.0, high - 1.0])))
    },
    /// Whether this step trains. It is the one tensor that `if` can test.
    "training" => |call| variable(call, StepVariable::Training(true), WITH_SAMPLES),
    /// The tensors of all samples of the batch, on all workers, stacked along a new first axis.
    "whole_batch(x)" => |call| {
        let x = call.tensor("x")?;
        if call.state.graph.tensor(x).spans_the_batch() && call.state.graph.tensor(x).varies != Varies::BySample {
            return Err(call.mismatch("this is of the whole batch already", &[(x, "x")]));
        }
        reads_the_batch(call)?;
        Ok(call.graph().whole_batch(x))
    },
    /// This sample's row in what `whole_batch` gives.
    "sample_index" => |call| reads_the_batch(call).map(|()| call.graph().variable(StepVariable::SampleIndex)),
    /// Which tokens of a text are padding, as `[T]` booleans. For any other tensor, none along its first axis are.
    "padding(x)" => |call| {
        let (x, graph) = (call.tensor("x")?, call.graph());
        let axis = graph.tensor(x).lengths.iter().position(Option::is_some).unwrap_or(0);
        let Some(&size) = graph.dims(x).get(axis) else { return Err(call.mismatch("`padding` needs tokens", &[(x, "x")])) };
        let nowhere = graph.scalar(0.0, Element::Bool);
        Ok(match graph.padding(x, axis) {
            Some(is_padding) => graph.reshape(is_padding, vec![size]),
            None => graph.expand(nowhere, vec![size]),
        })
    },
    /// In a loss or a metric: booleans in the shape of `label`, which say where a pixel or a token has no label. Its id
    /// is 0 there.
    "ignored(label)" => |call| {
        let label = call.tensor("label")?;
        let (dims, state) = (call.state.graph.dims(label).to_vec(), &mut *call.state);
        match state.ignored {
            Some(ignored) if state.graph.dims(ignored) == dims => {
                state.reads_ignored = true;
                Ok(ignored)
            }
            Some(_) => Err(call.mismatch("`ignored` takes the label as the loss gets it", &[(label, "label")])),
            None => {
                let nowhere = state.graph.scalar(0.0, Element::Bool);
                Ok(state.graph.expand(nowhere, dims))
            }
        }
    },
};

fn count(call: &TensorCall, name: &'static str) -> Result<usize> {
    let setting = call.get(name);
    setting.term.value.integer().map_or_else(|| call.size(setting), |_| setting.between(1, LARGEST_INTEGER))
}

fn variable(call: &mut TensorCall, variable: StepVariable, roles: &[CodeRole]) -> Result<Wire> {
    call.state.allow(&format!("`{}`", call.args.builtin.name), roles, call.args.span)?;
    Ok(call.graph().variable(variable))
}

fn reads_the_batch(call: &mut TensorCall) -> Result<()> {
    call.state.graph.whole_batch_at.get_or_insert_with(|| call.args.span.clone());
    call.state.allow(&format!("`{}`", call.args.builtin.name), WITH_SAMPLES, call.args.span)
}

fn draw(call: &mut TensorCall, draw: Draw) -> Result<Wire> {
    call.state.allow("a draw", &[CodeRole::Model, CodeRole::Score, CodeRole::Optimizer], call.args.span)?;
    let varies = if call.state.role == CodeRole::Optimizer { Varies::ByStep } else { Varies::BySample };
    let (dims, path) = (call.fixed_shape()?, call.state.numbering.draw());
    Ok(call.graph().draw(draw, path, dims, varies))
}

fn param(call: &mut TensorCall) -> Result<Wire> {
    call.state.allow("`param`", &[CodeRole::Model], call.args.span)?;
    let (dims, init) = (call.fixed_shape()?, call.get("init"));
    let start = match init.term.value {
        Value::Init(own @ (Init::Normal(_) | Init::Uniform(..) | Init::Zeros)) => {
            Parameter::matrix("", vec![1, 1], Some(own)).start
        }
        Value::Init(own) if dims.len() > 1 => Parameter::matrix("", dims.clone(), Some(own)).start,
        Value::Init(_) => {
            return Err(init.must_be(Code::Range, "an initializer that needs no fan-in, for fewer than two axes"));
        }
        _ => InitDistribution::Constant(
            init.take("a number or an initializer, such as `normal(0.02)`", Value::number)? as f32,
        ),
    };
    let name = call.state.binding.as_ref().map_or("weight".into(), |name| name.to_string());
    call.state.count_layer(call.args.span)?;
    let (path, name) = match call.get("name").optional(|name| name.weight_name())? {
        Some(given) => {
            let whole = call.state.numbering.name(&Name { text: given.as_str().into(), span: call.args.span.clone() });
            let (path, last) = whole.rsplit_once('.').unwrap_or(("", &whole));
            // A later use of a shared value looks for the name that the first one got.
            let last = if call.state.again.is_some() { given.rsplit('.').next().unwrap_or(last) } else { last };
            (path.to_string(), last.to_string())
        }
        None => (call.state.numbering.number(), name),
    };
    let at = call.state.application("param", call.args.span, path)?;
    call.graph().param(Parameter::new(&name, dims, start), at)
}
