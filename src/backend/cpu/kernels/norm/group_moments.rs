//! Batch-norm's statistics, taken in an epilogue while each part of a result is still in the cache.
//!
//! The rows are summed in groups at fixed places. A task sums those that lie within its own block, and the rest are
//! summed afterwards in the same way, so the cut of the work changes no bit.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::backend::cpu::kernels::micro_kernel::{load_row, store_row};
use crate::backend::cpu::kernels::vector::{LINE, Vector, with_vector};
use crate::backend::cpu::kernels::{Cpu, Disjoint, Simd};

/// The rows of a group, which are whole tiles of every micro-kernel.
pub const GROUP_ROWS: usize = 30;

/// For each column of each whole group of a result: its mean, and the sum of the squared distances from that.
pub struct GroupMoments<'a> {
    width: usize,
    means: Disjoint<'a>,
    squares: Disjoint<'a>,
    /// It has a flag for each cache line of those.
    is_done: Vec<AtomicBool>,
}

impl<'a> GroupMoments<'a> {
    pub fn new(width: usize, means: &'a mut [f32], squares: &'a mut [f32]) -> Self {
        assert!(width.is_multiple_of(LINE) && means.len() == squares.len());
        let is_done = Vec::from_iter((0..means.len() / LINE).map(|_| AtomicBool::new(false)));
        Self { width, means: Disjoint::new(means), squares: Disjoint::new(squares), is_done }
    }

    /// Sums the groups that lie within the finished runs of `len` floats, which start at `first` plus each of `offsets`.
    ///
    /// # Safety
    /// Nothing else may touch those runs of the `result` meanwhile.
    pub unsafe fn on_runs(&self, simd: Simd, result: Disjoint, first: usize, offsets: &[usize], len: usize) {
        let width = self.width;
        for block in offsets.chunk_by(|one, next| one + len.max(width) == *next) {
            let (start, rows) = (first + block[0], block.len() * len.div_ceil(width));
            let (row, column) = (start / width, start % width);
            if column + len <= width || (column == 0 && len.is_multiple_of(width)) {
                let lines = column.div_ceil(LINE)..width.min(column + len) / LINE;
                for group in row.div_ceil(GROUP_ROWS)..(row + rows) / GROUP_ROWS {
                    // SAFETY: these lines of the group lie within the runs.
                    unsafe { self.sum(simd, result, group, lines.clone()) };
                }
            }
        }
    }

    /// Sums what no task has.
    pub fn finish(self, cpu: &Cpu, result: &mut [f32]) {
        let (result, lines) = (Disjoint::new(result), self.width / LINE);
        cpu.split(self.means.len() / self.width, self.width, [], |groups, []| {
            for group in groups {
                let is_left = |line: &usize| !self.is_done[group * lines + line].load(Ordering::Relaxed);
                if let Some(first) = (0..lines).find(is_left) {
                    // SAFETY: each task has groups of its own. Lines that are done get the same sums again.
                    unsafe { self.sum(cpu.simd, result, group, first..lines) };
                }
            }
        });
    }

    /// # Safety
    /// Nothing else may touch these `lines` of the `group` meanwhile.
    unsafe fn sum(&self, simd: Simd, result: Disjoint, group: usize, lines: Range<usize>) {
        assert!(group < self.means.len() / self.width && (group + 1) * GROUP_ROWS * self.width <= result.len());
        assert!(lines.end * LINE <= self.width);
        // SAFETY: the `Simd` token proves the instructions, and the places were just checked.
        unsafe { with_vector!(simd, sum_lines(self, result.as_ptr(), group, lines.clone())) };
        for line in lines {
            self.is_done[group * self.width / LINE + line].store(true, Ordering::Relaxed);
        }
    }
}

#[inline(always)]
unsafe fn sum_lines<V: Vector>(all: &GroupMoments, result: *const f32, group: usize, lines: Range<usize>) {
    let (mut column, end) = (lines.start * LINE, lines.end * LINE);
    // SAFETY: the caller has checked the group and its lines.
    unsafe {
        while column + 4 * V::LANES <= end {
            sum_columns::<V, 4>(all, result, group, column);
            column += 4 * V::LANES;
        }
        for column in (column..end).step_by(V::LANES) {
            sum_columns::<V, 1>(all, result, group, column);
        }
    }
}

#[inline(always)]
unsafe fn sum_columns<V: Vector, const VECTORS: usize>(
    all: &GroupMoments,
    result: *const f32,
    group: usize,
    column: usize,
) {
    // SAFETY: the caller has checked the group and its columns.
    unsafe {
        // Taken around the first row, the sums do not cancel where the mean is large.
        let corner = result.add(group * GROUP_ROWS * all.width + column);
        let mut means: [V; VECTORS] = load_row(corner, V::LANES);
        let [mut sums, mut squares] = [[V::splat(0.0); VECTORS]; 2];
        for row in 1..GROUP_ROWS {
            let values: [V; VECTORS] = load_row(corner.add(row * all.width), V::LANES);
            for at in 0..VECTORS {
                let distance = values[at].subtract(means[at]);
                (sums[at], squares[at]) = (sums[at].add(distance), squares[at].add_product(distance, distance));
            }
        }
        for at in 0..VECTORS {
            let offset = sums[at].multiply(V::splat(1.0 / GROUP_ROWS as f32));
            (means[at], squares[at]) = (means[at].add(offset), squares[at].subtract(offset.multiply(sums[at])));
        }
        store_row(&means, all.means.as_ptr().add(group * all.width + column), V::LANES);
        store_row(&squares, all.squares.as_ptr().add(group * all.width + column), V::LANES);
    }
}
