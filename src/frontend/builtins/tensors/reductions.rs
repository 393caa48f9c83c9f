//! The reductions of tensors, and the functions that go along one axis. All of them leave padding out.

use super::call::{TensorCall, TensorEntry, tensor_functions};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::eval::Value;
use crate::ir::model::{GraphBuilder, LARGEST_INTEGER, Wire};
use crate::ir::scalar::Reduction;

pub const REDUCTIONS: &[TensorEntry] = tensor_functions! {
    /// The sum over one axis, a list of axes, or all. With `keep`, each of them stays with one entry.
    "sum(x, axis = none, keep = false)" => |call| reduce(call, |graph, x, axes| graph.reduce(Reduction::Sum, x, axes)),
    /// The mean.
    "mean(x, axis = none, keep = false)" => |call| reduce(call, GraphBuilder::mean),
    /// `torch.amax`: equal largest elements share the gradient.
    "max(x, axis = none, keep = false)" => |call| reduce(call, |graph, x, axes| graph.reduce(Reduction::Max, x, axes)),
    /// `torch.amin`.
    "min(x, axis = none, keep = false)" => |call| reduce(call, GraphBuilder::min),
    /// The biased variance, as `torch.var` gives it with `correction = 0`.
    "var(x, axis = none, keep = false)" => |call| reduce(call, GraphBuilder::variance),
    /// The Euclidean norm.
    "norm(x, axis = none, keep = false)" => |call| reduce(call, GraphBuilder::norm),
    /// `log(sum(exp(x)))`, in a form that does not overflow.
    "logsumexp(x, axis = none, keep = false)" => |call| reduce(call, GraphBuilder::logsumexp),
    /// The position of the first largest element, along one axis or else in the flattened tensor.
    "argmax(x, axis = none, keep = false)" => argmax,
};

pub const ALONG_AN_AXIS: &[TensorEntry] = tensor_functions! {
    /// The softmax along `axis`. That is the last, but must be given for three or more axes.
    "softmax(x, axis = none)" => |call| along_classes(call, GraphBuilder::softmax),
    /// The logarithm of the softmax.
    "log_softmax(x, axis = none)" => |call| along_classes(call, GraphBuilder::log_softmax),
    /// The running sum.
    "cumsum(x, axis = -1)" => |call| along(call, GraphBuilder::cumsum),
    /// `torch.flip` along one axis.
    "reverse(x, axis = -1)" => |call| along(call, GraphBuilder::reverse),
    /// `torch.roll`: moves each entry `by` places towards the end, and round to the start.
    "roll(x, by, axis = -1)" => |call| {
        let by = call.get("by").integer()?;
        along(call, |graph, x, axis| graph.roll(x, axis, by))
    },
};

/// Returns the tensor, and the axes to reduce in their order.
fn axes(call: &mut TensorCall) -> Result<(Wire, Vec<usize>)> {
    let (x, setting) = (call.tensor("x")?, call.get("axis"));
    let rank = call.dims(x).len();
    let mut axes = match setting.term.value {
        Value::None => (0..rank).collect(),
        Value::List(_) | Value::Tuple(_) => setting.each(|axis| call.axis_among(axis, rank, x))?,
        _ => vec![call.axis(x)?],
    };
    axes.sort_unstable();
    if axes.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(setting.must_be(Code::Range, "axes that differ"));
    }
    Ok((x, axes))
}

fn kept(call: &mut TensorCall, reduced: Wire, axes: &[usize]) -> Result<Wire> {
    Ok(if call.get("keep").boolean()? { reduced } else { call.graph().without_axes(reduced, axes) })
}

fn reduce(call: &mut TensorCall, reduce: fn(&mut GraphBuilder, Wire, &[usize]) -> Wire) -> Result<Wire> {
    let (x, axes) = axes(call)?;
    let reduced = reduce(call.graph(), x, &axes);
    kept(call, reduced, &axes)
}

fn argmax(call: &mut TensorCall) -> Result<Wire> {
    let (x, axes) = axes(call)?;
    let tensor = call.state.graph.tensor(x).clone();
    if axes.iter().map(|&axis| tensor.dims[axis]).product::<usize>() > LARGEST_INTEGER {
        return Err(call.get("x").must_be(Code::Limit, &format!("of {LARGEST_INTEGER} entries at most")));
    }
    let place = match axes[..] {
        [axis] => call.graph().argmax(x, axis),
        _ if axes.len() == tensor.dims.len() && !tensor.spans_the_batch() => {
            let graph = call.graph();
            let x = axes.iter().fold(x, |x, &axis| graph.fill_padding(x, axis, f64::NEG_INFINITY));
            let flat = graph.retyped(x, |own| (own.dims, own.lengths) = (vec![tensor.elements()], vec![None]));
            let place = graph.argmax(flat, 0);
            graph.reshape(place, vec![1; axes.len()])
        }
        _ => return Err(call.get("axis").must_be(Code::Type, "one axis")),
    };
    kept(call, place, &axes)
}

fn along(call: &mut TensorCall, function: impl FnOnce(&mut GraphBuilder, Wire, usize) -> Wire) -> Result<Wire> {
    let x = call.tensor("x")?;
    let axis = call.fixed_axis(x, call.get("axis"))?;
    Ok(function(call.graph(), x, axis))
}

fn along_classes(call: &mut TensorCall, function: fn(&mut GraphBuilder, Wire, usize) -> Wire) -> Result<Wire> {
    let x = call.tensor("x")?;
    let axis = match (&call.get("axis").term.value, call.dims(x).len()) {
        (Value::None, rank @ (1 | 2)) => rank - 1,
        (Value::None, _) => {
            let message = format!("`{}` needs its `axis` for this tensor", call.args.builtin.name);
            return Err(Diagnostic::error(Code::Ambiguous, message)
                .label(&call.get("x").term.span, call.state.graph.tensor(x).to_string())
                .help("`axis = 0` is the channels of an image, and `axis = -1` the last axis"));
        }
        _ => call.axis(x)?,
    };
    Ok(function(call.graph(), x, axis))
}
