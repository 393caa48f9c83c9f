//! Sparse products: matmuls that skip the zeros of their left operand, of which a ReLU leaves about half (Gong et al., 2020).
//!
//! A row's other values are listed with their steps, and each multiplies that step of a panel. Every sum runs over the steps
//! in order, and so has the bits that the plain micro-kernel gives it.

mod band;
mod gain;
mod operand;
mod rows;
mod tile;

use std::ops::Range;

use super::grid::{BlockAxis, BlockGrid, chunk_count};
use super::matmul::chunks;
use super::micro_kernel::{Offsets, SumStart, even_part};
use super::norm::group_moments::GROUP_ROWS;
use super::optimizer::OptimizerStep;
use super::prefetch::PrefetchQueue;
use super::reduce::add_parts;
use super::vector::odd_lines;
use super::{Cpu, Disjoint, GemmEpilogue, LINE, Matrix, Scratch, Simd};
use band::{SparseBand, SparseResult};
pub use gain::gain;
pub use operand::{LeftOperand, RowsAndSteps};
use tile::{BLOCK_STEPS, PANEL};

/// A band has at most this many rows and steps, so that its lists stay in the second-level cache.
const MOST_ROWS: usize = 256;
const MOST_STEPS: usize = 4 * BLOCK_STEPS;
/// An epilogue or an update follows on at most this many columns of a band.
const STRIP: usize = 4 * PANEL;

/// Computes `c = a · b`, and applies `finish` to it.
pub fn multiply(cpu: &Cpu, a: &dyn LeftOperand, b: Matrix, finish: GemmEpilogue, c: &mut [f32]) {
    let (height, c) = (c.len() / b.columns, Disjoint::new(c));
    // Each group of an epilogue's moments should lie in one band.
    let grid = cut(cpu, 1, [height, b.columns], if finish.epilogue.takes_moments() { GROUP_ROWS } else { LINE });
    // SAFETY: each task has a block of its own.
    cpu.tasks(grid.len(), |task| unsafe { multiply_block(cpu.simd, (a, height), b, grid.block(task), finish, c) });
}

/// Cuts a result of this `size`, of which there are some `copies`, into the blocks of tasks. Rows are cut at multiples of `unit`.
fn cut(cpu: &Cpu, copies: usize, size: [usize; 2], unit: usize) -> BlockGrid {
    let rows = BlockAxis { len: size[0], unit, most: MOST_ROWS, overhead: 12 };
    let columns = BlockAxis { len: size[1], unit: PANEL, most: usize::MAX, overhead: 24 };
    BlockGrid::new(cpu.threads(), copies, [rows, columns])
}

/// Does what [`multiply`] does for one block of the result. `a` has this `height`.
///
/// # Safety
/// Nothing else may touch that block of `c` meanwhile.
unsafe fn multiply_block(
    simd: Simd,
    (a, height): (&dyn LeftOperand, usize),
    b: Matrix,
    [rows, columns]: [Range<usize>; 2],
    finish: GemmEpilogue,
    c: Disjoint,
) {
    let (depth, offsets) = (even_part(b.rows, MOST_STEPS, BLOCK_STEPS), Offsets::strided(rows.len(), b.columns));
    for first in (0..b.rows).step_by(depth) {
        let steps = first..b.rows.min(first + depth);
        let band = SparseBand::new(simd, a, [rows.clone(), steps.clone()], b);
        let GemmEpilogue { relu, epilogue, .. } = if steps.end == b.rows { finish } else { GemmEpilogue::default() };
        let (next_rows, next_step) = if steps.end < b.rows {
            (rows.clone(), steps.end)
        } else {
            (rows.end..height.min(rows.end + rows.len()), 0)
        };
        for strip in strips(&columns) {
            let corner = rows.start * b.columns + strip.start;
            let mut upcoming = queue_strip(epilogue.addresses(corner), &offsets.all(), strip.len());
            if strip.end == columns.end && !next_rows.is_empty() {
                a.prefetch([next_rows.clone(), next_step..b.rows.min(next_step + depth)], &mut upcoming);
            }
            let start = if first == 0 { SumStart::from_bias(finish.bias, strip.start) } else { SumStart::Output };
            let next = if strip.end < columns.end { [first, strip.end] } else { [next_step, columns.start] };
            // SAFETY: the contract is the same.
            unsafe {
                band.run(
                    strip.clone(),
                    SparseResult { c: c.skip(corner), stride: b.columns, start, relu },
                    upcoming,
                    next,
                );
                epilogue.on_runs(simd, c, corner, &offsets.all(), strip.len());
            }
        }
    }
}

/// Cuts a band's `columns` into strips, each of which is finished while it is in the cache.
fn strips(columns: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let width = even_part(columns.len(), STRIP, PANEL);
    columns.clone().step_by(width).map(move |first| first..columns.end.min(first + width))
}

/// Queues a strip of this `width` in each tensor that has one of the `corners`. Its rows have these `offsets`.
fn queue_strip(corners: [Option<*const f32>; 3], offsets: &[usize], width: usize) -> PrefetchQueue {
    let mut queue = PrefetchQueue::default();
    for offset in offsets {
        for corner in corners.into_iter().flatten() {
            queue.push_floats(corner.wrapping_add(*offset), width);
        }
    }
    queue
}

/// Computes `dw = xᵀ · dy`.
pub fn weight_gradient(cpu: &Cpu, x: Matrix, dy: Matrix, dw: &mut [f32]) {
    let (chunks, len) = (chunks(x, dy).min(chunk_count(x.rows / (2 * MOST_STEPS))), dw.len());
    assert!(x.rows == dy.rows && len == x.columns * dy.columns);
    if chunks == 1 {
        return multiply(cpu, &x.transpose(), dy, GemmEpilogue::default(), dw);
    }
    let mut sums = Scratch::new(chunks * len);
    let (to, grid) = (Disjoint::new(&mut sums), cut(cpu, chunks, [x.columns, dy.columns], LINE));
    cpu.tasks(chunks * grid.len(), |task| {
        let (chunk, block) = (task / grid.len(), grid.block(task % grid.len()));
        let [x, dy] = [x, dy].map(|all| all.rows_in(all.rows * chunk / chunks..all.rows * (chunk + 1) / chunks));
        let (a, finish) = (x.transpose(), GemmEpilogue::default());
        // SAFETY: each task has a block of its own in its chunk's sum.
        unsafe { multiply_block(cpu.simd, (&a, a.rows), dy, block, finish, to.skip(chunk * len)) };
    });
    add_parts(cpu, &sums, dw);
}

/// Updates a weight by [`weight_gradient`]. With few samples, each part of that is used up while it is in the cache.
pub fn update_weight(cpu: &Cpu, x: Matrix, dy: Matrix, optimizer: OptimizerStep) {
    if x.rows > MOST_STEPS {
        let mut dw = Scratch::new(x.columns * dy.columns);
        weight_gradient(cpu, x, dy, &mut dw);
        return optimizer.update(cpu, &dw);
    }
    assert_eq!(x.rows, dy.rows);
    let (a, grid) = (x.transpose(), cut(cpu, 1, [x.columns, dy.columns], LINE));
    cpu.tasks(grid.len(), |task| {
        let [rows, columns] = grid.block(task);
        let band = SparseBand::new(cpu.simd, &a, [rows.clone(), 0..x.rows], dy);
        let offsets = Offsets::strided(rows.len(), dy.columns);
        for strip in strips(&columns) {
            let (corner, stride) = (rows.start * dy.columns + strip.start, odd_lines(strip.len()));
            let upcoming = queue_strip(optimizer.addresses(corner), &offsets.all(), strip.len());
            let next = [0, if strip.end < columns.end { strip.end } else { columns.start }];
            let mut gradient = Scratch::new(rows.len() * stride);
            let result = SparseResult { c: Disjoint::new(&mut gradient), stride, start: SumStart::Zero, relu: false };
            // SAFETY: the gradient's buffer is this task's own, and so is its block of the state.
            unsafe {
                band.run(strip.clone(), result, upcoming, next);
                for (offset, gradient) in offsets.all().iter().zip(gradient.chunks_exact(stride)) {
                    optimizer.on(cpu.simd, corner + offset, &gradient[..strip.len()]);
                }
            }
        }
    });
}
