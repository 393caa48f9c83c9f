//! A wide convolution as one dense layer over the pixels for each tap.

use crate::backend::cpu::kernels::{Cpu, GemmEpilogue, Matrix, Scratch, dense};
use crate::spec::{Convolution, Window};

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
    pick_pixels(cpu, conv, [0; 2], x, &mut picked);
    dense::multiply(cpu, Matrix::new(&picked, conv.channels), weight, finish, y);
}

pub fn weight_gradient(cpu: &Cpu, conv: &Convolution, [x, dy]: [&[f32]; 2], dw: &mut [f32]) {
    let (dy, window) = (Matrix::new(dy, conv.filters), conv.window);
    if is_pointwise(conv) {
        return dense::weight_gradient(cpu, Matrix::new(x, conv.channels), dy, dw);
    }
    let mut picked = Scratch::new(dy.rows * conv.channels);
    for (tap, dw) in dw.chunks_exact_mut(conv.channels * conv.filters).enumerate() {
        pick_pixels(cpu, conv, [tap / window.kernel[1], tap % window.kernel[1]], x, &mut picked);
        dense::weight_gradient(cpu, Matrix::new(&picked, conv.channels), dy, dw);
    }
}

/// Copies the pixel that lies under a `tap` of each window, or zeros where that is padding.
fn pick_pixels(cpu: &Cpu, conv: &Convolution, tap: [usize; 2], x: &[f32], picked: &mut [f32]) {
    let Convolution { window: Window { input, output, stride, dilation, pad, .. }, channels, .. } = *conv;
    let under = |axis: usize, window: usize| {
        (window * stride[axis] + tap[axis] * dilation[axis]).checked_sub(pad[axis]).filter(|&at| at < input[axis])
    };
    cpu.split(picked.len() / channels, channels, [picked], |pixels, [picked]| {
        for (pixel, to) in pixels.zip(picked.chunks_exact_mut(channels)) {
            let (line, column) = (pixel / output[1], pixel % output[1]);
            match under(0, line % output[0]).zip(under(1, column)) {
                Some((row, column)) => {
                    let row = line / output[0] * input[0] + row;
                    to.copy_from_slice(&x[(row * input[1] + column) * channels..][..channels]);
                }
                None => to.fill(0.0),
            }
        }
    });
}
