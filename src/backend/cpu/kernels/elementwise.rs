//! Element-wise and row-wise kernels: the local response norm, softmax, draws and dropout masks.

use super::reduce::accumulate;
use super::{Cpu, math};
use crate::ir::model::Draw;
use crate::random::Key;
use crate::spec::Power;

pub fn power(cpu: &Cpu, Power { factor, offset, scale, exponent }: Power, x: &[f32], y: &mut [f32]) {
    cpu.split(
        y.len(),
        1,
        [y],
        #[inline(always)]
        move |range, [y]| {
            for (y, &x) in y.iter_mut().zip(&x[range]) {
                *y = factor * math::exp(exponent * math::ln(offset + scale * x));
            }
        },
    );
}

/// Adds to each value the `before` and the `after` around it in its row, as far as there are any.
pub fn sum_neighbours(cpu: &Cpu, width: usize, [before, after]: [usize; 2], x: &[f32], y: &mut [f32]) {
    let (before, after) = (before.min(width - 1), after.min(width - 1));
    cpu.split(
        x.len() / width,
        width * (1 + before + after),
        [y],
        #[inline(always)]
        |rows, [y]| {
            for (y, x) in y.chunks_exact_mut(width).zip(x[rows.start * width..].chunks_exact(width)) {
                y.copy_from_slice(x);
                for distance in 1..=before {
                    accumulate(&mut y[distance..], x);
                }
                for distance in 1..=after {
                    accumulate(y, &x[distance..]);
                }
            }
        },
    );
}

pub fn softmax(cpu: &Cpu, width: usize, x: &[f32], y: &mut [f32]) {
    cpu.split(
        x.len() / width,
        width,
        [y],
        #[inline(always)]
        |rows, [y]| {
            y.copy_from_slice(&x[rows.start * width..rows.end * width]);
            for y in y.chunks_exact_mut(width) {
                cpu.simd.vectorize_with(
                    #[inline(always)]
                    |fused| math::softmax(fused, y, 1.0),
                );
            }
        },
    );
}

pub fn softmax_gradient(cpu: &Cpu, width: usize, y: &[f32], dy: &[f32], dx: &mut [f32]) {
    cpu.split(
        y.len() / width,
        width,
        [dx],
        #[inline(always)]
        |rows, [dx]| {
            dx.copy_from_slice(&dy[rows.start * width..rows.end * width]);
            for (dx, y) in dx.chunks_exact_mut(width).zip(y[rows.start * width..].chunks_exact(width)) {
                math::softmax_gradient(y, dx, 1.0);
            }
        },
    );
}

/// Fills an equal part of `y` from each key.
pub fn draw(cpu: &Cpu, draw: Draw, keys: &[Key], y: &mut [f32]) {
    let size = y.len() / keys.len();
    cpu.split(
        keys.len(),
        8 * size,
        [y],
        #[inline(always)]
        |samples, [y]| {
            for (&key, y) in keys[samples].iter().zip(y.chunks_exact_mut(size)) {
                draw.fill(key, y);
            }
        },
    );
}

/// Draws one dropout mask for each sample's key.
pub fn dropout_masks(cpu: &Cpu, p: f32, keys: &[Key], masks: &mut [f32]) {
    let size = masks.len() / keys.len();
    cpu.split(
        keys.len(),
        4 * size,
        [masks],
        #[inline(always)]
        |samples, [masks]| {
            for (key, mask) in keys[samples].iter().zip(masks.chunks_exact_mut(size)) {
                key.dropout_mask(p, mask);
            }
        },
    );
}
