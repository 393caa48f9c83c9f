//! Reverse-mode autodiff: the gradient rule of each operation. It emits only what a trained parameter needs.

use super::builder::ProgramBuilder;
use super::primitives::{PartialGradient, View, channels_last, parameter_order};
use super::{CpuOp, Dense, Exchange, Op, ValueId, ValueSize};
use crate::ir::model::{CpuShortcut, Node, NodeOp, Primitive};
use crate::ir::scalar::Binary;
use crate::record::Pass;
use crate::spec::{Activation, PoolKind, Recurrence, RnnCell, Window};

/// A callback that gets a trained parameter's gradient, once no later instruction reads that parameter.
pub type OnGradient<'a, 'g> = &'a mut dyn FnMut(&mut ProgramBuilder<'g>, usize, ValueId);

/// The gradient that a node's result has from outside the graph.
pub enum Seed {
    Value(ValueId),
    View(View),
}

/// The gradients of the nodes so far: what tuned operations have given each, and what primitives have.
struct NodeGradients {
    values: Vec<Option<ValueId>>,
    views: Vec<PartialGradient>,
}

impl<'g> ProgramBuilder<'g> {
    /// Emits the backward pass from the `seeds` of some nodes, for the parameters that are
    /// `active`. With `to_input`, it returns the gradient of the graph's input.
    pub fn backward(
        &mut self,
        seeds: &[(usize, Seed)],
        to_input: bool,
        active: &[bool],
        on_gradient: OnGradient<'_, 'g>,
    ) -> Option<ValueId> {
        let graph = self.graph;
        let trains = |node: &Node| !node.frozen && node.parameters.iter().any(|&parameter| active[parameter]);
        let mut needed = vec![to_input];
        let mut first_use = vec![usize::MAX; graph.parameters.len()];
        for (index, node) in graph.nodes.iter().enumerate().skip(1) {
            needed.push(
                node.passes_gradients() && (trains(node) || self.inputs_of(node).iter().any(|&input| needed[input])),
            );
            node.parameters.iter().for_each(|&parameter| first_use[parameter] = first_use[parameter].min(index));
        }
        let mut gradients = NodeGradients {
            values: vec![None; graph.nodes.len()],
            views: vec![PartialGradient::default(); graph.nodes.len()],
        };
        let mut parameter_gradients = vec![None; graph.parameters.len()];
        let (readers, mut is_gated) = (graph.readers(), vec![false; graph.nodes.len()]);
        self.pass = Pass::Backward;
        for (parameter, gradient) in std::mem::take(&mut self.early_gradients) {
            self.accumulate(&mut parameter_gradients[parameter], gradient);
        }
        for (node, seed) in seeds {
            match seed {
                Seed::Value(seed) => self.accumulate(&mut gradients.values[*node], *seed),
                Seed::View(seed) => self.add_to_gradient(&mut gradients.views[*node], seed.clone()),
            }
        }

        for (index, node) in graph.nodes.iter().enumerate().skip(1).rev() {
            self.enter(node);
            if let (NodeOp::Primitive(primitive), true) = (&node.op, needed[index]) {
                if let Some(gradient) = self.through_primitive(index, primitive, &needed, &mut gradients) {
                    self.accumulate(&mut parameter_gradients[node.parameters[0]], gradient);
                }
            } else if let Some(mut dy) = needed[index].then(|| self.gradient_value(index, &mut gradients)).flatten() {
                // Only the maxima of a pooling get a gradient, so a ReLU before it need only gate those.
                let before = node.inputs[0];
                if let (NodeOp::Pool(PoolKind::Max, _), NodeOp::Activate(Activation::Relu), 1) =
                    (&node.op, &graph.nodes[before].op, readers[before])
                {
                    dy = self.combine(Binary::ActivationGradient(Activation::Relu), self.output(index), dy);
                    is_gated[before] = true;
                }
                if let NodeOp::Pool(PoolKind::Max, _) = node.op {
                    self.saved[index].extras.push(dy);
                }
                if self.shortcuts[index] == Some(CpuShortcut::ProjectsTable) {
                    let (ids, projected) = (self.saved[index].extras[0], self.saved[index].extras[1]);
                    dy = self.compute(Op::ScatterAdd, &[ids, dy], projected);
                }
                let mut side_outputs = Vec::new();
                let wanted = |&(_, &input): &(usize, &usize)| needed[input] || node.op.has_one_gradient_rule();
                for (position, &input) in node.inputs.iter().enumerate().filter(wanted) {
                    let dx =
                        if is_gated[index] { dy } else { self.input_gradient(index, position, dy, &mut side_outputs) };
                    self.accumulate(&mut gradients.values[input], dx);
                }
                if trains(node) {
                    let gradients = self.parameter_gradients(index, dy, side_outputs);
                    for (&parameter, gradient) in node.parameters.iter().zip(gradients) {
                        self.accumulate(&mut parameter_gradients[parameter], gradient);
                    }
                }
            }
            self.leave();
            for &parameter in &node.parameters {
                let is_complete = active[parameter] && first_use[parameter] == index;
                if is_complete && let Some(gradient) = parameter_gradients[parameter] {
                    on_gradient(self, parameter, gradient);
                }
            }
        }
        to_input.then(|| self.gradient_value(0, &mut gradients)).flatten()
    }

    /// A node's whole gradient, if it has one.
    fn gradient_view(&mut self, node: usize, gradients: &mut NodeGradients) -> Option<View> {
        let mut sum = std::mem::take(&mut gradients.views[node]);
        if let Some(value) = gradients.values[node] {
            self.add_to_gradient(&mut sum, self.like_node(value, node));
        }
        (!sum.is_empty()).then(|| self.complete_gradient(sum, &self.view(node))).flatten()
    }

    /// Like [`Self::gradient_view`], in the layout of tuned operations.
    fn gradient_value(&mut self, node: usize, gradients: &mut NodeGradients) -> Option<ValueId> {
        if gradients.views[node].is_empty() {
            return gradients.values[node];
        }
        let gradient = self.gradient_view(node, gradients)?;
        Some(self.realize(&gradient, &channels_last(&self.graph.nodes[node].tensor)))
    }

    /// Passes a primitive's gradient on to those of its inputs that are `needed`. That of a weight is returned.
    fn through_primitive(
        &mut self,
        index: usize,
        primitive: &Primitive,
        needed: &[bool],
        gradients: &mut NodeGradients,
    ) -> Option<ValueId> {
        let (node, dy) = (&self.graph.nodes[index], self.gradient_view(index, gradients)?);
        if let Primitive::Weight = primitive {
            let order = parameter_order(&self.graph.parameters[node.parameters[0]]);
            // Each parameter's gradient is a value of its own, even where two are equal.
            return Some(self.copy(&dy, &order).value());
        }
        let (y, inputs) =
            (self.view(index), Vec::from_iter(self.inputs_of(node).iter().map(|&input| self.view(input))));
        for (position, &input) in self.inputs_of(node).iter().enumerate().filter(|&(_, &input)| needed[input]) {
            self.primitive_gradient(
                primitive,
                (&Vec::from_iter(&inputs), position),
                [&y, &dy],
                &mut gradients.views[input],
            );
        }
        None
    }

    fn accumulate(&mut self, sum: &mut Option<ValueId>, term: ValueId) {
        *sum = Some(sum.map_or(term, |sum| self.combine(Binary::Add, sum, term)));
    }

    /// Emits the gradient of one input. What that also yields for the parameters' gradients goes to `side_outputs`.
    fn input_gradient(
        &mut self,
        index: usize,
        position: usize,
        dy: ValueId,
        side_outputs: &mut Vec<ValueId>,
    ) -> ValueId {
        let (nodes, node) = (&self.graph.nodes, &self.graph.nodes[index]);
        let (x, from, to) = (self.output(node.inputs[position]), nodes[node.inputs[position]].shape, node.shape);
        match node.op {
            NodeOp::View | NodeOp::Add | NodeOp::Shift => dy,
            NodeOp::Activate(activation) => {
                let kept = if activation.gradient_reads_output() { self.output(index) } else { x };
                self.combine(Binary::ActivationGradient(activation), kept, dy)
            }
            NodeOp::Multiply => self.combine(Binary::Multiply, dy, self.output(node.inputs[1 - position])),
            NodeOp::Dropout(_) => self.combine(Binary::Multiply, dy, self.saved[index].extras[0]),
            NodeOp::Scale(factor) => self.scale(dy, factor),
            NodeOp::Power(power) => {
                let slope = self.compute(Op::Power(power.derivative()), &[x], x);
                self.combine(Binary::Multiply, dy, slope)
            }
            NodeOp::Mean => self.spread(dy, from.positions(), to.channels(), 1.0 / from.positions() as f32),
            NodeOp::Transpose { rows, columns } => self.transpose(dy, columns, rows),
            NodeOp::First => self.pad_with_zeros(dy, from.elements()),
            NodeOp::Prepend => self.columns(dy, 1, to.channels()..to.elements()),
            NodeOp::Concat => {
                let first: usize = node.inputs[..position].iter().map(|&before| nodes[before].shape.channels()).sum();
                self.columns(dy, to.positions(), first..first + from.channels())
            }
            _ => self.tuned_input_gradient(index, dy, side_outputs),
        }
    }

    fn tuned_input_gradient(&mut self, index: usize, dy: ValueId, side_outputs: &mut Vec<ValueId>) -> ValueId {
        let node = &self.graph.nodes[index];
        let input = node.inputs[0];
        let (from, to) = (self.graph.nodes[input].shape, node.shape);
        let (x, y, extras) = (self.output(input), self.output(index), self.saved[index].extras.clone());
        let (parameters, channels) = (Self::parameters(node), to.channels());
        if let (&NodeOp::BatchNorm { eps, .. }, false, true) = (&node.op, node.frozen, self.splits_batch_norm(index)) {
            let own = [(); 2].map(|()| self.like(parameters[0]));
            self.emit(Op::AffineGradient { eps }, &[x, dy, extras[0], extras[1]], &own);
            let mut pooled = own;
            if self.shares_the_batch() {
                // `dy` is of this worker's mean loss, so the sums are averaged, and then divided by its own rows.
                pooled = own.map(|sum| self.like(sum));
                self.emit(Op::Exchange(Exchange::AllReduceMean), &own, &pooled);
            }
            let reads = [x, dy, extras[0], extras[1], parameters[0], pooled[0], pooled[1]];
            side_outputs.extend(pooled);
            return self.compute(Op::NormInputGradient { eps }, &reads, x);
        }
        let has_one_gate_gradient =
            matches!(node.op, NodeOp::Recur(Recurrence { cell: RnnCell::Lstm, .. })) && self.has_cpu_kernels();
        let mut also = |sizes: &[ValueSize]| side_outputs.extend(sizes.iter().map(|&size| self.value(size)));
        let mut norm = |op: Op, size: ValueSize| {
            also(&[size; 2]);
            (op, vec![x, dy, parameters[0], extras[0]])
        };

        let (op, reads) = match node.op {
            NodeOp::BatchNorm { eps, .. } if node.frozen => {
                (Op::FixedBatchNormGradient { eps }, vec![dy, parameters[0], parameters[3]])
            }
            NodeOp::BatchNorm { .. } => norm(Op::BatchNormGradient, ValueSize::Fixed(channels)),
            NodeOp::LayerNorm { centered, .. } => norm(Op::LayerNormGradient { centered }, ValueSize::Fixed(channels)),
            NodeOp::GroupNorm { groups, .. } => norm(Op::GroupNormGradient { groups }, ValueSize::PerSample(channels)),
            NodeOp::Recur(recurrence) if has_one_gate_gradient => {
                also(&[ValueSize::PerSample(to.elements())]);
                (Op::OnCpu(CpuOp::LstmGradient(recurrence)), vec![y, extras[0], dy, parameters[0]])
            }
            NodeOp::Recur(recurrence) => {
                also(&[to, from].map(|shape| ValueSize::PerSample(shape.elements())));
                (Op::RecurGradient(recurrence), vec![y, extras[0], dy, parameters[0]])
            }
            NodeOp::Dense => (Op::DenseInputGradient(Dense::between(from, to)), vec![dy, parameters[0]]),
            NodeOp::TransposedDense => {
                (Op::Dense { dense: Dense::between(to, from), relu: false }, vec![dy, parameters[0]])
            }
            NodeOp::Conv(conv) => match self.pooling_after(index) {
                Some((pool, [dy, winners])) if conv.pays_to_follow_winners_to_input(&pool, self.program.batch) => {
                    (Op::OnCpu(CpuOp::PooledInputGradient(conv, pool)), vec![dy, winners, parameters[0]])
                }
                _ => (Op::ConvInputGradient(conv), vec![dy, parameters[0]]),
            },
            NodeOp::TransposedConv(conv) => (Op::Conv { conv, relu: false }, vec![dy, parameters[0]]),
            NodeOp::Pool(PoolKind::Max, window) => (Op::MaxPoolGradient { window, channels }, vec![dy, extras[0]]),
            NodeOp::Pool(PoolKind::Average, window) => (Op::AveragePoolGradient { window, channels }, vec![dy]),
            NodeOp::Repeat { times, width } => (Op::GlobalPool { positions: times, width, factor: 1.0 }, vec![dy]),
            NodeOp::Attend(attention, ref dropout) => {
                let further = Vec::from_iter(node.inputs[1..].iter().map(|&own| self.output(own)));
                let call = self.attention_call(node, attention, dropout);
                (Op::AttendGradient(call), [&[x, y, extras[0], dy], &further[..]].concat())
            }
            NodeOp::SumNeighbours { before, after } => {
                (Op::SumNeighbours { width: channels, before: after, after: before }, vec![dy])
            }
            NodeOp::Softmax => (Op::SoftmaxGradient { width: channels }, vec![y, dy]),
            ref other => unreachable!("no tuned operation gives the input's gradient of {other:?}"),
        };
        let dx = self.like(x);
        self.emit(op, &reads, &[&[dx], &side_outputs[..]].concat());
        side_outputs.extend(has_one_gate_gradient.then_some(dx));
        // Attention has two operands to differentiate in each of its matmuls; a layer with weights has one here.
        self.count_flops(index, if parameters.is_empty() { 2 } else { 1 });
        dx
    }

    /// Emits the gradients of a node's parameters, and returns them in the parameters' order.
    fn parameter_gradients(&mut self, index: usize, dy: ValueId, side_outputs: Vec<ValueId>) -> Vec<ValueId> {
        let node = &self.graph.nodes[index];
        let (from, to) = (self.graph.nodes[node.inputs[0]].shape, node.shape);
        let (x, parameters) = (self.output(node.inputs[0]), Self::parameters(node));
        // The weight's gradient comes from these values, and the bias's from the second.
        let (op, reads) = match node.op {
            NodeOp::BatchNorm { .. } | NodeOp::LayerNorm { .. } => return side_outputs,
            NodeOp::GroupNorm { .. } => {
                let sum = |per_sample| self.compute(Op::BiasGradient, &[per_sample], parameters[0]);
                return side_outputs.into_iter().map(sum).collect();
            }
            NodeOp::Shift => return vec![self.compute(Op::BiasGradient, &[dy], parameters[0])],
            NodeOp::Prepend => {
                let of_samples = self.columns(dy, 1, 0..to.channels());
                return vec![self.compute(Op::BiasGradient, &[of_samples], parameters[0])];
            }
            NodeOp::Dense => (Op::DenseWeightGradient(Dense::between(from, to)), vec![x, dy]),
            NodeOp::TransposedDense => (Op::DenseWeightGradient(Dense::between(to, from)), vec![dy, x]),
            NodeOp::Conv(conv) => match self.pooling_after(index) {
                Some((pool, [dy, winners])) => {
                    (Op::OnCpu(CpuOp::PooledWeightGradient(conv, pool)), vec![x, dy, winners])
                }
                None => (Op::ConvWeightGradient(conv), vec![x, dy]),
            },
            NodeOp::TransposedConv(conv) => (Op::ConvWeightGradient(conv), vec![dy, x]),
            NodeOp::Recur(_) => {
                (Op::DenseWeightGradient(Dense::between(to, from)), vec![side_outputs[0], side_outputs[1]])
            }
            NodeOp::Embed if self.shortcuts[index] == Some(CpuShortcut::GivesTable) => return vec![dy],
            NodeOp::Embed => (Op::ScatterAdd, vec![x, dy]),
            _ => unreachable!("{:?} has no parameters", node.op),
        };
        let weight = self.compute(op, &reads, parameters[0]);
        self.count_flops(index, 1);
        let bias = parameters.get(1).map(|&bias| self.compute(Op::BiasGradient, &[reads[1]], bias));
        [weight].into_iter().chain(bias).collect()
    }

    /// If a convolution follows the winners of a max pooling: that one's window, with its gradient and its winners.
    fn pooling_after(&self, index: usize) -> Option<(Window, [ValueId; 2])> {
        let Some(CpuShortcut::FollowsWinners(pool)) = self.shortcuts[index] else { return None };
        match (&self.graph.nodes[pool].op, &self.saved[pool].extras[..]) {
            (&NodeOp::Pool(_, window), &[winners, dy]) => Some((window, [dy, winners])),
            _ => unreachable!("the pooling's gradient comes first, and is saved"),
        }
    }
}
