//! Batch-norm, which normalises each column (channel) over all rows.

use super::ScaleShift;
use super::group_moments::{GROUP_ROWS, GroupMoments};
use crate::backend::cpu::kernels::elements::{StoredElement, convert, for_format};
use crate::backend::cpu::kernels::reduce::{Strips, accumulate, column_sums, narrow};
use crate::backend::cpu::kernels::{
    Cpu, Elements, ElementsMut, EpilogueArgs, FixedNorm, ResidualEpilogue, Scratch, math,
};

/// The sums are taken around the mean of this many rows.
const PIVOT_ROWS: usize = 64;

/// The mean and the variance of each column.
pub fn moments(cpu: &Cpu, x: Elements, width: usize) -> Vec<[f64; 2]> {
    for_format!(Elements(x) => column_moments(cpu, x, width))
}

fn column_moments(cpu: &Cpu, x: &[impl StoredElement], width: usize) -> Vec<[f64; 2]> {
    let (strips, rows) = (Strips::new(x.len(), width), x.len() / width);

    // One pass gives both moments. Taken around an estimate of the mean, they do not cancel where the mean is large.
    let (mut pivot, pivot_rows) = (vec![0.0; width], rows.min(PIVOT_ROWS));
    cpu.split(
        width,
        pivot_rows,
        [&mut pivot],
        #[inline(always)]
        |columns, [pivot]| {
            (0..pivot_rows).for_each(|row| accumulate(pivot, &x[row * rows / pivot_rows * width..][columns.clone()]));
        },
    );
    let pivot = strips.repeat(|column| pivot[column] / pivot_rows as f32);
    let [sums, squares] = strips.sums(
        cpu,
        #[inline(always)]
        |range, [sums, squares]| {
            for (((sum, square), x), pivot) in sums.iter_mut().zip(squares).zip(&x[range]).zip(&pivot) {
                let distance = x.widened() - pivot;
                *sum += distance;
                *square += distance * distance;
            }
        },
    );

    let of_column = |column: usize| {
        let offset = sums[column] / rows as f64;
        let variance = squares[column] / rows as f64 - offset * offset;
        [f64::from(pivot[column]) + offset, if variance < 0.0 { 0.0 } else { variance }]
    };
    (0..width).map(of_column).collect()
}

/// Returns the [`moments`] of the `x` that a `product` writes. That gets the groups for its epilogue.
pub fn moments_of_product(
    cpu: &Cpu,
    x: &mut [f32],
    width: usize,
    product: impl FnOnce(&GroupMoments, &mut [f32]),
) -> Vec<[f64; 2]> {
    let len = x.len() / width / GROUP_ROWS * width;
    let mut sums = Scratch::new(2 * len);
    let (means, squares) = sums.split_at_mut(len);
    let groups = GroupMoments::new(width, means, squares);
    product(&groups, x);
    groups.finish(cpu, x);

    let (grouped, rest) = x.split_at(len * GROUP_ROWS);
    if grouped.is_empty() {
        return column_moments(cpu, x, width);
    }
    let mut all = column_moments(cpu, means, width);
    for ([_, variance], square) in all.iter_mut().zip(column_sums(cpu, squares, width)) {
        // Rounding may take a sum of equal values' squares below zero. NaN stays.
        *variance += if square < 0.0 { 0.0 } else { square / (grouped.len() / width) as f64 };
    }
    if !rest.is_empty() {
        let share = rest.len() as f64 / x.len() as f64;
        for ([mean, variance], [own_mean, own_variance]) in all.iter_mut().zip(column_moments(cpu, rest, width)) {
            let distance = own_mean - *mean;
            *variance += share * (own_variance - *variance + (1.0 - share) * distance * distance);
            *mean += share * distance;
        }
    }
    all
}

/// The running mean and variance after a batch of `rows` with these `moments`.
pub fn running(before: [f32; 2], [mean, variance]: [f64; 2], rows: usize, momentum: f64) -> [f32; 2] {
    let unbiased = variance * rows as f64 / (rows - 1).max(1) as f64;
    [(before[0], mean), (before[1], unbiased)]
        .map(|(running, batch)| ((1.0 - momentum) * f64::from(running) + momentum * batch) as f32)
}

/// Returns the reciprocal standard deviations.
pub fn scales(variances: &[f32], eps: f64) -> Vec<f32> {
    variances.iter().map(|&variance| (1.0 / (f64::from(variance) + eps).sqrt()) as f32).collect()
}

/// Normalises by the batch's own statistics. `stats` gets the means, then the reciprocal standard deviations, and the
/// running mean and variance move towards the batch's by `momentum`. `finish` says whether a ReLU follows.
pub fn train(
    cpu: &Cpu,
    affine: ScaleShift,
    momentum: f64,
    finish: (bool, EpilogueArgs),
    x: Elements,
    (y, [stats, running_mean, running_variance]): (ElementsMut, [&mut [f32]; 3]),
) {
    let width = affine.weight.len();
    let (means, scales) = stats.split_at_mut(width);
    for (column, [mean, variance]) in moments(cpu, x, width).into_iter().enumerate() {
        [running_mean[column], running_variance[column]] =
            running([running_mean[column], running_variance[column]], [mean, variance], x.len() / width, momentum);
        (means[column], scales[column]) = (mean as f32, (1.0 / (variance + affine.eps).sqrt()) as f32);
    }
    normalize(cpu, [means, scales, affine.weight, affine.bias], finish, x, y);
}

/// Normalises by the given means and reciprocal standard deviations.
pub fn normalize(
    cpu: &Cpu,
    [means, scales, weight, bias]: [&[f32]; 4],
    (relu, epilogue): (bool, EpilogueArgs),
    x: Elements,
    y: ElementsMut,
) {
    let (norm, strips) = (&FixedNorm::new([means, scales, weight, bias], relu), Strips::new(x.len(), means.len()));
    for_format!(Elements(x) => match y {
        ElementsMut::F32(y) => normalize_to_f32(cpu, (norm, strips), epilogue, x, y),
        ElementsMut::Bf16(y) => normalize_to_bf16(cpu, (norm, strips), epilogue, x, y),
    })
}

fn normalize_to_f32(
    cpu: &Cpu,
    (norm, strips): (&FixedNorm, Strips),
    epilogue: EpilogueArgs,
    x: &[impl StoredElement],
    y: &mut [f32],
) {
    strips.map(
        cpu,
        y,
        #[inline(always)]
        |range, y| {
            norm.write_strip(&x[range.clone()], y);
            if !epilogue.is_empty() {
                // SAFETY: each strip belongs to one task.
                unsafe { epilogue.on(cpu.simd, range.start, y) };
            }
        },
    );
}

fn normalize_to_bf16(
    cpu: &Cpu,
    (norm, strips): (&FixedNorm, Strips),
    epilogue: EpilogueArgs,
    x: &[impl StoredElement],
    y: &mut [u16],
) {
    let residual = epilogue.as_residual();
    strips.map(
        cpu,
        y,
        #[inline(always)]
        |range, y| match residual {
            Some(ResidualEpilogue { addend: None, relu: false, kept: None }) => norm.write_strip(&x[range], y),
            Some(ResidualEpilogue { addend: Some(addend), relu, kept: None }) => {
                for ((y, value), addend) in y.iter_mut().zip(norm.of_strip(&x[range.clone()])).zip(&addend[range]) {
                    let sum = value + addend.widened();
                    *y = u16::narrowed(if relu { math::relu(sum) } else { sum });
                }
            }
            _ => {
                let mut strip = Scratch::new(y.len());
                norm.write_strip(&x[range.clone()], &mut strip);
                // SAFETY: each strip belongs to one task.
                unsafe { epilogue.on(cpu.simd, range.start, &mut strip) };
                convert(&strip, y);
            }
        },
    );
}

pub fn gradient(
    cpu: &Cpu,
    both: [Elements; 2],
    [weight, stats]: [&[f32]; 2],
    dx: ElementsMut,
    [d_weight, d_bias]: [&mut [f32]; 2],
) {
    let (means, scales) = stats.split_at(weight.len());
    let [products, sums] = affine_gradient(cpu, both, [means, scales]);
    narrow(&products, d_weight);
    narrow(&sums, d_bias);
    input_gradient(cpu, both, [means, scales, weight], [&products, &sums], dx);
}

/// Returns the gradients of the weight and of the bias.
pub fn affine_gradient(cpu: &Cpu, [x, dy]: [Elements; 2], stats: [&[f32]; 2]) -> [Vec<f64>; 2] {
    for_format!(Elements(x) => for_format!(Elements(dy) => sum_products(cpu, x, dy, stats)))
}

fn sum_products(
    cpu: &Cpu,
    x: &[impl StoredElement],
    dy: &[impl StoredElement],
    [means, scales]: [&[f32]; 2],
) -> [Vec<f64>; 2] {
    let strips = Strips::new(x.len(), means.len());
    let mean = strips.repeat(|column| means[column]);
    let [sums, mut products] = strips.sums(
        cpu,
        #[inline(always)]
        |range, [sums, products]| {
            for ((((sum, product), x), dy), mean) in
                sums.iter_mut().zip(products).zip(&x[range.clone()]).zip(&dy[range]).zip(&mean)
            {
                *sum += dy.widened();
                *product += dy.widened() * (x.widened() - mean);
            }
        },
    );
    products.iter_mut().zip(scales).for_each(|(product, &scale)| *product *= f64::from(scale));
    [products, sums]
}

/// The `sums` are what [`affine_gradient`] gives.
pub fn input_gradient(cpu: &Cpu, [x, dy]: [Elements; 2], terms: [&[f32]; 3], sums: [&[f64]; 2], dx: ElementsMut) {
    for_format!(Elements(x) => for_format!(Elements(dy) => for_format!(ElementsMut(dx) => {
        write_input_gradient(cpu, (x, dy), terms, sums, dx)
    })))
}

fn write_input_gradient<T: StoredElement>(
    cpu: &Cpu,
    (x, dy): (&[impl StoredElement], &[impl StoredElement]),
    [means, scales, weight]: [&[f32]; 3],
    [products, sums]: [&[f64]; 2],
    dx: &mut [T],
) {
    let (strips, rows) = (Strips::new(x.len(), weight.len()), (x.len() / weight.len()) as f64);
    let mean = strips.repeat(|column| means[column]);
    let gain = strips.repeat(|column| scales[column] * weight[column]);
    let shift = strips.repeat(|column| (sums[column] / rows) as f32);
    let slope = strips.repeat(|column| (products[column] / rows) as f32 * scales[column]);
    strips.map(
        cpu,
        dx,
        #[inline(always)]
        |range, dx| {
            let len = dx.len();
            let (x, dy) = (&x[range.start..][..len], &dy[range.start..][..len]);
            let (mean, gain, shift, slope) = (&mean[..len], &gain[..len], &shift[..len], &slope[..len]);
            for index in 0..len {
                let centered = dy[index].widened() - shift[index] - (x[index].widened() - mean[index]) * slope[index];
                dx[index] = T::narrowed(gain[index] * centered);
            }
        },
    );
}
