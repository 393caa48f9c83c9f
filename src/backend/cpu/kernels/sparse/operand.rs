//! The left operand of a sparse product, which need not lie in memory as a matrix.

use std::ops::Range;

use crate::backend::cpu::kernels::pack::transpose;
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::vector::odd_lines;
use crate::backend::cpu::kernels::{Matrix, Simd};

/// The rows of a left operand, and the steps of their sums.
pub type RowsAndSteps = [Range<usize>; 2];

/// A matrix that is read a few rows at a time.
pub trait LeftOperand: Sync {
    /// Returns a `block` with contiguous rows. If it has to be copied, its rows are [`odd_lines`] apart in `copy`.
    fn read<'a>(&'a self, simd: Simd, block: RowsAndSteps, copy: &'a mut [f32]) -> Matrix<'a>;

    /// Queues the memory that a `block` is read from.
    fn prefetch(&self, block: RowsAndSteps, queue: &mut PrefetchQueue);
}

impl LeftOperand for Matrix<'_> {
    fn read<'a>(&'a self, simd: Simd, [rows, steps]: RowsAndSteps, copy: &'a mut [f32]) -> Matrix<'a> {
        let (own, pitch) = (self.block(rows, steps.clone()), odd_lines(steps.len()));
        if !own.transposed {
            return own;
        }
        assert!(own.rows * pitch <= copy.len());
        // SAFETY: a `Matrix` lies within its data, and `copy` was just checked.
        unsafe { transpose(simd, own.data.as_ptr(), [own.columns, own.rows], own.stride, copy.as_mut_ptr(), pitch) };
        Matrix::strided(copy, own.rows, own.columns, pitch)
    }

    fn prefetch(&self, [rows, steps]: RowsAndSteps, queue: &mut PrefetchQueue) {
        queue.push_matrix(self.block(rows, steps));
    }
}
