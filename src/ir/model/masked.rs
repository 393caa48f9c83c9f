//! The built-in layers on sequences that end in padding, where the tuned kernels would count it.

use super::site::LayerSite;
use super::{NodeOp, Primitive, StepVariable, Wire};
use crate::ir::scalar::{Binary, Reduction, Unary};

impl LayerSite<'_> {
    /// The number of real tokens in the input, if it is a sequence that ends in padding.
    pub fn length(&self) -> Option<Wire> {
        self.builder.tensor(self.input).lengths.first().copied().flatten()
    }

    pub fn masked_mean(&mut self) {
        let mean = self.builder.mean(self.input, &[0]);
        self.go_on(|builder, _| builder.without_axes(mean, &[0]));
    }

    /// `parameters` are the weight and the bias.
    pub fn masked_group_norm(&mut self, groups: usize, eps: f64, parameters: &[usize]) {
        let (x, tokens, width) = (self.input, self.shape.positions(), self.shape.channels());
        let grouped = self.builder.reshape(x, vec![tokens, groups, width / groups]);
        let (mean, variance) = (self.builder.mean(grouped, &[0, 2]), self.builder.variance(grouped, &[0, 2]));
        let normed = self.normalize(grouped, [mean, variance], eps);
        let normed = self.builder.reshape(normed, vec![tokens, width]);
        self.scale_and_shift(normed, parameters);
    }

    /// `parameters` are the weight, the bias, the running mean and the running variance.
    pub fn masked_batch_norm(&mut self, eps: f64, momentum: f64, parameters: &[usize]) {
        let (x, builder) = (self.input, &mut *self.builder);
        let mut total = |x: Wire| {
            let own = builder.reduce(Reduction::Sum, x, &[0]);
            let all = builder.whole_batch(own);
            let total = builder.reduce(Reduction::Sum, all, &[0]);
            builder.without_axes(total, &[0, 1])
        };
        let sums = total(x);
        let lengths = builder.real_count(x, &[0]);
        let lengths = builder.whole_batch(lengths);
        let count = builder.reduce(Reduction::Sum, lengths, &[0]);
        let mean = builder.binary(Binary::Divide, sums, count);

        let constant = builder.detach(mean);
        let deviations = builder.binary(Binary::Subtract, x, constant);
        let squares = builder.binary(Binary::Multiply, deviations, deviations);
        let squares = builder.reduce(Reduction::Sum, squares, &[0]);
        let squares = builder.whole_batch(squares);
        let squares = builder.reduce(Reduction::Sum, squares, &[0]);
        let squares = builder.without_axes(squares, &[0, 1]);
        let variance = builder.binary(Binary::Divide, squares, count);
        let freedom = builder.with_int(Binary::Subtract, count, 1);
        let freedom = builder.with_int(Binary::Maximum, freedom, 1);
        let unbiased = builder.binary(Binary::Divide, squares, freedom);

        let training = builder.variable(StepVariable::Training(true));
        let statistics =
            [(mean, mean, parameters[2]), (variance, unbiased, parameters[3])].map(|(own, kept, running)| {
                let tracked = builder.primitive(Primitive::Track(momentum), &[kept], builder.tensor(kept).clone());
                builder.nodes[tracked.0].parameters = vec![running];
                let running = builder.weight(running, false);
                builder.select(training, own, running)
            });
        let normed = self.normalize(x, statistics, eps);
        self.scale_and_shift(normed, parameters);
    }

    fn normalize(&mut self, x: Wire, [mean, variance]: [Wire; 2], eps: f64) -> Wire {
        let variance = self.builder.with_float(Binary::Add, variance, eps);
        let (deviation, centered) =
            (self.builder.unary(Unary::Sqrt, variance), self.builder.binary(Binary::Subtract, x, mean));
        self.builder.binary(Binary::Divide, centered, deviation)
    }

    fn scale_and_shift(&mut self, normed: Wire, parameters: &[usize]) {
        let [weight, bias] = [0, 1].map(|which| self.builder.weight(parameters[which], self.at.frozen));
        let scaled = self.builder.binary(Binary::Multiply, normed, weight);
        self.go_on(|builder, _| builder.binary(Binary::Add, scaled, bias));
    }

    /// Says how many tokens are real after a tuned operation that changes their number.
    pub fn set_length(&mut self, length: Option<Wire>) {
        debug_assert!(!matches!(self.builder.nodes[self.input.0].op, NodeOp::Primitive(_)));
        self.builder.nodes[self.input.0].tensor.lengths[0] = length;
    }
}
