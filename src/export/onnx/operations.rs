//! Translates each operation of a model's graph into ONNX operators.

use super::primitives::{self, cast};
use super::proto::{Attribute, BOOL, INT64};
use super::writer::{OnnxWriter, channel_axis, one_for_each_channel};
use crate::ir::model::{Graph, Node, NodeOp};
use crate::record::StoredWeights;
use crate::spec::{Attention, Convolution, PoolKind, Power, Recurrence, RnnCell, Shape, Window};

struct Initializer<'a> {
    name: &'a str,
    dims: &'a [usize],
    values: &'a [f32],
}

impl Initializer<'_> {
    fn add_to(&self, writer: &mut OnnxWriter) -> String {
        writer.named(self.name, self.dims, self.values)
    }
}

fn parameters<'a>(graph: &'a Graph, weights: &'a StoredWeights, node: &Node) -> Vec<Initializer<'a>> {
    let own = node.parameters.iter().map(|&index| &graph.parameters[index]);
    own.map(|own| Initializer { name: &own.name, dims: &own.dims, values: &weights.tensors[&own.name].1 }).collect()
}

/// Translates the next node, and returns the name of its output. `values` has those of all the nodes before it.
pub fn write(writer: &mut OnnxWriter, graph: &Graph, weights: &StoredWeights, values: &[String]) -> String {
    let index = values.len();
    let node = &graph.nodes[index];
    if let NodeOp::Primitive(primitive) = &node.op {
        return primitives::write(writer, (graph, node), primitive, weights, values);
    }
    let inputs = Vec::from_iter(node.inputs.iter().map(|&input| &*values[input]));
    let own = parameters(graph, weights, node);
    let (x, before, shape) = (inputs[0], &graph.nodes[node.inputs[0]], node.shape);
    let apply = |writer: &mut OnnxWriter, kind: &str, x: &str, attributes: Vec<Attribute>| {
        let names = Vec::from_iter(own.iter().map(|own| own.add_to(writer)));
        writer.op_with(kind, &Vec::from_iter([x].into_iter().chain(names.iter().map(String::as_str))), attributes)
    };
    let epsilon = |eps: f64| Attribute::float("epsilon", eps as f32);
    let on_channels = || [Attribute::int("axis", channel_axis(shape))];
    match node.op {
        NodeOp::Input | NodeOp::Primitive(_) => unreachable!("these are translated elsewhere"),
        // `LSTM` and `GRU` project their input themselves.
        NodeOp::Dense if graph.nodes.get(index + 1).is_some_and(|next| matches!(next.op, NodeOp::Recur(_))) => x.into(),
        NodeOp::Dense | NodeOp::TransposedDense if matches!(shape, Shape::Vector(_)) => {
            apply(writer, "Gemm", x, vec![Attribute::int("transB", 1)])
        }
        NodeOp::Dense | NodeOp::TransposedDense => {
            let weight = own[0].add_to(writer);
            let weight = writer.transpose(&weight, &[1, 0]);
            let matmul = writer.op("MatMul", &[x, &weight]);
            own[1..].iter().fold(matmul, |matmul, bias| shift(writer, &matmul, shape, bias))
        }
        NodeOp::Conv(conv) if matches!(before.shape, Shape::Sequence { .. }) => {
            writer.channels_first(x, shape, |writer, x| apply(writer, "Conv", x, convolution(&conv, 1)))
        }
        NodeOp::Conv(conv) => {
            let image = apply(writer, "Conv", x, convolution(&conv, 0));
            let Shape::Sequence { tokens, width } = shape else { return image };
            let rows = writer.reshape(&image, &[width, tokens]);
            writer.transpose(&rows, &[0, 2, 1])
        }
        NodeOp::TransposedConv(conv) => {
            let extra =
                [0, 1].map(|axis| (conv.window.padding_after(axis) as isize - conv.window.overhang(axis)) as usize);
            let attributes = convolution(&conv, 0).into_iter().chain([Attribute::ints("output_padding", &extra)]);
            apply(writer, "ConvTranspose", x, attributes.collect())
        }
        NodeOp::Embed => {
            let table = own[0].add_to(writer);
            let ids = if node.inputs[0] == 0 { x.into() } else { cast(writer, x, INT64) };
            writer.op("Gather", &[&table, &ids])
        }
        NodeOp::Recur(recurrence) => recur(writer, x, recurrence, [&parameters(graph, weights, before), &own]),
        NodeOp::Attend(attention, _) => {
            attend(writer, x, graph.length_and_mask(node).map(|input| input.map(|own| &*values[own])), attention)
        }
        NodeOp::AttendToCache(_) => unreachable!("only sampling has a cache"),
        NodeOp::Shift => shift(writer, x, shape, &own[0]),
        NodeOp::Prepend => {
            let (token, first) = (own[0].add_to(writer), writer.slice(x, 1, 0, 1));
            let dims = writer.op("Shape", &[&first]);
            let tokens = writer.op("Expand", &[&token, &dims]);
            writer.op_with("Concat", &[&tokens, x], [Attribute::int("axis", 1)])
        }
        NodeOp::BatchNorm { eps, .. } => {
            writer.channels_first(x, shape, |writer, x| apply(writer, "BatchNormalization", x, vec![epsilon(eps)]))
        }
        NodeOp::LayerNorm { eps, centered: true } => {
            writer.channels_last(x, shape, |writer, x| apply(writer, "LayerNormalization", x, vec![epsilon(eps)]))
        }
        NodeOp::LayerNorm { eps, centered: false } => {
            let squares = writer.op("Mul", &[x, x]);
            let mean = writer.op_with("ReduceMean", &[&squares], [Attribute::ints("axes", &[channel_axis(shape)])]);
            let mean = writer.with_scalar("Add", &mean, eps as f32);
            let root = writer.op("Sqrt", &[&mean]);
            let normed = writer.op("Div", &[x, &root]);
            writer.with_channels("Mul", &normed, shape, own[0].values)
        }
        NodeOp::GroupNorm { groups, eps } => {
            let normed = writer.channels_first(x, shape, |writer, x| {
                let (grouped, dims) =
                    (writer.reshape(x, &[groups, shape.elements() / groups]), writer.op("Shape", &[x]));
                let [ones, zeros] = [1.0, 0.0].map(|value| writer.floats(&[groups], &vec![value; groups]));
                let normed = writer.op_with("InstanceNormalization", &[&grouped, &ones, &zeros], [epsilon(eps)]);
                writer.op("Reshape", &[&normed, &dims])
            });
            let scaled = writer.with_channels("Mul", &normed, shape, own[0].values);
            shift(writer, &scaled, shape, &own[1])
        }
        NodeOp::Pool(kind, window) => pool(writer, x, kind, &window),
        NodeOp::Mean => {
            let axes: &[usize] = if let Shape::Image { .. } = before.shape { &[2, 3] } else { &[1] };
            writer.op_with("ReduceMean", &[x], [Attribute::ints("axes", axes), Attribute::int("keepdims", 0)])
        }
        NodeOp::First => {
            let first = writer.slice(x, 1, 0, 1);
            writer.reshape(&first, &shape.dims())
        }
        // Only `Add` and `Mul` read a repeated vector, and they broadcast it themselves.
        NodeOp::Repeat { .. } if matches!(before.shape, Shape::Vector(_)) => {
            writer.reshape(x, &one_for_each_channel(shape))
        }
        NodeOp::Repeat { .. } => {
            let scales = shape.dims().into_iter().zip(before.shape.dims()).map(|(own, before)| (own / before) as f32);
            let scales = writer.floats(&[4], &Vec::from_iter([1.0].into_iter().chain(scales)));
            let nearest = [("coordinate_transformation_mode", "asymmetric"), ("nearest_mode", "floor")];
            writer.op_with("Resize", &[x, "", &scales], nearest.map(|(name, value)| Attribute::text(name, value)))
        }
        NodeOp::SumNeighbours { before, after } => {
            let (axis, rank) = (channel_axis(shape), 1 + shape.dims().len());
            let mut pads = vec![0; 2 * rank];
            (pads[axis], pads[rank + axis]) = (before, after);
            let padded = writer.pad(x, &pads);
            let terms =
                Vec::from_iter((0..=before + after).map(|at| writer.slice(&padded, axis, at, shape.channels())));
            writer.op("Sum", &Vec::from_iter(terms.iter().map(String::as_str)))
        }
        NodeOp::Dropout(_) => x.into(),
        NodeOp::Activate(activation) => primitives::activate(writer, x, activation),
        NodeOp::Power(Power { factor, offset, scale, exponent }) => {
            let steps = [("Mul", scale), ("Add", offset), ("Pow", exponent), ("Mul", factor)];
            steps.into_iter().fold(x.into(), |x: String, (kind, value)| writer.with_scalar(kind, &x, value))
        }
        NodeOp::Softmax => writer.op_with("Softmax", &[x], on_channels()),
        // A `Transpose` only converts between our layout and PyTorch's, which the ONNX tensors already have.
        NodeOp::Transpose { .. } | NodeOp::View => writer.reshape(x, &shape.dims()),
        NodeOp::Add => writer.op("Add", &inputs),
        NodeOp::Multiply => writer.op("Mul", &inputs),
        NodeOp::Scale(factor) => writer.with_scalar("Mul", x, factor),
        NodeOp::Concat => writer.op_with("Concat", &inputs, on_channels()),
    }
}

fn shift(writer: &mut OnnxWriter, x: &str, shape: Shape, by: &Initializer) -> String {
    if let Shape::Image { .. } = shape {
        return writer.with_channels("Add", x, shape, by.values);
    }
    let by = by.add_to(writer);
    writer.op("Add", &[x, &by])
}

/// Returns a convolution's attributes for the spatial axes from `first` on, which is 1 for a sequence.
fn convolution(Convolution { window, groups, .. }: &Convolution, first: usize) -> Vec<Attribute> {
    let after = [0, 1].map(|axis| window.padding_after(axis));
    vec![
        Attribute::ints("kernel_shape", &window.kernel[first..]),
        Attribute::ints("strides", &window.stride[first..]),
        Attribute::ints("dilations", &window.dilation[first..]),
        Attribute::ints("pads", &[&window.pad[first..], &after[first..]].concat()),
        Attribute::int("group", *groups),
    ]
}

fn pool(writer: &mut OnnxWriter, x: &str, kind: PoolKind, window: &Window) -> String {
    let ([top, left], [bottom, right]) = (window.pad, [0, 1].map(|axis| window.padding_after(axis)));
    let (kind, x, pads) = match kind {
        PoolKind::Max => ("MaxPool", x.into(), [top, left, bottom, right]),
        // The padding counts in an average, and what hangs over it under `ceil` does not.
        PoolKind::Average => {
            let padded = if window.pad == [0, 0] { x.into() } else { writer.pad(x, &[0, 0, top, left].repeat(2)) };
            ("AveragePool", padded, [0, 0, bottom - top, right - left])
        }
    };
    let attributes = [("kernel_shape", &window.kernel[..]), ("strides", &window.stride), ("pads", &pads)];
    writer.op_with(kind, &[&x], attributes.map(|(name, values)| Attribute::ints(name, values)))
}

fn attend(writer: &mut OnnxWriter, x: &str, [lengths, mask]: [Option<&str>; 2], attention: Attention) -> String {
    let Attention { tokens, width, heads, causal } = attention;
    let [query, key, value] = [(0, [0, 2, 1, 3]), (1, [0, 2, 3, 1]), (2, [0, 2, 1, 3])].map(|(part, order)| {
        let own = writer.slice(x, 2, part * width, width);
        let split = writer.reshape(&own, &[tokens, heads, attention.head_width()]);
        writer.transpose(&split, &order)
    });
    let scores = writer.op("MatMul", &[&query, &key]);
    let mut scores = writer.with_scalar("Mul", &scores, attention.scale());
    if causal {
        let mask = (0..tokens * tokens).map(|at| if at % tokens > at / tokens { f32::NEG_INFINITY } else { 0.0 });
        let mask = writer.named(&format!("/causal_{tokens}"), &[tokens; 2], &Vec::from_iter(mask));
        scores = writer.op("Add", &[&scores, &mask]);
    }
    if let Some(lengths) = lengths {
        let keys = writer.floats(&[tokens], &Vec::from_iter((0..tokens).map(|key| key as f32)));
        let (lengths, hidden) = (writer.reshape(lengths, &[1, 1, 1]), writer.floats(&[], &[f32::NEG_INFINITY]));
        let is_real = writer.op("Less", &[&keys, &lengths]);
        scores = writer.op("Where", &[&is_real, &scores, &hidden]);
    }
    let mut is_seen = None;
    if let Some(mask) = mask {
        let (mask, lowest) = (writer.reshape(mask, &[1, tokens, tokens]), writer.floats(&[], &[f32::MIN]));
        let mask = primitives::cast(writer, &mask, BOOL);
        scores = writer.op("Where", &[&mask, &scores, &lowest]);
        is_seen = Some(writer.op("Greater", &[&scores, &lowest]));
    }
    let mut probabilities = writer.op("Softmax", &[&scores]);
    // A query that sees no key gives zeros.
    if let Some(is_seen) = is_seen {
        let zero = writer.floats(&[], &[0.0]);
        probabilities = writer.op("Where", &[&is_seen, &probabilities, &zero]);
    }
    let mixed = writer.op("MatMul", &[&probabilities, &value]);
    let mixed = writer.transpose(&mixed, &[0, 2, 1, 3]);
    writer.reshape(&mixed, &[tokens, width])
}

/// Writes an LSTM or a GRU. `both` has the weight and the bias for the input, and then those for the hidden state.
fn recur(writer: &mut OnnxWriter, x: &str, recurrence: Recurrence, both: [&[Initializer]; 2]) -> String {
    // ONNX orders the gates differently from PyTorch.
    let (kind, order, more): (_, &[usize], _) = match recurrence.cell {
        RnnCell::Lstm => ("LSTM", &[0, 3, 1, 2], None),
        RnnCell::Gru => ("GRU", &[1, 0, 2], Some(Attribute::int("linear_before_reset", 1))),
    };
    let reordered = |Initializer { values, .. }: &Initializer| {
        let gates = Vec::from_iter(values.chunks(values.len() / order.len()));
        Vec::from_iter(order.iter().flat_map(|&gate| gates[gate]).copied())
    };
    let [input_weights, hidden] = both.map(|own| writer.floats(&[&[1], own[0].dims].concat(), &reordered(&own[0])));
    let biases = both.map(|own| reordered(&own[1])).concat();
    let (biases, steps) = (writer.floats(&[1, biases.len()], &biases), writer.transpose(x, &[1, 0, 2]));
    let attributes = more.into_iter().chain([Attribute::int("hidden_size", recurrence.width)]);
    let states = writer.op_with(kind, &[&steps, &input_weights, &hidden, &biases], attributes);
    let direction = writer.ints(&[1]);
    let states = writer.op("Squeeze", &[&states, &direction]);
    writer.transpose(&states, &[1, 0, 2])
}
