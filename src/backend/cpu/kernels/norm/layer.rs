//! Layer-norm, which normalises each row. Unless it is `centered`, the mean counts as zero, which makes it RMS-norm.

use super::{NormGradients, ScaleShift};
use crate::backend::cpu::kernels::elements::{StoredElement, for_format};
use crate::backend::cpu::kernels::reduce::{Strips, narrow};
use crate::backend::cpu::kernels::{Cpu, Disjoint, ElementsMut, EpilogueArgs, math};

/// `stats` gets each row's mean and reciprocal standard deviation.
pub fn forward(cpu: &Cpu, affine: ScaleShift, centered: bool, x: &[f32], y: ElementsMut, stats: &mut [f32]) {
    for_format!(ElementsMut(y) => normalize(cpu, affine, centered, x, y, stats))
}

fn normalize<T: StoredElement>(
    cpu: &Cpu,
    affine: ScaleShift,
    centered: bool,
    x: &[f32],
    y: &mut [T],
    stats: &mut [f32],
) {
    let (width, y) = (affine.weight.len(), Disjoint::new(y));
    cpu.split(
        x.len() / width,
        2 * width,
        [stats],
        #[inline(always)]
        |rows, [stats]| {
            // SAFETY: each task has rows of its own.
            let y = unsafe { y.slice(rows.start * width..rows.end * width) };
            let rows = x[rows.start * width..].chunks_exact(width).zip(y.chunks_exact_mut(width));
            for ((x, y), stats) in rows.zip(stats.as_chunks_mut().0) {
                let mean = if centered { math::sum([x], |[x]| x) / width as f32 } else { 0.0 };
                let variance = math::sum([x], |[x]| (x - mean) * (x - mean)) / width as f32;
                let scale = 1.0 / (variance + affine.eps as f32).sqrt();
                *stats = [mean, scale];
                for (((y, x), weight), bias) in y.iter_mut().zip(x).zip(affine.weight).zip(affine.bias) {
                    *y = T::narrowed((x - mean) * scale * weight + bias);
                }
            }
        },
    );
}

pub fn gradient(
    cpu: &Cpu,
    centered: bool,
    [x, dy, weight, stats]: [&[f32]; 4],
    epilogue: EpilogueArgs,
    gradients: NormGradients,
) {
    let [dx, d_weight, d_bias] = gradients;
    let (width, stats) = (weight.len(), stats.as_chunks::<2>().0);
    let row_of = |row: usize| (&x[row * width..][..width], &dy[row * width..][..width], stats[row]);

    cpu.split(
        stats.len(),
        3 * width,
        [dx],
        #[inline(always)]
        |rows, [dx]| {
            for (row, dx) in rows.zip(dx.chunks_exact_mut(width)) {
                let (x, dy, [mean, scale]) = row_of(row);
                let shift =
                    if centered { math::sum([dy, weight], |[dy, weight]| dy * weight) / width as f32 } else { 0.0 };
                let product = math::sum([dy, weight, x], |[dy, weight, x]| dy * weight * (x - mean));
                let slope = product * scale * scale / width as f32;
                for (((dx, x), dy), weight) in dx.iter_mut().zip(x).zip(dy).zip(weight) {
                    *dx = scale * (dy * weight - shift - (x - mean) * slope);
                }
                // SAFETY: each task has rows of its own.
                unsafe { epilogue.on(cpu.simd, row * width, dx) };
            }
        },
    );

    let [products, sums] = Strips::new(x.len(), width).sums(
        cpu,
        #[inline(always)]
        |range, [products, sums]| {
            let parts = products.chunks_exact_mut(width).zip(sums.chunks_exact_mut(width));
            for (row, (products, sums)) in (range.start / width..).zip(parts) {
                let (x, dy, [mean, scale]) = row_of(row);
                for (((product, sum), x), dy) in products.iter_mut().zip(sums).zip(x).zip(dy) {
                    *product += dy * (x - mean) * scale;
                    *sum += dy;
                }
            }
        },
    );
    narrow(&products, d_weight);
    narrow(&sums, d_bias);
}
