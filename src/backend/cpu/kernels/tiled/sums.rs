//! Writes a row of the micro-kernel's sums, in f32 or rounded to bf16.

use super::unit::{LANES, TileUnit};
use crate::backend::cpu::kernels::micro_kernel::SumStart;
use crate::backend::cpu::kernels::vector::Vector;
use crate::backend::cpu::kernels::{Disjoint, ResidualEpilogue};

/// Where a row of sums goes.
#[derive(Clone, Copy)]
pub struct RowPlace {
    /// Its offset in the result, and in the tensors beside it.
    pub offset: usize,
    /// The address of its sums in f32, which is null if the row is not written.
    pub sums: *mut f32,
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

/// Writes `width` of the `sums` to this `column` of a row.
///
/// # Safety
/// The row and the bias must have those columns, which nothing else may touch meanwhile.
#[inline(always)]
pub unsafe fn write_floats<V: Vector>(
    sums: [V; 2],
    place: RowPlace,
    [column, width]: [usize; 2],
    (start, relu): (SumStart, bool),
) {
    for (half, first) in [0, LANES].into_iter().enumerate() {
        if first < width && !place.sums.is_null() {
            let lanes = LANES.min(width - first);
            // SAFETY: the contract is the same.
            unsafe {
                let sum = started(sums[half], start, place.sums, column + first, lanes);
                (if relu { sum.relu() } else { sum }).store_first(place.sums.add(column + first), lanes);
            }
        }
    }
}

/// Applies the `epilogue` to all the `sums`, and rounds them into this `column` of a row of the `result`.
///
/// # Safety
/// As for [`write_floats`]. The epilogue's tensors must be as long as the result.
#[inline(always)]
pub unsafe fn write_rounded<U: TileUnit>(
    sums: [U::Floats; 2],
    place: RowPlace,
    column: usize,
    (start, relu): (SumStart, bool),
    (epilogue, result): (ResidualEpilogue, Disjoint<u16>),
) {
    if place.sums.is_null() {
        return;
    }
    let at = place.offset + column;
    // SAFETY: the contract is the same.
    unsafe {
        let zeros = U::Floats::splat(0.0);
        let mut low = started(sums[0], start, place.sums, column, LANES);
        let mut high = started(sums[1], start, place.sums, column + LANES, LANES);
        if relu {
            (low, high) = (low.relu(), high.relu());
        }
        if let Some(addend) = epilogue.addend.map(|addend| addend.as_ptr().add(at)) {
            (low, high) = (low.add(U::Floats::load_bf16(addend)), high.add(U::Floats::load_bf16(addend.add(LANES))));
        }
        if epilogue.relu {
            (low, high) = (low.relu(), high.relu());
        }
        if let Some(kept) = epilogue.kept.map(|kept| kept.as_ptr().add(at)) {
            low = U::Floats::load_bf16(kept).if_higher(zeros, low, zeros);
            high = U::Floats::load_bf16(kept.add(LANES)).if_higher(zeros, high, zeros);
        }
        U::store(U::narrow([low, high]), result.as_ptr().add(at).cast());
    }
}
