//! Lowers each operation of the graph to the instructions of its forward pass.

use super::builder::{ProgramBuilder, SavedValues};
use super::{Dense, Exchange, Op, ValueId, ValueSize};
use crate::ir::model::{Graph, NodeOp};
use crate::spec::{Activation, PoolKind};

/// For each node, whether it applies the ReLU that is its only reader. That ReLU then has nothing left to do.
fn fused_relus(graph: &Graph) -> Vec<bool> {
    let readers = graph.readers();
    let mut fused = vec![false; graph.nodes.len()];
    for relu in graph.nodes.iter().filter(|node| matches!(node.op, NodeOp::Activate(Activation::Relu))) {
        let source = relu.inputs[0];
        let can_fuse = matches!(graph.nodes[source].op, NodeOp::Dense | NodeOp::Conv(_) | NodeOp::BatchNorm { .. });
        fused[source] = can_fuse && readers[source] == 1;
    }
    fused
}

impl ProgramBuilder<'_> {
    /// Emits the forward pass, and returns the graph's outputs.
    pub fn forward(&mut self) -> Vec<ValueId> {
        let fused = fused_relus(self.graph);
        for (index, node) in self.graph.nodes.iter().enumerate() {
            self.layer = Some(node.layer);
            let passes_on = match node.op {
                NodeOp::View => true,
                NodeOp::Dropout(_) => !self.training,
                NodeOp::Activate(_) => fused[node.inputs[0]],
                _ => false,
            };
            let saved = if passes_on {
                SavedValues { output: self.output(node.inputs[0]), extras: Vec::new() }
            } else {
                let y = self.value(ValueSize::PerSample(node.shape.elements()));
                SavedValues { output: y, extras: self.node(index, fused[index], y) }
            };
            self.saved.push(saved);
        }
        self.graph.outputs.iter().map(|output| self.output(output.node)).collect()
    }

    /// Emits what writes `y`, and returns what else the gradient needs.
    fn node(&mut self, index: usize, relu: bool, y: ValueId) -> Vec<ValueId> {
        let node = &self.graph.nodes[index];
        let Some(&input) = node.inputs.first() else { return Vec::new() };
        let (from, to) = (self.graph.nodes[input].shape, node.shape);
        let mut reads: Vec<_> =
            node.inputs.iter().map(|&input| self.output(input)).chain(Self::parameters(node)).collect();
        let (mut writes, mut extras) = (vec![y], Vec::new());
        let mut extra = |this: &mut Self, size: ValueSize| {
            extras.push(this.value(size));
            extras[extras.len() - 1]
        };

        let op = match &node.op {
            NodeOp::Input | NodeOp::View => unreachable!("these compute nothing"),
            NodeOp::Dense => Op::Dense { dense: Dense::between(from, to), relu },
            NodeOp::TransposedDense => Op::DenseInputGradient(Dense::between(to, from)),
            &NodeOp::TransposedConv(conv) => Op::ConvInputGradient(conv),
            NodeOp::Embed => Op::Embed,
            &NodeOp::Recur(recurrence) => {
                writes.push(extra(self, ValueSize::PerSample(recurrence.tokens * recurrence.kept_width())));
                Op::Recur(recurrence)
            }
            &NodeOp::Conv(conv) => Op::Conv { conv, relu },
            &NodeOp::Pool(PoolKind::Max, window) => {
                writes.push(extra(self, ValueSize::PerSample(to.elements())));
                Op::MaxPool { window, channels: to.channels() }
            }
            &NodeOp::Pool(PoolKind::Average, window) => Op::AveragePool { window, channels: to.channels() },
            NodeOp::Mean => {
                let positions = from.positions();
                Op::SumPositions { positions, width: to.channels(), factor: 1.0 / positions as f32 }
            }
            &NodeOp::Repeat { times, width } => Op::Spread { positions: times, width, factor: 1.0 },
            NodeOp::First => Op::Columns { positions: 1, first: 0 },
            NodeOp::Prepend => {
                let tokens = self.value(ValueSize::PerSample(to.channels()));
                self.emit(Op::Tile, &reads[1..], &[tokens]);
                reads = vec![tokens, reads[0]];
                Op::Concat { positions: 1 }
            }
            &NodeOp::SumNeighbours { before, after } => Op::SumNeighbours { width: to.channels(), before, after },
            &NodeOp::Power(power) => Op::Power(power),
            &NodeOp::BatchNorm { eps, .. } if !self.training || node.frozen => Op::FixedBatchNorm { eps, relu },
            &NodeOp::BatchNorm { eps, momentum } if self.shares_the_batch() => {
                let (size, running) = (ValueSize::Fixed(to.channels()), reads.split_off(3));
                let (own, pooled) = ([(); 2].map(|()| self.value(size)), [(); 2].map(|()| extra(self, size)));
                self.emit(Op::Moments, &reads[..1], &own);
                let exchange = Exchange::Moments { momentum, positions: to.positions() };
                self.emit(Op::Exchange(exchange), &own, &[&pooled[..], &running].concat());
                reads.extend(pooled);
                Op::FixedBatchNorm { eps, relu }
            }
            &NodeOp::BatchNorm { eps, momentum } => {
                writes.push(extra(self, ValueSize::Fixed(2 * to.channels())));
                writes.extend(reads.split_off(3));
                Op::BatchNorm { eps, momentum, relu }
            }
            &NodeOp::GroupNorm { groups, eps } => {
                writes.push(extra(self, ValueSize::PerSample(2 * to.channels())));
                Op::GroupNorm { groups, eps }
            }
            &NodeOp::LayerNorm { eps, centered } => {
                writes.push(extra(self, ValueSize::PerSample(2 * to.positions())));
                Op::LayerNorm { eps, centered }
            }
            NodeOp::Attend(attention, dropout) => {
                writes.push(extra(self, ValueSize::PerSample(attention.scores())));
                if let Some(dropout) = dropout.as_ref().filter(|_| self.training) {
                    let mask = extra(self, ValueSize::PerSample(attention.scores()));
                    self.emit(Op::Mask(dropout.clone()), &reads, &[mask]);
                    reads.push(mask);
                }
                Op::Attend(*attention)
            }
            NodeOp::Dropout(dropout) => {
                let mask = extra(self, ValueSize::PerSample(to.elements()));
                let drawn = if dropout.whole_samples { self.value(ValueSize::PerSample(1)) } else { mask };
                self.emit(Op::Mask(dropout.clone()), &reads, &[drawn]);
                if dropout.whole_samples {
                    self.emit(Op::Spread { positions: to.elements(), width: 1, factor: 1.0 }, &[drawn], &[mask]);
                }
                reads.push(mask);
                Op::Multiply
            }
            NodeOp::Shift => Op::AddRow,
            &NodeOp::Activate(activation) => Op::Activate(activation),
            NodeOp::Softmax => Op::Softmax { width: to.channels() },
            &NodeOp::Transpose { rows, columns } => Op::Transpose { rows, columns },
            NodeOp::Add => Op::Add,
            NodeOp::Multiply => Op::Multiply,
            &NodeOp::Scale(factor) => Op::Scale(factor),
            NodeOp::Concat => Op::Concat { positions: to.positions() },
        };
        self.emit(op, &reads, &writes);
        self.count_flops(index, 1);
        extras
    }
}
