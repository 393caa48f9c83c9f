//! Multiplies tiles with AVX-512 BF16, whose instruction adds the dot product of a pair to each lane of a vector.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is a few instructions under the contract of `TileUnit`")]

use std::arch::x86_64::*;

use super::unit::{LANES, LeftStrip, STEP, TILE};
use crate::backend::cpu::kernels::vector::x86::Avx512;

/// This many rows keep their sums in registers through the whole depth.
const ROWS: usize = 8;

/// Unlike AMX, it leaves out most of the zeros that fill a strip up.
#[inline(always)]
pub unsafe fn multiply(
    left: LeftStrip,
    right: *const f32,
    [rows, depth, columns]: [usize; 3],
    mut pause: impl FnMut(),
    mut write: impl FnMut(usize, [Avx512; 2]),
) {
    let pairs = depth.div_ceil(2);
    for first in (0..rows).step_by(ROWS) {
        let sums = match left {
            LeftStrip::Packed(strip) => {
                let rows = std::array::from_fn(|row| strip.add((first + row) * LANES));
                some_rows(rows, |step| step * STEP, right, [pairs, columns], &mut pause)
            }
            LeftStrip::InPlace(rows, steps) => {
                let rows = std::array::from_fn(|row| rows[first + row].cast());
                some_rows(rows, |step| steps[step] / 2, right, [pairs, columns], &mut pause)
            }
        };
        // A loop would not be unrolled, and would take the sums through memory.
        let [a, b, c, d, e, f, g, h] = sums;
        write(first, a);
        write(first + 1, b);
        write(first + 2, c);
        write(first + 3, d);
        write(first + 4, e);
        write(first + 5, f);
        write(first + 6, g);
        write(first + 7, h);
    }
}

/// `word_of` gives the offset of each step within the `rows`.
#[inline(always)]
unsafe fn some_rows(
    rows: [*const f32; ROWS],
    word_of: impl Fn(usize) -> usize,
    right: *const f32,
    [pairs, columns]: [usize; 2],
    pause: &mut impl FnMut(),
) -> [[Avx512; 2]; ROWS] {
    let mut sums = [[Avx512(_mm512_setzero_ps()); 2]; ROWS];
    for step in 0..pairs.div_ceil(LANES) {
        pause();
        let (first, right, pairs) = (word_of(step), right.add(step * STEP), LANES.min(pairs - step * LANES));
        if columns > LANES {
            add_step::<2>(&mut sums, (rows, first), right, pairs);
        } else {
            add_step::<1>(&mut sums, (rows, first), right, pairs);
        }
    }
    sums
}

#[inline(always)]
unsafe fn add_step<const VECTORS: usize>(
    sums: &mut [[Avx512; 2]; ROWS],
    (rows, first): ([*const f32; ROWS], usize),
    right: *const f32,
    pairs: usize,
) {
    let as_pairs = std::mem::transmute::<__m512, __m512bh>;
    for pair in 0..pairs {
        let mut columns = [_mm512_setzero_ps(); VECTORS];
        for (vector, column) in columns.iter_mut().enumerate() {
            *column = _mm512_loadu_ps(right.add(vector * TILE + pair * LANES));
        }
        for (row, sums) in rows.iter().zip(&mut *sums) {
            let factor = _mm512_set1_ps(row.add(first + pair).read_unaligned());
            for (Avx512(sum), &column) in sums.iter_mut().zip(&columns) {
                *sum = _mm512_dpbf16_ps(*sum, as_pairs(factor), as_pairs(column));
            }
        }
    }
}
