//! The weight's gradient of a 1 × 1 convolution, which is that of a dense layer over the pixels.

use super::sweep::Sweep;
use crate::backend::cpu::kernels::{Cpu, Matrix, Scratch, matmul};
use crate::spec::{Convolution, Window};

/// The implicit GEMM stages all channels again for each block of the gradient, which only a small weight can afford.
pub fn applies(conv: &Convolution) -> bool {
    const LEAST_WEIGHTS: usize = 128 * 1024;
    conv.channels * conv.filters >= LEAST_WEIGHTS
        && conv.groups == 1
        && conv.window.kernel == [1; 2]
        && conv.window.pad == [0; 2]
}

/// Fills each gradient-sized part of `parts` with the sum over an equal share of the bands.
pub fn sum_chunks(cpu: &Cpu, conv: &Convolution, sweep: &Sweep, x: &[f32], dy: &[f32], parts: &mut [f32]) {
    let (dy, chunks) = (Matrix::new(dy, conv.filters), parts.len() / (conv.channels * conv.filters));
    let first_pixel = |chunk: usize| sweep.target_pixel(&sweep.band(sweep.bands_of_chunk(chunk, chunks).start));
    let bounds = Vec::from_iter((0..chunks).map(first_pixel).chain([dy.rows]));
    let picked = (conv.window.stride != [1; 2]).then(|| pick_pixels(cpu, conv, x, dy.rows));
    matmul::sum_chunks(cpu, Matrix::new(picked.as_deref().unwrap_or(x), conv.channels), dy, &bounds, parts);
}

/// Copies the `count` pixels that a strided convolution reads.
fn pick_pixels(cpu: &Cpu, conv: &Convolution, x: &[f32], count: usize) -> Scratch {
    let Convolution { window: Window { input, output, stride, .. }, channels, .. } = *conv;
    let mut picked = Scratch::new(count * channels);
    cpu.split(count, channels, [&mut picked], |pixels, [picked]| {
        for (pixel, to) in pixels.zip(picked.chunks_exact_mut(channels)) {
            let (line, column) = (pixel / output[1], pixel % output[1]);
            let row = line / output[0] * input[0] + line % output[0] * stride[0];
            to.copy_from_slice(&x[(row * input[1] + column * stride[1]) * channels..][..channels]);
        }
    });
    picked
}
