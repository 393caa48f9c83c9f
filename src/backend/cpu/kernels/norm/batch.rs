//! Batch-norm, which normalises each column (channel) over all rows.

use super::group_moments::{GROUP_ROWS, GroupMoments};
use super::{NormGradients, ScaleShift};
use crate::backend::cpu::kernels::bf16::{self, SavedElement};
use crate::backend::cpu::kernels::reduce::{Strips, accumulate, column_sums, narrow};
use crate::backend::cpu::kernels::{Cpu, EpilogueArgs, FixedNorm, Scratch};

/// The sums are taken around the mean of this many rows.
const PIVOT_ROWS: usize = 64;

/// The mean and the variance of each column.
pub fn moments(cpu: &Cpu, x: &[f32], width: usize) -> Vec<[f64; 2]> {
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
                *sum += x - pivot;
                *square += (x - pivot) * (x - pivot);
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
        return moments(cpu, x, width);
    }
    let mut all = moments(cpu, means, width);
    for ([_, variance], square) in all.iter_mut().zip(column_sums(cpu, squares, width)) {
        // Rounding may take a sum of equal values' squares below zero. NaN stays.
        *variance += if square < 0.0 { 0.0 } else { square / (grouped.len() / width) as f64 };
    }
    if !rest.is_empty() {
        let share = rest.len() as f64 / x.len() as f64;
        for ([mean, variance], [own_mean, own_variance]) in all.iter_mut().zip(moments(cpu, rest, width)) {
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
    x: &[f32],
    outputs: [&mut [f32]; 4],
) {
    let [y, stats, running_mean, running_variance] = outputs;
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
    x: &[f32],
    y: &mut [f32],
) {
    let norm = FixedNorm::new([means, scales, weight, bias], relu);
    Strips::new(x.len(), means.len()).map(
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

pub fn gradient(cpu: &Cpu, [x, dy, weight, stats]: [&[f32]; 4], gradients: NormGradients) {
    let [dx, d_weight, d_bias] = gradients;
    let (means, scales) = stats.split_at(weight.len());
    let [products, sums] = affine_gradient(cpu, [x, dy, means, scales]);
    narrow(&products, d_weight);
    narrow(&sums, d_bias);
    input_gradient(cpu, [x, dy, means, scales, weight], [&products, &sums], dx);
}

/// Returns the gradients of the weight and of the bias. `x` may be in bf16.
pub fn affine_gradient(cpu: &Cpu, [x, others @ ..]: [&[f32]; 4]) -> [Vec<f64>; 2] {
    match bf16::halves(x, others[0].len()) {
        Some(x) => sum_products(cpu, x, others),
        None => sum_products(cpu, x, others),
    }
}

fn sum_products(cpu: &Cpu, x: &[impl SavedElement], [dy, means, scales]: [&[f32]; 3]) -> [Vec<f64>; 2] {
    let strips = Strips::new(x.len(), means.len());
    let mean = strips.repeat(|column| means[column]);
    let [sums, mut products] = strips.sums(
        cpu,
        #[inline(always)]
        |range, [sums, products]| {
            for ((((sum, product), x), dy), mean) in
                sums.iter_mut().zip(products).zip(&x[range.clone()]).zip(&dy[range]).zip(&mean)
            {
                *sum += dy;
                *product += dy * (x.widened() - mean);
            }
        },
    );
    products.iter_mut().zip(scales).for_each(|(product, &scale)| *product *= f64::from(scale));
    [products, sums]
}

/// The `sums` are what [`affine_gradient`] gives. `x` may be in bf16.
pub fn input_gradient(cpu: &Cpu, [x, others @ ..]: [&[f32]; 5], sums: [&[f64]; 2], dx: &mut [f32]) {
    match bf16::halves(x, dx.len()) {
        Some(x) => write_input_gradient(cpu, x, others, sums, dx),
        None => write_input_gradient(cpu, x, others, sums, dx),
    }
}

fn write_input_gradient(
    cpu: &Cpu,
    x: &[impl SavedElement],
    [dy, means, scales, weight]: [&[f32]; 4],
    [products, sums]: [&[f64]; 2],
    dx: &mut [f32],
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
                dx[index] =
                    gain[index] * (dy[index] - shift[index] - (x[index].widened() - mean[index]) * slope[index]);
            }
        },
    );
}
