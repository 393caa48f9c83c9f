//! The micro-kernel of convolutions with [narrow groups](super::narrow_groups), which has a column in each lane.

use crate::backend::cpu::kernels::micro_kernel::{OffsetTable, SumStart, load_row, store_row};
use crate::backend::cpu::kernels::vector::{Vector, with_vector};
use crate::backend::cpu::kernels::{Disjoint, Matrix, Simd};

/// The rows of a tile. Two tiles cover the nine taps of the usual kernel, in the weight's gradient.
const ROWS: usize = 5;

/// The operands of one call:
///
/// `c[c_rows[i] + j] = start + Σₖ a[a_rows[i] + a_depth[k] + j] · b[k][j]`
///
/// Each sum runs over `k` in order, so it gives the bits that one call of the GEMM micro-kernel for each group would.
#[derive(Clone, Copy)]
pub struct LanewiseKernel<'a> {
    pub a: &'a [f32],
    pub a_rows: OffsetTable<'a>,
    pub a_depth: OffsetTable<'a>,
    /// It has a row for each step of the depth, and at least one.
    pub b: Matrix<'a>,
    pub c: Disjoint<'a>,
    pub c_rows: OffsetTable<'a>,
    pub start: SumStart<'a>,
    pub relu: bool,
}

impl LanewiseKernel<'_> {
    /// # Safety
    /// Nothing else may touch the elements of `c` that this writes while it runs.
    pub unsafe fn run(&self, simd: Simd) {
        let (Some(last_a), Some(last_c)) = (self.a_rows.last(), self.c_rows.last()) else { return };
        let columns = self.b.columns;
        assert!(self.a_rows.len() == self.c_rows.len() && self.a_depth.len() <= self.b.rows && !self.b.transposed);
        assert!(self.a_depth.last().is_none_or(|last| last_a + last + columns <= self.a.len()));
        assert!(last_c + columns <= self.c.len());
        assert!(!matches!(self.start, SumStart::Bias(bias) if bias.len() < columns));
        // SAFETY: the `Simd` token proves the instructions, and every offset was bounded above.
        unsafe { with_vector!(simd, tiles(self)) }
    }
}

#[inline(always)]
unsafe fn tiles<V: Vector>(work: &LanewiseKernel) {
    let columns = work.b.columns;
    let paired = columns / (2 * V::LANES) * 2 * V::LANES;
    for row in (0..work.a_rows.len()).step_by(ROWS) {
        // SAFETY: `run` checked the work, and each tile's columns lie within it.
        unsafe {
            for column in (0..paired).step_by(2 * V::LANES) {
                tile::<V, 2>(work, row, column, V::LANES);
            }
            for column in (paired..columns).step_by(V::LANES) {
                match columns - column {
                    left if left < V::LANES => tile::<V, 1>(work, row, column, left),
                    _ => tile::<V, 1>(work, row, column, V::LANES),
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn tile<V: Vector, const VECTORS: usize>(work: &LanewiseKernel, top: usize, column: usize, last_lanes: usize) {
    // A short tile repeats its last row, and so writes the same values twice.
    let rows: [usize; ROWS] = std::array::from_fn(|index| (top + index).min(work.a_rows.len() - 1));
    // SAFETY: `run` bounded the offsets, and of the last vector only `last_lanes` are touched.
    unsafe {
        let a = rows.map(|row| work.a.as_ptr().wrapping_add(work.a_rows[row] + column));
        let c = rows.map(|row| work.c.as_ptr().add(work.c_rows[row] + column));
        let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
        for row in 0..ROWS {
            match work.start {
                SumStart::Zero => {}
                SumStart::Bias(bias) => sums[row] = load_row(bias.as_ptr().add(column), last_lanes),
                SumStart::Output => sums[row] = load_row(c[row], last_lanes),
            }
        }
        for (step, &offset) in work.a_depth.iter().enumerate() {
            let right: [V; VECTORS] = load_row(work.b.data.as_ptr().add(step * work.b.stride + column), last_lanes);
            for row in 0..ROWS {
                let left: [V; VECTORS] = load_row(a[row].add(offset), last_lanes);
                for vector in 0..VECTORS {
                    sums[row][vector] = sums[row][vector].add_product(left[vector], right[vector]);
                }
            }
        }
        for sum in sums.as_flattened_mut().iter_mut().filter(|_| work.relu) {
            *sum = sum.relu();
        }
        for row in 0..ROWS {
            store_row(&sums[row], c[row], last_lanes);
        }
    }
}
