//! A wide convolution as one dense layer over the pixels for each tap.

use super::patches::Patches;
use crate::backend::cpu::kernels::{Cpu, GemmEpilogue, Matrix, Scratch, dense};
use crate::spec::Convolution;

/// The forward pass of a convolution with one tap and one group.
pub fn forward(cpu: &Cpu, conv: &Convolution, [x, weight]: [&[f32]; 2], finish: GemmEpilogue, y: &mut [f32]) {
    let weight = Matrix::new(weight, conv.filters);
    let mut picked = Scratch::new(y.len() / conv.filters * conv.channels);
    pick_pixels(cpu, Patches { conv, x }, [0, conv.channels], &mut picked);
    dense::multiply(cpu, Matrix::new(&picked, conv.channels), weight, finish, y);
}

pub fn weight_gradient(cpu: &Cpu, conv: &Convolution, [x, dy]: [&[f32]; 2], dw: &mut [f32]) {
    let dy = Matrix::new(dy, conv.filters);
    if conv.is_pointwise() {
        return dense::weight_gradient(cpu, Matrix::new(x, conv.channels), dy, dw);
    }
    let together = conv.joined_taps();
    let width = together * conv.channels;
    let mut picked = Scratch::new(dy.rows * width);
    for (first, dw) in (0..).step_by(together).zip(dw.chunks_exact_mut(width * conv.filters)) {
        pick_pixels(cpu, Patches { conv, x }, [first, width], &mut picked);
        dense::weight_gradient(cpu, Matrix::new(&picked, width), dy, dw);
    }
}

/// Copies the first `width` columns of the patches from this `tap` on.
fn pick_pixels(cpu: &Cpu, patches: Patches, [tap, width]: [usize; 2], picked: &mut [f32]) {
    let first = tap * patches.conv.channels;
    cpu.split(picked.len() / width, width, [picked], |rows, [picked]| {
        patches.copy([rows, first..first + width], picked, width)
    });
}
