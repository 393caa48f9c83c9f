//! Packs a factor into strips of bf16 tiles, in the order in which the micro-kernel reads them.
//!
//! A row of a left tile has 32 of the depth for one row of the matrix. A row of a right tile has 2 of the depth for each
//! of 16 columns. So each is the transpose of the other, if a pair counts as one word.

use std::ops::Range;

use super::factor::{Factor, within};
use super::unit::{LANES, Masked, STEP, STRIP, TILE, TileUnit, with_tile_unit};
use crate::backend::cpu::kernels::{Cpu, Disjoint, Elements, Scratch, Simd};

/// Which operand of a matmul a factor is.
#[derive(Clone, Copy, PartialEq)]
pub enum FactorSide {
    Left,
    Right,
}

/// The words that a packed factor of these sizes takes.
pub fn packed_len(outer: usize, depth: usize) -> usize {
    outer.div_ceil(STRIP) * depth.div_ceil(STRIP) * STEP
}

/// A view of packed strips.
#[derive(Clone, Copy)]
pub struct Tiles<'a> {
    words: &'a [f32],
    /// The words from one strip to the next.
    stride: usize,
    pub outer: usize,
    pub depth: usize,
}

impl<'a> Tiles<'a> {
    /// Packs a factor into `buffer` on this thread.
    pub fn pack(simd: Simd, factor: &Factor, side: FactorSide, buffer: &'a mut [f32]) -> Self {
        let (outer, depth) = (factor.outer.len(), factor.depth.len());
        let stride = packed_len(1, depth);
        // SAFETY: the buffer is borrowed exclusively.
        unsafe { pack(simd, factor, side, Disjoint::new(buffer), stride) };
        Self { words: buffer, stride, outer, depth }
    }

    /// Takes some whole strips and steps, as [`Factor::part`] does.
    pub fn part(self, outer: Range<usize>, depth: Range<usize>) -> Self {
        let (outer, depth) = (within(&(0..self.outer), outer), within(&(0..self.depth), depth));
        let first = outer.start / STRIP * self.stride + depth.start / STRIP * STEP;
        Self { words: &self.words[first..], outer: outer.len(), depth: depth.len(), ..self }
    }

    /// The strip that starts at `first` of the outer axis.
    #[inline(always)]
    pub fn strip(self, first: usize) -> &'a [f32] {
        &self.words[first / STRIP * self.stride..][..packed_len(1, self.depth)]
    }
}

/// A whole factor that is packed once, for many tasks or many matmuls to read.
pub struct PackedFactor {
    words: Scratch,
    outer: usize,
    depth: usize,
}

impl PackedFactor {
    pub fn new(cpu: &Cpu, factor: &Factor, side: FactorSide) -> Self {
        /// A task takes this many lines, and this many elements along them.
        const BLOCK: [usize; 2] = [STRIP, 1024];
        let (outer, depth) = (factor.outer.len(), factor.depth.len());
        let [outer_block, depth_block] = if factor.lines_are_depth { [BLOCK[1], BLOCK[0]] } else { BLOCK };
        let (mut words, stride) = (Scratch::new(packed_len(outer, depth)), packed_len(1, depth));
        let (to, depth_blocks) = (Disjoint::new(&mut words), depth.div_ceil(depth_block));
        cpu.tasks(outer.div_ceil(outer_block) * depth_blocks, |task| {
            let (first, step) = (task / depth_blocks * outer_block, task % depth_blocks * depth_block);
            let part = factor.part(first..outer.min(first + outer_block), step..depth.min(step + depth_block));
            // SAFETY: each task has tiles of its own.
            unsafe { pack(cpu.simd, &part, side, to.skip(first / STRIP * stride + step / STRIP * STEP), stride) };
        });
        Self { words, outer, depth }
    }

    pub(super) fn tiles(&self) -> Tiles<'_> {
        Tiles { words: &self.words, stride: packed_len(1, self.depth), outer: self.outer, depth: self.depth }
    }
}

/// Writes the factor's strips `stride` apart.
///
/// # Safety
/// Nothing else may touch those tiles meanwhile.
unsafe fn pack(simd: Simd, factor: &Factor, side: FactorSide, to: Disjoint, stride: usize) {
    #[inline(always)]
    unsafe fn run<U: TileUnit>(factor: &Factor, side: FactorSide, to: *mut f32, stride: usize) {
        // SAFETY: the contract is that of `pack_from`.
        unsafe {
            match factor.elements {
                Elements::F32(values) => pack_from::<U, f32>(factor, values.as_ptr(), side, to, stride),
                Elements::Bf16(values) => pack_from::<U, u16>(factor, values.as_ptr(), side, to, stride),
            }
        }
    }
    let Some(last_strip) = factor.outer.len().div_ceil(STRIP).checked_sub(1) else { return };
    assert!(last_strip * stride + packed_len(1, factor.depth.len()) <= to.len());
    // SAFETY: the `Simd` token proves the instructions, a `Factor` lies within its elements, and `to` was just checked.
    unsafe { with_tile_unit!(simd, run(factor, side, to.as_ptr(), stride)) }
}

/// A type of element that two vectors of make a row of a tile.
trait TileElement: Copy {
    unsafe fn row<U: TileUnit>(low: Masked<Self>, high: Masked<Self>) -> U::Row;
}

impl TileElement for f32 {
    #[inline(always)]
    unsafe fn row<U: TileUnit>(low: Masked<f32>, high: Masked<f32>) -> U::Row {
        // SAFETY: the contract is the same.
        unsafe { U::round(low, high) }
    }
}

impl TileElement for u16 {
    #[inline(always)]
    unsafe fn row<U: TileUnit>(low: Masked<u16>, high: Masked<u16>) -> U::Row {
        // SAFETY: the contract is the same.
        unsafe { U::join(low, high) }
    }
}

/// Goes through the factor in squares of 32 lines by 32 elements, each of which is one step of one strip.
#[inline(always)]
unsafe fn pack_from<U: TileUnit, T: TileElement>(
    factor: &Factor,
    elements: *const T,
    side: FactorSide,
    to: *mut f32,
    stride: usize,
) {
    let [lines, along] = factor.axes();
    let transposes = factor.lines_are_depth == (side == FactorSide::Left);
    let (line_stride, along_stride) = if factor.lines_are_depth { (STEP, stride) } else { (stride, STEP) };
    for (group, first_line) in lines.step_by(STRIP).enumerate() {
        let mut starts = [Masked { address: elements, mask: 0 }; STRIP];
        for (index, start) in starts.iter_mut().enumerate() {
            if let Some(offset) = factor.lines.offset(first_line + index) {
                *start = Masked { address: elements.wrapping_add(offset), mask: u16::MAX };
            }
        }
        let has_all_lines = starts.iter().all(|start| start.mask != 0);
        for (square, position) in along.clone().step_by(STRIP).enumerate() {
            let vectors = [factor.vector(position), factor.vector(position + LANES)];
            // SAFETY: only lanes within the factor's lines and runs are read, and the caller vouches for `to`.
            unsafe {
                let to = to.add(group * line_stride + square * along_stride);
                // Whole squares are compiled apart for each layout, so that their rows stay in registers.
                match (has_all_lines && vectors[0].1 & vectors[1].1 == u16::MAX, factor.lines_are_depth, transposes) {
                    (true, true, true) => pack_square::<U, T, true>(&starts, vectors, true, true, to),
                    (true, true, false) => pack_square::<U, T, true>(&starts, vectors, true, false, to),
                    (true, false, true) => pack_square::<U, T, true>(&starts, vectors, false, true, to),
                    (true, false, false) => pack_square::<U, T, true>(&starts, vectors, false, false, to),
                    (false, ..) => pack_square::<U, T, false>(&starts, vectors, factor.lines_are_depth, transposes, to),
                }
            }
        }
    }
}

/// Writes two tiles. A square that is `WHOLE` needs no masks.
#[inline(always)]
unsafe fn pack_square<U: TileUnit, T: TileElement, const WHOLE: bool>(
    starts: &[Masked<T>; STRIP],
    vectors: [(usize, u16); 2],
    lines_are_depth: bool,
    transposes: bool,
    to: *mut f32,
) {
    let at = |start: Masked<T>, (offset, mask): (usize, u16)| Masked {
        address: start.address.wrapping_add(offset),
        mask: if WHOLE { u16::MAX } else { start.mask & mask },
    };
    // SAFETY: the contract is that of `pack_from`.
    unsafe {
        for (tile, vector) in vectors.into_iter().enumerate() {
            let mut rows = [U::zeros(); LANES];
            if lines_are_depth {
                for (pair, row) in rows.iter_mut().enumerate() {
                    *row = U::interleave(T::row::<U>(at(starts[2 * pair], vector), at(starts[2 * pair + 1], vector)));
                }
            } else {
                for (line, row) in rows.iter_mut().enumerate() {
                    let start = starts[tile * LANES + line];
                    *row = T::row::<U>(at(start, vectors[0]), at(start, vectors[1]));
                }
            }
            if transposes {
                U::transpose(&mut rows);
            }
            for (index, &row) in rows.iter().enumerate() {
                U::store(row, to.add(tile * TILE + index * LANES));
            }
        }
    }
}
