//! Warnings for models that train, but not as their author can have meant.

use super::{Graph, Op};
use crate::diagnostic::{Code, Diagnostic};
use crate::spec::Shape;

impl Graph {
    pub fn lints(&self) -> Vec<Diagnostic> {
        let layer_of = |node: usize| &self.layers[self.nodes[node].layer];
        let warn = |code, message: &str, node: usize| {
            layer_of(node).span.iter().fold(Diagnostic::warning(code, message), Diagnostic::at)
        };
        let mut lints = Vec::new();
        if let Op::Softmax = self.nodes[self.output].op {
            let warning =
                warn(Code::FinalSoftmax, "the loss takes logits, so the softmax would be applied twice", self.output);
            lints.push(warning.help("leave it out"));
        }

        let mut reaches_output = vec![false; self.nodes.len()];
        reaches_output[self.output] = true;
        for (index, node) in self.nodes.iter().enumerate().rev() {
            node.inputs.iter().for_each(|&input| reaches_output[input] |= reaches_output[index]);
        }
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

        let continues_text = matches!(self.input(), Shape::Tokens { .. }) && self.predictions() > 1;
        let looks_ahead = |&node: &usize| match self.nodes[node].op {
            Op::Attend(attention, _) => !attention.causal,
            Op::Conv(conv) => conv.window.taps() > 1,
            Op::Mean | Op::GroupNorm { .. } => true,
            _ => false,
        };
        if let Some(node) = (1..self.nodes.len()).filter(|_| continues_text).find(looks_ahead) {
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
