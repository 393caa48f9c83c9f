//! Transforms the weights to Winograd's interpolation points, and their gradient back.

use super::points::{KernelTransform, OutputTransform, scales, transform};
use super::tiles::plane_stride;
use crate::backend::cpu::kernels::pack::{Packing, pack};
use crate::backend::cpu::kernels::vector::{LINE, Vector, with_vector};
use crate::backend::cpu::kernels::{Cpu, Disjoint, Matrix, Scratch};

/// One task takes this many rows of a panel.
const ROWS: usize = 32;

/// Returns a packed matrix for each point, `plane_stride` apart. `of_tap` gives the weights at a row and a column.
pub fn to_points<'a, const SIDE: usize, const N: usize>(
    cpu: &Cpu,
    of_tap: impl Fn(usize, usize) -> Matrix<'a> + Sync,
    packing: Packing,
) -> Scratch {
    #[inline(always)]
    unsafe fn run<V: Vector, const SIDE: usize, const N: usize>(
        taps: &[f32],
        scales: &[[f32; N]; N],
        to: *mut f32,
        stride: usize,
    ) {
        let len = taps.len() / (SIDE * SIDE);
        for at in (0..len).step_by(V::LANES) {
            // SAFETY: the caller vouches for `len` floats in each plane, which are whole vectors.
            unsafe {
                transform::<KernelTransform, V, SIDE, N>(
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
    assert!(packing.columns.is_multiple_of(LINE));
    let (stride, scales, blocks) = (plane_stride(packing.len()), scales::<N>(), packing.depth.div_ceil(ROWS));
    let mut planes = Scratch::new(N * N * stride);
    let to = Disjoint::new(&mut planes);
    cpu.tasks(packing.columns.div_ceil(packing.width) * blocks, |task| {
        let (row, column) = (task % blocks * ROWS, task / blocks * packing.width);
        let (rows, columns) = (row..packing.depth.min(row + ROWS), column..packing.columns.min(column + packing.width));
        let part = Packing::new(cpu.simd, rows.len(), columns.len());
        let mut taps = Scratch::new(SIDE * SIDE * part.len());
        for (tap, packed) in taps.chunks_exact_mut(part.len()).enumerate() {
            pack(cpu.simd, of_tap(tap / SIDE, tap % SIDE).block(rows.clone(), columns.clone()), packed, part, 0);
        }
        let to = to.skip(packing.offset(row, column)).as_ptr();
        // SAFETY: `Simd` proves the instructions. These rows of a panel are one run in each plane, and this task's.
        unsafe { with_vector!(cpu.simd, run::<SIDE, N>(&taps, &scales, to, stride)) }
    });
    planes
}

/// `planes` are `plane_stride` apart, and each is laid out like one tap of `gradient`.
pub fn write_from_points<const N: usize, const SIDE: usize>(cpu: &Cpu, planes: &[f32], gradient: &mut [f32]) {
    /// One task takes this many floats of a plane.
    const RUN: usize = 4096;
    #[inline(always)]
    unsafe fn run<V: Vector, const N: usize, const SIDE: usize>(
        planes: &[f32],
        scales: &[[f32; N]; N],
        first: usize,
        to: Disjoint,
    ) {
        let (len, stride) = (to.len() / (SIDE * SIDE), planes.len() / (N * N));
        for at in (first..len.min(first + RUN)).step_by(V::LANES) {
            // SAFETY: the caller checked that the taps are whole vectors, and no longer than the planes.
            unsafe {
                transform::<OutputTransform, V, N, SIDE>(
                    #[inline(always)]
                    |row, column| {
                        V::load(planes.as_ptr().add((row * N + column) * stride + at))
                            .multiply(V::splat(scales[row][column]))
                    },
                    #[inline(always)]
                    |row, column, value| value.store(to.as_ptr().add((row * SIDE + column) * len + at)),
                );
            }
        }
    }
    let (len, scales, to) = (gradient.len() / (SIDE * SIDE), scales::<N>(), Disjoint::new(gradient));
    assert!(len.is_multiple_of(LINE) && planes.len() == N * N * plane_stride(len));
    // SAFETY: the `Simd` token proves the instructions, and each task has its own run of each tap.
    cpu.tasks(len.div_ceil(RUN), |task| unsafe {
        with_vector!(cpu.simd, run::<N, SIDE>(planes, &scales, task * RUN, to))
    });
}
