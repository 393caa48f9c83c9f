//! One block of a matmul on one thread: packs what is not packed yet, multiplies strip by strip, and writes the sums.

use std::ops::Range;

use super::factor::{Factor, Lines};
use super::packing::{FactorSide, PackedFactor, Tiles, packed_len};
use super::unit::{LANES, STRIP, StripSums, TileUnit, with_tile_unit};
use crate::backend::cpu::kernels::micro_kernel::{SumStart, even_part};
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::vector::Vector;
use crate::backend::cpu::kernels::{Disjoint, Scratch, Simd};

/// More lines than this in one pause for prefetching would only wait for each other.
const LINES_IN_A_PAUSE: usize = 32;

/// The most of the depth that is summed in one go.
const DEPTH_BLOCK: usize = 1024;
/// This many rows of the left operand are packed together.
const BAND: usize = 128;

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
            TileSource::Plain(factor) => factor.for_each_plain_line(|start, bytes| queue.push(start, bytes)),
            TileSource::Packed(tiles) => {
                for strip in (0..tiles.outer).step_by(STRIP).map(|first| tiles.strip(first)) {
                    queue.push(strip.as_ptr().cast(), size_of_val(strip));
                }
            }
        }
    }
}

/// What is done with each row of a block, given its number, as soon as its sums are complete.
pub type RowEpilogue<'a> = &'a dyn Fn(usize, &mut [f32]);

/// A matmul `c = start + left · right` that one thread computes.
pub struct TileBlock<'a> {
    pub left: TileSource<'a>,
    pub right: TileSource<'a>,
    pub c: Disjoint<'a>,
    /// Where each row starts in `c`. The block's rows count from `first_row` on.
    pub c_rows: Lines<'a>,
    pub first_row: usize,
    pub start: SumStart<'a>,
    pub relu: bool,
    /// The part of the depth that is summed in one go. It decides the bits, so it may not depend on the threads.
    pub depth_block: usize,
    pub epilogue: Option<RowEpilogue<'a>>,
    /// The tensors that the epilogue touches, to be prefetched: an address in each, and where the rows lie from there.
    pub upcoming: ([Option<*const f32>; 3], Lines<'a>),
}

impl<'a> TileBlock<'a> {
    /// The rows of `c` are `stride` apart.
    pub fn new(left: TileSource<'a>, right: TileSource<'a>, c: Disjoint<'a>, stride: usize) -> Self {
        let [count, depth] = left.sizes();
        let c_rows = Lines::Strided { count, stride };
        Self {
            left,
            right,
            c,
            c_rows,
            first_row: 0,
            start: SumStart::Zero,
            relu: false,
            depth_block: depth_block(depth),
            epilogue: None,
            upcoming: ([None; 3], c_rows),
        }
    }

    /// # Safety
    /// Nothing else may touch the block of `c` meanwhile.
    pub unsafe fn run(&self, simd: Simd) {
        assert_eq!(self.left.sizes()[1], self.right.sizes()[1]);
        assert!(!matches!(self.start, SumStart::Bias(bias) if bias.len() < self.right.sizes()[0]));
        // SAFETY: the `Simd` token proves the instructions.
        unsafe { with_tile_unit!(simd, multiply_block(self, simd)) }
    }

    /// The address of each row of a strip in `c`, or null for a row that is not written.
    #[inline(always)]
    fn row_addresses(&self, rows: Range<usize>) -> [*mut f32; STRIP] {
        let (mut addresses, [columns, _]) = ([std::ptr::null_mut(); STRIP], self.right.sizes());
        for (address, row) in addresses.iter_mut().zip(rows) {
            if let Some(offset) = self.c_rows.offset(self.first_row + row) {
                assert!(offset + columns <= self.c.len());
                *address = self.c.as_ptr().wrapping_add(offset);
            }
        }
        addresses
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
        }
    }

    /// Queues what the epilogue of this `strip` touches, and the next strip's rows of `c`.
    #[inline(always)]
    fn queue_results(&self, strip: Range<usize>, has_epilogue: bool, queue: &mut PrefetchQueue) {
        let ([rows, _], [columns, _], (tensors, offsets)) = (self.left.sizes(), self.right.sizes(), self.upcoming);
        queue.clear();
        for tensor in tensors.into_iter().flatten().filter(|_| has_epilogue) {
            for offset in strip.clone().filter_map(|row| offsets.offset(self.first_row + row)) {
                queue.push(tensor.wrapping_add(offset).cast(), columns * size_of::<f32>());
            }
        }
        for next in self.row_addresses(strip.end..rows).into_iter().filter(|next| !next.is_null()) {
            queue.push(next.cast_const().cast(), columns * size_of::<f32>());
        }
    }
}

#[inline(always)]
unsafe fn multiply_block<U: TileUnit>(block: &TileBlock, simd: Simd) {
    let ([rows, depth], [columns, _]) = (block.left.sizes(), block.right.sizes());
    let depth_block = block.depth_block;
    let mut right_buffer = block.right.buffer(columns, depth_block);
    let mut left_buffer = block.left.buffer(BAND.min(rows), depth_block);
    let (mut operands, mut results) = (PrefetchQueue::default(), PrefetchQueue::default());
    let mut sums = StripSums([[0.0; STRIP]; STRIP]);
    // SAFETY: the caller vouches for the instructions.
    unsafe { U::begin() };
    // Runs once for a depth of zero, which writes the start.
    for first in (0..depth.max(1)).step_by(depth_block) {
        let end = depth.min(first + depth_block);
        let right = block.right.part(0..columns, first..end).tiles(simd, FactorSide::Right, &mut right_buffer);
        let start = if first == 0 { block.start } else { SumStart::Output };
        let (relu, epilogue) = if end == depth { (block.relu, block.epilogue) } else { (false, None) };
        for top in (0..rows).step_by(BAND) {
            let left =
                block.left.part(top..rows.min(top + BAND), first..end).tiles(simd, FactorSide::Left, &mut left_buffer);
            let pauses = columns.div_ceil(STRIP) * (end - first).div_ceil(STRIP) * U::PAUSES;
            block.queue_operands_after(top + BAND, first..end, &mut operands);
            operands.spread_over(left.outer.div_ceil(STRIP) * pauses, LINES_IN_A_PAUSE);

            for row in (0..left.outer).step_by(STRIP) {
                let strip = top + row..rows.min(top + row + STRIP);
                let addresses = block.row_addresses(strip.clone());
                block.queue_results(strip.clone(), epilogue.is_some(), &mut results);
                results.spread_over(pauses, LINES_IN_A_PAUSE);
                for column in (0..columns).step_by(STRIP) {
                    let width = STRIP.min(columns - column);
                    let sizes = [strip.len(), end - first, width];
                    // SAFETY: both strips have the depth, and the rows of `c` and the bias have the columns.
                    unsafe {
                        U::multiply(
                            left.strip(row).as_ptr(),
                            right.strip(column).as_ptr(),
                            sizes,
                            &mut sums,
                            #[inline(always)]
                            || {
                                operands.fetch_some();
                                results.fetch_some();
                            },
                        );
                        if width == STRIP {
                            write_sums::<U::Floats>(&sums, &addresses, column, STRIP, start, relu);
                        } else {
                            write_sums::<U::Floats>(&sums, &addresses, column, width, start, relu);
                        }
                    }
                }
                let Some(epilogue) = epilogue else { continue };
                for (row, address) in strip.zip(addresses).filter(|(_, address)| !address.is_null()) {
                    // SAFETY: the row lies within `c`, and the caller vouches that it is not shared.
                    epilogue(block.first_row + row, unsafe { std::slice::from_raw_parts_mut(address, columns) });
                }
            }
        }
    }
    // SAFETY: as for `begin`.
    unsafe { U::end() };
}

/// Writes `width` columns of the sums to `column` of the `rows`.
#[inline(always)]
unsafe fn write_sums<V: Vector>(
    sums: &StripSums,
    rows: &[*mut f32; STRIP],
    column: usize,
    width: usize,
    start: SumStart,
    relu: bool,
) {
    for (sums, row) in sums.0.iter().zip(rows) {
        if row.is_null() {
            continue;
        }
        for first in [0, LANES] {
            if first >= width {
                continue;
            }
            let lanes = LANES.min(width - first);
            // SAFETY: the caller vouches for `width` columns of each row and of the bias.
            unsafe {
                let (to, sum) = (row.add(column + first), V::load(sums.as_ptr().add(first)));
                let sum = match start {
                    SumStart::Zero => sum,
                    SumStart::Bias(bias) => sum.add(V::load_first(bias.as_ptr().add(column + first), lanes)),
                    SumStart::Output => sum.add(V::load_first(to, lanes)),
                };
                (if relu { sum.relu() } else { sum }).store_first(to, lanes);
            }
        }
    }
}
