//! The built-in losses, applied to tensors. None of them reduces, except that cross-entropy sums over the classes.

use super::call::{TensorCall, TensorEntry, tensor_functions};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::eval::{Elaboration, Setting};
use crate::ir::model::{Element, Wire, describe_dims};
use crate::ir::scalar::{Binary, Reduction, Unary};
use crate::spec::Loss;

pub const LOSSES: &[TensorEntry] = tensor_functions! {
    /// `target` has class ids, or probabilities in the shape of `logits`. The classes are the last axis, or an image's
    /// channels.
    "cross_entropy(logits, target, smoothing = 0, weights = none)" => |call| {
        let weights = call.get("weights").optional(|weights| weights.each(Setting::not_negative))?;
        applied(call, "logits", Loss::CrossEntropy { smoothing: call.get("smoothing").probability()?, weights })
    },
    /// The binary cross-entropy of each logit. `pos_weight` is one number, or a list with one for each class.
    "bce(logits, target, pos_weight = none)" => |call| {
        let weights = call.get("pos_weight").optional(|weights| weights.one_or_each(Setting::positive))?;
        applied(call, "logits", weights.map_or(Loss::Bce, Loss::WeightedBce))
    },
    /// The squared error of each element.
    "mse(output, target)" => |call| applied(call, "output", Loss::Mse),
    /// The absolute error of each element.
    "mae(output, target)" => |call| applied(call, "output", Loss::Mae),
    /// Huber's loss of each element.
    "huber(output, target, delta = 1)" => |call| applied(call, "output", Loss::Huber { delta: call.get("delta").positive()? }),
};

fn applied(call: &mut TensorCall, first: &'static str, loss: Loss) -> Result<Wire> {
    let (output, target) = (call.tensor(first)?, call.tensor("target")?);
    apply_loss(call.state, &loss, [(output, &call.get(first).term.span), (target, &call.get("target").term.span)])
}

/// `operands` are the output and the target.
pub fn apply_loss(state: &mut Elaboration, loss: &Loss, operands: [(Wire, &Span); 2]) -> Result<Wire> {
    let [(x, _), (target, _)] = operands;
    if let Loss::CrossEntropy { smoothing, weights } = loss {
        return cross_entropy(state, *smoothing, weights.as_deref(), operands);
    }
    if state.graph.dims(x) != state.graph.dims(target) && !state.graph.dims(target).is_empty() {
        return Err(state.mismatch(format!("`{}` needs an output and a target of one shape", loss.name()), &operands));
    }
    if let Loss::WeightedBce(weights) = loss {
        return weighted_bce(state, weights, operands);
    }
    let graph = &mut state.graph;
    let x = graph.as_float(x);
    if *loss == Loss::Bce {
        let (softplus, product) = (graph.softplus(x), graph.binary(Binary::Multiply, x, target));
        return Ok(graph.binary(Binary::Subtract, softplus, product));
    }
    let error = graph.binary(Binary::Subtract, x, target);
    Ok(match *loss {
        Loss::Mse => graph.binary(Binary::Multiply, error, error),
        Loss::Huber { delta } => {
            let (size, most) = (graph.unary(Unary::Abs, error), graph.float(delta));
            let near = graph.clamp(size, None, Some(most));
            let half = graph.with_float(Binary::Multiply, near, 0.5);
            let rest = graph.binary(Binary::Subtract, size, half);
            graph.binary(Binary::Multiply, near, rest)
        }
        _ => graph.unary(Unary::Abs, error),
    })
}

/// Makes a tensor of `weights` that broadcasts along the classes of `logits`.
fn along_classes(state: &mut Elaboration, weights: &[f64], (logits, span): (Wire, &Span)) -> Result<Wire> {
    let tensor = state.graph.tensor(logits);
    let axis = if tensor.is_image { 0 } else { tensor.dims.len().saturating_sub(1) };
    let classes = tensor.dims.get(axis).copied().unwrap_or(1);
    if weights.len() != classes {
        let message = format!("there are {} weights, for logits of {}", weights.len(), describe_dims(&[classes]));
        return Err(Diagnostic::error(Code::Loss, message).at(span));
    }
    let dims = (0..tensor.dims.len()).map(|own| if own == axis { classes } else { 1 }).collect();
    Ok(state.graph.literal(dims, Element::Float, weights.iter().map(|&weight| weight as f32).collect()))
}

fn weighted_bce(state: &mut Elaboration, weights: &[f64], [logits, (target, _)]: [(Wire, &Span); 2]) -> Result<Wire> {
    let weights = if let &[one] = weights { state.graph.float(one) } else { along_classes(state, weights, logits)? };
    let graph = &mut state.graph;
    let x = graph.as_float(logits.0);
    let (negated, one) = (graph.unary(Unary::Negate, x), graph.float(1.0));
    let shares = [graph.binary(Binary::Multiply, weights, target), graph.binary(Binary::Subtract, one, target)];
    let [missed, mistaken] = [(negated, shares[0]), (x, shares[1])].map(|(logit, share)| {
        let surprise = graph.softplus(logit);
        graph.binary(Binary::Multiply, share, surprise)
    });
    Ok(graph.binary(Binary::Add, missed, mistaken))
}

fn cross_entropy(
    state: &mut Elaboration,
    smoothing: f64,
    weights: Option<&[f64]>,
    operands: [(Wire, &Span); 2],
) -> Result<Wire> {
    let [(logits, _), (mut target, target_span)] = operands;
    let (mut dims, are_ids) = (state.graph.dims(logits).to_vec(), state.graph.tensor(target).element == Element::Int);
    let Some(last) = dims.len().checked_sub(1) else {
        return Err(state.mismatch("logits need an axis of classes", &operands[..1]));
    };
    let axis = if state.graph.tensor(logits).is_image { 0 } else { last };
    let classes = if are_ids { dims.remove(axis) } else { dims[axis] };
    if state.graph.dims(target) != dims {
        let kind = if are_ids { "class ids" } else { "probabilities" };
        return Err(state.mismatch(format!("for these logits, {kind} must be {}", describe_dims(&dims)), &operands));
    }
    let weights = weights.map(|weights| along_classes(state, weights, operands[0])).transpose()?;
    if are_ids {
        let ids = state.ids(target, classes, None, target_span)?;
        target = state.graph.with_new_axis(ids, axis);
    }

    let graph = &mut state.graph;
    let mut terms = graph.log_softmax(logits, axis);
    if let Some(weights) = weights {
        terms = graph.binary(Binary::Multiply, terms, weights);
    }
    let mut sum = if are_ids {
        graph.take_along(terms, axis, target)
    } else {
        let weighted = graph.binary(Binary::Multiply, terms, target);
        graph.reduce(Reduction::Sum, weighted, &[axis])
    };
    if smoothing > 0.0 {
        let (own, mean) = (graph.with_float(Binary::Multiply, sum, 1.0 - smoothing), graph.mean(terms, &[axis]));
        let spread = graph.with_float(Binary::Multiply, mean, smoothing);
        sum = graph.binary(Binary::Add, own, spread);
    }
    let losses = graph.unary(Unary::Negate, sum);
    Ok(graph.without_axes(losses, &[axis]))
}
