//! One task of a sparse product: a band of rows, which stays in the second-level cache, passes by each block of each panel.

use std::arch::x86_64::*;
use std::ops::Range;

use super::operand::{LeftOperand, RowsAndSteps};
use super::rows::SparseRows;
use super::tile::{BLOCK_STEPS, PANEL, PanelRows, add_block};
use crate::backend::cpu::kernels::micro_kernel::SumStart;
use crate::backend::cpu::kernels::pack::transpose;
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::{Disjoint, Matrix, Scratch, Simd, bf16};

/// Before a row, each queue fetches at most this many lines. More would hold up the row's own loads.
const MOST_LINES: usize = 8;

/// A `block` of `a`, which is ready to be multiplied by the same steps of `b`.
pub struct SparseBand<'a> {
    listed: SparseRows,
    simd: Simd,
    a: &'a dyn LeftOperand,
    block: RowsAndSteps,
    b: Matrix<'a>,
}

/// Where the product of a band goes: `c = start + product`. Both begin at the first of its rows and columns.
#[derive(Clone, Copy)]
pub struct SparseResult<'a> {
    pub c: Disjoint<'a>,
    pub stride: usize,
    pub start: SumStart<'a>,
    pub relu: bool,
}

impl<'a> SparseBand<'a> {
    pub fn new(simd: Simd, a: &'a dyn LeftOperand, block: RowsAndSteps, b: Matrix<'a>) -> Self {
        assert!(simd.skips_zeros());
        // SAFETY: only a CPU with AVX2 skips zeros.
        Self { listed: unsafe { SparseRows::new(simd, a, block.clone(), false) }, simd, a, block, b }
    }

    /// Multiplies by some `columns` of `b`. Meanwhile it fetches what is `upcoming`, and at last the block of `b` at `next`.
    ///
    /// # Safety
    /// Nothing else may touch the band's part of the result meanwhile.
    #[target_feature(enable = "avx2,fma")]
    pub unsafe fn run(&self, columns: Range<usize>, result: SparseResult, upcoming: PrefetchQueue, next: [usize; 2]) {
        let (Self { simd, b, block: [rows, steps], .. }, SparseResult { stride, .. }) = (self, result);
        assert!((rows.len() - 1) * stride + columns.len() <= result.c.len());
        let (mut packed, mut sums) = (Scratch::new((BLOCK_STEPS + 1) * PANEL), Scratch::new(rows.len() * PANEL));
        let (blocks, mut queues) = (steps.len().div_ceil(BLOCK_STEPS), [PrefetchQueue::default(), upcoming]);
        queues[1].spread_over(rows.len() * blocks * columns.len().div_ceil(PANEL), MOST_LINES);
        for column in columns.clone().step_by(PANEL) {
            let (offset, width) = (column - columns.start, PANEL.min(columns.end - column));
            let (mut first_row, c) = ([0.0; PANEL], result.c.skip(offset));
            let (in_result, kept) =
                (PanelRows { first: c.as_ptr(), stride }, PanelRows { first: sums.as_mut_ptr(), stride: PANEL });
            if let SumStart::Bias(bias) = result.start {
                first_row[..width].copy_from_slice(&bias[offset..][..width]);
            }
            // SAFETY: the result's size was checked above. Only whole panels go to it directly.
            unsafe {
                let mut from = match result.start {
                    SumStart::Output if width == PANEL => in_result,
                    SumStart::Output => copy_rows([in_result, kept], [rows.len(), width]),
                    _ => PanelRows { first: first_row.as_mut_ptr(), stride: 0 },
                };
                for (index, first) in steps.clone().step_by(BLOCK_STEPS).enumerate() {
                    let own = first..steps.end.min(first + BLOCK_STEPS);
                    let is_finite = pack_block(*simd, b.block(own.clone(), column..column + width), &mut packed);
                    let is_last = own.end == steps.end;
                    let after = match (is_last, column + PANEL < columns.end) {
                        (false, _) => [own.end, column],
                        (true, true) => [steps.start, column + PANEL],
                        (true, false) => next,
                    };
                    self.queue_block(after, &mut queues[0]);
                    // Zero times infinity is NaN, so then no zero is skipped.
                    let whole = (!is_finite).then(|| SparseRows::new(*simd, self.a, [rows.clone(), own], true));
                    let lists = whole.as_ref().map_or(self.listed.block(index), |whole| whole.block(0));
                    let to = if is_last && width == PANEL { in_result } else { kept };
                    add_block(lists, &packed, [from, to], is_last && result.relu, &mut queues);
                    from = kept;
                }
                if width < PANEL {
                    copy_rows([kept, in_result], [rows.len(), width]);
                }
            }
        }
    }

    /// Makes a `queue` fetch the block of `b` that has this corner, while the band passes by another.
    fn queue_block(&self, [step, column]: [usize; 2], queue: &mut PrefetchQueue) {
        let Matrix { rows, columns, .. } = self.b;
        queue.clear();
        queue.push_matrix(self.b.block(step..rows.min(step + BLOCK_STEPS), column..columns.min(column + PANEL)));
        queue.spread_over(self.block[0].len(), MOST_LINES);
    }
}

/// Copies so many `rows` of a panel's first `columns`, and returns where to.
///
/// # Safety
/// Both must be valid that far.
unsafe fn copy_rows([from, to]: [PanelRows; 2], [rows, columns]: [usize; 2]) -> PanelRows {
    for row in 0..rows {
        // SAFETY: the contract is the same.
        unsafe { to.first.add(row * to.stride).copy_from_nonoverlapping(from.first.add(row * from.stride), columns) };
    }
    to
}

/// Copies a `block` of at most one panel, with zeros to its right and in the step after it. Returns whether all is finite.
#[inline(never)]
#[target_feature(enable = "avx2,fma")]
fn pack_block(simd: Simd, block: Matrix, packed: &mut [f32]) -> bool {
    let (body, padding) = packed[..(block.rows + 1) * PANEL].split_at_mut(block.rows * PANEL);
    padding.fill(0.0);
    let (is_plain, mut zeros) = (!block.transposed && block.columns == PANEL, [_mm256_setzero_ps(); 8]);
    let mut check = |step: &[f32; PANEL]| {
        for (zero, vector) in zeros.iter_mut().zip(bytemuck::cast::<_, [__m256; 8]>(*step)) {
            *zero = _mm256_fmadd_ps(vector, _mm256_setzero_ps(), *zero);
        }
    };
    if is_plain {
        for (step, to) in body.as_chunks_mut::<PANEL>().0.iter_mut().enumerate() {
            let from = block.data[step * block.stride..].first_chunk().expect("a matrix lies within its data");
            for (to, from) in to.as_chunks_mut::<8>().0.iter_mut().zip(from.as_chunks::<8>().0) {
                *to = *from;
            }
            check(from);
        }
    } else {
        assert!(block.columns <= PANEL);
        if block.columns < PANEL {
            body.fill(0.0);
        }
        match block.transposed {
            // SAFETY: a `Matrix` lies within its data, and `body` has its rows.
            true => unsafe {
                transpose(
                    simd,
                    block.data.as_ptr(),
                    [block.columns, block.rows],
                    block.stride,
                    body.as_mut_ptr(),
                    PANEL,
                )
            },
            false => block.copy_rows(body, PANEL),
        }
    }
    bf16::round_all(simd, body);
    if !is_plain || simd.bf16 {
        body.as_chunks().0.iter().for_each(check);
    }
    bytemuck::cast::<_, [f32; PANEL]>(zeros).iter().fold(true, |all, &zero| all & (zero == 0.0))
}
