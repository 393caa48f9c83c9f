//! The tile unit in plain code, so that any machine can test the packing and blocking around the real instructions.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is a few loads and stores under the trait's contract")]

use super::unit::{LANES, Masked, STEP, STRIP, StripSums, TILE, TileUnit};
use crate::backend::cpu::kernels::elements::Element;
use crate::backend::cpu::kernels::vector::{ArrayVector, Vector};

/// The scalar twin of the real tile units.
pub struct ScalarTiles;

unsafe fn row_of<T: Copy>(halves: [Masked<T>; 2], convert: impl Fn(T) -> u16) -> [u16; STRIP] {
    std::array::from_fn(|index| {
        let (Masked { address, mask }, lane) = (halves[index / LANES], index % LANES);
        if mask >> lane & 1 == 1 { convert(*address.wrapping_add(lane)) } else { 0 }
    })
}

impl TileUnit for ScalarTiles {
    type Row = [u16; STRIP];
    type Floats = ArrayVector<LANES, 2>;
    const PAUSES: usize = 1;

    unsafe fn zeros() -> Self::Row {
        [0; STRIP]
    }

    unsafe fn round(low: Masked<f32>, high: Masked<f32>) -> Self::Row {
        row_of([low, high], u16::narrowed)
    }

    unsafe fn narrow([low, high]: [Self::Floats; 2]) -> Self::Row {
        let mut values = [0.0; STRIP];
        low.store(values.as_mut_ptr());
        high.store(values[LANES..].as_mut_ptr());
        values.map(u16::narrowed)
    }

    unsafe fn join(low: Masked<u16>, high: Masked<u16>) -> Self::Row {
        row_of([low, high], |bits| bits)
    }

    unsafe fn interleave(row: Self::Row) -> Self::Row {
        std::array::from_fn(|index| row[index % 2 * LANES + index / 2])
    }

    unsafe fn transpose(rows: &mut [Self::Row; LANES]) {
        *rows = std::array::from_fn(|row| std::array::from_fn(|index| rows[index / 2][2 * row + index % 2]));
    }

    unsafe fn store(row: Self::Row, to: *mut f32) {
        to.cast::<Self::Row>().write(row);
    }

    unsafe fn begin() {}

    unsafe fn end() {}

    unsafe fn multiply(
        left: *const f32,
        right: *const f32,
        [_, depth, _]: [usize; 3],
        sums: &mut StripSums,
        mut pause: impl FnMut(),
    ) {
        let element = |strip: *const f32, word: usize, depth: usize| {
            f32::from_bits(u32::from(*strip.add(word).cast::<u16>().add(depth % 2)) << 16)
        };
        sums.0 = [[0.0; STRIP]; STRIP];
        for step in 0..depth.div_ceil(STRIP) {
            pause();
            for depth in 0..STRIP {
                let factors: [f32; STRIP] = std::array::from_fn(|column| {
                    element(right, step * STEP + column / LANES * TILE + depth / 2 * LANES + column % LANES, depth)
                });
                for (row, sums) in sums.0.iter_mut().enumerate() {
                    let left = element(left, step * STEP + row * LANES + depth / 2, depth);
                    for (sum, right) in sums.iter_mut().zip(factors) {
                        *sum += left * right;
                    }
                }
            }
        }
    }
}
