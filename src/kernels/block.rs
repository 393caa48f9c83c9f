//! One block of a matrix product on one thread: packs and stages its operands, and hands them to the micro-kernel.

use std::ops::Range;

use super::bf16;
use super::cpu::Unit;
use super::disjoint::Disjoint;
use super::pack::{Matrix, Packing, pack};
use super::scratch::Scratch;
use super::tile::{DEPTH_BLOCK, Offsets, Product, Soon, Start, even_part};
use super::vector::{LINE, prefetch};

/// Rows of a transposed left side that are laid next to each other: those of one tile.
const GROUP: usize = 6;
/// Rows that are staged, multiplied and finished together.
pub const BAND: usize = 96;

/// `c = a · b`
#[derive(Clone, Copy)]
pub struct Block<'a> {
    a: Matrix<'a>,
    b: Matrix<'a>,
    c: Disjoint<'a>,
    /// From a row of `c` to the next, and from a band to the next.
    stride: usize,
    pub band_stride: usize,
    pub bias: Option<&'a [f32]>,
    pub relu: bool,
    /// For [`Soon`]: where other tensors have the block's corner, and the stride of their rows.
    pub soon: ([Option<*const f32>; 3], usize),
}

impl<'a> Block<'a> {
    pub fn new([a, b]: [Matrix<'a>; 2], c: Disjoint<'a>, stride: usize) -> Self {
        Self { a, b, c, stride, band_stride: BAND * stride, bias: None, relu: false, soon: ([None; 3], 0) }
    }

    /// # Safety
    /// Nothing else may touch the block of `c` meanwhile.
    pub unsafe fn run(self, unit: Unit) {
        // SAFETY: the contract is the same.
        unsafe { self.run_and(unit, |_, _| {}) }
    }

    /// When a band is finished, `done` gets its first row's number, and each row's offset from that one.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn run_and(self, unit: Unit, done: impl Fn(usize, &[usize])) {
        let Self { a, b, soon: (tensors, soon_stride), .. } = self;
        let (depth, layers) = (a.columns, if unit.has_pairs() { 2 } else { 1 });
        let depth_block = even_part(depth.div_ceil(layers), DEPTH_BLOCK, 8);
        let (is_staged, band, room) = (a.transposed || unit.bf16, BAND.min(a.rows), depth_block + 1);
        let mut packed = Scratch::new(layers * Packing::new(unit, depth_block, b.columns).len());
        let mut staged = Scratch::new(if is_staged { layers * BAND * room } else { 0 });
        let (a_rows, a_depth) = if a.transposed {
            let rows = (0..band).map(|row| row / GROUP * GROUP * room + row % GROUP);
            (Offsets::new(rows), Offsets::strided(depth_block, GROUP))
        } else {
            (Offsets::strided(band, if is_staged { room } else { a.stride }), Offsets::strided(depth_block, 1))
        };
        let [c_rows, soon_rows] = [self.stride, soon_stride].map(|stride| Offsets::strided(band, stride));

        for first in (0..depth).step_by(layers * depth_block) {
            let steps = first..depth.min(first + layers * depth_block);
            let (packing, is_last) = (Packing::new(unit, steps.len().div_ceil(layers), b.columns), steps.end == depth);
            lay_out(unit, steps.clone(), &mut packed[..layers * packing.len()], |steps, to| {
                pack(unit, b.rows_in(steps), to, packing, 0)
            });
            for row in (0..a.rows).step_by(BAND) {
                let (rows, count) = (row..a.rows.min(row + BAND), BAND.min(a.rows - row));
                if is_staged {
                    let staged = &mut staged[..layers * count.next_multiple_of(GROUP) * room];
                    lay_out(unit, steps.clone(), staged, |steps, to| {
                        stage(unit, a.block(rows.clone(), steps), to, room)
                    });
                }
                let tensors = tensors.map(|corner| Some(corner.filter(|_| is_last)?.wrapping_add(row * soon_stride)));
                let product = Product {
                    a: if is_staged { &staged } else { a.block(rows, steps.clone()).data },
                    a_rows: a_rows.part(0..count),
                    a_depth: a_depth.part(0..packing.depth),
                    b: &packed,
                    packing,
                    c: self.c.skip(row / BAND * self.band_stride),
                    c_rows: c_rows.part(0..count),
                    start: if first == 0 { Start::from_bias(self.bias, 0) } else { Start::Output },
                    relu: self.relu && is_last,
                    soon: Soon::new(tensors, soon_rows.all()),
                };
                // SAFETY: it writes within the block.
                unsafe { if unit.has_pairs() { product.run_on_pairs(unit) } else { product.run(unit) } };
                if is_last {
                    done(row, &product.c_rows);
                }
            }
        }
    }
}

/// Has `write` put some `steps` of an operand into `to`, and leaves them in the unit's precision. Where that has pairs, they
/// are of a step in the first half and one in the second, and end up in the first half of `to`.
fn lay_out(unit: Unit, steps: Range<usize>, to: &mut [f32], write: impl Fn(Range<usize>, &mut [f32])) {
    if !unit.has_pairs() {
        write(steps, to);
        return if unit.bf16 {
            bf16::round_all(unit, to)
        };
    }
    let ((both, second), middle) = (to.split_at_mut(to.len() / 2), steps.start + steps.len().div_ceil(2));
    write(steps.start..middle, both);
    if !steps.len().is_multiple_of(2) {
        second.fill(0.0);
    }
    if middle < steps.end {
        write(middle..steps.end, second);
    }
    bf16::pair_up(unit, both, second);
}

/// Copies a block, with `room` in each row for more steps than there are. The rows of a transposed one go in groups, so that
/// a tile reads it in one stream instead of from one cache line for each step.
fn stage(unit: Unit, block: Matrix, staged: &mut [f32], room: usize) {
    /// A group is moved as this many floats, of which the next step overwrites the last.
    const MOVED: usize = 8;
    /// Steps.
    const AHEAD: usize = 8;
    if !block.transposed {
        let rows = staged.chunks_exact_mut(room).zip(block.data.chunks(block.stride));
        return rows
            .take(block.rows)
            .for_each(|(to, from)| to[..block.columns].copy_from_slice(&from[..block.columns]));
    }
    assert!(block.columns < room && block.rows.next_multiple_of(GROUP) * room <= staged.len());
    let whole = (block.rows + GROUP).saturating_sub(MOVED) / GROUP;
    let (from, to) = (block.data.as_ptr(), staged.as_mut_ptr());
    unit.vectorize(
        #[inline(always)]
        || {
            for step in 0..block.columns {
                let ahead = from.wrapping_add((step + AHEAD) * block.stride);
                (0..block.rows + LINE - 1).step_by(LINE).for_each(|row| prefetch(ahead.wrapping_add(row)));
                // SAFETY: only the block's rows are read, and the sizes were checked above.
                unsafe {
                    let (from, to) = (from.add(step * block.stride), to.add(step * GROUP));
                    for group in 0..whole {
                        to.add(group * room * GROUP).copy_from_nonoverlapping(from.add(group * GROUP), MOVED);
                    }
                    for row in whole * GROUP..block.rows {
                        *to.add(row / GROUP * room * GROUP + row % GROUP) = *from.add(row);
                    }
                }
            }
        },
    );
}
