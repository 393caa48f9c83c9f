//! Transforms the weights to Winograd's interpolation points, and their gradient back.

use std::ops::Range;

use super::points::{KernelTransform, OutputTransform, area, scales, transform};
use crate::backend::cpu::kernels::micro_kernel::store_row;
use crate::backend::cpu::kernels::pack::{Packing, pack};
use crate::backend::cpu::kernels::vector::{Vector, odd_lines, with_vector};
use crate::backend::cpu::kernels::{Cpu, Disjoint, LINE, Matrix, Scratch, bf16};

/// One task takes between this many and that many rows of a panel.
const LEAST_ROWS: usize = 8;
const MOST_ROWS: usize = 32;

/// Returns a packed matrix for each point, [`odd_lines`] apart. `of_tap` gives the weights at a tap.
pub fn to_points<'a, const SIDE: usize, const N: usize, const IS_FLAT: bool>(
    cpu: &Cpu,
    of_tap: impl Fn(usize) -> Matrix<'a> + Sync,
    packing: Packing,
) -> Scratch {
    #[inline(always)]
    unsafe fn run<V: Vector, const SIDE: usize, const N: usize, const IS_FLAT: bool>(
        taps: &[f32],
        scales: &[[f32; N]; N],
        to: *mut f32,
        stride: usize,
    ) {
        let len = taps.len() / area(SIDE, IS_FLAT);
        for at in (0..len).step_by(V::LANES) {
            // SAFETY: the caller vouches for `len` floats in each plane, which are whole vectors.
            unsafe {
                transform::<KernelTransform, V, SIDE, N, IS_FLAT>(
                    #[inline(always)]
                    |row, column| V::load(taps.as_ptr().add((row * SIDE + column) * len + at)),
                    #[inline(always)]
                    |row, column, value| {
                        value.multiply(V::splat(scales[row][column])).store(to.add((row * N + column) * stride + at))
                    },
                );
            }
        }
    }
    let panels = packing.columns.div_ceil(packing.width);
    let height = (panels * packing.depth / cpu.threads()).next_power_of_two().clamp(LEAST_ROWS, MOST_ROWS);
    let (stride, scales, blocks) = (odd_lines(packing.len()), scales::<N, IS_FLAT>(), packing.depth.div_ceil(height));
    let mut planes = Scratch::new(area(N, IS_FLAT) * stride);
    let to = Disjoint::new(&mut planes);
    cpu.tasks(panels * blocks, |task| {
        let (row, column) = (task % blocks * height, task / blocks * packing.width);
        let (rows, columns) =
            (row..packing.depth.min(row + height), column..packing.columns.min(column + packing.width));
        let part = Packing::new(cpu.simd, rows.len(), columns.len());
        let mut taps = Scratch::new(area(SIDE, IS_FLAT) * part.len());
        for (tap, packed) in taps.chunks_exact_mut(part.len()).enumerate() {
            pack(cpu.simd, of_tap(tap).block(rows.clone(), columns.clone()), packed, part, 0);
        }
        bf16::round_all(cpu.simd, &mut taps);
        let to = to.skip(packing.offset(row, column)).as_ptr();
        // SAFETY: `Simd` proves the instructions. These rows of a panel are one run in each plane, and this task's.
        unsafe { with_vector!(cpu.simd, run::<SIDE, N, IS_FLAT>(&taps, &scales, to, stride)) }
    });
    planes
}

/// `planes` are [`odd_lines`] apart, and each is laid out like one tap of `gradient`.
pub fn write_from_points<const N: usize, const SIDE: usize, const IS_FLAT: bool>(
    cpu: &Cpu,
    planes: &[f32],
    gradient: &mut [f32],
) {
    /// One task takes at most this many floats of a plane.
    const MOST_RUN: usize = 4096;
    #[inline(always)]
    unsafe fn run<V: Vector, const N: usize, const SIDE: usize, const IS_FLAT: bool>(
        planes: &[f32],
        scales: &[[f32; N]; N],
        own: Range<usize>,
        to: Disjoint,
    ) {
        let (len, stride) = (to.len() / area(SIDE, IS_FLAT), planes.len() / area(N, IS_FLAT));
        for at in own.step_by(V::LANES) {
            let lanes = V::LANES.min(len - at);
            // SAFETY: the planes are padded to whole vectors, and only `lanes` of a tap are written.
            unsafe {
                transform::<OutputTransform, V, N, SIDE, IS_FLAT>(
                    #[inline(always)]
                    |row, column| {
                        V::load(planes.as_ptr().add((row * N + column) * stride + at))
                            .multiply(V::splat(scales[row][column]))
                    },
                    #[inline(always)]
                    |row, column, value| store_row(&[value], to.as_ptr().add((row * SIDE + column) * len + at), lanes),
                );
            }
        }
    }
    let (len, scales, to) = (gradient.len() / area(SIDE, IS_FLAT), scales::<N, IS_FLAT>(), Disjoint::new(gradient));
    assert!(planes.len() == area(N, IS_FLAT) * odd_lines(len));
    let each = len.div_ceil(cpu.threads()).next_multiple_of(2 * LINE).min(MOST_RUN);
    // SAFETY: the `Simd` token proves the instructions, and each task has its own run of each tap.
    cpu.tasks(len.div_ceil(each), |task| unsafe {
        with_vector!(cpu.simd, run::<N, SIDE, IS_FLAT>(planes, &scales, task * each..len.min((task + 1) * each), to))
    });
}
