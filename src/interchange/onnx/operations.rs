//! Each operation of a graph as ONNX's operators.

use super::proto::Attribute;
use super::writer::{Writer, channel_axis, one_for_each_channel};
use crate::graph::{Graph, Node, Op};
use crate::record::First;
use crate::spec::{Activation, Attention, Cell, Convolution, PoolKind, Power, Recurrence, Shape, Window};

struct Parameter<'a> {
    name: &'a str,
    dims: &'a [usize],
    values: &'a [f32],
}

fn parameters<'a>(graph: &'a Graph, weights: &'a First, node: &Node) -> Vec<Parameter<'a>> {
    let own = node.parameters.iter().map(|&index| &graph.parameters[index]);
    own.map(|own| Parameter { name: &own.name, dims: &own.dims, values: &weights.tensors[&own.name].1 }).collect()
}

/// Returns the tensor of the node `index`. `values` has those of the nodes before it.
pub fn write(writer: &mut Writer, graph: &Graph, weights: &First, index: usize, values: &[String]) -> String {
    let node = &graph.nodes[index];
    let (inputs, own) =
        (Vec::from_iter(node.inputs.iter().map(|&input| &*values[input])), parameters(graph, weights, node));
    let (x, before, shape) = (inputs[0], &graph.nodes[node.inputs[0]], node.shape);
    let apply = |writer: &mut Writer, kind: &str, x: &str, attributes: Vec<Attribute>| {
        let names = Vec::from_iter(own.iter().map(|own| writer.named(own.name, own.dims, own.values)));
        writer.op_with(kind, &Vec::from_iter([x].into_iter().chain(names.iter().map(String::as_str))), attributes)
    };
    let epsilon = |eps: f64| Attribute::float("epsilon", eps as f32);
    let on_channels = || [Attribute::int("axis", channel_axis(shape))];
    match node.op {
        Op::Input => unreachable!("only the first node is the input"),
        // `LSTM` and `GRU` project their input themselves.
        Op::Dense if graph.nodes.get(index + 1).is_some_and(|next| matches!(next.op, Op::Recur(_))) => x.into(),
        Op::Dense | Op::TransposedDense if matches!(shape, Shape::Vector(_)) => {
            apply(writer, "Gemm", x, vec![Attribute::int("transB", 1)])
        }
        Op::Dense | Op::TransposedDense => {
            let weight = writer.named(own[0].name, own[0].dims, own[0].values);
            let weight = writer.transpose(&weight, &[1, 0]);
            let product = writer.op("MatMul", &[x, &weight]);
            own[1..].iter().fold(product, |product, bias| shift(writer, &product, shape, bias))
        }
        Op::Conv(conv) if matches!(before.shape, Shape::Sequence { .. }) => {
            writer.channels_first(x, shape, |writer, x| apply(writer, "Conv", x, convolution(&conv, 1)))
        }
        Op::Conv(conv) => {
            let image = apply(writer, "Conv", x, convolution(&conv, 0));
            let Shape::Sequence { tokens, width } = shape else { return image };
            let rows = writer.reshape(&image, &[width, tokens]);
            writer.transpose(&rows, &[0, 2, 1])
        }
        Op::TransposedConv(conv) => {
            let extra =
                [0, 1].map(|axis| (padding_after(&conv.window, axis) as isize - needed(&conv.window, axis)) as usize);
            let attributes = convolution(&conv, 0).into_iter().chain([Attribute::ints("output_padding", &extra)]);
            apply(writer, "ConvTranspose", x, attributes.collect())
        }
        Op::Embed => {
            let table = writer.named(own[0].name, own[0].dims, own[0].values);
            writer.op("Gather", &[&table, x])
        }
        Op::Recur(recurrence) => recur(writer, x, recurrence, [&parameters(graph, weights, before), &own]),
        Op::Attend(attention, _) => attend(writer, x, attention),
        Op::Shift => shift(writer, x, shape, &own[0]),
        Op::Prepend => {
            let (token, first) = (writer.named(own[0].name, own[0].dims, own[0].values), writer.slice(x, 1, 0, 1));
            let dims = writer.op("Shape", &[&first]);
            let tokens = writer.op("Expand", &[&token, &dims]);
            writer.op_with("Concat", &[&tokens, x], [Attribute::int("axis", 1)])
        }
        Op::BatchNorm { eps, .. } => {
            writer.channels_first(x, shape, |writer, x| apply(writer, "BatchNormalization", x, vec![epsilon(eps)]))
        }
        Op::LayerNorm { eps, centered: true } => {
            writer.channels_last(x, shape, |writer, x| apply(writer, "LayerNormalization", x, vec![epsilon(eps)]))
        }
        Op::LayerNorm { eps, centered: false } => {
            let squares = writer.op("Mul", &[x, x]);
            let mean = writer.op_with("ReduceMean", &[&squares], [Attribute::ints("axes", &[channel_axis(shape)])]);
            let mean = writer.with_scalar("Add", &mean, eps as f32);
            let root = writer.op("Sqrt", &[&mean]);
            let normed = writer.op("Div", &[x, &root]);
            writer.with_channels("Mul", &normed, shape, own[0].values)
        }
        Op::GroupNorm { groups, eps } => {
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
        Op::Pool(kind, window) => pool(writer, x, kind, &window),
        Op::Mean => {
            let axes: &[usize] = if let Shape::Image { .. } = before.shape { &[2, 3] } else { &[1] };
            writer.op_with("ReduceMean", &[x], [Attribute::ints("axes", axes), Attribute::int("keepdims", 0)])
        }
        Op::First => {
            let first = writer.slice(x, 1, 0, 1);
            writer.reshape(&first, &shape.dims())
        }
        // Only a sum or a product reads such a vector, and those spread it themselves.
        Op::Repeat { .. } if matches!(before.shape, Shape::Vector(_)) => {
            writer.reshape(x, &one_for_each_channel(shape))
        }
        Op::Repeat { .. } => {
            let scales = shape.dims().into_iter().zip(before.shape.dims()).map(|(own, before)| (own / before) as f32);
            let scales = writer.floats(&[4], &Vec::from_iter([1.0].into_iter().chain(scales)));
            let nearest = [("coordinate_transformation_mode", "asymmetric"), ("nearest_mode", "floor")];
            writer.op_with("Resize", &[x, "", &scales], nearest.map(|(name, value)| Attribute::text(name, value)))
        }
        Op::SumNeighbours { before, after } => {
            let (axis, rank) = (channel_axis(shape), 1 + shape.dims().len());
            let mut pads = vec![0; 2 * rank];
            (pads[axis], pads[rank + axis]) = (before, after);
            let padded = writer.pad(x, &pads);
            let terms =
                Vec::from_iter((0..=before + after).map(|at| writer.slice(&padded, axis, at, shape.channels())));
            writer.op("Sum", &Vec::from_iter(terms.iter().map(String::as_str)))
        }
        Op::Dropout(_) => x.into(),
        Op::Activate(activation) => activate(writer, x, activation),
        Op::Power(Power { factor, offset, scale, exponent }) => {
            let steps = [("Mul", scale), ("Add", offset), ("Pow", exponent), ("Mul", factor)];
            steps.into_iter().fold(x.into(), |x: String, (kind, value)| writer.with_scalar(kind, &x, value))
        }
        Op::Softmax => writer.op_with("Softmax", &[x], on_channels()),
        // A transposition only leads between our layout and PyTorch's.
        Op::Transpose { .. } | Op::View => writer.reshape(x, &shape.dims()),
        Op::Add => writer.op("Add", &inputs),
        Op::Multiply => writer.op("Mul", &inputs),
        Op::Scale(factor) => writer.with_scalar("Mul", x, factor),
        Op::Concat => writer.op_with("Concat", &inputs, on_channels()),
    }
}

fn shift(writer: &mut Writer, x: &str, shape: Shape, by: &Parameter) -> String {
    if let Shape::Image { .. } = shape {
        return writer.with_channels("Add", x, shape, by.values);
    }
    let by = writer.named(by.name, by.dims, by.values);
    writer.op("Add", &[x, &by])
}

fn activate(writer: &mut Writer, x: &str, activation: Activation) -> String {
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

/// How far the last window reaches beyond the input. It may end within it.
fn needed(Window { input, output, kernel, stride, dilation, pad }: &Window, axis: usize) -> isize {
    let end = (output[axis] - 1) * stride[axis] + (kernel[axis] - 1) * dilation[axis] + 1;
    end as isize - (pad[axis] + input[axis]) as isize
}

fn padding_after(window: &Window, axis: usize) -> usize {
    needed(window, axis).max(window.pad[axis] as isize) as usize
}

/// Over the axes from the `first` on.
fn convolution(Convolution { window, groups, .. }: &Convolution, first: usize) -> Vec<Attribute> {
    let after = [0, 1].map(|axis| padding_after(window, axis));
    vec![
        Attribute::ints("kernel_shape", &window.kernel[first..]),
        Attribute::ints("strides", &window.stride[first..]),
        Attribute::ints("dilations", &window.dilation[first..]),
        Attribute::ints("pads", &[&window.pad[first..], &after[first..]].concat()),
        Attribute::int("group", *groups),
    ]
}

fn pool(writer: &mut Writer, x: &str, kind: PoolKind, window: &Window) -> String {
    let ([top, left], [bottom, right]) = (window.pad, [0, 1].map(|axis| padding_after(window, axis)));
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

fn attend(writer: &mut Writer, x: &str, attention @ Attention { tokens, width, heads, causal }: Attention) -> String {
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
    let shares = writer.op("Softmax", &[&scores]);
    let mixed = writer.op("MatMul", &[&shares, &value]);
    let mixed = writer.transpose(&mixed, &[0, 2, 1, 3]);
    writer.reshape(&mixed, &[tokens, width])
}

/// `both` has the weight and the bias for the input, and those for the hidden state.
fn recur(writer: &mut Writer, x: &str, Recurrence { cell, width, .. }: Recurrence, both: [&[Parameter]; 2]) -> String {
    let (kind, order, more): (_, &[usize], _) = match cell {
        Cell::Lstm => ("LSTM", &[0, 3, 1, 2], None),
        Cell::Gru => ("GRU", &[1, 0, 2], Some(Attribute::int("linear_before_reset", 1))),
    };
    let reordered = |Parameter { values, .. }: &Parameter| {
        let gates = Vec::from_iter(values.chunks(values.len() / order.len()));
        Vec::from_iter(order.iter().flat_map(|&gate| gates[gate]).copied())
    };
    let [inward, hidden] = both.map(|own| writer.floats(&[&[1], own[0].dims].concat(), &reordered(&own[0])));
    let biases = both.map(|own| reordered(&own[1])).concat();
    let (biases, steps) = (writer.floats(&[1, biases.len()], &biases), writer.transpose(x, &[1, 0, 2]));
    let attributes = more.into_iter().chain([Attribute::int("hidden_size", width)]);
    let states = writer.op_with(kind, &[&steps, &inward, &hidden, &biases], attributes);
    let direction = writer.ints(&[1]);
    let states = writer.op("Squeeze", &[&states, &direction]);
    writer.transpose(&states, &[1, 0, 2])
}
