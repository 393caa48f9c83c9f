//! A convolution as a [sparse product](crate::backend::cpu::kernels::sparse) of its patches.

use super::patches::Patches;
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::sparse::{self, LeftOperand, RowsAndSteps};
use crate::backend::cpu::kernels::vector::odd_lines;
use crate::backend::cpu::kernels::{Cpu, GemmEpilogue, Matrix, Simd};
use crate::spec::Convolution;

/// With fewer channels, finding the pixels of a patch takes longer than skipping its zeros saves.
const LEAST_CHANNELS: usize = 32;
/// A convolution has this share of the gain of a dense layer.
const YIELD: f64 = 0.9;

/// Whether skipping the zeros of `x` is the quickest way to the output, or to the weight's gradient.
pub fn pays(cpu: &Cpu, conv: &Convolution, samples: usize, x: &[f32]) -> bool {
    let sizes = [samples * conv.window.output_pixels(), conv.depth(), conv.filters];
    let is_wide = conv.groups == 1 && conv.channels >= LEAST_CHANNELS;
    is_wide && YIELD * sparse::gain(cpu.simd, sizes, x) > conv.winograd_gain(samples).max(1.0)
}

pub fn forward(cpu: &Cpu, conv: &Convolution, [x, weight]: [&[f32]; 2], finish: GemmEpilogue, y: &mut [f32]) {
    sparse::multiply(cpu, &Patches { conv, x }, Matrix::new(weight, conv.filters), finish, y)
}

impl LeftOperand for Patches<'_> {
    fn read<'a>(&'a self, _: Simd, [rows, steps]: RowsAndSteps, copy: &'a mut [f32]) -> Matrix<'a> {
        let pitch = odd_lines(steps.len());
        self.copy([rows.clone(), steps.clone()], copy, pitch);
        Matrix::strided(copy, rows.len(), steps.len(), pitch)
    }

    fn prefetch(&self, [rows, steps]: RowsAndSteps, queue: &mut PrefetchQueue) {
        for row in rows {
            self.for_each_tap(row, steps.clone(), |_, values| {
                if let Some(values) = values {
                    queue.push_floats(values.as_ptr(), values.len());
                }
            });
        }
    }
}
