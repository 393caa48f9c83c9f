//! One task of a paired product: a band of rows, which stays in the second-level cache, passes by each panel.

use std::ops::Range;

use super::layout::{PANEL, TileLayout};
use super::panels::ScaledPanels;
use super::rows::ScaledRows;
use super::tile::{PairingVector, PanelCall, PrefetchStream};
use crate::backend::cpu::kernels::micro_kernel::SumStart;
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::vector::x86::{Avx2, Avx512};
use crate::backend::cpu::kernels::{Disjoint, Matrix, Scratch, Simd};

/// Before a tile, at most one line is prefetched for so many of its steps, for each of its panels. More would hold up its own loads.
const STEPS_FOR_A_LINE: usize = 21;

/// The product of `a` with some `columns` of `right`, which begin at a tile.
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
    /// Nothing else may touch the band of the result meanwhile.
    pub unsafe fn run(&self, simd: Simd, result: BandResult) {
        // SAFETY: the `Simd` token proves the instructions of its layout.
        unsafe {
            match TileLayout::of(simd) {
                TileLayout::Avx2 => self.run_with::<Avx2>(simd, result),
                TileLayout::Avx512 => self.run_with::<Avx512>(simd, result),
            }
        }
    }

    /// # Safety
    /// As for [`Self::run`], and the CPU must have the instructions of `V`.
    #[target_feature(enable = "avx2,fma,popcnt")]
    unsafe fn run_with<V: PairingVector>(&self, simd: Simd, result: BandResult) {
        let (Self { a, right, columns, .. }, BandResult { stride, relu, .. }) = (self, result);
        let (width, tiles, steps) = (V::LAYOUT.columns(), a.rows.div_ceil(V::LAYOUT.rows()), right.steps);
        assert!(a.columns == right.depth && columns.start.is_multiple_of(width) && columns.end <= right.columns);
        assert!((a.rows - 1) * stride + columns.len() <= result.c.len());
        assert!(!matches!(result.start, SumStart::Bias(bias) if bias.len() < columns.len()));
        let (rows, mut queue, zeros) = (ScaledRows::new(simd, *a), self.queue(result.upcoming), [0.0; 2 * PANEL]);
        let most_lines = (steps / STEPS_FOR_A_LINE).max(12) * (width / PANEL);
        queue.spread_over(tiles * columns.len().div_ceil(width), most_lines);
        for column in columns.clone().step_by(width) {
            let offset = column - columns.start;
            let c = result.c.skip(offset).as_ptr();
            let (start, start_stride) = match result.start {
                SumStart::Zero => (zeros.as_ptr(), 0),
                SumStart::Bias(bias) => (bias[offset..].as_ptr(), 0),
                SumStart::Output => (c.cast_const(), stride),
            };
            let [(first, of_first), (second, of_second)] = [column, column + V::LANES].map(|own| right.column(own));
            let is_paired = of_first.is_some() && of_second.is_some();
            let (vectors, outliers) = ([first, second], [of_first.unwrap_or_default(), of_second.unwrap_or_default()]);
            let call = PanelCall { vectors, outliers, steps, c, stride, start, start_stride, relu };
            let floats = right.floats_of(width);
            let mut next_panel = PrefetchStream {
                next: first.wrapping_add(floats),
                stride: (floats * size_of::<f32>()).div_ceil(tiles * steps / V::LAYOUT.steps_for_a_prefetch()),
            };
            // SAFETY: the sizes were checked above, and the caller vouches for the rest.
            unsafe {
                let mut run = |call: PanelCall| {
                    let run = if is_paired { PanelCall::run::<V, true> } else { PanelCall::run::<V, false> };
                    run(call, (&rows.paired.floats, &rows.paired.terms), &mut next_panel, &mut queue);
                    call.run::<V, false>((&rows.plain.floats, &rows.plain.terms), &mut next_panel, &mut queue);
                };
                if column + width <= columns.end {
                    run(call);
                } else {
                    through_a_copy(call, [a.rows, columns.end - column], run);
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

/// Runs a `call` whose tiles have only some `columns`, through a copy of these many `rows` of its results.
///
/// # Safety
/// As for [`PanelCall::run`], within those columns.
unsafe fn through_a_copy<'a>(call: PanelCall<'a>, [rows, columns]: [usize; 2], run: impl FnOnce(PanelCall<'a>)) {
    /// It has room for the columns of any tile.
    const PITCH: usize = 2 * PANEL;
    let mut copy = Scratch::new(rows * PITCH);
    let c = copy.as_mut_ptr();
    // SAFETY: the contract is the same.
    unsafe {
        for row in 0..rows {
            c.add(row * PITCH).copy_from_nonoverlapping(call.start.add(row * call.start_stride), columns);
        }
        run(PanelCall { c, stride: PITCH, start: c, start_stride: PITCH, ..call });
        for row in 0..rows {
            call.c.add(row * call.stride).copy_from_nonoverlapping(c.add(row * PITCH), columns);
        }
    }
}
