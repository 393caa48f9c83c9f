//! The loops and matmuls of tensor code. Each load is gathered into a tensor with one element for each point.

use burn::tensor::{Bool, Device, Int, Tensor};

use super::flat_tensor::{Flat, flat};
use super::pointwise;
use crate::backend::step::Step;
use crate::ir::program::loops::{Loops, MatMul, Scalar, ScalarFunction};
use crate::ir::scalar::{Binary, Reduction, Unary};

/// The elements of a flat tensor that a box of points stands for. Each axis has its size and its stride.
struct Places {
    offset: usize,
    axes: Vec<(usize, isize)>,
}

fn arange(count: usize, device: &Device) -> Tensor<1, Int> {
    Tensor::arange(0..count as i64, device)
}

impl Places {
    fn new(offset: usize, dims: &[usize], strides: &[isize]) -> Self {
        Self { offset, axes: dims.iter().copied().zip(strides.iter().copied()).filter(|&(size, _)| size > 1).collect() }
    }

    fn count(&self) -> usize {
        self.axes.iter().map(|(size, _)| size).product()
    }

    fn is_one_run(&self) -> bool {
        let next = |run: isize, &(size, stride): &(usize, isize)| (stride == run).then_some(run * size as isize);
        self.axes.iter().rev().try_fold(1, next).is_some()
    }

    fn load(&self, from: &Flat) -> Flat {
        if self.is_one_run() {
            return from.clone().narrow(0, self.offset, self.count());
        }
        let mut indices = arange(1, &from.device()) + self.offset as i64;
        for &(size, stride) in &self.axes {
            let (before, steps) = (indices.dims()[0], arange(size, &from.device()) * stride as i64);
            indices = (indices.reshape([before, 1]) + steps.reshape([1, size])).reshape([before * size]);
        }
        from.clone().gather(0, indices)
    }

    /// Spreads `values` over a tensor of this `len`. The mask, if there is one, says which of its elements are places.
    fn spread(&self, values: Flat, len: usize) -> (Flat, Option<Tensor<1, Bool>>) {
        if self.is_one_run() && self.count() == len {
            return (values, None);
        }
        let device = values.device();
        let lowest = self.axes.iter().map(|&(size, stride)| (size as i64 - 1) * stride.min(0) as i64).sum::<i64>();
        let mut rest = arange(len, &device) - (self.offset as i64 + lowest);
        let (mut is_place, mut points) = (rest.clone().greater_equal_elem(0), rest.zeros_like());
        let mut order = Vec::from_iter(0..self.axes.len());
        order.sort_by_key(|&axis| std::cmp::Reverse(self.axes[axis].1.abs()));
        for axis in order {
            let ((size, stride), inner) =
                (self.axes[axis], self.axes[axis + 1..].iter().map(|(size, _)| size).product::<usize>());
            let at = (rest.clone() / stride.abs() as i64).clamp(0, size as i64 - 1);
            rest = rest - at.clone() * stride.abs() as i64;
            points = points + if stride < 0 { -at + (size as i64 - 1) } else { at } * inner as i64;
        }
        is_place = is_place.bool_and(rest.equal_elem(0));
        (values.gather(0, points), Some(is_place))
    }

    fn store(&self, values: Flat, old: Option<Flat>, len: usize, reduction: Option<Reduction>) -> Flat {
        let (new, is_place) = self.spread(values, len);
        let new = match (&old, reduction) {
            (Some(old), Some(Reduction::Sum)) => old.clone() + new,
            (Some(old), Some(Reduction::Max)) => binary(Binary::Maximum, old.clone(), new),
            _ => new,
        };
        let Some(is_place) = is_place else { return new };
        let start = reduction.map_or(0.0, Reduction::identity);
        old.unwrap_or_else(|| new.full_like(start)).mask_where(is_place, new)
    }
}

fn unary(function: Unary, x: Flat) -> Flat {
    match function {
        Unary::Negate => -x,
        Unary::Abs => x.abs(),
        Unary::Sign => x.clone().greater_elem(0.0).float() - x.lower_elem(0.0).float(),
        Unary::Floor => x.floor(),
        Unary::Exp => x.exp(),
        Unary::Log => x.log(),
        Unary::Log1p => with_series_near_zero(x.clone().log1p(), x, [-1.0 / 2.0, 1.0 / 3.0, -1.0 / 4.0]),
        Unary::Expm1 => with_series_near_zero(x.clone().exp() - 1.0, x, [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0]),
        Unary::Sqrt => x.sqrt(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Erf => x.erf(),
        Unary::Activate(activation) => pointwise::activate(activation, x),
    }
}

/// A shader rounds `1 + x`, and so loses a small `x`. There the `plain` value gives way to `x + a·x² + b·x³ + c·x⁴`.
fn with_series_near_zero(plain: Flat, x: Flat, [a, b, c]: [f32; 3]) -> Flat {
    const NEAR: f32 = 0.03;
    let series = (((x.clone() * c + b) * x.clone() + a) * x.clone() + 1.0) * x.clone();
    plain.mask_where(x.abs().lower_elem(NEAR), series)
}

fn binary(function: Binary, a: Flat, b: Flat) -> Flat {
    match function {
        Binary::Add => a + b,
        Binary::Subtract => a - b,
        Binary::Multiply => a * b,
        Binary::Divide => a / b,
        Binary::Power => a.powf(b),
        Binary::Maximum => a.clone().mask_where(b.clone().greater(a).bool_or(b.clone().is_nan()), b),
        Binary::Minimum => a.clone().mask_where(b.clone().lower(a).bool_or(b.clone().is_nan()), b),
        Binary::Equal => a.equal(b).float(),
        Binary::Less => a.lower(b).float(),
        Binary::LessOrEqual => a.lower_equal(b).float(),
        Binary::ActivationGradient(activation) => pointwise::slope(activation, a) * b,
    }
}

/// `state` is what the written tensors hold now, and `lens` are the lengths that they are to have.
pub fn run(loops: &Loops, step: &Step, reads: &[Flat], state: &[Flat], lens: &[usize]) -> Vec<Flat> {
    let (operands, mut results) = ([reads, state].concat(), vec![None; state.len()]);
    for one in &loops.loops {
        let (dims, mut values) =
            (Vec::from_iter(one.extents.iter().map(|own| own.at(step.sizes()))), Vec::<Flat>::new());
        for scalar in &one.scalars {
            values.push(match scalar {
                Scalar::Load(at) => Places::new(at.offset, &dims, &at.strides).load(&operands[loops.position(at)]),
                Scalar::Uniform(own) => {
                    Flat::full([one.points(step.sizes())], step.uniform(own) as f32, &state[0].device())
                }
                Scalar::Apply(function, operands) => {
                    let operand = |which: usize| values[operands[which]].clone();
                    match *function {
                        ScalarFunction::Unary(function) => unary(function, operand(0)),
                        ScalarFunction::Binary(function) => binary(function, operand(0), operand(1)),
                        ScalarFunction::Where => operand(2).mask_where(operand(0).not_equal_elem(0.0), operand(1)),
                    }
                }
            });
        }
        for store in &one.stores {
            let (mut value, mut kept) = (values[store.scalar].clone(), dims.clone());
            for axis in (0..dims.len()).filter(|&axis| store.to.strides[axis] == 0 && dims[axis] > 1) {
                let along =
                    value.reshape([kept[..axis].iter().product(), dims[axis], kept[axis + 1..].iter().product()]);
                value = flat(if store.reduction == Some(Reduction::Max) { along.max_dim(1) } else { along.sum_dim(1) });
                kept[axis] = 1;
            }
            let (output, places) =
                (loops.position(&store.to) - reads.len(), Places::new(store.to.offset, &kept, &store.to.strides));
            results[output] = Some(places.store(value, results[output].take(), lens[output], store.reduction));
        }
    }
    results.into_iter().flatten().collect()
}

pub fn matmul(product: &MatMul, step: &Step, operands: [&Flat; 2], len: usize) -> Flat {
    let (shapes, [outer, inner]) = (product.shapes(step.sizes()), product.batch.map(|own| own.at(step.sizes())));
    let places = |which: usize| {
        let own = product.matrices[which];
        let within = if own.is_transposed { [1, own.stride] } else { [own.stride, 1] };
        let strides = Vec::from_iter(own.batch_strides.into_iter().chain(within).map(|stride| stride as isize));
        Places::new(own.offset, &[[outer, inner], shapes[which]].concat(), &strides)
    };
    let [a, b] = [0, 1]
        .map(|which| places(which).load(operands[which]).reshape([outer * inner, shapes[which][0], shapes[which][1]]));
    places(2).store(flat(a.matmul(b)), None, len, None)
}
