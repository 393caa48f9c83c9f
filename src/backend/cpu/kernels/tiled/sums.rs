//! Writes the sums of the micro-kernel, in f32 or rounded to bf16.

use super::unit::{LANES, STRIP, StripSums, TileUnit};
use crate::backend::cpu::kernels::micro_kernel::SumStart;
use crate::backend::cpu::kernels::vector::Vector;
use crate::backend::cpu::kernels::{Disjoint, ResidualEpilogue};

/// Where the rows of a strip go. A row that is not written has no offset.
pub struct StripRows {
    /// The offset of each row in the result, and in the tensors beside it.
    pub offsets: [Option<usize>; STRIP],
    /// The address of its sums in f32.
    pub sums: [*mut f32; STRIP],
}

/// Adds the `start` to a vector of sums that lies at this `column` of a `row`.
#[inline(always)]
unsafe fn started<V: Vector>(sum: V, start: SumStart, row: *const f32, column: usize, lanes: usize) -> V {
    // SAFETY: the caller vouches for these lanes of the row and of the bias.
    unsafe {
        match start {
            SumStart::Zero => sum,
            SumStart::Bias(bias) => sum.add(V::load_first(bias.as_ptr().add(column), lanes)),
            SumStart::Output => sum.add(V::load_first(row.add(column), lanes)),
        }
    }
}

/// Writes `width` columns of the sums to `column` of the `rows`.
///
/// # Safety
/// The rows and the bias must have those columns, which nothing else may touch meanwhile.
#[inline(always)]
pub unsafe fn write_floats<V: Vector>(
    sums: &StripSums,
    rows: &StripRows,
    [column, width]: [usize; 2],
    (start, relu): (SumStart, bool),
) {
    for ((sums, &row), offset) in sums.0.iter().zip(&rows.sums).zip(&rows.offsets) {
        if offset.is_none() {
            continue;
        }
        for first in [0, LANES] {
            if first >= width {
                continue;
            }
            let lanes = LANES.min(width - first);
            // SAFETY: the contract is the same.
            unsafe {
                let sum = started(V::load(sums.as_ptr().add(first)), start, row, column + first, lanes);
                (if relu { sum.relu() } else { sum }).store_first(row.add(column + first), lanes);
            }
        }
    }
}

/// Applies the `epilogue` to a whole strip of sums, and rounds them into `column` of the `rows` of the `result`.
///
/// # Safety
/// As for [`write_floats`]. The epilogue's tensors must be as long as the result.
#[inline(always)]
pub unsafe fn write_rounded<U: TileUnit>(
    sums: &StripSums,
    rows: &StripRows,
    column: usize,
    (start, relu): (SumStart, bool),
    (epilogue, result): (ResidualEpilogue, Disjoint<u16>),
) {
    for ((sums, &row), offset) in sums.0.iter().zip(&rows.sums).zip(&rows.offsets) {
        let Some(offset) = offset else { continue };
        // SAFETY: the contract is the same.
        unsafe {
            let zeros = U::Floats::splat(0.0);
            let mut halves = [zeros; 2];
            for (half, first) in halves.iter_mut().zip([0, LANES]) {
                let at = offset + column + first;
                let mut sum = started(U::Floats::load(sums.as_ptr().add(first)), start, row, column + first, LANES);
                if relu {
                    sum = sum.relu();
                }
                if let Some(addend) = epilogue.addend {
                    sum = sum.add(U::Floats::load_bf16(addend.as_ptr().add(at)));
                }
                if epilogue.relu {
                    sum = sum.relu();
                }
                if let Some(kept) = epilogue.kept {
                    sum = U::Floats::load_bf16(kept.as_ptr().add(at)).if_higher(zeros, sum, zeros);
                }
                *half = sum;
            }
            U::store(U::narrow(halves), result.as_ptr().add(offset + column).cast());
        }
    }
}
