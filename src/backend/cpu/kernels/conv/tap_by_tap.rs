//! A wide convolution as one dense layer over the pixels for each tap.

use std::ops::Range;

use crate::backend::cpu::kernels::{Cpu, GemmEpilogue, Matrix, Scratch, dense};
use crate::spec::{Convolution, Window};

/// The most channels that the taps of one matmul have together.
const MOST_JOINED_CHANNELS: usize = 768;

/// The implicit GEMM stages all channels again for each block of the gradient, which only a small weight can afford.
pub fn applies(conv: &Convolution) -> bool {
    const LEAST_WEIGHTS: usize = 16 * 1024;
    conv.groups == 1 && conv.channels * conv.filters >= LEAST_WEIGHTS
}

/// Whether each output pixel comes from the input pixel at its place alone.
pub fn is_pointwise(&Convolution { window, groups, .. }: &Convolution) -> bool {
    groups == 1 && window.taps() == 1 && window.stride == [1; 2] && window.input == window.output
}

/// The forward pass of a convolution with one tap and one group.
pub fn forward(cpu: &Cpu, conv: &Convolution, [x, weight]: [&[f32]; 2], finish: GemmEpilogue, y: &mut [f32]) {
    let weight = Matrix::new(weight, conv.filters);
    if is_pointwise(conv) {
        return dense::multiply(cpu, Matrix::new(x, conv.channels), weight, finish, y);
    }
    let mut picked = Scratch::new(y.len() / conv.filters * conv.channels);
    pick_pixels(cpu, conv, 0..1, x, &mut picked);
    dense::multiply(cpu, Matrix::new(&picked, conv.channels), weight, finish, y);
}

pub fn weight_gradient(cpu: &Cpu, conv: &Convolution, [x, dy]: [&[f32]; 2], dw: &mut [f32]) {
    let (dy, window) = (Matrix::new(dy, conv.filters), conv.window);
    if is_pointwise(conv) {
        return dense::weight_gradient(cpu, Matrix::new(x, conv.channels), dy, dw);
    }
    // The taps of a row go together where they are narrow, because each matmul packs `dy` again.
    let together = if window.kernel[1] * conv.channels <= MOST_JOINED_CHANNELS { window.kernel[1] } else { 1 };
    let width = together * conv.channels;
    let mut picked = Scratch::new(dy.rows * width);
    for (first, dw) in (0..).step_by(together).zip(dw.chunks_exact_mut(width * conv.filters)) {
        pick_pixels(cpu, conv, first..first + together, x, &mut picked);
        dense::weight_gradient(cpu, Matrix::new(&picked, width), dy, dw);
    }
}

/// For each window, copies the pixels under these `taps` of one row, or zeros where that is padding.
fn pick_pixels(cpu: &Cpu, conv: &Convolution, taps: Range<usize>, x: &[f32], picked: &mut [f32]) {
    let Convolution { window: Window { input, output, kernel, stride, dilation, pad }, channels, .. } = *conv;
    let under = |axis: usize, window: usize, tap: usize| {
        (window * stride[axis] + tap * dilation[axis]).checked_sub(pad[axis]).filter(|&at| at < input[axis])
    };
    let (tap_row, first_tap, width) = (taps.start / kernel[1], taps.start % kernel[1], taps.len() * channels);
    cpu.split(picked.len() / width, width, [picked], |pixels, [picked]| {
        for (pixel, to) in pixels.zip(picked.chunks_exact_mut(width)) {
            let (line, column) = (pixel / output[1], pixel % output[1]);
            let row = under(0, line % output[0], tap_row).map(|row| line / output[0] * input[0] + row);
            for (tap, to) in (first_tap..).zip(to.chunks_exact_mut(channels)) {
                match row.zip(under(1, column, tap)) {
                    Some((row, column)) => to.copy_from_slice(&x[(row * input[1] + column) * channels..][..channels]),
                    None => to.fill(0.0),
                }
            }
        }
    });
}
