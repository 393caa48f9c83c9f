//! Translates each tuned operation of a model's graph into a layer or a function of PyTorch.

use super::module::TorchModule;
use super::primitives::{Expressions, activate};
use super::syntax::{BATCH, boolean, list, number, shape as axes, single};
use crate::ir::model::{Dropout, Graph, Node, NodeOp};
use crate::spec::{Convolution, PoolKind, Power, RnnCell, Shape};

const WEIGHT_AND_BIAS: [&str; 2] = ["weight", "bias"];

pub fn channel_axis(shape: Shape) -> usize {
    if let Shape::Sequence { .. } = shape { 2 } else { 1 }
}

/// Applies a `layer` that takes the channels first, as a sequence does not have them.
fn channels_first(layer: impl Fn(&str) -> String, x: &str, shape: Shape) -> String {
    if let Shape::Sequence { .. } = shape { format!("{}.mT", layer(&format!("{x}.mT"))) } else { layer(x) }
}

/// Returns the expression for the node `index`.
pub fn expression(operands: &Expressions, index: usize, module: &mut TorchModule) -> String {
    let (graph, node) = (operands.graph, &operands.graph.nodes[index]);
    let (inputs, before) =
        (Vec::from_iter(node.inputs.iter().map(|&own| operands.tensor(own))), &graph.nodes[node.inputs[0]]);
    let (x, shape, own) = (&*inputs[0], node.shape, &node.parameters[..]);
    let (channels, axis) = (shape.channels(), channel_axis(shape));
    let no_bias = if own.len() > 1 { "" } else { ", bias=False" };
    match &node.op {
        NodeOp::Input | NodeOp::Primitive(_) | NodeOp::AttendToCache(_) => {
            unreachable!("these are no layers of a model")
        }
        // `nn.LSTM` and `nn.GRU` project their input themselves.
        NodeOp::Dense if graph.nodes.get(index + 1).is_some_and(|next| matches!(next.op, NodeOp::Recur(_))) => x.into(),
        NodeOp::Dense | NodeOp::TransposedDense => {
            let constructor = format!("nn.Linear({}, {channels}{no_bias})", before.shape.channels());
            format!("{}({x})", module.layer("linear", constructor, own, &WEIGHT_AND_BIAS))
        }
        NodeOp::Conv(conv) => convolution(conv, x, [before, node], module),
        NodeOp::TransposedConv(Convolution { window, channels, filters, groups }) => {
            let extra = [0, 1].map(|axis| window.padding_after(axis) as isize - window.overhang(axis));
            let sizes = [window.kernel, window.stride, window.pad].map(list).join(", ");
            let rest = format!("{}, {groups}{no_bias}, dilation={}", list(extra), list(window.dilation));
            let constructor = format!("nn.ConvTranspose2d({filters}, {channels}, {sizes}, {rest})");
            format!("{}({x})", module.layer("deconv", constructor, own, &WEIGHT_AND_BIAS))
        }
        NodeOp::Embed => {
            let constructor = format!("nn.Embedding({}, {channels})", graph.parameters[own[0]].dims[0]);
            format!("{}({x}.long())", module.layer("embedding", constructor, own, &WEIGHT_AND_BIAS))
        }
        NodeOp::Recur(recurrence) => {
            let kind = if let RnnCell::Lstm = recurrence.cell { "LSTM" } else { "GRU" };
            let width = graph.nodes[before.inputs[0]].shape.channels();
            let constructor = format!("nn.{kind}({width}, {}, batch_first=True)", recurrence.width);
            let (all, names) =
                ([&before.parameters, own].concat(), ["weight_ih_l0", "bias_ih_l0", "weight_hh_l0", "bias_hh_l0"]);
            format!("{}({x})[0]", module.layer(&kind.to_lowercase(), constructor, &all, &names))
        }
        NodeOp::Attend(attention, dropout) => {
            let [lengths, mask] = graph.length_and_mask(node).map(|input| input.map(|own| operands.tensor(own)));
            let dropout = dropout.as_ref().map(|own| format!("{} * self.training", single(own.p)));
            let causal = attention.causal.then(|| boolean(true).into());
            let options = [("causal", causal), ("lengths", lengths), ("mask", mask), ("dropout", dropout)];
            let options = options.into_iter().filter_map(|(name, value)| Some(format!(", {name}={}", value?)));
            format!("self_attention({x}, heads={}{})", attention.heads, String::from_iter(options))
        }
        NodeOp::Shift if let Shape::Image { .. } = shape => {
            format!("{x} + {}[:, None, None]", module.parameter(own[0]))
        }
        NodeOp::Shift => format!("{x} + {}", module.parameter(own[0])),
        NodeOp::Prepend => format!("torch.cat([{}.expand({BATCH}, 1, -1), {x}], 1)", module.parameter(own[0])),
        NodeOp::BatchNorm { .. } | NodeOp::LayerNorm { .. } | NodeOp::GroupNorm { .. } => norm(graph, node, x, module),
        NodeOp::Pool(kind, window) => {
            let name = if let PoolKind::Max = kind { "max" } else { "avg" };
            let sizes = [window.kernel, window.stride, window.pad].map(list).join(", ");
            let ceil = (0..2).any(|axis| window.padding_after(axis) > window.pad[axis]);
            format!("F.{name}_pool2d({x}, {sizes}{})", if ceil { ", ceil_mode=True" } else { "" })
        }
        NodeOp::Mean if let Shape::Image { .. } = before.shape => format!("{x}.mean([2, 3])"),
        NodeOp::Mean => format!("{x}.mean(1)"),
        NodeOp::First => format!("{x}[:, 0]"),
        NodeOp::Repeat { .. } => match (before.shape, shape) {
            (Shape::Vector(_), Shape::Image { .. }) => {
                format!("{x}[:, :, None, None].expand({})", axes(true, &shape.dims()))
            }
            (Shape::Vector(_), _) => format!("{x}[:, None].expand({})", axes(true, &shape.dims())),
            _ => format!("F.interpolate({x}, {})", list(&shape.dims()[1..])),
        },
        NodeOp::SumNeighbours { before, after } => format!("sum_neighbours({x}, {axis}, {before}, {after})"),
        &NodeOp::Dropout(Dropout { p, whole_samples, .. }) => {
            format!("{}({x}, {}, self.training)", if whole_samples { "drop_path" } else { "F.dropout" }, single(p))
        }
        &NodeOp::Activate(activation) => activate(activation, x),
        &NodeOp::Power(Power { factor, offset, scale, exponent }) => {
            let [factor, offset, scale, exponent] = [factor, offset, scale, exponent].map(single);
            format!("{factor} * ({offset} + {scale} * {x}) ** {exponent}")
        }
        NodeOp::Softmax => format!("{x}.softmax({axis})"),
        // A `Transpose` only converts between our layout and PyTorch's.
        NodeOp::Transpose { .. } | NodeOp::View if before.tensor.dims == shape.dims() => x.into(),
        NodeOp::Transpose { .. } | NodeOp::View => format!("{x}.reshape({})", axes(true, &shape.dims())),
        NodeOp::Add => inputs.join(" + "),
        NodeOp::Multiply => inputs.join(" * "),
        &NodeOp::Scale(factor) => format!("{} * {x}", single(factor)),
        NodeOp::Concat => format!("torch.cat({}, {axis})", list(&inputs)),
    }
}

fn convolution(conv: &Convolution, x: &str, [before, node]: [&Node; 2], module: &mut TorchModule) -> String {
    let Convolution { window, channels, filters, groups } = conv;
    let first = usize::from(matches!(before.shape, Shape::Sequence { .. }));
    let is_even = (first..2).all(|axis| window.padding_after(axis) == window.pad[axis]);
    let mut constructor = format!("nn.Conv{}d({channels}, {filters}, {}", 2 - first, list(&window.kernel[first..]));
    let pad = if is_even { window.pad } else { [0; 2] };
    for (name, sizes, usual) in [("stride", window.stride, 1), ("padding", pad, 0), ("dilation", window.dilation, 1)] {
        if sizes[first..].iter().any(|&size| size != usual) {
            constructor += &format!(", {name}={}", list(&sizes[first..]));
        }
    }
    constructor += &if *groups > 1 { format!(", groups={groups}") } else { String::new() };
    constructor += if node.parameters.len() > 1 { ")" } else { ", bias=False)" };
    let layer = module.layer("conv", constructor, &node.parameters, &WEIGHT_AND_BIAS);
    let pads = list((first..2).rev().flat_map(|axis| [window.pad[axis], window.padding_after(axis)]));
    let apply = |x: &str| if is_even { format!("{layer}({x})") } else { format!("{layer}(F.pad({x}, {pads}))") };
    match (before.shape, node.shape) {
        (Shape::Image { .. }, Shape::Sequence { .. }) => format!("{}.flatten(2).mT", apply(x)),
        _ => channels_first(apply, x, node.shape),
    }
}

fn norm(graph: &Graph, node: &Node, x: &str, module: &mut TorchModule) -> String {
    let (shape, own) = (node.shape, &node.parameters[..]);
    let (width, is_an_image) = (graph.parameters[own[0]].elements(), matches!(shape, Shape::Image { .. }));
    match node.op {
        NodeOp::BatchNorm { eps, momentum } => {
            let (rank, [eps, momentum]) = (1 + usize::from(is_an_image), [eps, momentum].map(number));
            let constructor = format!("nn.BatchNorm{rank}d({width}, {eps}, {momentum})");
            let layer = module.layer("norm", constructor, own, &["weight", "bias", "running_mean", "running_var"]);
            let mode = if node.frozen { ".eval()" } else { "" };
            channels_first(|x| format!("{layer}{mode}({x})"), x, shape)
        }
        NodeOp::GroupNorm { groups, eps } => {
            let layer = module.layer(
                "norm",
                format!("nn.GroupNorm({groups}, {width}, {})", number(eps)),
                own,
                &WEIGHT_AND_BIAS,
            );
            channels_first(|x| format!("{layer}({x})"), x, shape)
        }
        NodeOp::LayerNorm { eps, centered } => {
            let constructor = format!("nn.{}Norm({width}, {})", if centered { "Layer" } else { "RMS" }, number(eps));
            let layer = module.layer("norm", constructor, own, &WEIGHT_AND_BIAS);
            if is_an_image { format!("{layer}({x}.movedim(1, -1)).movedim(-1, 1)") } else { format!("{layer}({x})") }
        }
        _ => unreachable!("it is a norm"),
    }
}
