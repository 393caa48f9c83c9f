//! Rewrites a language model to take one token at a time, with a cache of keys and values, however it is written.
//!
//! Each tensor that depends on the text has one axis of tokens. That axis gets one entry, and what is broadcast along it
//! is looked up by the token's position. This works if causal attention is all that looks along that axis.

use super::tensors::surviving_axis;
use super::{Fed, Graph, GraphBuilder, Node, NodeOp, Output, Primitive, TensorType, Varies, Wire};
use crate::ir::scalar::Binary;
use crate::spec::Shape;

/// What a node is to the tokens.
#[derive(Clone, Copy, PartialEq)]
enum TokenAxis {
    Unused,
    /// It does not depend on the text.
    None,
    At(usize),
}

impl Graph {
    /// Finds the axis of tokens of each node that an `output` needs, unless some node mixes them in another way.
    fn token_axes(&self, output: usize, training: bool) -> Option<Vec<TokenAxis>> {
        let (Shape::Tokens { count: tokens @ 2.., .. }, mut axes) = (self.input(), vec![TokenAxis::At(0)]) else {
            return None;
        };
        for (node, is_needed) in self.nodes.iter().zip(self.needed_for([output], training)).skip(1) {
            // No token that has come so far is padding, so there is no need to find that.
            if axes.len() + 1 < self.layers[0].nodes.end {
                axes.push(if self.input_length() == Some(axes.len()) { TokenAxis::None } else { TokenAxis::Unused });
                continue;
            }
            let inputs = match node.op {
                NodeOp::Attend(..) if node.inputs.get(1).copied() == self.input_length() && node.inputs.len() <= 2 => {
                    &node.inputs[..1]
                }
                NodeOp::Primitive(Primitive::IfTraining) => &node.inputs[usize::from(!training)..][..1],
                _ => &node.inputs,
            };
            let moving = Vec::from_iter(inputs.iter().enumerate().filter_map(|(position, &input)| match axes[input] {
                TokenAxis::At(axis) => Some((position, &self.nodes[input].tensor.dims[..], axis)),
                _ => None,
            }));
            axes.push(match &node.op {
                _ if !is_needed => TokenAxis::Unused,
                _ if node.tensor.spans_the_batch() => return None,
                // The draws of dropout tell nothing of the text.
                NodeOp::Primitive(_) if moving.is_empty() && (training || node.tensor.varies != Varies::BySample) => {
                    TokenAxis::None
                }
                NodeOp::Primitive(primitive) if !moving.is_empty() => {
                    let mut all =
                        moving.iter().map(|&own| axis_after(primitive, own, node, inputs.len() == moving.len()));
                    let first = all.next()??;
                    TokenAxis::At(all.all(|other| other == Some(first)).then_some(first)?)
                }
                op => {
                    let has_rows = matches!(node.shape, Shape::Sequence { tokens: own, .. } if own == tokens);
                    let are_rows = moving.iter().all(|&(_, dims, axis)| axis == 0 && dims.len() <= 2);
                    let is_fine = has_rows && are_rows && moving.len() == inputs.len() && looks_only_back(op);
                    is_fine.then_some(TokenAxis::At(0))?
                }
            });
        }
        Some(axes).filter(|axes| axes[output] == TokenAxis::At(0))
    }

    /// Whether it is plain from the operations alone that no row of the `output` reads a later token.
    pub(super) fn is_plainly_causal(&self, output: usize) -> bool {
        [true, false].into_iter().all(|training| self.token_axes(output, training).is_some())
    }

    /// Returns a graph with the same parameters, whose samples are consecutive tokens of one text.
    pub fn token_by_token(&self) -> Option<Graph> {
        let (output, tokens) = (self.outputs[0].node, self.input().positions());
        let axes = self.token_axes(output, false)?;
        let (mut builder, first) =
            GraphBuilder::start(Shape::Tokens { count: 1, vocabulary: self.input().vocabulary()? }, None);
        builder.parameters = self.parameters.clone();
        let position = builder.fed(Fed::Position, TensorType::ids(vec![1], tokens, Varies::BySample));
        let mut wires = vec![first; self.nodes.len()];
        for (index, node) in
            self.nodes.iter().enumerate().skip(1).filter(|&(index, _)| axes[index] != TokenAxis::Unused)
        {
            if self.input_length() == Some(index) {
                wires[index] = builder.int(tokens as i64);
                continue;
            }
            let mut inputs = Vec::from_iter(node.inputs.iter().map(|&input| wires[input]));
            let (mut op, mut tensor, mut shape) = (node.op.clone(), node.tensor.clone(), node.shape);
            if let TokenAxis::At(axis) = axes[index] {
                let is_elementwise = matches!(op, NodeOp::Primitive(Primitive::Binary(_) | Primitive::Where));
                for (wire, &input) in inputs.iter_mut().zip(&node.inputs).filter(|_| is_elementwise) {
                    let own = (axis + builder.dims(*wire).len()).checked_sub(tensor.dims.len());
                    if let Some(own) = own.filter(|&own| axes[input] == TokenAxis::None && builder.dims(*wire)[own] > 1)
                    {
                        *wire = builder.take(*wire, own, position);
                    }
                }
                tensor.dims[axis] = 1;
                tensor.lengths.fill(None);
                shape = tensor.shape();
            }
            match op {
                NodeOp::Attend(attention, _) => {
                    op = NodeOp::AttendToCache(attention);
                    inputs = vec![inputs[0], position];
                }
                NodeOp::Shift if self.parameters[node.parameters[0]].dims.len() > 1 => {
                    let table = builder.weight(node.parameters[0], true);
                    let row = builder.take(table, 0, position);
                    wires[index] = builder.binary(Binary::Add, inputs[0], row);
                    continue;
                }
                _ => {}
            }
            let (inputs, layer) = (inputs.iter().map(|wire| wire.0).collect(), builder.layers.len());
            builder.nodes.push(Node { op, inputs, tensor, shape, layer, ..node.clone() });
            wires[index] = Wire(builder.nodes.len() - 1);
        }
        Some(builder.finish(vec![Output { head: None, node: wires[output].0 }], Vec::new()))
    }
}

fn looks_only_back(op: &NodeOp) -> bool {
    match op {
        NodeOp::Attend(attention, _) => attention.causal,
        NodeOp::Shift => true,
        other => other.treats_tokens_apart(),
    }
}

/// Follows the `axis` of tokens of the operand at `position`, whose axes are `from`, through a primitive.
fn axis_after(
    primitive: &Primitive,
    (position, from, axis): (usize, &[usize], usize),
    node: &Node,
    all_move: bool,
) -> Option<usize> {
    let to = &node.tensor.dims;
    match primitive {
        Primitive::Unary(_) | Primitive::Binary(_) | Primitive::Where | Primitive::Expand => {
            Some(axis + to.len() - from.len())
        }
        Primitive::Detach | Primitive::IfTraining => Some(axis + to.len() - from.len()),
        Primitive::Check(_) => (all_move && from == to).then_some(axis),
        Primitive::Reduce(_, axes) => (!axes.contains(&axis)).then_some(axis),
        Primitive::Reshape => surviving_axis(from, axis, to),
        Primitive::Permute(order) => order.iter().position(|&own| own == axis),
        Primitive::Slice(slice) => (slice.axis != axis).then_some(axis),
        &Primitive::Concat(along) => (along != axis && all_move).then_some(axis),
        Primitive::Gather => (position == 1 && !all_move).then_some(axis),
        Primitive::Contract(labels) => {
            let label = labels[position][axis];
            let is_own = all_move || !labels[1 - position].contains(&label);
            labels[2].iter().position(|&own| own == label).filter(|_| is_own)
        }
        _ => None,
    }
}
