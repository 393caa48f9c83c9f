//! The tile unit in plain code, so that any machine can test the packing and blocking around the real instructions.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is a few loads and stores under the trait's contract")]

use super::unit::{LANES, LeftStrip, Masked, STEP, STRIP, TILE, TileUnit};
use crate::backend::cpu::kernels::elements::StoredElement;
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
        left: LeftStrip,
        right: *const f32,
        [rows, depth, _]: [usize; 3],
        mut pause: impl FnMut(),
        mut write: impl FnMut(usize, [Self::Floats; 2]),
    ) {
        let mut sums = [[0.0; STRIP]; STRIP];
        for (step, within) in (0..depth).map(|term| (term / STRIP, term % STRIP)) {
            if within == 0 {
                pause();
            }
            let factors: [f32; STRIP] = std::array::from_fn(|column| {
                let word = right.add(step * STEP + column / LANES * TILE + within / 2 * LANES + column % LANES);
                (*word.cast::<u16>().add(within % 2)).widened()
            });
            for (row, sums) in sums[..rows].iter_mut().enumerate() {
                let left = match left {
                    LeftStrip::Packed(strip) => *strip.add(step * STEP + row * LANES).cast::<u16>().add(within),
                    LeftStrip::InPlace(rows, steps) => *rows[row].add(steps[step] + within),
                };
                for (sum, right) in sums.iter_mut().zip(factors) {
                    *sum += left.widened() * right;
                }
            }
        }
        for (row, sums) in sums[..rows].iter().enumerate() {
            write(row, [0, LANES].map(|first| Self::Floats::load(sums[first..].as_ptr())));
        }
    }
}
