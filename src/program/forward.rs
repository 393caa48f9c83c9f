//! The forward pass of each operation.

use super::compiler::{Compiler, Kept};
use super::{Dense, Exchange, Op, Size, ValueId};
use crate::graph::{self, Graph};
use crate::spec::{Activation, PoolKind};

/// For each node, whether it applies the ReLU that is its only reader. That ReLU then has nothing left to do.
fn fused_relus(graph: &Graph) -> Vec<bool> {
    let readers = graph.readers();
    let mut fused = vec![false; graph.nodes.len()];
    for relu in graph.nodes.iter().filter(|node| matches!(node.op, graph::Op::Activate(Activation::Relu))) {
        let source = relu.inputs[0];
        let can_fuse =
            matches!(graph.nodes[source].op, graph::Op::Dense | graph::Op::Conv(_) | graph::Op::BatchNorm { .. });
        fused[source] = can_fuse && readers[source] == 1;
    }
    fused
}

impl Compiler<'_> {
    /// Returns the graph's outputs.
    pub fn forward(&mut self) -> Vec<ValueId> {
        let fused = fused_relus(self.graph);
        for (index, node) in self.graph.nodes.iter().enumerate() {
            self.layer = Some(node.layer);
            let passes_on = match node.op {
                graph::Op::View => true,
                graph::Op::Dropout(_) => !self.training,
                graph::Op::Activate(_) => fused[node.inputs[0]],
                _ => false,
            };
            self.kept[index] = if passes_on {
                Kept { output: Some(self.output(node.inputs[0])), extras: Vec::new() }
            } else {
                let y = self.value(Size::PerSample(node.shape.elements()));
                Kept { output: Some(y), extras: self.node(index, fused[index], y) }
            };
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
        let mut extra = |this: &mut Self, size: Size| {
            extras.push(this.value(size));
            extras[extras.len() - 1]
        };

        let op = match &node.op {
            graph::Op::Input | graph::Op::View => unreachable!("these compute nothing"),
            graph::Op::Dense => Op::Dense { dense: Dense::between(from, to), relu },
            graph::Op::TransposedDense => Op::DenseInputGradient(Dense::between(to, from)),
            &graph::Op::TransposedConv(conv) => Op::ConvInputGradient(conv),
            graph::Op::Embed => Op::Embed,
            &graph::Op::Recur(recurrence) => {
                writes.push(extra(self, Size::PerSample(recurrence.tokens * recurrence.kept_width())));
                Op::Recur(recurrence)
            }
            &graph::Op::Conv(conv) => Op::Conv { conv, relu },
            &graph::Op::Pool(PoolKind::Max, window) => {
                writes.push(extra(self, Size::PerSample(to.elements())));
                Op::MaxPool { window, channels: to.channels() }
            }
            &graph::Op::Pool(PoolKind::Average, window) => Op::AveragePool { window, channels: to.channels() },
            graph::Op::Mean => Op::SumPositions {
                positions: from.positions(),
                width: to.channels(),
                factor: 1.0 / from.positions() as f32,
            },
            &graph::Op::Repeat { times, width } => Op::Spread { positions: times, width, factor: 1.0 },
            graph::Op::First => Op::Columns { positions: 1, first: 0 },
            graph::Op::Prepend => {
                let tokens = self.value(Size::PerSample(to.channels()));
                self.emit(Op::Tile, &reads[1..], &[tokens]);
                reads = vec![tokens, reads[0]];
                Op::Concat { positions: 1 }
            }
            &graph::Op::SumNeighbours { before, after } => Op::SumNeighbours { width: to.channels(), before, after },
            &graph::Op::Power(power) => Op::Power(power),
            &graph::Op::BatchNorm { eps, .. } if !self.training || node.frozen => Op::FixedBatchNorm { eps, relu },
            &graph::Op::BatchNorm { eps, momentum } if self.shares_the_batch() => {
                let (size, running) = (Size::Fixed(to.channels()), reads.split_off(3));
                let (own, pooled) = ([(); 2].map(|()| self.value(size)), [(); 2].map(|()| extra(self, size)));
                self.emit(Op::Moments, &reads[..1], &own);
                let exchange = Exchange::Moments { momentum, positions: to.positions() };
                self.emit(Op::Exchange(exchange), &own, &[&pooled[..], &running].concat());
                reads.extend(pooled);
                Op::FixedBatchNorm { eps, relu }
            }
            &graph::Op::BatchNorm { eps, momentum } => {
                writes.push(extra(self, Size::Fixed(2 * to.channels())));
                writes.extend(reads.split_off(3));
                Op::BatchNorm { eps, momentum, relu }
            }
            &graph::Op::GroupNorm { groups, eps } => {
                writes.push(extra(self, Size::PerSample(2 * to.channels())));
                Op::GroupNorm { groups, eps }
            }
            &graph::Op::LayerNorm { eps, centered } => {
                writes.push(extra(self, Size::PerSample(2 * to.positions())));
                Op::LayerNorm { eps, centered }
            }
            graph::Op::Attend(attention, dropout) => {
                writes.push(extra(self, Size::PerSample(attention.scores())));
                if let Some(dropout) = dropout.as_ref().filter(|_| self.training) {
                    let mask = extra(self, Size::PerSample(attention.scores()));
                    self.emit(Op::Mask(dropout.clone()), &reads, &[mask]);
                    reads.push(mask);
                }
                Op::Attend(*attention)
            }
            graph::Op::Dropout(dropout) => {
                let mask = extra(self, Size::PerSample(to.elements()));
                let drawn = if dropout.whole_samples { self.value(Size::PerSample(1)) } else { mask };
                self.emit(Op::Mask(dropout.clone()), &reads, &[drawn]);
                if dropout.whole_samples {
                    self.emit(Op::Spread { positions: to.elements(), width: 1, factor: 1.0 }, &[drawn], &[mask]);
                }
                reads.push(mask);
                Op::Multiply
            }
            graph::Op::Shift => Op::AddRow,
            &graph::Op::Activate(activation) => Op::Activate(activation),
            graph::Op::Softmax => Op::Softmax { width: to.channels() },
            &graph::Op::Transpose { rows, columns } => Op::Transpose { rows, columns },
            graph::Op::Add => Op::Add,
            graph::Op::Multiply => Op::Multiply,
            &graph::Op::Scale(factor) => Op::Scale(factor),
            graph::Op::Concat => Op::Concat { positions: to.positions() },
        };
        self.emit(op, &reads, &writes);
        self.charge(index, 1);
        extras
    }
}
