//! Version 1 of the [encoding](crate::spec::Encode) of a model. Rename the Rust side of a line freely, but never its string.

use super::{
    Draw, Dropout, Element, Fed, InitDistribution, Node, NodeOp, Output, Parameter, Primitive, Slice, StepVariable,
    TargetPart, Varies,
};
use crate::ir::scalar::{Binary, Reduction, Unary};
use crate::spec::{Encode, Encoded, encode_records, encode_words};

encode_records! {
    Output { head: "head", node: "node" }
    Dropout { p: "p", whole_samples: "whole_samples", path: "path" }
    Parameter { name: "name", dims: "dims", is_matrix: "is_matrix", start: "start", trainable: "trainable" }
    Slice { axis: "axis", start: "start", step: "step" }
}

encode_words! {
    Draw { Uniform: "Uniform", Normal: "Normal" }
    Reduction { Sum: "Sum", Max: "Max" }
    Element { Bool: "Bool", Int: "Int", Float: "Float" }
    Varies { Never: "Never", ByStep: "ByStep", BySample: "BySample" }
}

impl Encode for Node {
    fn encode(&self, out: &mut Encoded) {
        let Self { op, inputs, parameters, frozen, shape, tensor, layer: _, span: _ } = self;
        if let NodeOp::Primitive(_) = op {
            return (op, inputs, parameters, frozen, &tensor.dims, tensor.element, tensor.varies).encode(out);
        }
        out.record(&[("op", op), ("inputs", inputs), ("parameters", parameters), ("frozen", frozen), ("shape", shape)]);
    }
}

impl Encode for NodeOp {
    fn encode(&self, out: &mut Encoded) {
        match self {
            Self::Input => out.word("Input"),
            Self::Primitive(primitive) => out.tagged("Primitive", primitive),
            Self::Dense => out.word("Dense"),
            Self::TransposedDense => out.word("TransposedDense"),
            Self::Conv(conv) => out.tagged("Conv", conv),
            Self::TransposedConv(conv) => out.tagged("TransposedConv", conv),
            Self::Embed => out.word("Embed"),
            Self::Recur(recurrence) => out.tagged("Recur", recurrence),
            Self::Attend(attention, dropout) => out.tagged("Attend", &(attention, dropout)),
            Self::AttendToCache(attention) => out.tagged("AttendToCache", attention),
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

impl Encode for Primitive {
    fn encode(&self, out: &mut Encoded) {
        match self {
            // JSON has no infinities, so numbers go by their bits.
            Self::Number(value) => out.tagged("Number", &value.to_bits()),
            Self::Literal(values) => out.tagged("Literal", &Vec::from_iter(values.iter().map(|value| value.to_bits()))),
            Self::Arange => out.word("Arange"),
            Self::Variable(StepVariable::Training(value)) => out.tagged("Training", value),
            Self::Variable(StepVariable::BatchSize) => out.word("BatchSize"),
            Self::Variable(StepVariable::SampleIndex) => out.word("SampleIndex"),
            Self::Variable(StepVariable::LearningRate) => out.word("LearningRate"),
            Self::Variable(StepVariable::Updates) => out.word("Updates"),
            Self::Weight => out.word("Weight"),
            Self::Fed(Fed::View(view)) => out.tagged("View", view),
            Self::Fed(Fed::Target(output, TargetPart::Labels(part))) => out.tagged("Labels", &(output, part)),
            Self::Fed(Fed::Target(output, TargetPart::Share(part))) => out.tagged("Share", &(output, part)),
            Self::Fed(Fed::Target(output, TargetPart::Values)) => out.tagged("Values", output),
            Self::Fed(Fed::Target(output, TargetPart::Mean)) => out.tagged("Mean", output),
            Self::Fed(Fed::Target(output, TargetPart::Std)) => out.tagged("Std", output),
            Self::Fed(Fed::Target(output, TargetPart::Ignored)) => out.tagged("Ignored", output),
            Self::Fed(Fed::Target(output, TargetPart::Weights)) => out.tagged("Weights", output),
            Self::Fed(Fed::Position) => out.word("Position"),
            Self::Fed(Fed::Parameter) => out.word("Parameter"),
            Self::Fed(Fed::Gradient) => out.word("Gradient"),
            Self::Fed(Fed::State(index)) => out.tagged("State", index),
            Self::Draw(draw, path) => out.tagged("Draw", &(draw, path)),
            Self::Unary(function) => function.encode(out),
            Self::Binary(function) => function.encode(out),
            Self::Where => out.word("Where"),
            Self::Reduce(reduction, axes) => out.tagged("Reduce", &(reduction, axes)),
            Self::Contract(labels) => out.tagged("Contract", labels),
            Self::Reshape => out.word("Reshape"),
            Self::Permute(order) => out.tagged("Permute", order),
            Self::Slice(slice) => out.tagged("Slice", slice),
            Self::Expand => out.word("Expand"),
            Self::Concat(axis) => out.tagged("Concat", axis),
            Self::Gather => out.word("Gather"),
            Self::Detach => out.word("Detach"),
            Self::IfTraining => out.word("IfTraining"),
            Self::WholeBatch => out.word("WholeBatch"),
            Self::Check(_) => out.word("Check"),
            Self::Track(momentum) => out.tagged("Track", momentum),
        }
    }
}

impl Encode for Unary {
    fn encode(&self, out: &mut Encoded) {
        out.word(match self {
            Self::Negate => "Negate",
            Self::Abs => "Abs",
            Self::Sign => "Sign",
            Self::Floor => "Floor",
            Self::Exp => "Exp",
            Self::Log => "Log",
            Self::Log1p => "Log1p",
            Self::Expm1 => "Expm1",
            Self::Sqrt => "Sqrt",
            Self::Sin => "Sin",
            Self::Cos => "Cos",
            Self::Erf => "Erf",
            Self::Activate(activation) => return out.tagged("Activate", activation),
        });
    }
}

impl Encode for Binary {
    fn encode(&self, out: &mut Encoded) {
        out.word(match self {
            Self::Add => "Add",
            Self::Subtract => "Subtract",
            Self::Multiply => "Multiply",
            Self::Divide => "Divide",
            Self::Power => "Power",
            Self::Maximum => "Maximum",
            Self::Minimum => "Minimum",
            Self::Equal => "Equal",
            Self::Less => "Less",
            Self::LessOrEqual => "LessOrEqual",
            Self::ActivationGradient(activation) => return out.tagged("ActivationGradient", activation),
        });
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
