//! Translates the primitives of tensor code into ONNX operators.
//!
//! All its tensors are floats with a first axis for the batch, which has one entry where all samples have the same.

use super::proto::{Attribute, BOOL, FLOAT, INT64};
use super::writer::OnnxWriter;
use crate::ir::model::{Draw, Fed, Graph, Node, Primitive, Slice, StepVariable, TensorType, Varies};
use crate::ir::scalar::{Binary, Reduction, Unary};
use crate::record::StoredWeights;
use crate::spec::Activation;

pub fn cast(writer: &mut OnnxWriter, x: &str, to: i32) -> String {
    writer.op_with("Cast", &[x], [Attribute::int("to", to as usize)])
}

/// `values` has the names of all the nodes before this one.
pub fn write(
    writer: &mut OnnxWriter,
    (graph, node): (&Graph, &Node),
    primitive: &Primitive,
    weights: &StoredWeights,
    values: &[String],
) -> String {
    let (dims, type_of) = (&node.tensor.dims[..], |input: usize| &graph.nodes[node.inputs[input]].tensor);
    let input = |writer: &mut OnnxWriter, input: usize| match node.inputs[input] {
        0 if graph.input().vocabulary().is_some() => cast(writer, &values[0], FLOAT),
        own => values[own].clone(),
    };
    let broadcast = |writer: &mut OnnxWriter, own: usize| {
        let (x, from) = (input(writer, own), &type_of(own).dims);
        if from.len() == dims.len() {
            x
        } else {
            writer.reshape(&x, &[&vec![1; dims.len() - from.len()], &from[..]].concat())
        }
    };
    let with_batch = [&[1], dims].concat();
    match primitive {
        &Primitive::Number(value) => writer.floats(&[1], &[value as f32]),
        Primitive::Literal(all) => writer.floats(&with_batch, all),
        Primitive::Arange => writer.floats(&with_batch, &Vec::from_iter((0..dims[0]).map(|number| number as f32))),
        &Primitive::Variable(StepVariable::Training(value)) => writer.floats(&[1], &[f32::from(!value)]),
        Primitive::Weight => {
            let name = &graph.parameters[node.parameters[0]].name;
            let (weight, first) = (writer.named(name, dims, &weights.tensors[name].1), writer.ints(&[0]));
            writer.op("Unsqueeze", &[&weight, &first])
        }
        Primitive::Fed(Fed::View(_)) => values[0].clone(),
        Primitive::Draw(draw, _) => {
            let zero = writer.floats(&[1], &[0.0]);
            let like = expand(writer, &zero, &node.tensor, &values[0]);
            writer.op(if *draw == Draw::Normal { "RandomNormalLike" } else { "RandomUniformLike" }, &[&like])
        }

        &Primitive::Unary(function) => {
            let x = input(writer, 0);
            unary(writer, function, &x)
        }
        &Primitive::Binary(function) => {
            let [a, b] = [0, 1].map(|own| broadcast(writer, own));
            binary(writer, function, [&a, &b])
        }
        Primitive::Where => {
            let [condition, a, b] = [0, 1, 2].map(|own| broadcast(writer, own));
            let condition = cast(writer, &condition, BOOL);
            writer.op("Where", &[&condition, &a, &b])
        }
        Primitive::Reduce(reduction, axes) => {
            let (x, axes) = (input(writer, 0), Vec::from_iter(axes.iter().map(|axis| axis + 1)));
            match reduction {
                _ if axes.is_empty() => x,
                Reduction::Max => writer.op_with("ReduceMax", &[&x], [Attribute::ints("axes", &axes)]),
                Reduction::Sum => {
                    let axes = writer.ints(&axes);
                    writer.op("ReduceSum", &[&x, &axes])
                }
            }
        }
        Primitive::Contract(labels) => {
            let [a, b] = [0, 1].map(|own| input(writer, own));
            let shares_the_batch =
                [0, 1].map(|own| (type_of(own).varies == Varies::BySample) == (node.tensor.varies == Varies::BySample));
            writer.op_with("Einsum", &[&a, &b], [Attribute::text("equation", &equation(labels, shares_the_batch))])
        }

        Primitive::Reshape => {
            let x = input(writer, 0);
            writer.reshape(&x, dims)
        }
        Primitive::Permute(order) => {
            let x = input(writer, 0);
            writer.transpose(&x, &Vec::from_iter([0].into_iter().chain(order.iter().map(|axis| axis + 1))))
        }
        &Primitive::Slice(Slice { axis, start, step }) => {
            let (x, end) = (input(writer, 0), start as i64 + step as i64 * dims[axis] as i64);
            // A negative end would count from the end of the axis.
            let bounds = [start as i64, if end < 0 { i64::MIN } else { end }, axis as i64 + 1, step as i64];
            let [start, end, axis, step] = bounds.map(|bound| writer.signed_ints(&[bound]));
            writer.op("Slice", &[&x, &start, &end, &axis, &step])
        }
        Primitive::Expand | Primitive::IfTraining => {
            let x = broadcast(writer, node.inputs.len() - 1);
            expand(writer, &x, &node.tensor, &values[0])
        }
        &Primitive::Concat(axis) => {
            let parts = Vec::from_iter((0..node.inputs.len()).map(|own| input(writer, own)));
            writer.op_with(
                "Concat",
                &Vec::from_iter(parts.iter().map(String::as_str)),
                [Attribute::int("axis", axis + 1)],
            )
        }
        Primitive::Gather => {
            let [table, ids] = [0, 1].map(|own| input(writer, own));
            let ids = cast(writer, &ids, INT64);
            if type_of(0).varies == Varies::BySample {
                let ids = writer.reshape(&ids, &[&type_of(1).dims[..], &[1]].concat());
                return writer.op_with("GatherND", &[&table, &ids], [Attribute::int("batch_dims", 1)]);
            }
            let first = writer.ints(&[0]);
            let table = writer.op("Squeeze", &[&table, &first]);
            writer.op("Gather", &[&table, &ids])
        }
        Primitive::Detach | Primitive::Check(_) => input(writer, 0),
        Primitive::Variable(_) | Primitive::Fed(_) | Primitive::WholeBatch | Primitive::Track(_) => {
            unreachable!("a prediction that needs these is not exported")
        }
    }
}

/// Broadcasts `x` to a type. The batch is as long as that of the `samples`.
fn expand(writer: &mut OnnxWriter, x: &str, to: &TensorType, samples: &str) -> String {
    let (mut batch, dims) = (writer.ints(&[1]), writer.ints(&to.dims));
    if to.varies == Varies::BySample {
        batch = writer.op_with("Shape", &[samples], [Attribute::int("end", 1)]);
    }
    let all = if to.dims.is_empty() {
        batch
    } else {
        writer.op_with("Concat", &[&batch, &dims], [Attribute::int("axis", 0)])
    };
    writer.op("Expand", &[x, &all])
}

/// The one entry of an operand that does not share the result's batch is summed over, under a letter of its own.
fn equation(labels: &[Vec<usize>; 3], shares_the_batch: [bool; 2]) -> String {
    let all = indexmap::IndexSet::<_>::from_iter(labels.iter().flatten());
    let letters =
        |own: &Vec<usize>| String::from_iter(own.iter().filter_map(|label| ('c'..='z').nth(all.get_index_of(label)?)));
    let ([a, b, result], [first, second]) =
        (labels.each_ref().map(letters), shares_the_batch.map(|shares| if shares { 'a' } else { 'b' }));
    format!("{first}{a},{second}{b}->a{result}")
}

fn unary(writer: &mut OnnxWriter, function: Unary, x: &str) -> String {
    let kind = match function {
        Unary::Negate => "Neg",
        Unary::Abs => "Abs",
        Unary::Sign => "Sign",
        Unary::Floor => "Floor",
        Unary::Exp => "Exp",
        Unary::Log => "Log",
        Unary::Sqrt => "Sqrt",
        Unary::Sin => "Sin",
        Unary::Cos => "Cos",
        Unary::Erf => "Erf",
        // ONNX has neither of these two, and their plain forms lose all digits near 0.
        Unary::Log1p => {
            let sum = writer.with_scalar("Add", x, 1.0);
            let (logarithm, kept) = (writer.op("Log", &[&sum]), writer.with_scalar("Sub", &sum, 1.0));
            let (lost, divisor) = (writer.op("Sub", &[x, &kept]), writer.with_scalar("Max", &sum, f32::MIN_POSITIVE));
            let correction = writer.op("Div", &[&lost, &divisor]);
            return writer.op("Add", &[&logarithm, &correction]);
        }
        Unary::Expm1 => {
            let (half, power) = (writer.with_scalar("Mul", x, 0.5), writer.op("Exp", &[x]));
            let (tanh, sum) = (writer.op("Tanh", &[&half]), writer.with_scalar("Add", &power, 1.0));
            return writer.op("Mul", &[&tanh, &sum]);
        }
        Unary::Activate(activation) => return activate(writer, x, activation),
    };
    writer.op(kind, &[x])
}

fn binary(writer: &mut OnnxWriter, function: Binary, operands: [&str; 2]) -> String {
    let (kind, compares) = match function {
        Binary::Add => ("Add", false),
        Binary::Subtract => ("Sub", false),
        Binary::Multiply => ("Mul", false),
        Binary::Divide => ("Div", false),
        Binary::Power => ("Pow", false),
        Binary::Maximum => ("Max", false),
        Binary::Minimum => ("Min", false),
        Binary::Equal => ("Equal", true),
        Binary::Less => ("Less", true),
        Binary::LessOrEqual => ("LessOrEqual", true),
        Binary::ActivationGradient(_) => unreachable!("a graph has no gradients"),
    };
    let result = writer.op(kind, &operands);
    if compares { cast(writer, &result, FLOAT) } else { result }
}

pub fn activate(writer: &mut OnnxWriter, x: &str, activation: Activation) -> String {
    let gate = match activation {
        Activation::Relu => return writer.op("Relu", &[x]),
        Activation::LeakyRelu(slope) => return writer.op_with("LeakyRelu", &[x], [Attribute::float("alpha", slope)]),
        Activation::Tanh => return writer.op("Tanh", &[x]),
        Activation::Sigmoid => return writer.op("Sigmoid", &[x]),
        Activation::Silu => writer.op("Sigmoid", &[x]),
        Activation::Gelu => {
            let scaled = writer.with_scalar("Div", x, std::f32::consts::SQRT_2);
            let error = writer.op("Erf", &[&scaled]);
            let doubled = writer.with_scalar("Add", &error, 1.0);
            writer.with_scalar("Mul", &doubled, 0.5)
        }
    };
    writer.op("Mul", &[x, &gate])
}
