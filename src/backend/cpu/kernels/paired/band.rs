//! One task of a paired product: a band of rows passes by each panel, which stays in the first-level cache.

use std::ops::Range;

use super::panels::ScaledPanels;
use super::rows::ScaledRows;
use super::tile::{PANEL, PanelCall, PrefetchStream, STEPS, TILE_ROWS};
use crate::backend::cpu::kernels::micro_kernel::SumStart;
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::{Disjoint, Matrix, Scratch, Simd};

/// More lines than this before one tile would hold up its own loads.
const LINES_FOR_A_TILE: usize = 12;

/// A product `c = start + a · right` for some `columns` of `right`, which begin at a panel.
pub struct PairedBand<'a> {
    pub a: Matrix<'a>,
    pub right: &'a ScaledPanels,
    pub columns: Range<usize>,
    /// The band's corner in the result, and the floats from one row of that to the next.
    pub c: Disjoint<'a>,
    pub stride: usize,
    /// A bias starts at the band's first column.
    pub start: SumStart<'a>,
    pub relu: bool,
    /// What to prefetch: the band's corner in the tensors that are touched next, with the stride of their rows.
    pub upcoming: ([Option<*const f32>; 3], usize),
    /// The rows that this thread will probably take next.
    pub next: Option<Matrix<'a>>,
}

impl PairedBand<'_> {
    /// # Safety
    /// The CPU must have AVX2, and nothing else may touch the band of `c` meanwhile.
    #[target_feature(enable = "avx2,fma")]
    pub unsafe fn run(&self, simd: Simd) {
        let Self { a, right, ref columns, .. } = *self;
        assert!(a.columns == right.depth && columns.start.is_multiple_of(PANEL) && columns.end <= right.columns);
        assert!((a.rows - 1) * self.stride + columns.len() <= self.c.len());
        assert!(!matches!(self.start, SumStart::Bias(bias) if bias.len() < columns.len()));
        let (mut rows, mut queue, zeros) = (ScaledRows::new(a.rows), PrefetchQueue::default(), [0.0; PANEL]);
        let tiles = a.rows.div_ceil(TILE_ROWS);
        for block in 0..right.blocks() {
            rows.stage(simd, a.block(0..a.rows, right.depth_of(block)), right.steps);
            self.queue_after(block, &mut queue);
            queue.spread_over(tiles * columns.len().div_ceil(PANEL), LINES_FOR_A_TILE);
            for column in columns.clone().step_by(PANEL) {
                let ((panel, is_paired), offset) = (right.panel(block, column), column - columns.start);
                let c = self.c.skip(offset).as_ptr();
                let (start, start_stride) = match self.start {
                    SumStart::Zero if block == 0 => (zeros.as_ptr(), 0),
                    SumStart::Bias(bias) if block == 0 => (bias[offset..].as_ptr(), 0),
                    _ => (c.cast_const(), self.stride),
                };
                let call = PanelCall {
                    panel: panel.as_ptr(),
                    steps: right.steps,
                    c,
                    stride: self.stride,
                    start,
                    start_stride,
                    relu: self.relu && block + 1 == right.blocks(),
                };
                let stride = size_of_val(panel).div_ceil(tiles * right.steps / STEPS);
                let mut next_panel = PrefetchStream { next: panel.as_ptr_range().end, stride };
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
    }

    /// Queues the rows for the block after this one, and this block's share of the upcoming tensors.
    fn queue_after(&self, block: usize, queue: &mut PrefetchQueue) {
        let (blocks, (tensors, stride)) = (self.right.blocks(), self.upcoming);
        queue.clear();
        if let Some(a) = if block + 1 < blocks { Some(self.a) } else { self.next } {
            queue.push_matrix(a.block(0..a.rows, self.right.depth_of((block + 1) % blocks)));
        }
        for row in self.a.rows * block / blocks..self.a.rows * (block + 1) / blocks {
            for corner in tensors.into_iter().flatten() {
                queue.push_floats(corner.wrapping_add(row * stride), self.columns.len());
            }
        }
    }
}

/// Runs a `call` whose panel has only some `columns`, through a copy of these many `rows` of its results.
///
/// # Safety
/// As for [`PanelCall::run`], within those columns.
unsafe fn through_a_copy(call: PanelCall, [rows, columns]: [usize; 2], run: impl FnOnce(PanelCall)) {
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
