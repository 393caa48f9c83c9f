//! The gradient rule of each primitive. At kinks and ties they are PyTorch's.

use super::emit::loop_into;
use super::view::View;
use crate::ir::model::{Primitive, Slice};
use crate::ir::program::builder::ProgramBuilder;
use crate::ir::program::loops::{Extent, ScalarFunction};
use crate::ir::program::{Exchange, Op};
use crate::ir::scalar::{Binary, Reduction, Unary};

/// What a tensor's readers have added to its gradient so far.
#[derive(Clone, Default)]
pub struct PartialGradient {
    whole: Option<View>,
    /// The gradients of slices wait, so that one instruction can put them all in place.
    slices: Vec<(Slice, View)>,
}

impl PartialGradient {
    pub fn is_empty(&self) -> bool {
        self.whole.is_none() && self.slices.is_empty()
    }
}

impl ProgramBuilder<'_> {
    pub fn add_to_gradient(&mut self, sum: &mut PartialGradient, term: View) {
        sum.whole = Some(match &sum.whole {
            Some(whole) => self.binary(Binary::Add, whole, &term),
            None => term,
        });
    }

    /// Returns the whole gradient of `x`, if it has any.
    pub fn complete_gradient(&mut self, mut sum: PartialGradient, x: &View) -> Option<View> {
        if !sum.slices.is_empty() {
            let order = x.order();
            let placed = self.allocate(x.extents.clone(), &order);
            let place = |(slice, part): (Slice, View)| {
                let to = placed.sliced(slice, part.extents[slice.axis + 1]);
                loop_into(&to, &order, &[part], None, Some(Reduction::Sum))
            };
            self.emit_loops(std::mem::take(&mut sum.slices).into_iter().map(place).collect());
            self.add_to_gradient(&mut sum, placed);
        }
        sum.whole
    }

    /// Adds to the `sum` what `dy`, the gradient of the result `y`, gives the input at this `position`.
    pub fn primitive_gradient(
        &mut self,
        primitive: &Primitive,
        (inputs, position): (&[&View], usize),
        [y, dy]: [&View; 2],
        sum: &mut PartialGradient,
    ) {
        let (x, zero) = (inputs[position], &View::number(0.0));
        let dx = match primitive {
            &Primitive::Unary(function) => self.unary_gradient(function, [x, y, dy]),
            &Primitive::Binary(function) => self.binary_gradient(function, inputs, position, [y, dy]),
            Primitive::Where if position == 0 => return,
            Primitive::Where if position == 1 => self.map(ScalarFunction::Where, &[inputs[0], dy, zero]),
            Primitive::Where => self.map(ScalarFunction::Where, &[inputs[0], zero, dy]),
            Primitive::Reduce(Reduction::Sum, _) => dy.expanded(&x.extents),
            Primitive::Reduce(Reduction::Max, _) => {
                let is_largest = self.binary(Binary::Equal, x, y);
                let ties = self.reduce(Reduction::Sum, &is_largest, y.extents.clone());
                let share = self.binary(Binary::Divide, dy, &ties);
                self.map(ScalarFunction::Where, &[&is_largest, &share, zero])
            }
            Primitive::Contract(labels) if position == 0 => {
                self.contract([dy, inputs[1]], [&labels[2], &labels[1], &labels[0]], &x.extents, false)
            }
            Primitive::Contract(labels) => {
                self.contract([inputs[0], dy], [&labels[0], &labels[2], &labels[1]], &x.extents, false)
            }

            Primitive::Reshape => self.reshape(dy, &x.extents),
            Primitive::Permute(order) => {
                let mut back = vec![0; x.rank()];
                order.iter().enumerate().for_each(|(own, axis)| back[axis + 1] = own + 1);
                dy.permuted(&back)
            }
            &Primitive::Slice(slice) => return sum.slices.push((slice, dy.clone())),
            Primitive::Expand | Primitive::IfTraining => dy.clone(),
            &Primitive::Concat(axis) => {
                let start = inputs[..position].iter().map(|before| before.extents[axis + 1].factor).sum();
                dy.sliced(Slice { axis, start, step: 1 }, x.extents[axis + 1])
            }
            Primitive::Gather => {
                let reads = [self.rows_to_gather(x, inputs[1]), self.realize_in_rows(dy)];
                self.call(Op::ScatterAdd, &reads, x.extents.clone())
            }
            Primitive::WholeBatch if self.shares_the_batch() => {
                let all = self.realize_in_rows(dy);
                self.call(Op::Exchange(Exchange::ScatterBatch), &[all], x.extents.clone())
            }
            Primitive::WholeBatch => {
                View { extents: x.extents.clone(), strides: dy.strides[1..].into(), source: dy.source.clone() }
            }
            _ => unreachable!("no gradient passes through {primitive:?}"),
        };
        let dx = self.unbroadcast(&dx, x);
        self.add_to_gradient(sum, dx);
    }

    /// Sums a gradient over the axes along which `x` was broadcast.
    fn unbroadcast(&mut self, dx: &View, x: &View) -> View {
        let added = dx.rank() - x.rank();
        let summed =
            self.reduce(Reduction::Sum, dx, [&x.extents[..1], &vec![Extent::ONE; added], &x.extents[1..]].concat());
        summed.permuted(&Vec::from_iter([0].into_iter().chain(added + 1..dx.rank())))
    }

    fn unary_gradient(&mut self, function: Unary, [x, y, dy]: [&View; 3]) -> View {
        let (one, mut step) = (&View::number(1.0), |function, a: &View, b: &View| self.binary(function, a, b));
        let (combine, other) = match function {
            Unary::Negate => return self.unary(Unary::Negate, dy),
            Unary::Sign | Unary::Floor => return View::number(0.0).expanded(&dy.extents),
            Unary::Activate(activation) => {
                let kept = if activation.gradient_reads_output() { y } else { x };
                return step(Binary::ActivationGradient(activation), kept, dy);
            }
            Unary::Exp => (Binary::Multiply, y.clone()),
            Unary::Expm1 => (Binary::Multiply, step(Binary::Add, y, one)),
            Unary::Log => (Binary::Divide, x.clone()),
            Unary::Log1p => (Binary::Divide, step(Binary::Add, x, one)),
            Unary::Sqrt => (Binary::Divide, step(Binary::Add, y, y)),
            Unary::Abs => (Binary::Multiply, self.unary(Unary::Sign, x)),
            Unary::Sin => (Binary::Multiply, self.unary(Unary::Cos, x)),
            Unary::Cos => {
                let sine = self.unary(Unary::Sin, x);
                (Binary::Multiply, self.unary(Unary::Negate, &sine))
            }
            Unary::Erf => {
                let square = step(Binary::Multiply, x, x);
                let bell = [Unary::Negate, Unary::Exp].into_iter().fold(square, |x, function| self.unary(function, &x));
                let height = View::number(std::f64::consts::FRAC_2_SQRT_PI);
                (Binary::Multiply, self.binary(Binary::Multiply, &bell, &height))
            }
        };
        self.binary(combine, dy, &other)
    }

    fn binary_gradient(&mut self, function: Binary, inputs: &[&View], position: usize, [y, dy]: [&View; 2]) -> View {
        let (own, other, zero) = (inputs[position], inputs[1 - position], &View::number(0.0));
        match (function, position) {
            (Binary::Add, _) | (Binary::Subtract, 0) => dy.clone(),
            (Binary::Subtract, _) => self.unary(Unary::Negate, dy),
            (Binary::Multiply, _) => self.binary(Binary::Multiply, dy, other),
            (Binary::Divide, 0) => self.binary(Binary::Divide, dy, other),
            (Binary::Divide, _) => {
                // The division waits until the terms are summed, where the divisor is broadcast.
                let terms = self.binary(Binary::Multiply, dy, y);
                let sum = self.unbroadcast(&terms, own);
                let quotient = self.binary(Binary::Divide, &sum, own);
                self.unary(Unary::Negate, &quotient)
            }
            (Binary::Power, 0) => {
                let lower = self.binary(Binary::Subtract, other, &View::number(1.0));
                let power = self.binary(Binary::Power, own, &lower);
                let slope = self.binary(Binary::Multiply, other, &power);
                let slope = self.map(ScalarFunction::Where, &[other, &slope, zero]);
                self.binary(Binary::Multiply, dy, &slope)
            }
            (Binary::Power, _) => {
                let log = self.unary(Unary::Log, other);
                let slope = self.binary(Binary::Multiply, y, &log);
                let slope = self.map(ScalarFunction::Where, &[other, &slope, zero]);
                self.binary(Binary::Multiply, dy, &slope)
            }
            (Binary::Maximum | Binary::Minimum, _) => {
                let (lower, higher) = if function == Binary::Maximum { (own, other) } else { (other, own) };
                let (loses, ties) = (self.binary(Binary::Less, lower, higher), self.binary(Binary::Equal, own, other));
                let half = self.binary(Binary::Multiply, dy, &View::number(0.5));
                let share = self.map(ScalarFunction::Where, &[&ties, &half, dy]);
                self.map(ScalarFunction::Where, &[&loses, zero, &share])
            }
            _ => unreachable!("no gradient passes through {function:?}"),
        }
    }
}
