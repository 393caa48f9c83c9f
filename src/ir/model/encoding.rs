//! Version 1 of the [encoding](crate::spec::Encode) of a model. Rename the Rust side of a line freely, but never its string.

use super::{Dropout, InitDistribution, Node, NodeOp, Output, Parameter};
use crate::spec::{Encode, Encoded, encode_records};

encode_records! {
    Output { head: "head", node: "node" }
    Dropout { p: "p", whole_samples: "whole_samples", path: "path" }
    Parameter { name: "name", dims: "dims", is_matrix: "is_matrix", start: "start", trainable: "trainable" }
}

impl Encode for Node {
    fn encode(&self, out: &mut Encoded) {
        let Self { op, inputs, parameters, frozen, shape, layer: _ } = self;
        out.record(&[("op", op), ("inputs", inputs), ("parameters", parameters), ("frozen", frozen), ("shape", shape)]);
    }
}

impl Encode for NodeOp {
    fn encode(&self, out: &mut Encoded) {
        match self {
            Self::Input => out.word("Input"),
            Self::Dense => out.word("Dense"),
            Self::TransposedDense => out.word("TransposedDense"),
            Self::Conv(conv) => out.tagged("Conv", conv),
            Self::TransposedConv(conv) => out.tagged("TransposedConv", conv),
            Self::Embed => out.word("Embed"),
            Self::Recur(recurrence) => out.tagged("Recur", recurrence),
            Self::Attend(attention, dropout) => out.tagged("Attend", &(attention, dropout)),
            Self::Shift => out.word("Shift"),
            Self::Prepend => out.word("Prepend"),
            Self::BatchNorm { eps, momentum } => out.variant("BatchNorm", &[("eps", eps), ("momentum", momentum)]),
            Self::LayerNorm { eps, centered } => out.variant("LayerNorm", &[("eps", eps), ("centered", centered)]),
            Self::GroupNorm { groups, eps } => out.variant("GroupNorm", &[("groups", groups), ("eps", eps)]),
            Self::Pool(kind, window) => out.tagged("Pool", &(kind, window)),
            Self::Mean => out.word("Mean"),
            Self::First => out.word("First"),
            Self::Repeat { times, width } => out.variant("Repeat", &[("times", times), ("width", width)]),
            Self::SumNeighbours { before, after } => {
                out.variant("SumNeighbours", &[("before", before), ("after", after)])
            }
            Self::Dropout(dropout) => out.tagged("Dropout", dropout),
            Self::Activate(activation) => out.tagged("Activate", activation),
            Self::Power(power) => out.tagged("Power", power),
            Self::Softmax => out.word("Softmax"),
            Self::Transpose { rows, columns } => out.variant("Transpose", &[("rows", rows), ("columns", columns)]),
            Self::View => out.word("View"),
            Self::Add => out.word("Add"),
            Self::Multiply => out.word("Multiply"),
            Self::Scale(factor) => out.tagged("Scale", factor),
            Self::Concat => out.word("Concat"),
        }
    }
}

impl Encode for InitDistribution {
    fn encode(&self, out: &mut Encoded) {
        match self {
            Self::Constant(value) => out.tagged("Constant", value),
            Self::Uniform { low, high } => out.variant("Uniform", &[("low", low), ("high", high)]),
            Self::Normal { std } => out.variant("Normal", &[("std", std)]),
            Self::Sinusoids { width } => out.variant("Sinusoids", &[("width", width)]),
        }
    }
}
