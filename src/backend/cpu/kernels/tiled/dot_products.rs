//! Multiplies tiles with AVX-512 BF16, whose instruction adds the dot product of a pair to each lane of a vector.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is a few instructions under the contract of `TileUnit`")]

use std::arch::x86_64::*;

use super::unit::{LANES, STEP, STRIP, StripSums, TILE};

/// Unlike AMX, it leaves out most of the zeros that fill a strip up.
#[inline(always)]
pub unsafe fn multiply(
    left: *const f32,
    right: *const f32,
    [rows, depth, columns]: [usize; 3],
    sums: &mut StripSums,
    mut pause: impl FnMut(),
) {
    let pairs = depth.div_ceil(2);
    if columns <= LANES {
        for row in (0..rows).step_by(16) {
            some_rows::<16, 1>(left.add(row * LANES), right, pairs, &mut sums.0[row..], &mut pause);
        }
    } else {
        for row in (0..rows).step_by(8) {
            some_rows::<8, 2>(left.add(row * LANES), right, pairs, &mut sums.0[row..], &mut pause);
        }
    }
}

/// Keeps `ROWS` by `VECTORS` sums in registers through the whole depth.
#[inline(always)]
unsafe fn some_rows<const ROWS: usize, const VECTORS: usize>(
    left: *const f32,
    right: *const f32,
    pairs: usize,
    to: &mut [[f32; STRIP]],
    pause: &mut impl FnMut(),
) {
    let as_pairs = std::mem::transmute::<__m512, __m512bh>;
    let mut sums = [[_mm512_setzero_ps(); VECTORS]; ROWS];
    for step in 0..pairs.div_ceil(LANES) {
        pause();
        let (left, right) = (left.add(step * STEP), right.add(step * STEP));
        for pair in 0..LANES.min(pairs - step * LANES) {
            let mut columns = [_mm512_setzero_ps(); VECTORS];
            for (vector, column) in columns.iter_mut().enumerate() {
                *column = _mm512_loadu_ps(right.add(vector * TILE + pair * LANES));
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                let factor = _mm512_set1_ps(*left.add(row * LANES + pair));
                for (sum, &column) in sums.iter_mut().zip(&columns) {
                    *sum = _mm512_dpbf16_ps(*sum, as_pairs(factor), as_pairs(column));
                }
            }
        }
    }
    for (sums, to) in sums.iter().zip(&mut to[..ROWS]) {
        for (vector, &sum) in sums.iter().enumerate() {
            _mm512_storeu_ps(to.as_mut_ptr().add(vector * LANES), sum);
        }
    }
}
