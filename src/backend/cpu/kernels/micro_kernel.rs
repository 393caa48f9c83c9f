//! The one GEMM micro-kernel, behind matmuls, attention and all three passes of a convolution:
//!
//! `c[c_rows[i] + j] = start + Σₖ a[a_rows[i] + a_depth[k]] · b[k][j]`
//!
//! The left operand is read through two tables of offsets, so a convolution needs no im2col copy. Each sum runs over
//! `k` in order, whatever the blocking, so how the rows and columns are shared out changes no bit.

use std::ops::Range;

use super::pack::Packing;
use super::prefetch::PrefetchQueue;
use super::vector::{LINE, Vector, prefetch, prefetch_to_write, with_vector};
use super::{Disjoint, Simd};

/// The rows of a full tile.
pub const TILE_ROWS: usize = 6;
/// The most of the depth that a tile covers at once, so that its rows of `a` stay in the first-level cache.
pub const DEPTH_BLOCK: usize = 384;
/// This many floats of `b`, which fit the second-level cache, are used for all rows before moving on.
pub const PANEL_BLOCK: usize = 48 * 1024;

/// A tile pauses to prefetch after this many pairs of steps.
const PAUSE_PAIRS: usize = 16;
/// More lines than this in one pause would hold up the tile's own loads. A tile of AVX-512 takes longer, and can afford more.
const LINES_IN_A_PAUSE: usize = 8;
const LINES_IN_A_WIDE_PAUSE: usize = 24;

/// Offsets in ascending order, so that the last one bounds them all.
pub struct Offsets(Vec<usize>);

impl Offsets {
    pub fn new(offsets: impl IntoIterator<Item = usize>) -> Self {
        let offsets: Vec<_> = offsets.into_iter().collect();
        assert!(offsets.is_sorted());
        Self(offsets)
    }

    pub fn strided(count: usize, stride: usize) -> Self {
        Self((0..count).map(|index| index * stride).collect())
    }

    /// All sums of one offset from here and one from `inner`, which varies faster.
    pub fn nest(&self, inner: &Offsets) -> Self {
        let mut offsets = Vec::with_capacity(self.0.len() * inner.0.len());
        for outer in &self.0 {
            offsets.extend(inner.0.iter().map(|inner| outer + inner));
        }
        assert!(offsets.is_sorted());
        Self(offsets)
    }

    pub fn all(&self) -> OffsetTable<'_> {
        OffsetTable(&self.0)
    }

    pub fn part(&self, range: Range<usize>) -> OffsetTable<'_> {
        OffsetTable(&self.0[range])
    }
}

/// A borrowed part of some [`Offsets`], and so in ascending order too.
#[derive(Clone, Copy)]
pub struct OffsetTable<'a>(&'a [usize]);

impl std::ops::Deref for OffsetTable<'_> {
    type Target = [usize];

    #[inline(always)]
    fn deref(&self) -> &[usize] {
        self.0
    }
}

/// The value that each of the micro-kernel's sums starts from.
#[derive(Clone, Copy)]
pub enum SumStart<'a> {
    Zero,
    /// The bias has one value for each column.
    Bias(&'a [f32]),
    /// The sum goes on from what `c` already holds.
    Output,
}

impl<'a> SumStart<'a> {
    pub fn from_bias(bias: Option<&'a [f32]>, first_column: usize) -> Self {
        bias.map_or(SumStart::Zero, |bias| SumStart::Bias(&bias[first_column..]))
    }
}

/// The tensors that an epilogue or an update touches right after the GEMM, at the places of its result. Each tile
/// prefetches its own places, so that they arrive while it works. The addresses need not be valid.
#[derive(Clone, Copy, Default)]
pub struct Prefetch<'a> {
    tensors: [Option<*const f32>; 3],
    rows: &'a [usize],
    are_written: bool,
}

impl<'a> Prefetch<'a> {
    /// `rows` has the offset of each row in the tensors.
    pub fn new(tensors: [Option<*const f32>; 3], rows: OffsetTable<'a>) -> Self {
        Self { tensors, rows: if tensors == [None; 3] { &[] } else { rows.0 }, are_written: false }
    }

    /// Says whether the tensors are about to be written.
    pub fn written(self, are_written: bool) -> Self {
        Self { are_written, ..self }
    }

    #[inline(always)]
    fn fetch(&self, rows: &[usize], columns: Range<usize>) {
        for tensor in self.tensors.iter().flatten() {
            for column in columns.clone().step_by(LINE) {
                let places = rows.iter().map(|row| tensor.wrapping_add(row + column));
                if self.are_written { places.for_each(prefetch_to_write) } else { places.for_each(prefetch) }
            }
        }
    }
}

/// The operands of one call of the micro-kernel. `b` is packed as `packing` says.
#[derive(Clone, Copy)]
pub struct MicroKernel<'a> {
    pub a: &'a [f32],
    pub a_rows: OffsetTable<'a>,
    pub a_depth: OffsetTable<'a>,
    pub b: &'a [f32],
    pub packing: Packing,
    pub c: Disjoint<'a>,
    pub c_rows: OffsetTable<'a>,
    pub start: SumStart<'a>,
    pub relu: bool,
    pub upcoming: Prefetch<'a>,
}

impl MicroKernel<'_> {
    /// # Safety
    /// Nothing else may touch the elements of `c` that this writes while it runs.
    pub unsafe fn run(&self, simd: Simd) {
        // SAFETY: the contract is the same.
        unsafe { self.run_and_prefetch(simd, &mut PrefetchQueue::default()) }
    }

    /// Works through the `queue` meanwhile.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn run_and_prefetch(&self, simd: Simd, queue: &mut PrefetchQueue) {
        self.check(simd);
        let Packing { depth, columns, width, lanes } = self.packing;
        let pauses = self.a_rows.len().div_ceil(8) * columns.div_ceil(width) * depth.div_ceil(2 * PAUSE_PAIRS);
        queue.spread_over(pauses, if lanes < LINE { LINES_IN_A_PAUSE } else { LINES_IN_A_WIDE_PAUSE });
        // SAFETY: the `Simd` token proves the instructions, and every offset was just bounded.
        unsafe {
            if queue.is_empty() {
                with_vector!(simd, blocks::<false>(self, queue))
            } else {
                with_vector!(simd, blocks::<true>(self, queue))
            }
        }
    }

    fn check(&self, simd: Simd) {
        assert_eq!(self.a_rows.0.len(), self.c_rows.0.len());
        let (Some(last_a), Some(last_c)) = (self.a_rows.0.last(), self.c_rows.0.last()) else { return };
        let Packing { depth, columns, width, .. } = self.packing;
        assert!(self.a_depth.0.len() == depth);
        assert!(self.a_depth.0.last().is_none_or(|last| last_a + last < self.a.len()));
        assert!(width == Packing::new(simd, 0, 0).width && self.packing.len() <= self.b.len());
        assert!(last_c + columns <= self.c.len());
        assert!(!matches!(self.start, SumStart::Bias(bias) if bias.len() < columns));
    }
}

/// Cuts `len` into as few parts of at most `most` as will do, of about equal size and in multiples of `multiple`.
pub fn even_part(len: usize, most: usize, multiple: usize) -> usize {
    len.div_ceil(len.div_ceil(most).max(1)).max(1).next_multiple_of(multiple)
}

#[inline(always)]
unsafe fn blocks<V: Vector, const PAUSES: bool>(gemm: &MicroKernel, queue: &mut PrefetchQueue) {
    let Packing { depth, columns, width, .. } = gemm.packing;
    let depth_block = even_part(depth, DEPTH_BLOCK, 1);
    let column_block = (PANEL_BLOCK / depth_block).next_multiple_of(width);
    // Tiles of four rows at the end leave at most one row of the last tile unused.
    let rows = gemm.a_rows.len();
    let tall = rows - [0, 7, 8, 3, 4, 0][rows % TILE_ROWS].min(rows);
    for first_column in (0..columns).step_by(column_block) {
        let end = columns.min(first_column + column_block);
        // A last panel that is as wide as the others, if not as full, goes with them.
        let last_vectors = (end % width).div_ceil(V::LANES) % V::PANEL;
        let wide_end = if last_vectors == 0 { end } else { end / width * width };
        // Runs once for a depth of zero, which writes the start.
        for first in (0..depth.max(1)).step_by(depth_block) {
            let steps = first..depth.min(first + depth_block);
            // SAFETY: `run` checked the operands, and the ranges lie within it.
            unsafe {
                if V::PANEL == 2 {
                    tiles::<V, PAUSES, TILE_ROWS, 2>(gemm, queue, 0..tall, steps.clone(), first_column..wide_end);
                    tiles::<V, PAUSES, 4, 2>(gemm, queue, tall..rows, steps.clone(), first_column..wide_end);
                } else {
                    tiles::<V, PAUSES, TILE_ROWS, 4>(gemm, queue, 0..tall, steps.clone(), first_column..wide_end);
                    tiles::<V, PAUSES, 4, 4>(gemm, queue, tall..rows, steps.clone(), first_column..wide_end);
                }
                match last_vectors {
                    1 if rows.div_ceil(9) * 9 < rows.div_ceil(8) * 8 => {
                        tiles::<V, PAUSES, 9, 1>(gemm, queue, 0..rows, steps, wide_end..end)
                    }
                    1 => tiles::<V, PAUSES, 8, 1>(gemm, queue, 0..rows, steps, wide_end..end),
                    2 if V::PANEL > 2 => tiles::<V, PAUSES, 8, 2>(gemm, queue, 0..rows, steps, wide_end..end),
                    3 if V::PANEL > 3 => tiles::<V, PAUSES, 8, 3>(gemm, queue, 0..rows, steps, wide_end..end),
                    _ => {}
                }
            }
        }
    }
}

/// Computes all tiles of `ROWS` by `VECTORS` over `rows` and `columns`, for the `steps` of the depth.
#[inline(always)]
unsafe fn tiles<V: Vector, const PAUSES: bool, const ROWS: usize, const VECTORS: usize>(
    gemm: &MicroKernel,
    queue: &mut PrefetchQueue,
    rows: Range<usize>,
    steps: Range<usize>,
    columns: Range<usize>,
) {
    let (a_rows, c_rows, depth) = (gemm.a_rows.0, gemm.c_rows.0, gemm.packing.depth);
    let start = if steps.start == 0 { gemm.start } else { SumStart::Output };
    let relu = gemm.relu && steps.end == depth;
    let offsets = &gemm.a_depth.0[steps.clone()];
    let width = VECTORS * V::LANES;
    if columns.is_empty() {
        return;
    }
    // SAFETY: `run` bounded the offsets, and of the last vector only the lanes within `columns` are touched.
    unsafe {
        for first_row in rows.step_by(ROWS) {
            // A short tile repeats its last row, and so writes the same values twice.
            let row = |index: usize| (first_row + index).min(a_rows.len() - 1);
            let a: [*const f32; ROWS] =
                std::array::from_fn(|index| gemm.a.as_ptr().wrapping_add(*a_rows.get_unchecked(row(index))));
            let c = |index: usize| gemm.c.as_ptr().add(*c_rows.get_unchecked(row(index)));

            let upcoming = gemm.upcoming.rows.get(first_row..a_rows.len().min(first_row + ROWS)).unwrap_or_default();

            for column in columns.clone().step_by(width) {
                let last_lanes = (columns.end - column).min(width) - (VECTORS - 1) * V::LANES;
                let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
                match start {
                    SumStart::Zero => {}
                    SumStart::Bias(bias) => sums = [load_row(bias.as_ptr().add(column), last_lanes); ROWS],
                    SumStart::Output => {
                        for (index, sums) in sums.iter_mut().enumerate() {
                            *sums = load_row(c(index).add(column), last_lanes);
                        }
                    }
                }

                if !upcoming.is_empty() {
                    gemm.upcoming.fetch(upcoming, column..column + width);
                }

                let mut b = gemm.b.as_ptr().add(column * depth + steps.start * width);
                let (pairs, rest) = offsets.as_chunks::<2>();
                if PAUSES {
                    for pairs in pairs.chunks(PAUSE_PAIRS) {
                        queue.fetch_some();
                        b = step_pairs::<V, ROWS, VECTORS>(&mut sums, &a, pairs, b);
                    }
                } else {
                    b = step_pairs::<V, ROWS, VECTORS>(&mut sums, &a, pairs, b);
                }
                if let &[last] = rest {
                    step::<V, ROWS, VECTORS>(&mut sums, &a, last, b);
                }

                if relu {
                    for sum in sums.as_flattened_mut() {
                        *sum = sum.relu();
                    }
                }
                if last_lanes == V::LANES {
                    for (index, sums) in sums.iter().enumerate() {
                        store_row(sums, c(index).add(column), V::LANES);
                    }
                } else {
                    for (index, sums) in sums.iter().enumerate() {
                        store_row(sums, c(index).add(column), last_lanes);
                    }
                }
            }
        }
    }
}

/// Returns the row of the panel that follows these steps.
#[inline(always)]
unsafe fn step_pairs<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    a: &[*const f32; ROWS],
    pairs: &[[usize; 2]],
    mut b: *const f32,
) -> *const f32 {
    let width = VECTORS * V::LANES;
    for &[first, second] in pairs {
        // SAFETY: the panel has a row for each step.
        unsafe {
            step::<V, ROWS, VECTORS>(sums, a, first, b);
            step::<V, ROWS, VECTORS>(sums, a, second, b.add(width));
            b = b.add(2 * width);
        }
    }
    b
}

#[inline(always)]
unsafe fn step<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    a: &[*const f32; ROWS],
    offset: usize,
    b: *const f32,
) {
    // SAFETY: the caller passes a row of the panel, and offsets that `run` bounded.
    unsafe {
        let right: [V; VECTORS] = load_row(b, V::LANES);
        for row in 0..ROWS {
            let left = V::splat(*a[row].add(offset));
            for vector in 0..VECTORS {
                sums[row][vector] = sums[row][vector].add_product(left, right[vector]);
            }
        }
    }
}

#[inline(always)]
pub unsafe fn load_row<V: Vector, const VECTORS: usize>(from: *const f32, last_lanes: usize) -> [V; VECTORS] {
    // SAFETY: the caller vouches for all vectors but the last, and for `last_lanes` of that.
    unsafe {
        let mut row = [V::splat(0.0); VECTORS];
        for (index, vector) in row.iter_mut().enumerate() {
            let from = from.add(index * V::LANES);
            let whole = index + 1 < VECTORS || last_lanes == V::LANES;
            *vector = if whole { V::load(from) } else { V::load_first(from, last_lanes) };
        }
        row
    }
}

#[inline(always)]
pub unsafe fn store_row<V: Vector, const VECTORS: usize>(row: &[V; VECTORS], to: *mut f32, last_lanes: usize) {
    for (index, vector) in row.iter().enumerate() {
        // SAFETY: as for `load_row`.
        unsafe {
            let to = to.add(index * V::LANES);
            if index + 1 < VECTORS || last_lanes == V::LANES {
                vector.store(to)
            } else {
                vector.store_first(to, last_lanes)
            }
        }
    }
}
