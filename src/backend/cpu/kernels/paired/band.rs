//! One task of a paired product: a band of rows, which stays in the second-level cache, passes by each panel.

use std::ops::Range;

use super::panels::ScaledPanels;
use super::rows::ScaledRows;
use super::tile::{PANEL, PanelCall, PrefetchStream, STEPS, TILE_ROWS};
use crate::backend::cpu::kernels::micro_kernel::SumStart;
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::{Disjoint, Matrix, Scratch, Simd};

/// Before a tile, at most one line is prefetched for so many of its steps. More would hold up its own loads.
const STEPS_FOR_A_LINE: usize = 21;

/// The product of `a` with some `columns` of `right`, which begin at a panel.
pub struct PairedBand<'a> {
    pub a: Matrix<'a>,
    pub right: &'a ScaledPanels,
    pub columns: Range<usize>,
    /// The rows that this thread will probably take next.
    pub next: Option<Matrix<'a>>,
}

/// Where the product of a band goes: `c = start + product`.
#[derive(Clone, Copy)]
pub struct BandResult<'a> {
    /// The band's corner in the result, and the floats from one row of that to the next.
    pub c: Disjoint<'a>,
    pub stride: usize,
    /// A bias starts at the band's first column.
    pub start: SumStart<'a>,
    pub relu: bool,
    /// What to prefetch: the band's corner in the tensors that are touched next, with the stride of their rows.
    pub upcoming: ([Option<*const f32>; 3], usize),
}

impl PairedBand<'_> {
    /// # Safety
    /// The CPU must have AVX2, and nothing else may touch the band of the result meanwhile.
    #[target_feature(enable = "avx2,fma")]
    pub unsafe fn run(&self, simd: Simd, result: BandResult) {
        let (Self { a, right, columns, .. }, BandResult { stride, relu, .. }) = (self, result);
        assert!(a.columns == right.depth && columns.start.is_multiple_of(PANEL) && columns.end <= right.columns);
        assert!((a.rows - 1) * stride + columns.len() <= result.c.len());
        assert!(!matches!(result.start, SumStart::Bias(bias) if bias.len() < columns.len()));
        let (rows, mut queue, zeros) = (ScaledRows::new(simd, *a), self.queue(result.upcoming), [0.0; PANEL]);
        let (tiles, steps) = (a.rows.div_ceil(TILE_ROWS), right.steps);
        queue.spread_over(tiles * columns.len().div_ceil(PANEL), (steps / STEPS_FOR_A_LINE).max(12));
        for column in columns.clone().step_by(PANEL) {
            let ((panel, outliers), offset) = (right.panel(column), column - columns.start);
            let c = result.c.skip(offset).as_ptr();
            let (start, start_stride) = match result.start {
                SumStart::Zero => (zeros.as_ptr(), 0),
                SumStart::Bias(bias) => (bias[offset..].as_ptr(), 0),
                SumStart::Output => (c.cast_const(), stride),
            };
            let (is_paired, outliers) = (outliers.is_some(), outliers.unwrap_or_default());
            let call = PanelCall { panel: panel.as_ptr(), outliers, steps, c, stride, start, start_stride, relu };
            let mut next_panel = PrefetchStream {
                next: panel.as_ptr_range().end,
                stride: size_of_val(panel).div_ceil(tiles * steps / STEPS),
            };
            // SAFETY: the sizes were checked above, and the caller vouches for the rest.
            unsafe {
                let mut run = |call: PanelCall| {
                    let run = if is_paired { PanelCall::run::<true> } else { PanelCall::run::<false> };
                    run(call, (&rows.paired.floats, &rows.paired.terms), &mut next_panel, &mut queue);
                    call.run::<false>((&rows.plain.floats, &rows.plain.terms), &mut next_panel, &mut queue);
                };
                match columns.end - column {
                    PANEL.. => run(call),
                    fewer => through_a_copy(call, [a.rows, fewer], run),
                }
            }
        }
    }

    /// Queues the next band's rows, and this band's part of the upcoming `tensors`.
    fn queue(&self, (tensors, stride): ([Option<*const f32>; 3], usize)) -> PrefetchQueue {
        let mut queue = PrefetchQueue::default();
        for row in 0..self.a.rows {
            for corner in tensors.into_iter().flatten() {
                queue.push_floats(corner.wrapping_add(row * stride), self.columns.len());
            }
        }
        if let Some(next) = self.next {
            queue.push_matrix(next);
        }
        queue
    }
}

/// Runs a `call` whose panel has only some `columns`, through a copy of these many `rows` of its results.
///
/// # Safety
/// As for [`PanelCall::run`], within those columns.
unsafe fn through_a_copy<'a>(call: PanelCall<'a>, [rows, columns]: [usize; 2], run: impl FnOnce(PanelCall<'a>)) {
    let mut copy = Scratch::new(rows * PANEL);
    let c = copy.as_mut_ptr();
    // SAFETY: the contract is the same.
    unsafe {
        for row in 0..rows {
            c.add(row * PANEL).copy_from_nonoverlapping(call.start.add(row * call.start_stride), columns);
        }
        run(PanelCall { c, stride: PANEL, start: c, start_stride: PANEL, ..call });
        for row in 0..rows {
            call.c.add(row * call.stride).copy_from_nonoverlapping(c.add(row * PANEL), columns);
        }
    }
}
