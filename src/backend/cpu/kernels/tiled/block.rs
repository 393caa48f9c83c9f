//! One block of a matmul on one thread: packs what is not packed yet, multiplies strip by strip, and writes the sums.

use std::ops::Range;

use super::factor::{Factor, Lines};
use super::packing::{FactorSide, PackedFactor, Tiles, packed_len};
use super::sums::{RowPlace, write_floats, write_rounded};
use super::unit::{LeftStrip, STRIP, TileUnit, with_tile_unit};
use crate::backend::cpu::kernels::elements::Addresses;
use crate::backend::cpu::kernels::epilogue::CACHED_RUN;
use crate::backend::cpu::kernels::micro_kernel::{SumStart, even_part};
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::{Disjoint, ResidualEpilogue, Scratch, Simd};

/// More lines than this in one pause for prefetching would only wait for each other.
const LINES_IN_A_PAUSE: usize = 32;

/// The most of the depth that is summed in one go.
const DEPTH_BLOCK: usize = 768;
/// This many rows of the left operand are packed together.
const BAND: usize = 64;

/// The part of a sum of this `depth` that is taken in one go.
pub fn depth_block(depth: usize) -> usize {
    even_part(depth, DEPTH_BLOCK, STRIP)
}

/// An operand that may have been packed beforehand.
#[derive(Clone)]
pub enum TileSource<'a> {
    Plain(Factor<'a>),
    Packed(Tiles<'a>),
}

impl<'a> From<Factor<'a>> for TileSource<'a> {
    fn from(factor: Factor<'a>) -> Self {
        TileSource::Plain(factor)
    }
}

impl<'a> From<&'a PackedFactor> for TileSource<'a> {
    fn from(packed: &'a PackedFactor) -> Self {
        TileSource::Packed(packed.tiles())
    }
}

impl<'a> TileSource<'a> {
    /// The lengths of the outer axis and of the depth.
    pub fn sizes(&self) -> [usize; 2] {
        match self {
            TileSource::Plain(factor) => [factor.outer.len(), factor.depth.len()],
            TileSource::Packed(tiles) => [tiles.outer, tiles.depth],
        }
    }

    pub fn part(&self, outer: Range<usize>, depth: Range<usize>) -> Self {
        match self {
            TileSource::Plain(factor) => TileSource::Plain(factor.part(outer, depth)),
            TileSource::Packed(tiles) => TileSource::Packed(tiles.part(outer, depth)),
        }
    }

    /// The factor, if it is a left operand that needs no packing.
    pub fn in_place(&self, simd: Simd) -> Option<&Factor<'a>> {
        match self {
            TileSource::Plain(factor) if !simd.has_amx() && factor.is_readable_in_place() => Some(factor),
            _ => None,
        }
    }

    /// A buffer in which parts of up to these sizes can be packed.
    fn buffer(&self, outer: usize, depth: usize) -> Scratch {
        Scratch::new(if let TileSource::Plain(_) = self { packed_len(outer, depth) } else { 0 })
    }

    fn tiles<'b>(&self, simd: Simd, side: FactorSide, buffer: &'b mut [f32]) -> Tiles<'b>
    where
        'a: 'b,
    {
        match self {
            TileSource::Plain(factor) => Tiles::pack(simd, factor, side, buffer),
            TileSource::Packed(tiles) => *tiles,
        }
    }

    fn add_to(&self, queue: &mut PrefetchQueue) {
        match self {
            TileSource::Plain(factor) => factor.add_to(queue),
            TileSource::Packed(tiles) => {
                for strip in (0..tiles.outer).step_by(STRIP).map(|first| tiles.strip(first)) {
                    queue.push(strip.as_ptr().cast(), size_of_val(strip));
                }
            }
        }
    }
}

/// What is done with a block's sums as soon as they are complete.
#[derive(Clone, Copy)]
pub enum TileFinish<'a> {
    Nothing,
    /// It gets each run of them, with its offset in the result.
    Runs(&'a dyn Fn(usize, &mut [f32])),
    /// They are rounded into this result, whose columns are whole strips.
    Rounds(ResidualEpilogue<'a>, Disjoint<'a, u16>),
}

/// A matmul `c = start + left · right` that one thread computes.
pub struct TileBlock<'a> {
    pub left: TileSource<'a>,
    pub right: TileSource<'a>,
    /// The result in f32. Without one, only `finish` sees the sums.
    pub c: Option<Disjoint<'a>>,
    /// Where each row starts in the result. The block begins at `first_row`, and `first_column` elements into each row.
    pub c_rows: Lines<'a>,
    pub first_row: usize,
    pub first_column: usize,
    pub start: SumStart<'a>,
    pub relu: bool,
    /// The part of the depth that is summed in one go. It decides the bits, so it may not depend on the threads.
    pub depth_block: usize,
    pub finish: TileFinish<'a>,
    /// The tensors that `finish` touches, to be prefetched. They are laid out like the result.
    pub upcoming: [Option<Addresses>; 3],
    /// The operands of the block that this thread is likely to compute next, to be prefetched.
    pub next: Option<[TileSource<'a>; 2]>,
}

impl<'a> TileBlock<'a> {
    /// The rows of `c` are `stride` apart.
    pub fn new(left: TileSource<'a>, right: TileSource<'a>, c: Disjoint<'a>, stride: usize) -> Self {
        let count = left.sizes()[0];
        Self { c: Some(c), ..Self::without_result([left, right], Lines::Strided { count, stride }, [0, 0]) }
    }

    /// Makes the block whose first row and column are at this `corner`.
    pub fn without_result([left, right]: [TileSource<'a>; 2], c_rows: Lines<'a>, corner: [usize; 2]) -> Self {
        Self {
            depth_block: depth_block(left.sizes()[1]),
            left,
            right,
            c: None,
            c_rows,
            first_row: corner[0],
            first_column: corner[1],
            start: SumStart::Zero,
            relu: false,
            finish: TileFinish::Nothing,
            upcoming: [None; 3],
            next: None,
        }
    }

    /// # Safety
    /// Nothing else may touch the block of the result meanwhile.
    pub unsafe fn run(&self, simd: Simd) {
        let [columns, depth] = self.right.sizes();
        assert_eq!(self.left.sizes()[1], depth);
        assert!(!matches!(self.start, SumStart::Bias(bias) if bias.len() < columns));
        if let TileFinish::Rounds(ResidualEpilogue { addend, kept, .. }, result) = self.finish {
            assert!(columns.is_multiple_of(STRIP) && addend.iter().chain(&kept).all(|own| own.len() == result.len()));
        }
        // SAFETY: the `Simd` token proves the instructions.
        unsafe { with_tile_unit!(simd, multiply_block(self, simd)) }
    }

    /// The rows of sums that it must keep for itself. A short sum finishes each strip in one go, so one place serves all.
    fn own_rows(&self) -> usize {
        let [rows, depth] = self.left.sizes();
        match self.c {
            Some(_) => 0,
            None if depth <= self.depth_block => STRIP,
            None => rows.next_multiple_of(STRIP),
        }
    }

    /// Finds where the rows of a `strip` go. Their sums lie in `c`, or else among the block's `own`.
    #[inline(always)]
    fn rows_of(&self, strip: Range<usize>, own: Disjoint) -> [RowPlace; STRIP] {
        let ([columns, _], first_own) = (self.right.sizes(), strip.start % self.own_rows().max(1));
        let len = match (self.c, self.finish) {
            (Some(c), _) => c.len(),
            (None, TileFinish::Rounds(_, result)) => result.len(),
            (None, _) => usize::MAX,
        };
        let mut rows = [RowPlace { offset: 0, sums: std::ptr::null_mut() }; STRIP];
        for (index, row) in strip.enumerate() {
            let Some(offset) = self.c_rows.offset(self.first_row + row) else { continue };
            let offset = offset + self.first_column;
            assert!(offset + columns <= len);
            let sums = match self.c {
                Some(c) => c.as_ptr().wrapping_add(offset),
                None => own.as_ptr().wrapping_add((first_own + index) * columns),
            };
            rows[index] = RowPlace { offset, sums };
        }
        rows
    }

    /// Calls `visit` with the first of some of the block's `rows`, and the elements of the result in a run of them.
    #[inline(always)]
    fn for_each_run(&self, rows: Range<usize>, mut visit: impl FnMut(usize, Range<usize>)) {
        let (lines, [columns, _]) = (self.first_row + rows.start..self.first_row + rows.end, self.right.sizes());
        self.c_rows.for_each_run(lines, columns, |line, run| {
            visit(line - self.first_row, self.first_column + run.start..self.first_column + run.end)
        });
    }

    /// Queues what is packed once the rows above `bottom` are done with these `steps` of the depth.
    fn queue_operands_after(&self, bottom: usize, steps: Range<usize>, queue: &mut PrefetchQueue) {
        let ([rows, depth], [columns, _]) = (self.left.sizes(), self.right.sizes());
        queue.clear();
        if bottom < rows {
            self.left.part(bottom..rows.min(bottom + BAND), steps).add_to(queue);
        } else if steps.end < depth {
            let next = steps.end..depth.min(steps.end + self.depth_block);
            self.left.part(0..rows.min(BAND), next.clone()).add_to(queue);
            self.right.part(0..columns, next).add_to(queue);
        } else if let Some([left, right]) = &self.next {
            let ([rows, depth], [columns, _]) = (left.sizes(), right.sizes());
            left.part(0..rows.min(BAND), 0..depth.min(self.depth_block)).add_to(queue);
            right.part(0..columns, 0..depth.min(self.depth_block)).add_to(queue);
        }
    }

    /// Queues what is touched once this `strip` has been multiplied, and before the next one has.
    #[inline(always)]
    fn queue_results(&self, strip: Range<usize>, finish: TileFinish, queue: &mut PrefetchQueue) {
        let next = strip.end..self.left.sizes()[0].min(strip.end + STRIP);
        let (of_upcoming, result) = match finish {
            TileFinish::Nothing => (0..0, None),
            TileFinish::Runs(_) => (strip, None),
            TileFinish::Rounds(_, result) => (next.clone(), Some(Addresses::starting_at(result.as_ptr()))),
        };
        queue.clear();
        for &tensor in self.upcoming.iter().flatten() {
            self.for_each_run(of_upcoming.clone(), |_, run| queue.push_elements(tensor, run));
        }
        if let Some(result) = result.or(self.c.map(|c| Addresses::starting_at(c.as_ptr()))) {
            self.for_each_run(next, |_, run| queue.push_elements(result, run));
        }
    }
}

/// Where the micro-kernel finds a band of the left operand.
#[derive(Clone, Copy)]
enum LeftBand<'a> {
    InPlace(&'a Factor<'a>),
    Packed(Tiles<'a>),
}

#[inline(always)]
unsafe fn multiply_block<U: TileUnit>(block: &TileBlock, simd: Simd) {
    let ([rows, depth], [columns, _]) = (block.left.sizes(), block.right.sizes());
    let depth_block = block.depth_block;
    let mut right_buffer = block.right.buffer(columns, depth_block);
    let in_place = block.left.in_place(simd);
    let mut left_buffer = block.left.buffer(if in_place.is_some() { 0 } else { BAND.min(rows) }, depth_block);
    let mut own_sums = Scratch::new(block.own_rows() * columns);
    let own_sums = Disjoint::new(&mut own_sums);
    let (mut operands, mut results) = (PrefetchQueue::default(), PrefetchQueue::default());
    // SAFETY: the caller vouches for the instructions.
    unsafe { U::begin() };
    // Runs once for a depth of zero, which writes the start.
    for first in (0..depth.max(1)).step_by(depth_block) {
        let end = depth.min(first + depth_block);
        let right = block.right.part(0..columns, first..end).tiles(simd, FactorSide::Right, &mut right_buffer);
        let start = if first == 0 { block.start } else { SumStart::Output };
        let (relu, finish) = if end == depth { (block.relu, block.finish) } else { (false, TileFinish::Nothing) };
        let steps = in_place.map(|factor| factor.part(0..rows, first..end).step_offsets()).unwrap_or_default();
        for top in (0..rows).step_by(BAND) {
            let band = top..rows.min(top + BAND);
            let left_band = match in_place {
                Some(factor) => LeftBand::InPlace(factor),
                None => LeftBand::Packed(block.left.part(band.clone(), first..end).tiles(
                    simd,
                    FactorSide::Left,
                    &mut left_buffer,
                )),
            };
            let pauses = columns.div_ceil(STRIP) * (end - first).div_ceil(STRIP) * U::PAUSES;
            block.queue_operands_after(top + BAND, first..end, &mut operands);
            operands.spread_over(band.len().div_ceil(STRIP) * pauses, LINES_IN_A_PAUSE);

            for row in band.step_by(STRIP) {
                let strip = row..rows.min(row + STRIP);
                let lines;
                let places = block.rows_of(strip.clone(), own_sums);
                let left = match left_band {
                    LeftBand::InPlace(factor) => {
                        lines = factor.line_addresses(row);
                        LeftStrip::InPlace(&lines, &steps)
                    }
                    LeftBand::Packed(tiles) => LeftStrip::Packed(tiles.strip(row - top).as_ptr()),
                };
                block.queue_results(strip.clone(), finish, &mut results);
                results.spread_over(pauses, LINES_IN_A_PAUSE);
                for column in (0..columns).step_by(STRIP) {
                    let (width, right) = (STRIP.min(columns - column), right.strip(column).as_ptr());
                    let sizes = [strip.len(), end - first, width];
                    let pause = || {
                        operands.fetch_some();
                        results.fetch_some();
                    };
                    // SAFETY: both strips have the depth, and the rows of the result and the bias have the columns.
                    unsafe {
                        if let TileFinish::Rounds(epilogue, result) = finish {
                            U::multiply(
                                left,
                                right,
                                sizes,
                                pause,
                                #[inline(always)]
                                |row, sums| {
                                    write_rounded::<U>(sums, places[row], column, (start, relu), (epilogue, result))
                                },
                            );
                        } else if width == STRIP {
                            U::multiply(
                                left,
                                right,
                                sizes,
                                pause,
                                #[inline(always)]
                                |row, sums| write_floats(sums, places[row], [column, STRIP], (start, relu)),
                            );
                        } else {
                            U::multiply(
                                left,
                                right,
                                sizes,
                                pause,
                                #[inline(always)]
                                |row, sums| write_floats(sums, places[row], [column, width], (start, relu)),
                            );
                        }
                    }
                }
                let TileFinish::Runs(finish) = finish else { continue };
                block.for_each_run(strip.clone(), |row, run| {
                    // SAFETY: rows that touch in the result do so among the sums, and the caller vouches that they are not shared.
                    let sums = unsafe { std::slice::from_raw_parts_mut(places[row - strip.start].sums, run.len()) };
                    run.step_by(CACHED_RUN).zip(sums.chunks_mut(CACHED_RUN)).for_each(|(at, sums)| finish(at, sums));
                });
            }
        }
    }
    // SAFETY: as for `begin`.
    unsafe { U::end() };
}
