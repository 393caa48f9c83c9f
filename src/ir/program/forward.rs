//! Lowers each operation of the graph to the instructions of its forward pass.

use super::builder::{ProgramBuilder, SavedValues};
use super::{AttentionCall, Dense, Exchange, Fusion, Op, StateRole, ValueId, ValueSize};
use crate::ir::model::{Fed, Graph, Node, NodeOp, Primitive};
use crate::spec::{Activation, Attention, PoolKind};

/// For each node, whether it applies the ReLU that is its only reader. That ReLU then has nothing left to do.
fn fused_relus(graph: &Graph, results: &[usize]) -> Vec<bool> {
    let mut readers = graph.readers();
    results.iter().for_each(|&result| readers[result] += 1);
    let mut fused = vec![false; graph.nodes.len()];
    for relu in graph.nodes.iter().filter(|node| matches!(node.op, NodeOp::Activate(Activation::Relu))) {
        let source = relu.inputs[0];
        let can_fuse = matches!(graph.nodes[source].op, NodeOp::Dense | NodeOp::Conv(_) | NodeOp::BatchNorm { .. });
        fused[source] = can_fuse && readers[source] == 1;
    }
    fused
}

impl ProgramBuilder<'_> {
    /// Emits the forward pass, as far as the nodes that are the `results` need it. The nodes that are
    /// `left_out` are emitted elsewhere.
    pub fn forward(&mut self, results: &[usize], left_out: &[usize]) {
        let (graph, fused) = (self.graph, fused_relus(self.graph, results));
        let mut is_needed = graph.needed_for(results.iter().copied(), self.training);
        if self.packs {
            let needed = graph.nodes.iter().zip(&is_needed).filter(|(_, is_needed)| **is_needed);
            let lengths = Vec::from_iter(needed.filter_map(|(node, _)| node.padded_rows()));
            is_needed = graph.needed_for(results.iter().copied().chain(lengths), self.training);
        }
        // A batch-norm that nothing reads still keeps its statistics, which are among the stored weights.
        let runs_all = self.training && !graph.has_primitives();
        for (index, node) in graph.nodes.iter().enumerate() {
            self.enter(node);
            let mut saved = SavedValues::default();
            match &node.op {
                _ if (index > 0 && !is_needed[index] && !runs_all) || left_out.contains(&index) => {}
                NodeOp::Primitive(Primitive::Fed(Fed::View(_))) if self.is_inference => saved.view = Some(self.view(0)),
                NodeOp::Primitive(primitive) => {
                    let inputs = Vec::from_iter(self.inputs_of(node).iter().map(|&input| self.view(input)));
                    saved.view = Some(self.primitive(node, primitive, &Vec::from_iter(&inputs)));
                }
                NodeOp::View => saved.output = Some(self.realized(node.inputs[0])),
                NodeOp::Dropout(_) if !self.training => saved.output = Some(self.realized(node.inputs[0])),
                NodeOp::Activate(_) if fused[node.inputs[0]] => saved.output = Some(self.output(node.inputs[0])),
                _ => {
                    let y = self.value(ValueSize::PerSample(node.shape.elements()));
                    (saved.output, saved.extras) = (Some(y), self.node(index, fused[index], y));
                }
            }
            self.saved.push(saved);
        }
        self.rows = None;
    }

    /// The inputs of a node that this program computes.
    pub fn inputs_of<'n>(&self, node: &'n Node) -> &'n [usize] {
        match node.op {
            NodeOp::Primitive(Primitive::IfTraining) => &node.inputs[usize::from(!self.training)..][..1],
            _ => &node.inputs,
        }
    }

    pub fn attention_call(&self, node: &Node, attention: Attention) -> AttentionCall {
        let [has_lengths, has_mask] = self.graph.length_and_mask(node).map(|input| input.is_some());
        AttentionCall { attention, has_lengths, has_mask }
    }

    /// Emits what writes `y`, and returns what else the gradient needs.
    fn node(&mut self, index: usize, relu: bool, y: ValueId) -> Vec<ValueId> {
        let node = &self.graph.nodes[index];
        let Some(&input) = node.inputs.first() else { return Vec::new() };
        let (from, to) = (self.graph.nodes[input].shape, node.shape);
        let mut reads: Vec<_> =
            node.inputs.iter().map(|&input| self.realized(input)).chain(Self::parameters(node)).collect();
        let (mut writes, mut extras) = (vec![y], Vec::new());
        let mut extra = |this: &mut Self, size: ValueSize| {
            extras.push(this.value(size));
            extras[extras.len() - 1]
        };

        let op = match &node.op {
            NodeOp::Input | NodeOp::View | NodeOp::Primitive(_) => unreachable!("these have no tuned instruction"),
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
            NodeOp::Attend(attention, dropout) if self.fusion == Fusion::EpiloguesAndUpdates => {
                Op::AttendInBlocks(self.attention_call(node, *attention), dropout.clone().filter(|_| self.training))
            }
            &NodeOp::AttendToCache(attention) => {
                let dims = Some(vec![attention.tokens, 2 * attention.width]);
                writes.push(self.persistent(StateRole { dims, ..StateRole::new(0, ":cache") }));
                Op::AttendToCache(attention)
            }
            NodeOp::Attend(attention, dropout) => {
                writes.push(extra(self, ValueSize::PerSample(attention.scores())));
                if let Some(dropout) = dropout.as_ref().filter(|_| self.training) {
                    let mask = extra(self, ValueSize::PerSample(attention.scores()));
                    self.emit(Op::Mask(dropout.clone()), &reads[..1], &[mask]);
                    reads.push(mask);
                }
                Op::Attend(self.attention_call(node, *attention))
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
