//! The gradient rule of each operation. Nothing is worked out that no parameter needs.

use super::compiler::Compiler;
use super::{Dense, Op, ValueId};
use crate::graph;
use crate::record::Pass;
use crate::spec::PoolKind;

/// Told of each trainable parameter's gradient, once no instruction still to come reads that parameter.
pub type OnGradient<'a, 'g> = &'a mut dyn FnMut(&mut Compiler<'g>, usize, ValueId);

impl<'g> Compiler<'g> {
    /// From the gradient of the graph's output. Returns that of its input, if `to_the_input`.
    pub fn backward(&mut self, seed: ValueId, to_the_input: bool, on_gradient: OnGradient<'_, 'g>) -> Option<ValueId> {
        let nodes = &self.graph.nodes;
        let mut needed = vec![to_the_input];
        for node in &nodes[1..] {
            needed.push(!node.parameters.is_empty() || node.inputs.iter().any(|&input| needed[input]));
        }
        let mut gradients = vec![None; nodes.len()];
        gradients[self.graph.output] = Some(seed);
        self.pass = Pass::Backward;

        for (index, node) in nodes.iter().enumerate().skip(1).rev() {
            let Some(dy) = gradients[index].filter(|_| needed[index]) else { continue };
            self.layer = Some(node.layer);
            let mut of_parameters = Vec::new();
            for (position, &input) in
                node.inputs.iter().enumerate().filter(|&(_, &input)| needed[input] || node.op.is_norm())
            {
                let dx = self.input_gradient(index, position, dy, &mut of_parameters);
                gradients[input] = Some(match gradients[input] {
                    Some(other) => self.compute(Op::Add, &[other, dx], dx),
                    None => dx,
                });
            }
            self.parameter_gradients(index, dy, &mut of_parameters);
            for (parameter, gradient) in node.parameters.clone().zip(of_parameters) {
                on_gradient(self, parameter, gradient);
            }
        }
        gradients[0].filter(|_| to_the_input)
    }

    /// A norm gets the gradients of its parameters from the same instruction, and adds them to `of_parameters`.
    fn input_gradient(
        &mut self,
        index: usize,
        position: usize,
        dy: ValueId,
        of_parameters: &mut Vec<ValueId>,
    ) -> ValueId {
        let node = &self.graph.nodes[index];
        let input = node.inputs[position];
        let (from, to) = (self.graph.nodes[input].shape, node.shape);
        let (x, y, extras) = (self.output(input), self.output(index), self.kept[index].extras.clone());
        let parameters = Self::parameters(node);
        let channels = to.channels();

        let (op, reads) = match node.op {
            graph::Op::Input => unreachable!("it has no input"),
            graph::Op::View | graph::Op::Add | graph::Op::Position => return dy,
            graph::Op::BatchNorm { .. } | graph::Op::LayerNorm { .. } => {
                let op = if matches!(node.op, graph::Op::BatchNorm { .. }) {
                    Op::BatchNormGradient
                } else {
                    Op::LayerNormGradient
                };
                let writes = [x, parameters[0], parameters[1]].map(|value| self.like(value));
                self.emit(op, &[x, dy, parameters[0], extras[0]], &writes);
                of_parameters.extend(&writes[1..]);
                return writes[0];
            }
            graph::Op::Dense => {
                (Op::DenseInputGradient(Dense { inputs: from.channels(), outputs: channels }), vec![dy, parameters[0]])
            }
            graph::Op::Conv(conv) => (Op::ConvInputGradient(conv), vec![dy, parameters[0]]),
            graph::Op::Pool(PoolKind::Max, window) => (Op::MaxPoolGradient { window, channels }, vec![dy, extras[0]]),
            graph::Op::Pool(PoolKind::Average, window) => (Op::AveragePoolGradient { window, channels }, vec![dy]),
            graph::Op::Mean => (
                Op::Spread { positions: from.positions(), width: channels, factor: 1.0 / from.positions() as f32 },
                vec![dy],
            ),
            graph::Op::Spread => {
                (Op::SumPositions { positions: to.positions(), width: channels, factor: 1.0 }, vec![dy])
            }
            graph::Op::Attend(attention, _) => {
                (Op::AttendGradient(attention), [&[x, extras[0], dy], &extras[1..]].concat())
            }
            graph::Op::Dropout(_) => (Op::Multiply, vec![dy, extras[0]]),
            graph::Op::Activate(activation) => {
                (Op::ActivationGradient(activation), vec![if activation.gradient_reads_output() { y } else { x }, dy])
            }
            graph::Op::Softmax => (Op::SoftmaxGradient { width: channels }, vec![y, dy]),
            graph::Op::ChannelsFirst => (Op::Transpose { rows: from.channels(), columns: from.positions() }, vec![dy]),
            graph::Op::Multiply => (Op::Multiply, vec![dy, self.output(node.inputs[1 - position])]),
            graph::Op::Scale(factor) => (Op::Scale(factor), vec![dy]),
            graph::Op::Concat => {
                let first =
                    node.inputs[..position].iter().map(|&before| self.graph.nodes[before].shape.channels()).sum();
                (Op::Columns { positions: to.positions(), first }, vec![dy])
            }
        };
        let dx = self.compute(op, &reads, x);
        // Attention has two operands to differentiate in each of its products; a layer with weights has one here.
        self.charge(index, if parameters.is_empty() { 2 } else { 1 });
        dx
    }

    fn parameter_gradients(&mut self, index: usize, dy: ValueId, of_parameters: &mut Vec<ValueId>) {
        let node = &self.graph.nodes[index];
        let (from, x, parameters) =
            (self.graph.nodes[node.inputs[0]].shape, self.output(node.inputs[0]), Self::parameters(node));
        let product = match node.op {
            graph::Op::Dense => {
                Op::DenseWeightGradient(Dense { inputs: from.channels(), outputs: node.shape.channels() })
            }
            graph::Op::Conv(conv) => Op::ConvWeightGradient(conv),
            graph::Op::Position => return of_parameters.push(self.compute(Op::SumRows, &[dy], parameters[0])),
            _ => return,
        };
        of_parameters.push(self.compute(product, &[x, dy], parameters[0]));
        self.charge(index, 1);
        if let Some(&bias) = parameters.get(1) {
            of_parameters.push(self.compute(Op::SumRows, &[dy], bias));
        }
    }
}
