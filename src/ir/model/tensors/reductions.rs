//! Reductions, and the operations along an axis that are made of them. A reduced axis stays, with one entry.

use crate::ir::model::{Element, GraphBuilder, NodeOp, Primitive, TensorType, Varies, Wire};
use crate::ir::scalar::{Binary, Reduction, Unary};

impl GraphBuilder {
    pub fn reduce(&mut self, reduction: Reduction, x: Wire, axes: &[usize]) -> Wire {
        let mut tensor = self.tensor(x).clone();
        let filled = axes.iter().fold(x, |x, &axis| self.fill_padding(x, axis, reduction.identity().into()));
        tensor.varies = self.tensor(filled).varies;
        for &axis in axes {
            let size = std::mem::replace(&mut tensor.dims[axis], 1);
            tensor.lengths[axis] = None;
            if reduction == Reduction::Sum {
                let [least, most] = tensor.range.map(|bound| bound * size as f64);
                tensor.range = if size > 0 { [least.min(0.0), most.max(0.0)] } else { TensorType::ANY };
            }
        }
        if reduction == Reduction::Sum {
            tensor.element = tensor.element.max(Element::Int);
        }
        self.primitive(Primitive::Reduce(reduction, axes.into()), &[filled], tensor)
    }

    /// The number of real entries that a reduction over these `axes` takes.
    pub fn real_count(&mut self, x: Wire, axes: &[usize]) -> Wire {
        let TensorType { dims, lengths, .. } = self.tensor(x).clone();
        let counts = Vec::from_iter(axes.iter().map(|&axis| lengths[axis].unwrap_or_else(|| self.count(dims[axis]))));
        let product = counts.into_iter().reduce(|product, count| self.binary(Binary::Multiply, product, count));
        product.unwrap_or_else(|| self.int(1))
    }

    pub fn mean(&mut self, x: Wire, axes: &[usize]) -> Wire {
        let (sum, count) = (self.reduce(Reduction::Sum, x, axes), self.real_count(x, axes));
        self.binary(Binary::Divide, sum, count)
    }

    /// The mean of all elements, without any axis.
    pub fn mean_of_all(&mut self, x: Wire) -> Wire {
        let mean = self.mean(x, &Vec::from_iter(0..self.dims(x).len()));
        self.reshape(mean, Vec::new())
    }

    pub fn min(&mut self, x: Wire, axes: &[usize]) -> Wire {
        let (element, negated) = (self.tensor(x).element, self.unary(Unary::Negate, x));
        let largest = self.reduce(Reduction::Max, negated, axes);
        let least = self.unary(Unary::Negate, largest);
        self.retyped(least, |own| own.element = element)
    }

    /// The biased variance.
    pub fn variance(&mut self, x: Wire, axes: &[usize]) -> Wire {
        // The deviations add up to zero, so the mean gets no gradient from here.
        let mean = self.mean(x, axes);
        let mean = self.detach(mean);
        let deviations = self.binary(Binary::Subtract, x, mean);
        let squares = self.binary(Binary::Multiply, deviations, deviations);
        self.mean(squares, axes)
    }

    /// The Euclidean norm, whose gradient is 0 where it is 0.
    pub fn norm(&mut self, x: Wire, axes: &[usize]) -> Wire {
        let x = self.as_float(x);
        let squares = self.binary(Binary::Multiply, x, x);
        let sum = self.reduce(Reduction::Sum, squares, axes);
        let (is_zero, zero) = (self.with_int(Binary::Equal, sum, 0), self.float(0.0));
        let sum = self.select(is_zero, zero, sum);
        self.unary(Unary::Sqrt, sum)
    }

    /// Returns the largest element, `x` less that, and the sum of the exponentials of the latter.
    fn shifted_exponentials(&mut self, x: Wire, axes: &[usize]) -> [Wire; 3] {
        let x = self.as_float(x);
        // Filling first keeps an overflow in the padding out of the gradient.
        let x = axes.iter().fold(x, |x, &axis| self.fill_padding(x, axis, f64::NEG_INFINITY));
        let constant = self.detach(x);
        let largest = self.reduce(Reduction::Max, constant, axes);
        let largest = self.with_float(Binary::Maximum, largest, f32::MIN.into());
        let shifted = self.binary(Binary::Subtract, x, largest);
        let exponentials = self.unary(Unary::Exp, shifted);
        [largest, shifted, self.reduce(Reduction::Sum, exponentials, axes)]
    }

    pub fn logsumexp(&mut self, x: Wire, axes: &[usize]) -> Wire {
        let [largest, _, sum] = self.shifted_exponentials(x, axes);
        let log = self.unary(Unary::Log, sum);
        self.binary(Binary::Add, largest, log)
    }

    pub fn log_softmax(&mut self, x: Wire, axis: usize) -> Wire {
        let [_, shifted, sum] = self.shifted_exponentials(x, &[axis]);
        let log = self.unary(Unary::Log, sum);
        let result = self.binary(Binary::Subtract, shifted, log);
        self.fill_padding(result, axis, 0.0)
    }

    pub fn softmax(&mut self, x: Wire, axis: usize) -> Wire {
        let tensor = self.tensor(x);
        if axis + 1 == tensor.dims.len() && tensor.varies == Varies::BySample && !tensor.spans_the_batch() {
            let x = self.as_float(x);
            let x = self.fill_padding(x, axis, f64::NEG_INFINITY);
            let rows = self.as_rows(x);
            let rows = self.push(NodeOp::Softmax, &[rows], self.shape(rows));
            return self.rows_like(rows, x);
        }
        let [_, shifted, sum] = self.shifted_exponentials(x, &[axis]);
        let exponentials = self.unary(Unary::Exp, shifted);
        self.binary(Binary::Divide, exponentials, sum)
    }

    /// The position of the first of the largest entries along an axis. As in PyTorch, NaN counts as largest.
    pub fn argmax(&mut self, x: Wire, axis: usize) -> Wire {
        let x = self.detach(x);
        let largest = self.reduce(Reduction::Max, x, &[axis]);
        let (is_largest, is_a_number) = (self.binary(Binary::Equal, x, largest), self.binary(Binary::Equal, x, x));
        let is_candidate = self.binary(Binary::LessOrEqual, is_a_number, is_largest);
        let (positions, count) = (self.positions(x, axis), self.count(self.dims(x)[axis]));
        let last = self.with_int(Binary::Subtract, count, 1);
        let candidates = self.select(is_candidate, positions, last);
        self.min(candidates, &[axis])
    }

    /// The running sum, by doubling the distance that is added in each round.
    pub fn cumsum(&mut self, x: Wire, axis: usize) -> Wire {
        let (TensorType { dims, lengths, .. }, mut distance) = (self.tensor(x).clone(), 1);
        let mut sums = self.retyped(x, |own| (own.lengths[axis], own.element) = (None, own.element.max(Element::Int)));
        while distance < dims[axis] {
            let (earlier, zero) = (self.narrow(sums, axis, 0, dims[axis] - distance), self.int(0));
            let earlier = self.pad(earlier, axis, [distance, 0], zero);
            sums = self.binary(Binary::Add, sums, earlier);
            distance *= 2;
        }
        self.retyped(sums, |own| own.lengths = lengths)
    }
}
