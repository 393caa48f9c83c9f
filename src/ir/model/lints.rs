//! Lints: warnings for models that train, but not as their author can have meant.

use super::images::pytorch_order_hint;
use super::{Graph, NodeOp, Primitive};
use crate::diagnostic::{Code, Diagnostic};
use crate::ir::scalar::Unary;
use crate::spec::{Activation, Data, LoraSize, Normalize, Objective, Shape, Task};

impl Graph {
    fn warn(&self, code: Code, message: &str, layer: usize) -> Diagnostic {
        self.layers[layer].span.iter().fold(Diagnostic::warning(code, message), Diagnostic::at)
    }

    /// Warns of an output whose last layer works against its loss.
    pub fn lint_output(&self, output: usize, objective: &Objective, data: &Data) -> Option<Diagnostic> {
        let (last, end) = (self.last_computing(output), &self.nodes[self.outputs[output].node]);
        let op = match last.op {
            NodeOp::Primitive(Primitive::Unary(Unary::Activate(activation))) => &NodeOp::Activate(activation),
            ref op => op,
        };
        let range = match op {
            _ if matches!(end.op, NodeOp::Scale(_)) || objective.loss.is_code() => return None,
            NodeOp::Activate(Activation::Relu) => [0.0, f64::INFINITY],
            NodeOp::Activate(Activation::Sigmoid) | NodeOp::Softmax => [0.0, 1.0],
            NodeOp::Activate(Activation::Tanh) => [-1.0, 1.0],
            _ => return None,
        };
        let target = data.description.targets.get(objective.head.as_deref())?;
        let (message, help) = match (op, &objective.loss) {
            (NodeOp::Softmax, loss) if loss.takes_logits() => {
                ("the loss takes logits, so the softmax would be applied twice", "leave it out")
            }
            (NodeOp::Activate(Activation::Sigmoid), loss) if loss.is_bce() => {
                ("`bce` takes logits, so the sigmoid would be applied twice", "leave it out")
            }
            (NodeOp::Activate(Activation::Sigmoid | Activation::Relu), loss)
                if loss.takes_logits() && std::ptr::eq(last, end) =>
            {
                ("the loss takes logits, which must be free to fall below 0", "leave it out")
            }
            _ if objective.task == Task::Reconstruct && *data.dataset.normalize == Normalize::Standardize => (
                "this cannot give all values of the standardised input that it must reconstruct",
                "leave it out, or give the dataset `normalize = none`",
            ),
            _ if objective.task == Task::Regress && !target.may_lie_within(range) => (
                "some targets lie outside what this can give",
                "leave it out, and the targets are standardised for the model",
            ),
            _ => return None,
        };
        Some(self.warn(Code::FinalSoftmax, message, last.layer).help(help))
    }

    /// Finds a `first_token` in a model that only looks back. Another reader of the same tokens may make up for it.
    fn takes_a_lone_first_token(&self) -> Option<usize> {
        let has = |is_one: fn(&NodeOp) -> bool| self.nodes.iter().any(|node| is_one(&node.op));
        let looks_back = has(|op| matches!(op, NodeOp::Recur(_) | NodeOp::Attend(..)))
            && !has(|op| matches!(op, NodeOp::Attend(attention, _) if !attention.causal));
        let node = self.nodes.iter().position(|node| matches!(node.op, NodeOp::First))?;
        let (tokens, has_tokens) = (self.nodes[node].inputs[0], !matches!(self.input(), Shape::Image { .. }));
        (looks_back && has_tokens && self.readers()[tokens] == 1 && self.reads_the_future(tokens).is_none())
            .then_some(node)
    }

    /// A model that `tags` its tokens may read those after each.
    pub fn lints(&self, tags: bool) -> Vec<Diagnostic> {
        let layer_of = |node: usize| &self.layers[self.nodes[node].layer];
        let warn = |code, message: &str, node: usize| self.warn(code, message, self.nodes[node].layer);
        let mut lints = Vec::new();
        let losses = self.code.loss_nodes();
        let results = self.outputs.iter().map(|output| output.node).chain(losses);
        let needed = [true, false].map(|training| self.needed_for(results.clone(), training));
        let is_unused = |&node: &usize| {
            let counts = !matches!(&self.nodes[node].op, NodeOp::Primitive(op) if !matches!(op, Primitive::Weight));
            counts && !needed[0][node] && !needed[1][node] && layer_of(node).span.is_some()
        };
        if let Some(unused) = (1..self.model_nodes).find(is_unused) {
            let warning = warn(Code::UnusedLayer, "nothing uses what this layer gives", unused);
            lints.push(
                warning.help("a name given with `as` replaces what comes in; to keep both, write `(identity + name)`"),
            );
        }

        let is_dense = |node: usize| {
            let is_an_adapter = || LoraSize::is_a_matrix(&self.parameters[self.nodes[node].parameters[0]].name);
            layer_of(node).name == "dense" && matches!(self.nodes[node].op, NodeOp::Dense) && !is_an_adapter()
        };
        if let Some(second) = (1..self.nodes.len()).find(|&node| is_dense(node) && is_dense(self.nodes[node].inputs[0]))
        {
            let warning =
                warn(Code::LinearPair, "two dense layers with nothing between them can do no more than one", second);
            lints.push(warning.help("put an activation, such as `relu`, before this one"));
        }

        for node in (1..self.nodes.len()).filter(|&node| layer_of(node).name == "conv") {
            let NodeOp::Conv(conv) = &self.nodes[node].op else { continue };
            let (kernel, stride) = (conv.window.kernel, conv.window.stride);
            if let Some(help) = pytorch_order_hint(conv.channels, conv.filters, kernel, stride) {
                let message = "these arguments read like those of PyTorch's `Conv2d(in, out, kernel)`";
                lints.push(warn(Code::ArgumentOrder, message, node).help(help));
            }
        }

        if let Some(node) = self.takes_a_lone_first_token() {
            let message = "no layer before this lets the first token see the others, so they are lost here";
            lints.push(warn(Code::FirstTokenOnly, message, node).help("use `last_token` or `mean_tokens`"));
        }

        // Under a loss of the user's own, a sequence may be anything, unless it has a score for each word.
        let continues_text = |&output: &usize| match (self.input(), self.output_shape(output)) {
            (Shape::Tokens { vocabulary, .. }, Shape::Sequence { width, .. }) => {
                self.code.loss(output).is_none() || width == vocabulary
            }
            _ => false,
        };
        let scores_words = |&node: &usize| match (self.input(), &self.nodes[node].tensor.dims[..]) {
            (Shape::Tokens { count, vocabulary }, dims) => dims == [count, vocabulary],
            _ => false,
        };
        let predictions = (0..self.outputs.len()).filter(continues_text).map(|output| self.outputs[output].node);
        let mut sequences = predictions.chain(self.learned_inputs_of_losses().into_iter().filter(scores_words));
        if !tags && let Some(node) = sequences.find_map(|node| self.reads_the_future(node)) {
            let message = "this layer lets each token see the next, which is what it must predict";
            let warning = warn(Code::SeesTheFuture, message, node);
            lints.push(warning.into_error().help(match &*layer_of(node).name {
                "batch_norm" => "in training its statistics are of all tokens; use `layer_norm`",
                _ => "use `attention(heads, causal = true)`, `lstm` or `gru`",
            }));
        }
        lints
    }
}
