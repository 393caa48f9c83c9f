//! The element-wise functions of tensors.

use super::call::{TensorCall, TensorEntry, tensor_functions};
use crate::diagnostic::Result;
use crate::ir::model::{Element, Wire};
use crate::ir::scalar::{Binary, Unary};

pub const ELEMENTWISE: &[TensorEntry] = tensor_functions! {
    /// `torch.where`: `a` where the condition holds, and `b` elsewhere.
    "where(condition, a, b)" => |call| {
        let terms = ["condition", "a", "b"].map(|name| call.get(name).term);
        let [condition, a, b] = call.state.broadcast(terms)?;
        call.state.expect(condition, Element::Bool, &terms[0].span)?;
        Ok(call.graph().select(condition, a, b))
    },
    /// The larger of two at each place. Where they are equal, each gets half of the gradient.
    "maximum(a, b)" => |call| pair(call, Binary::Maximum),
    /// The smaller of two at each place.
    "minimum(a, b)" => |call| pair(call, Binary::Minimum),
    /// `torch.clamp`.
    "clamp(x, min = none, max = none)" => |call| {
        let bounds = [call.optional_tensor("min")?, call.optional_tensor("max")?];
        let term = |name, bound: Option<Wire>| call.get(if bound.is_some() { name } else { "x" }).term;
        let [x, ..] = call.state.broadcast([call.get("x").term, term("min", bounds[0]), term("max", bounds[1])])?;
        Ok(call.graph().clamp(x, bounds[0], bounds[1]))
    },
    /// The absolute value.
    "abs(x)" => |call| each(call, Unary::Abs),
    /// -1, 0 or 1.
    "sign(x)" => |call| each(call, Unary::Sign),
    /// Rounds down.
    "floor(x)" => |call| each(call, Unary::Floor),
    /// The exponential.
    "exp(x)" => |call| each(call, Unary::Exp),
    /// The natural logarithm.
    "log(x)" => |call| each(call, Unary::Log),
    /// `log(1 + x)`, exact near 0.
    "log1p(x)" => |call| each(call, Unary::Log1p),
    /// `exp(x) - 1`, exact near 0.
    "expm1(x)" => |call| each(call, Unary::Expm1),
    /// The square root.
    "sqrt(x)" => |call| each(call, Unary::Sqrt),
    /// `1 / sqrt(x)`.
    "rsqrt(x)" => |call| {
        let (x, exponent) = (call.tensor("x")?, call.graph().float(-0.5));
        Ok(call.graph().power(x, exponent))
    },
    /// The sine.
    "sin(x)" => |call| each(call, Unary::Sin),
    /// The cosine.
    "cos(x)" => |call| each(call, Unary::Cos),
    /// The error function.
    "erf(x)" => |call| each(call, Unary::Erf),
    /// `log(1 + exp(x))`, in a form that does not overflow.
    "softplus(x)" => |call| call.tensor("x").map(|x| call.graph().softplus(x)),
    /// `log(sigmoid(x))`, in a form that does not underflow.
    "log_sigmoid(x)" => |call| {
        let negated = each(call, Unary::Negate)?;
        let softplus = call.graph().softplus(negated);
        Ok(call.graph().unary(Unary::Negate, softplus))
    },
    /// Converts to floats. Arithmetic with a float does so by itself.
    "float(x)" => |call| call.tensor("x").map(|x| call.graph().as_float(x)),
    /// Converts to integers by rounding towards zero, as `Tensor.long()` does.
    "int(x)" => |call| call.tensor("x").map(|x| call.graph().as_int(x)),
    /// The same values, through which no gradient flows.
    "detach(x)" => |call| call.tensor("x").map(|x| call.graph().detach(x)),
};

fn each(call: &mut TensorCall, function: Unary) -> Result<Wire> {
    call.tensor("x").map(|x| call.graph().unary(function, x))
}

fn pair(call: &mut TensorCall, function: Binary) -> Result<Wire> {
    let [a, b] = call.state.broadcast([call.get("a").term, call.get("b").term])?;
    Ok(call.graph().binary(function, a, b))
}
