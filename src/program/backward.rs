//! The gradient rule of each operation. Nothing is worked out that no trained parameter needs.

use super::compiler::Compiler;
use super::{Dense, Exchange, Op, Size, ValueId};
use crate::graph;
use crate::record::Pass;
use crate::spec::{Activation, PoolKind};

/// Told of each trained parameter's gradient, once no instruction still to come reads that parameter.
pub type OnGradient<'a, 'g> = &'a mut dyn FnMut(&mut Compiler<'g>, usize, ValueId);

impl<'g> Compiler<'g> {
    /// From the gradients of the graph's outputs. Returns that of its input, if `to_the_input`. `active`
    /// says which parameters are trained.
    pub fn backward(
        &mut self,
        seeds: &[ValueId],
        to_the_input: bool,
        active: &[bool],
        on_gradient: OnGradient<'_, 'g>,
    ) -> Option<ValueId> {
        let graph = self.graph;
        let trains = |node: &graph::Node| !node.frozen && node.parameters.iter().any(|&parameter| active[parameter]);
        let mut needed = vec![to_the_input];
        let mut first_use = vec![usize::MAX; graph.parameters.len()];
        for (index, node) in graph.nodes.iter().enumerate().skip(1) {
            needed.push(trains(node) || node.inputs.iter().any(|&input| needed[input]));
            node.parameters.iter().for_each(|&parameter| first_use[parameter] = first_use[parameter].min(index));
        }
        let (mut of_nodes, mut of_parameters) = (vec![None; graph.nodes.len()], vec![None; graph.parameters.len()]);
        let (readers, mut is_gated) = (graph.readers(), vec![false; graph.nodes.len()]);
        self.pass = Pass::Backward;
        for (output, &seed) in graph.outputs.iter().zip(seeds) {
            self.accumulate(&mut of_nodes[output.node], seed);
        }

        for (index, node) in graph.nodes.iter().enumerate().skip(1).rev() {
            self.layer = Some(node.layer);
            if let Some(mut dy) = of_nodes[index].filter(|_| needed[index]) {
                // Only a pooling's winners get a gradient, so a ReLU before it can gate those instead of all its outputs.
                let before = node.inputs[0];
                if let (graph::Op::Pool(PoolKind::Max, _), graph::Op::Activate(Activation::Relu), 1) =
                    (&node.op, &graph.nodes[before].op, readers[before])
                {
                    dy = self.compute(Op::ActivationGradient(Activation::Relu), &[self.output(index), dy], dy);
                    is_gated[before] = true;
                }
                let mut by_the_way = Vec::new();
                let wanted = |&(_, &input): &(usize, &usize)| needed[input] || node.op.has_one_gradient_rule();
                for (position, &input) in node.inputs.iter().enumerate().filter(wanted) {
                    let dx =
                        if is_gated[index] { dy } else { self.input_gradient(index, position, dy, &mut by_the_way) };
                    self.accumulate(&mut of_nodes[input], dx);
                }
                if trains(node) {
                    for (&parameter, gradient) in
                        node.parameters.iter().zip(self.parameter_gradients(index, dy, by_the_way))
                    {
                        self.accumulate(&mut of_parameters[parameter], gradient);
                    }
                }
            }
            for &parameter in
                node.parameters.iter().filter(|&&parameter| active[parameter] && first_use[parameter] == index)
            {
                of_parameters[parameter].inspect(|&gradient| on_gradient(self, parameter, gradient));
            }
        }
        of_nodes[0].filter(|_| to_the_input)
    }

    fn accumulate(&mut self, sum: &mut Option<ValueId>, term: ValueId) {
        *sum = Some(sum.map_or(term, |sum| self.compute(Op::Add, &[sum, term], term)));
    }

    /// What the same instruction yields for the parameters' gradients goes to `by_the_way`.
    fn input_gradient(&mut self, index: usize, position: usize, dy: ValueId, by_the_way: &mut Vec<ValueId>) -> ValueId {
        let node = &self.graph.nodes[index];
        let input = node.inputs[position];
        let (from, to) = (self.graph.nodes[input].shape, node.shape);
        let (x, y, extras) = (self.output(input), self.output(index), self.kept[index].extras.clone());
        let (parameters, channels) = (Self::parameters(node), to.channels());
        if let (&graph::Op::BatchNorm { eps, .. }, false, true) = (&node.op, node.frozen, self.shares_the_batch()) {
            let [own, pooled] = [(); 2].map(|()| [(); 2].map(|()| self.like(parameters[0])));
            let reads = [x, dy, extras[0], extras[1], parameters[0], pooled[0], pooled[1]];
            self.emit(Op::AffineGradient { eps }, &reads[..4], &own);
            // `dy` is of the mean loss over this worker's samples, so the sums are averaged, and divided by its own rows.
            self.emit(Op::Exchange(Exchange::Mean), &own, &pooled);
            by_the_way.extend(pooled);
            return self.compute(Op::NormInputGradient { eps }, &reads, x);
        }
        let mut also = |sizes: &[Size]| by_the_way.extend(sizes.iter().map(|&size| self.value(size)));
        let mut norm = |op: Op, size: Size| {
            also(&[size; 2]);
            (op, vec![x, dy, parameters[0], extras[0]])
        };

        let (op, reads) = match node.op {
            graph::Op::Input | graph::Op::Embed => unreachable!("nothing that is trained comes before these"),
            graph::Op::View | graph::Op::Add | graph::Op::Shift => return dy,
            graph::Op::BatchNorm { eps, .. } if node.frozen => {
                (Op::FixedBatchNormGradient { eps }, vec![dy, parameters[0], parameters[3]])
            }
            graph::Op::BatchNorm { .. } => norm(Op::BatchNormGradient, Size::Fixed(channels)),
            graph::Op::LayerNorm { centered, .. } => norm(Op::LayerNormGradient { centered }, Size::Fixed(channels)),
            graph::Op::GroupNorm { groups, .. } => norm(Op::GroupNormGradient { groups }, Size::PerSample(channels)),
            graph::Op::Recur(recurrence) => {
                also(&[Size::PerSample(to.elements()), Size::PerSample(from.elements())]);
                (Op::RecurGradient(recurrence), vec![y, extras[0], dy, parameters[0]])
            }
            graph::Op::Dense => (Op::DenseInputGradient(Dense::between(from, to)), vec![dy, parameters[0]]),
            graph::Op::TransposedDense => {
                (Op::Dense { dense: Dense::between(to, from), relu: false }, vec![dy, parameters[0]])
            }
            graph::Op::Conv(conv) => (Op::ConvInputGradient(conv), vec![dy, parameters[0]]),
            graph::Op::TransposedConv(conv) => (Op::Conv { conv, relu: false }, vec![dy, parameters[0]]),
            graph::Op::Pool(PoolKind::Max, window) => (Op::MaxPoolGradient { window, channels }, vec![dy, extras[0]]),
            graph::Op::Pool(PoolKind::Average, window) => (Op::AveragePoolGradient { window, channels }, vec![dy]),
            graph::Op::Mean => (
                Op::Spread { positions: from.positions(), width: channels, factor: 1.0 / from.positions() as f32 },
                vec![dy],
            ),
            graph::Op::Repeat { times, width } => (Op::SumPositions { positions: times, width, factor: 1.0 }, vec![dy]),
            graph::Op::First => (Op::PadWithZeros, vec![dy]),
            graph::Op::Prepend => (Op::Columns { positions: 1, first: channels }, vec![dy]),
            graph::Op::Attend(attention, _) => {
                (Op::AttendGradient(attention), [&[x, extras[0], dy], &extras[1..]].concat())
            }
            graph::Op::Dropout(_) => (Op::Multiply, vec![dy, extras[0]]),
            graph::Op::Activate(activation) => {
                (Op::ActivationGradient(activation), vec![if activation.gradient_reads_output() { y } else { x }, dy])
            }
            graph::Op::Power(power) => (Op::Multiply, vec![dy, self.compute(Op::Power(power.derivative()), &[x], x)]),
            graph::Op::SumNeighbours { before, after } => {
                (Op::SumNeighbours { width: channels, before: after, after: before }, vec![dy])
            }
            graph::Op::Softmax => (Op::SoftmaxGradient { width: channels }, vec![y, dy]),
            graph::Op::Transpose { rows, columns } => (Op::Transpose { rows: columns, columns: rows }, vec![dy]),
            graph::Op::Multiply => (Op::Multiply, vec![dy, self.output(node.inputs[1 - position])]),
            graph::Op::Scale(factor) => (Op::Scale(factor), vec![dy]),
            graph::Op::Concat => {
                let first =
                    node.inputs[..position].iter().map(|&before| self.graph.nodes[before].shape.channels()).sum();
                (Op::Columns { positions: to.positions(), first }, vec![dy])
            }
        };
        let dx = self.like(x);
        self.emit(op, &reads, &[&[dx], &by_the_way[..]].concat());
        // Attention has two operands to differentiate in each of its products; a layer with weights has one here.
        self.charge(index, if parameters.is_empty() { 2 } else { 1 });
        dx
    }

    /// In the order of the node's parameters.
    fn parameter_gradients(&mut self, index: usize, dy: ValueId, by_the_way: Vec<ValueId>) -> Vec<ValueId> {
        let node = &self.graph.nodes[index];
        let (from, to) = (self.graph.nodes[node.inputs[0]].shape, node.shape);
        let (x, parameters) = (self.output(node.inputs[0]), Self::parameters(node));
        // The weight's gradient comes from the two values, and the bias's from the second.
        let (op, reads) = match node.op {
            graph::Op::BatchNorm { .. } | graph::Op::LayerNorm { .. } => return by_the_way,
            graph::Op::GroupNorm { .. } => {
                return by_the_way
                    .into_iter()
                    .map(|of_samples| self.compute(Op::SumRows, &[of_samples], parameters[0]))
                    .collect();
            }
            graph::Op::Shift => return vec![self.compute(Op::SumRows, &[dy], parameters[0])],
            graph::Op::Prepend => {
                let of_samples = self.value(Size::PerSample(to.channels()));
                self.emit(Op::Columns { positions: 1, first: 0 }, &[dy], &[of_samples]);
                return vec![self.compute(Op::SumRows, &[of_samples], parameters[0])];
            }
            graph::Op::Dense => (Op::DenseWeightGradient(Dense::between(from, to)), [x, dy]),
            graph::Op::TransposedDense => (Op::DenseWeightGradient(Dense::between(to, from)), [dy, x]),
            graph::Op::Conv(conv) => (Op::ConvWeightGradient(conv), [x, dy]),
            graph::Op::TransposedConv(conv) => (Op::ConvWeightGradient(conv), [dy, x]),
            graph::Op::Recur(_) => (Op::DenseWeightGradient(Dense::between(to, from)), [by_the_way[0], by_the_way[1]]),
            graph::Op::Embed => (Op::EmbedGradient, [x, dy]),
            _ => unreachable!("{:?} has no parameters", node.op),
        };
        let weight = self.compute(op, &reads, parameters[0]);
        self.charge(index, 1);
        [weight]
            .into_iter()
            .chain(parameters.get(1).map(|&bias| self.compute(Op::SumRows, &[reads[1]], bias)))
            .collect()
    }
}
