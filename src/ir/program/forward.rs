//! Lowers each operation of the graph to the instructions of its forward pass.

use super::builder::{ProgramBuilder, SavedValues};
use super::running_statistics::running_statistics;
use super::{AttentionCall, CpuOp, Dense, Exchange, Instruction, Op, StateRole, ValueId, ValueSize};
use crate::ir::model::{CpuShortcut, Dropout, Fed, Graph, Node, NodeOp, Primitive};
use crate::ir::scalar::Binary;
use crate::spec::{Activation, Attention, PoolKind};

/// For each node, whether it applies the ReLU that is its only reader. That ReLU then has nothing left to do.
fn fused_relus(graph: &Graph, readers: &[usize]) -> Vec<bool> {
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
        let (graph, mut readers) = (self.graph, self.graph.readers());
        results.iter().for_each(|&result| readers[result] += 1);
        let fused = fused_relus(graph, &readers);
        if self.has_cpu_kernels() {
            // A head that is left out takes its input as it is written.
            left_out.iter().for_each(|&head| readers[graph.nodes[head].inputs[0]] += 1);
            self.shortcuts = graph.cpu_shortcuts(&readers, self.program.batch);
        }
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
                _ => saved.output = Some(self.node(index, fused[index], &mut saved.extras)),
            }
            self.saved.push(saved);
        }
        self.leave();
    }

    /// The inputs of a node that this program computes.
    pub fn inputs_of<'n>(&self, node: &'n Node) -> &'n [usize] {
        match node.op {
            NodeOp::Primitive(Primitive::IfTraining) => &node.inputs[usize::from(!self.training)..][..1],
            _ => &node.inputs,
        }
    }

    pub fn attention_call(&self, node: &Node, attention: Attention, dropout: &Option<Dropout>) -> AttentionCall {
        let [has_lengths, has_mask] = self.graph.length_and_mask(node).map(|input| input.is_some());
        AttentionCall { attention, dropout: dropout.clone().filter(|_| self.training), has_lengths, has_mask }
    }

    /// Emits a node of a built-in layer, and returns its result. What else the gradient needs goes to `extras`.
    fn node(&mut self, index: usize, relu: bool, extras: &mut Vec<ValueId>) -> ValueId {
        let node = &self.graph.nodes[index];
        let reads: Vec<_> =
            node.inputs.iter().map(|&input| self.realized(input)).chain(Self::parameters(node)).collect();
        match node.op {
            NodeOp::Input => self.value(ValueSize::PerSample(node.shape.elements())),
            _ if self.shortcuts[index] == Some(CpuShortcut::GivesTable) => reads[1],
            _ if self.shortcuts[index] == Some(CpuShortcut::ProjectsTable) => {
                self.project_table(index, relu, &reads, extras)
            }
            NodeOp::Activate(activation) => self.activate(activation, reads[0]),
            NodeOp::Add => self.combine(Binary::Add, reads[0], reads[1]),
            NodeOp::Multiply => self.combine(Binary::Multiply, reads[0], reads[1]),
            NodeOp::Scale(factor) => self.scale(reads[0], factor),
            NodeOp::Shift => self.add_row(reads[0], reads[1]),
            NodeOp::Repeat { times, width } => self.spread(reads[0], times, width, 1.0),
            NodeOp::Transpose { rows, columns } => self.transpose(reads[0], rows, columns),
            NodeOp::Concat => self.join_columns(&reads, node.shape.positions()),
            NodeOp::Prepend => self.join_columns(&[reads[1], reads[0]], 1),
            NodeOp::First => self.columns(reads[0], 1, 0..node.shape.elements()),
            NodeOp::Dropout(ref dropout) => {
                let elements = node.shape.elements();
                let drawn = self.value(ValueSize::PerSample(if dropout.whole_samples { 1 } else { elements }));
                self.emit(Op::Mask(dropout.clone()), &reads, &[drawn]);
                extras.push(if dropout.whole_samples { self.spread(drawn, elements, 1, 1.0) } else { drawn });
                self.combine(Binary::Multiply, reads[0], extras[0])
            }
            _ => self.tuned_operation(index, relu, reads, extras),
        }
    }

    /// Emits a dense layer whose first operand is an embedding's whole table. The ids and the projected table are its `extras`.
    fn project_table(&mut self, index: usize, relu: bool, reads: &[ValueId], extras: &mut Vec<ValueId>) -> ValueId {
        let (node, embedding) = (&self.graph.nodes[index], &self.graph.nodes[self.graph.nodes[index].inputs[0]]);
        let dense = Dense::between(embedding.shape, node.shape);
        let projected = self.value(ValueSize::Fixed(self.graph.table_rows(node).saturating_mul(dense.outputs)));
        self.emit(Op::Dense { dense, relu }, reads, &[projected]);
        self.count_flops(index, 1);
        extras.extend([self.output(embedding.inputs[0]), projected]);
        let y = self.value(ValueSize::PerSample(node.shape.elements()));
        self.emit(Op::Gather, extras, &[y]);
        y
    }

    fn tuned_operation(
        &mut self,
        index: usize,
        relu: bool,
        mut reads: Vec<ValueId>,
        extras: &mut Vec<ValueId>,
    ) -> ValueId {
        let node = &self.graph.nodes[index];
        let (from, to) = (self.graph.nodes[node.inputs[0]].shape, node.shape);
        let mut writes = vec![self.value(ValueSize::PerSample(to.elements()))];
        let mut extra = |this: &mut Self, size: ValueSize| *extras.push_mut(this.value(size));

        let op = match &node.op {
            NodeOp::Dense => Op::Dense { dense: Dense::between(from, to), relu },
            NodeOp::TransposedDense => Op::DenseInputGradient(Dense::between(to, from)),
            &NodeOp::TransposedConv(conv) => Op::ConvInputGradient(conv),
            NodeOp::Embed => Op::Gather,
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
                Op::GlobalPool { positions, width: to.channels(), factor: 1.0 / positions as f32 }
            }
            &NodeOp::SumNeighbours { before, after } => Op::SumNeighbours { width: to.channels(), before, after },
            &NodeOp::Power(power) => Op::Power(power),
            &NodeOp::BatchNorm { eps, .. } if !self.training || node.frozen => Op::FixedBatchNorm { eps, relu },
            &NodeOp::BatchNorm { eps, momentum } if self.splits_batch_norm(index) => {
                let (size, running) = (ValueSize::Fixed(to.channels()), reads.split_off(3));
                let pooled = [(); 2].map(|()| extra(self, size));
                if self.shares_the_batch() {
                    let own = [(); 2].map(|()| self.value(size));
                    self.emit(Op::Moments, &reads[..1], &own);
                    let exchange = Exchange::Moments { momentum, positions: to.positions() };
                    self.emit(Op::Exchange(exchange), &own, &[&pooled[..], &running].concat());
                } else {
                    self.emit(Op::Moments, &reads[..1], &pooled);
                    let update = running_statistics(pooled, &running, to, momentum);
                    self.program.instructions.push(Instruction::of_loops(vec![update], self.layer, self.pass));
                }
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
            &NodeOp::LayerNorm { eps, .. } => {
                writes.push(extra(self, ValueSize::PerSample(2 * to.positions())));
                Op::LayerNorm { eps }
            }
            &NodeOp::AttendToCache(attention) => {
                let dims = Some(vec![attention.tokens, 2 * attention.width]);
                writes.push(self.persistent(StateRole { dims, ..StateRole::new(0, ":cache") }));
                Op::OnCpu(CpuOp::AttendToCache(attention))
            }
            NodeOp::Attend(attention, dropout) => {
                writes.push(extra(self, ValueSize::PerSample(attention.heads * attention.tokens)));
                Op::Attend(self.attention_call(node, *attention, dropout))
            }
            NodeOp::Softmax => Op::Softmax { width: to.channels() },
            other => unreachable!("{other:?} is lowered to loops"),
        };
        self.emit(op, &reads, &writes);
        self.count_flops(index, 1);
        writes[0]
    }
}
