//! Warnings for models that train, but not as their author can have meant.

use super::{Graph, Op};
use crate::diagnostic::{Code, Diagnostic};
use crate::spec::{Activation, Loss, Normalize, Objective, Shape, Task};

impl Graph {
    fn warn(&self, code: Code, message: &str, layer: usize) -> Diagnostic {
        self.layers[layer].span.iter().fold(Diagnostic::warning(code, message), Diagnostic::at)
    }

    /// For an output whose last layer works against its loss.
    pub fn lint_output(&self, output: usize, objective: &Objective, normalize: &Normalize) -> Option<Diagnostic> {
        let last = self.last_computing(output);
        let is_scaled = matches!(self.nodes[self.outputs[output].node].op, Op::Scale(_));
        let (message, help) = match (&last.op, &objective.loss) {
            _ if is_scaled => return None,
            (Op::Softmax, Loss::CrossEntropy { .. } | Loss::Bce) => {
                ("the loss takes logits, so the softmax would be applied twice", "leave it out")
            }
            (Op::Activate(Activation::Sigmoid), Loss::Bce) => {
                ("`bce` takes logits, so the sigmoid would be applied twice", "leave it out")
            }
            (Op::Activate(Activation::Sigmoid | Activation::Relu), _)
                if objective.task == Task::Reconstruct && *normalize == Normalize::Standardize =>
            {
                (
                    "this gives nothing below 0, but the standardised input that it must reconstruct does",
                    "leave it out, or give the dataset `normalize = none`",
                )
            }
            _ => return None,
        };
        Some(self.warn(Code::FinalSoftmax, message, last.layer).help(help))
    }

    /// For each node, whether it leads to an output whose shape is `wanted`.
    fn feeding(&self, wanted: impl Fn(Shape) -> bool) -> Vec<bool> {
        let mut feeds = vec![false; self.nodes.len()];
        self.outputs.iter().for_each(|output| feeds[output.node] = wanted(self.nodes[output.node].shape));
        for (index, node) in self.nodes.iter().enumerate().rev() {
            node.inputs.iter().for_each(|&input| feeds[input] |= feeds[index]);
        }
        feeds
    }

    pub fn lints(&self) -> Vec<Diagnostic> {
        let layer_of = |node: usize| &self.layers[self.nodes[node].layer];
        let warn = |code, message: &str, node: usize| self.warn(code, message, self.nodes[node].layer);
        let mut lints = Vec::new();
        let reaches_output = self.feeding(|_| true);
        if let Some(unused) = (1..self.nodes.len()).find(|&node| !reaches_output[node] && layer_of(node).span.is_some())
        {
            let warning = warn(Code::UnusedLayer, "nothing uses what this layer gives", unused);
            lints.push(
                warning.help("a name given with `as` replaces what comes in; to keep both, write `(identity + name)`"),
            );
        }

        let is_dense = |node: usize| layer_of(node).name == "dense" && matches!(self.nodes[node].op, Op::Dense);
        if let Some(second) = (1..self.nodes.len()).find(|&node| is_dense(node) && is_dense(self.nodes[node].inputs[0]))
        {
            let warning =
                warn(Code::LinearPair, "two dense layers with nothing between them can do no more than one", second);
            lints.push(warning.help("put an activation, such as `relu`, before this one"));
        }

        let takes_ids = matches!(self.input(), Shape::Tokens { .. });
        let continues_text = self.feeding(|shape| takes_ids && shape.positions() > 1);
        let looks_ahead = |&node: &usize| match self.nodes[node].op {
            Op::Attend(attention, _) => !attention.causal,
            Op::Conv(conv) => conv.window.taps() > 1,
            Op::Mean | Op::GroupNorm { .. } => true,
            _ => false,
        };
        if let Some(node) = (1..self.nodes.len()).filter(|&node| continues_text[node]).find(looks_ahead) {
            let warning = warn(
                Code::SeesTheFuture,
                "this layer lets each token see the next, which is what it must predict",
                node,
            );
            lints.push(warning.help("use `causal = true` attention, `lstm` or `gru`"));
        }
        lints
    }
}
