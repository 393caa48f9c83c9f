//! What a step needs to know about a graph's tensor code: its hash, and which of its nodes must be computed.

use std::borrow::Cow;

use super::{Graph, NodeOp, Primitive, ScoreNode, StepVariable, TrialCode, UpdateRule};
use crate::spec::Digest;

impl TrialCode {
    pub fn loss(&self, output: usize) -> Option<ScoreNode> {
        self.losses.get(output).copied().flatten()
    }

    pub fn loss_nodes(&self) -> impl Iterator<Item = usize> + Clone {
        self.losses.iter().flatten().map(|loss| loss.node)
    }

    /// The nodes of the losses, and then those of the metrics.
    pub fn score_nodes(&self) -> impl Iterator<Item = usize> {
        self.loss_nodes().chain(self.metrics.iter().map(|(_, metric)| metric.node))
    }

    pub fn update(&self, parameter: usize) -> Option<&UpdateRule> {
        self.updates.get(parameter)?.as_deref()
    }

    /// Hashes what decides a training's weights. Metrics do not.
    pub fn digest(&self) -> Option<Digest> {
        let losses = Vec::from_iter(self.losses.iter().map(|loss| loss.map(|loss| loss.digest)));
        let rules = self.updates.iter().map(|rule| rule.as_ref().map(|rule| (rule.graph.digest, &rule.states)));
        let rules = Vec::from_iter(rules);
        (!losses.is_empty() || !rules.is_empty()).then(|| Digest::of(&(losses, rules)))
    }
}

impl Graph {
    pub fn has_primitives(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, NodeOp::Primitive(_)))
    }

    /// Returns the graph that a training computes. Metrics are no part of a trial's id, so what they read may not change that.
    pub fn without_metrics(&self) -> Cow<'_, Self> {
        if self.code.metrics.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut is_kept = Vec::from_iter((0..self.nodes.len()).map(|node| node < self.model_nodes));
        self.code.loss_nodes().for_each(|loss| is_kept[loss] = true);
        let mut graph = self.clone();
        for (index, node) in graph.nodes.iter_mut().enumerate().rev() {
            if is_kept[index] {
                let lengths = node.tensor.lengths.iter().flatten().map(|wire| &wire.0);
                node.inputs.iter().chain(lengths).for_each(|&read| is_kept[read] = true);
            } else {
                // The others keep their numbers if this one stays, as a number that nothing reads.
                (node.op, node.inputs) = (NodeOp::Primitive(Primitive::Number(0.0)), Vec::new());
            }
        }
        let len = is_kept.iter().rposition(|&is_kept| is_kept).map_or(0, |last| last + 1);
        graph.nodes.truncate(len);
        graph.layers.iter_mut().for_each(|layer| layer.nodes = layer.nodes.start.min(len)..layer.nodes.end.min(len));
        graph.code.metrics.clear();
        Cow::Owned(graph)
    }

    /// For each node, whether a step needs it for the `results`.
    pub fn needed_for(&self, results: impl IntoIterator<Item = usize>, training: bool) -> Vec<bool> {
        let mut is_needed = vec![false; self.nodes.len()];
        results.into_iter().for_each(|node| is_needed[node] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            is_needed[index] |= training && matches!(node.op, NodeOp::Primitive(Primitive::Track(_)));
            let inputs = match node.op {
                _ if !is_needed[index] => continue,
                NodeOp::Primitive(Primitive::IfTraining) => &node.inputs[usize::from(!training)..][..1],
                _ => &node.inputs,
            };
            inputs.iter().for_each(|&input| is_needed[input] = true);
        }
        is_needed
    }

    /// Whether, outside training, one of the `results` depends on which other samples are in the batch.
    pub fn reads_the_batch(&self, results: impl IntoIterator<Item = usize>) -> bool {
        let reads = |op: &NodeOp| {
            use {Primitive::*, StepVariable::*};
            matches!(op, NodeOp::Primitive(WholeBatch | Variable(SampleIndex | BatchSize)))
        };
        self.nodes.iter().zip(self.needed_for(results, false)).any(|(node, is_needed)| is_needed && reads(&node.op))
    }
}
