//! The weights on their way to the points, and their gradient on its way back.

use super::points::{Collect, Evaluate, scales, transform};
use super::tiles::plane_stride;
use crate::kernels::cpu::Cpu;
use crate::kernels::disjoint::Disjoint;
use crate::kernels::pack::{Matrix, Packing, pack};
use crate::kernels::scratch::Scratch;
use crate::kernels::vector::{LINE, Vector, with_vector};

/// Of a panel, for one task.
const ROWS: usize = 32;

/// One packed matrix for each point, `plane_stride` apart. `of_tap` gives the matrix at a row and a column of the kernel.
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
                transform::<Evaluate, V, SIDE, N>(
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
        let part = Packing::new(cpu.unit, rows.len(), columns.len());
        let mut taps = Scratch::new(SIDE * SIDE * part.len());
        for (tap, packed) in taps.chunks_exact_mut(part.len()).enumerate() {
            pack(cpu.unit, of_tap(tap / SIDE, tap % SIDE).block(rows.clone(), columns.clone()), packed, part, 0);
        }
        let to = to.skip(packing.offset(row, column)).as_ptr();
        // SAFETY: a unit is proof of its instructions. These rows of a panel are one run in each plane, and this task's.
        unsafe { with_vector!(cpu.unit, run::<SIDE, N>(&taps, &scales, to, stride)) }
    });
    planes
}

/// `planes` are `plane_stride` apart, and each is laid out like one tap of `gradient`.
pub fn write_from_points<const N: usize, const SIDE: usize>(cpu: &Cpu, planes: &[f32], gradient: &mut [f32]) {
    /// Floats of a plane, for one task.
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
                transform::<Collect, V, N, SIDE>(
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
    // SAFETY: a unit is proof of its instructions, and each task has its own run of each tap.
    cpu.tasks(len.div_ceil(RUN), |task| unsafe {
        with_vector!(cpu.unit, run::<N, SIDE>(planes, &scales, task * RUN, to))
    });
}
