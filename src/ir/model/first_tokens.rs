//! Rewrites a model that ends in `first_token`, so that the layers after its last attention leave out the other tokens.

use std::collections::HashMap;

use super::{Graph, Node, NodeOp, TensorType, Wire};
use crate::spec::Shape;

/// Returns a node like this one, whose value is a single token.
fn of_one_token(node: &Node) -> Node {
    let width = node.shape.channels();
    let tensor = TensorType { dims: vec![width], lengths: vec![None], ..node.tensor.clone() };
    Node { shape: Shape::Vector(width), tensor, ..node.clone() }
}

impl Graph {
    /// For each node, whether only its first token is read, and can be computed without the others. The `results` are read whole.
    fn need_one_token(&self, results: &[usize]) -> Vec<bool> {
        let (mut is_read, mut is_read_whole) = (vec![false; self.nodes.len()], vec![false; self.nodes.len()]);
        let outputs = self.outputs.iter().map(|output| output.node).chain(self.code.score_nodes());
        outputs.chain(results.iter().copied()).for_each(|node| is_read_whole[node] = true);
        let has_tokens = |node: &Node| matches!(node.shape, Shape::Sequence { .. }) && node.tensor.dims.len() == 2;
        let mut need_one = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let is_like = |&input: &usize| {
                has_tokens(&self.nodes[input]) && self.nodes[input].shape.positions() == node.shape.positions()
            };
            // Dropout is keyed by the place in a sample, so the first token has the same mask with or without the others.
            let can_shrink = node.op.treats_tokens_apart() && has_tokens(node) && node.inputs.iter().all(is_like);
            need_one[index] = can_shrink && is_read[index] && !is_read_whole[index];
            for &input in &node.inputs {
                is_read[input] = true;
                is_read_whole[input] |= !need_one[index] && !matches!(node.op, NodeOp::First);
            }
        }
        need_one
    }

    /// Returns [`Self::need_one_token`], if leaving out the other tokens saves a matmul.
    pub(super) fn shrinking_nodes(&self, results: &[usize]) -> Option<Vec<bool>> {
        self.nodes.iter().find(|node| matches!(node.op, NodeOp::First))?;
        let need_one = self.need_one_token(results);
        let saves =
            self.nodes.iter().zip(&need_one).any(|(node, &shrinks)| shrinks && matches!(node.op, NodeOp::Dense));
        saves.then_some(need_one)
    }

    /// Returns the graph without the tokens that nothing reads, if that saves a matmul. It renumbers the `results` then.
    pub fn without_unread_tokens(&self, results: &mut [usize]) -> Option<Graph> {
        let need_one = self.shrinking_nodes(results)?;

        // An old node becomes the new ones from its `start` on: the first tokens that it takes, and then itself.
        let (mut nodes, mut starts, mut moved) = (Vec::<Node>::new(), Vec::new(), Vec::new());
        let mut first_tokens = HashMap::new();
        for (old, &shrinks) in self.nodes.iter().zip(&need_one) {
            starts.push(nodes.len());
            let mut node = if shrinks { of_one_token(old) } else { old.clone() };
            if matches!(old.op, NodeOp::First) && need_one[old.inputs[0]] {
                node.op = NodeOp::View;
            }
            for input in &mut node.inputs {
                *input = match shrinks && !need_one[*input] {
                    false => moved[*input],
                    true => *first_tokens.entry(*input).or_insert_with(|| {
                        let (inputs, first) = (vec![moved[*input]], of_one_token(&self.nodes[*input]));
                        nodes.push(Node {
                            op: NodeOp::First,
                            inputs,
                            parameters: Vec::new(),
                            layer: old.layer,
                            ..first
                        });
                        nodes.len() - 1
                    }),
                };
            }
            moved.push(nodes.len());
            nodes.push(node);
        }
        starts.push(nodes.len());

        let mut graph = Graph { nodes, model_nodes: starts[self.model_nodes], named: Vec::new(), ..self.clone() };
        let lengths = graph.nodes.iter_mut().flat_map(|node| node.tensor.lengths.iter_mut().flatten());
        let scores = graph.code.losses.iter_mut().flatten().chain(graph.code.metrics.iter_mut().map(|(_, own)| own));
        let outputs = graph.outputs.iter_mut().map(|output| &mut output.node);
        for node in lengths.map(|Wire(node)| node).chain(scores.map(|own| &mut own.node)).chain(outputs).chain(results)
        {
            *node = moved[*node];
        }
        for layer in &mut graph.layers {
            layer.nodes = starts[layer.nodes.start]..starts[layer.nodes.end];
        }
        Some(graph)
    }
}
