//! One block of a GEMM on one thread: packs and stages its operands, and hands them to the micro-kernel.

use std::ops::Range;

use super::micro_kernel::{DEPTH_BLOCK, MicroKernel, Offsets, Prefetch, SumStart, TILE_ROWS, even_part};
use super::pack::{Packing, pack};
use super::prefetch::PrefetchQueue;
use super::vector::{LINE, prefetch};
use super::{Disjoint, Matrix, Scratch, Simd, bf16};

/// This many rows are staged, multiplied and finished together.
pub const BAND: usize = 96;

/// A matmul `c = a · b` that one thread computes.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    a: Matrix<'a>,
    b: Matrix<'a>,
    c: Disjoint<'a>,
    /// The floats from one row of `c` to the next, and from one band to the next.
    stride: usize,
    pub band_stride: usize,
    pub bias: Option<&'a [f32]>,
    /// Whether the product is added to what `c` holds.
    pub accumulates: bool,
    pub relu: bool,
    /// The tensors to [`Prefetch`]: the address of the block's corner in each, and the stride of their rows.
    pub upcoming: ([Option<*const f32>; 3], usize),
    pub upcoming_are_written: bool,
}

impl<'a> Block<'a> {
    pub fn new([a, b]: [Matrix<'a>; 2], c: Disjoint<'a>, stride: usize) -> Self {
        Self {
            a,
            b,
            c,
            stride,
            band_stride: BAND * stride,
            bias: None,
            accumulates: false,
            relu: false,
            upcoming: ([None; 3], 0),
            upcoming_are_written: false,
        }
    }

    /// # Safety
    /// Nothing else may touch the block of `c` meanwhile.
    pub unsafe fn run(self, simd: Simd) {
        // SAFETY: the contract is the same.
        unsafe { self.run_and(simd, |_, _| {}) }
    }

    /// When a band is finished, `done` gets its first row's number, and each row's offset from that one.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn run_and(self, simd: Simd, done: impl Fn(usize, &[usize])) {
        let Self { a, b, upcoming: (tensors, upcoming_stride), .. } = self;
        let (depth, depth_block) = (a.columns, even_part(a.columns, DEPTH_BLOCK, 8));
        let (is_staged, band, pitch) = (a.transposed || simd.bf16, BAND.min(a.rows), depth_block + 1);
        let mut packed = Scratch::new(Packing::new(simd, depth_block, b.columns).len());
        let mut staged = Scratch::new(if is_staged { BAND * pitch } else { 0 });
        let (a_rows, a_depth) = if a.transposed {
            let rows = (0..band).map(|row| row / TILE_ROWS * TILE_ROWS * pitch + row % TILE_ROWS);
            (Offsets::new(rows), Offsets::strided(depth_block, TILE_ROWS))
        } else {
            (Offsets::strided(band, if is_staged { pitch } else { a.stride }), Offsets::strided(depth_block, 1))
        };
        let [c_rows, upcoming_rows] = [self.stride, upcoming_stride].map(|stride| Offsets::strided(band, stride));

        let mut queue = PrefetchQueue::default();
        for first in (0..depth).step_by(depth_block) {
            let steps = first..depth.min(first + depth_block);
            let (packing, is_last) = (Packing::new(simd, steps.len(), b.columns), steps.end == depth);
            pack(simd, b.rows_in(steps.clone()), &mut packed, packing, 0);
            bf16::round_all(simd, &mut packed[..packing.len()]);
            for row in (0..a.rows).step_by(BAND) {
                let (rows, count) = (row..a.rows.min(row + BAND), BAND.min(a.rows - row));
                if is_staged {
                    stage(simd, a.block(rows.clone(), steps.clone()), &mut staged, pitch);
                    bf16::round_all(simd, &mut staged[..count.next_multiple_of(TILE_ROWS) * pitch]);
                }
                let tensors =
                    tensors.map(|corner| Some(corner.filter(|_| is_last)?.wrapping_add(row * upcoming_stride)));
                let gemm = MicroKernel {
                    a: if is_staged { &staged } else { a.block(rows, steps.clone()).data },
                    a_rows: a_rows.part(0..count),
                    a_depth: a_depth.part(0..packing.depth),
                    b: &packed,
                    packing,
                    c: self.c.skip(row / BAND * self.band_stride),
                    c_rows: c_rows.part(0..count),
                    start: if first == 0 && !self.accumulates {
                        SumStart::from_bias(self.bias, 0)
                    } else {
                        SumStart::Output
                    },
                    relu: self.relu && is_last,
                    upcoming: Prefetch::new(tensors, upcoming_rows.all()).written(self.upcoming_are_written),
                };
                self.queue_after(row + BAND, steps.clone(), &mut queue);
                // SAFETY: it writes within the block.
                unsafe { gemm.run_and_prefetch(simd, &mut queue) };
                if is_last {
                    done(row, &gemm.c_rows);
                }
            }
        }
    }

    /// Queues what is needed once the rows above `bottom` are done with these `steps` of the depth.
    fn queue_after(&self, bottom: usize, steps: Range<usize>, queue: &mut PrefetchQueue) {
        let Self { a, b, .. } = *self;
        queue.clear();
        if bottom < a.rows {
            let rows = bottom..a.rows.min(bottom + BAND);
            queue.push_matrix(a.block(rows.clone(), steps));
            for row in 0..rows.len() {
                queue.push_floats(
                    self.c.as_ptr().wrapping_add(bottom / BAND * self.band_stride + row * self.stride),
                    b.columns,
                );
            }
        } else if steps.end < a.columns {
            let next = steps.end..a.columns.min(steps.end + steps.len());
            queue.push_matrix(a.block(0..a.rows.min(BAND), next.clone()));
            queue.push_matrix(b.rows_in(next));
        }
    }
}

/// Copies a block into rows of `pitch`, which is more than its steps. The rows of a transposed block go in groups of a tile's, so
/// that a tile reads it in one stream instead of from one cache line for each step.
fn stage(simd: Simd, block: Matrix, staged: &mut [f32], pitch: usize) {
    /// A group is moved as this many floats, of which the next step overwrites the last.
    const MOVED: usize = 8;
    /// The prefetch runs this many steps ahead.
    const AHEAD: usize = 8;
    if !block.transposed {
        return block.copy_rows(staged, pitch);
    }
    assert!(block.columns < pitch && block.rows.next_multiple_of(TILE_ROWS) * pitch <= staged.len());
    let whole = (block.rows + TILE_ROWS).saturating_sub(MOVED) / TILE_ROWS;
    let (from, to) = (block.data.as_ptr(), staged.as_mut_ptr());
    simd.vectorize(
        #[inline(always)]
        || {
            for step in 0..block.columns {
                let ahead = from.wrapping_add((step + AHEAD) * block.stride);
                (0..block.rows + LINE - 1).step_by(LINE).for_each(|row| prefetch(ahead.wrapping_add(row)));
                // SAFETY: only the block's rows are read, and the sizes were checked above.
                unsafe {
                    let (from, to) = (from.add(step * block.stride), to.add(step * TILE_ROWS));
                    for group in 0..whole {
                        to.add(group * pitch * TILE_ROWS).copy_from_nonoverlapping(from.add(group * TILE_ROWS), MOVED);
                    }
                    for row in whole * TILE_ROWS..block.rows {
                        *to.add(row / TILE_ROWS * pitch * TILE_ROWS + row % TILE_ROWS) = *from.add(row);
                    }
                }
            }
        },
    );
}
