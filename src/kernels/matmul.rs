//! The matrix product. Each task owns a block of the result and packs the part of the right side that it needs.

use std::ops::Range;

use super::bf16;
use super::cpu::{Cpu, Unit};
use super::disjoint::Disjoint;
use super::optimizer::Stepper;
use super::pack::{Matrix, Packing, pack};
use super::reduce::add_parts;
use super::scratch::Scratch;
use super::tail::Tail;
use super::tile::{DEPTH_BLOCK, Offsets, PANEL_BLOCK, Product, Start, even_part};
use super::vector::{LINE, prefetch};

/// Rows of a transposed left side that are laid next to each other: those of one tile.
const GROUP: usize = 6;
/// Rows of the left side that are copied at a time.
const STAGED_ROWS: usize = 96;
/// Rows of the result that are finished at a time.
const FINISHED_ROWS: usize = 24;
/// Multiply-adds below which a block is not worth a task of its own.
const SMALLEST_TASK: usize = 128 * 1024;
/// Floats for the partial sums of a product that is cut along its depth.
const PARTIAL_SUMS: usize = 1 << 20;

/// What is done to a product on its way to memory, in this order.
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    pub bias: Option<&'a [f32]>,
    pub relu: bool,
    pub tail: Tail<'a>,
}

impl<'a> From<Tail<'a>> for Finish<'a> {
    fn from(tail: Tail<'a>) -> Self {
        Self { tail, ..Self::default() }
    }
}

/// `c = a · b`
pub fn matmul(cpu: &Cpu, a: Matrix, b: Matrix, finish: Finish, c: &mut [f32]) {
    assert!(b.rows == a.columns && c.len() == a.rows * b.columns);
    let c = Disjoint::new(c);
    for_each_block(cpu, a, b, 1, |_, [rows, columns], left, right| {
        let start = |row: usize| (rows.start + row) * b.columns + columns.start;
        let own = Finish { bias: finish.bias.map(|bias| &bias[columns.start..]), ..finish };
        // SAFETY: each task writes a block of its own.
        unsafe {
            let done = |row, offsets: &[usize]| finish.tail.on_runs(cpu.unit, c, start(row), offsets, columns.len());
            serial(cpu.unit, [left, right], own, |row| c.skip(start(row)), b.columns, done);
        }
    });
}

/// Into how many parts a sum over samples is cut. A small result cannot be shared out without packing the operands again
/// and again, but a long sum can.
fn chunks(x: Matrix, dy: Matrix) -> usize {
    1 << (x.rows / 256).min(PARTIAL_SUMS / (x.columns * dy.columns)).clamp(1, 32).ilog2()
}

/// `dw = xᵀ · dy`
pub fn weight_gradient(cpu: &Cpu, x: Matrix, dy: Matrix, dw: &mut [f32]) {
    let (chunks, len) = (chunks(x, dy), dw.len());
    if chunks == 1 {
        return matmul(cpu, x.transpose(), dy, Finish::default(), dw);
    }
    assert!(x.rows == dy.rows && len == x.columns * dy.columns);
    let mut parts = Scratch::new(chunks * len);
    let to = Disjoint::new(&mut parts);
    for_each_block(cpu, x.transpose(), dy, chunks, |chunk, [rows, columns], left, right| {
        let to = to.skip(chunk * len + rows.start * dy.columns + columns.start);
        // SAFETY: each task writes a block of its own.
        unsafe { matmul_here(cpu.unit, left, right, to, dy.columns) };
    });
    add_parts(cpu, &parts, dw);
}

/// Updates a weight by [`weight_gradient`], of which each part is used up while it is in the cache.
pub fn update_weight(cpu: &Cpu, x: Matrix, dy: Matrix, stepper: Stepper) {
    if chunks(x, dy) > 1 {
        let mut dw = Scratch::new(x.columns * dy.columns);
        weight_gradient(cpu, x, dy, &mut dw);
        return stepper.update(cpu, &dw);
    }
    assert_eq!(x.rows, dy.rows);
    for_each_block(cpu, x.transpose(), dy, 1, |_, [rows, columns], left, right| {
        let width = columns.len();
        // A short sum is finished in one go, so one place serves each few rows in turn.
        let step = if x.rows <= DEPTH_BLOCK { 0 } else { width };
        let mut dw = Scratch::new((step * rows.len()).max(width * FINISHED_ROWS));
        let dw = Disjoint::new(&mut dw);
        // SAFETY: the gradient's buffer is this task's own, and so is its block of the state.
        unsafe {
            let done = |first: usize, offsets: &[usize]| {
                for (row, offset) in (rows.start + first..).zip(offsets.iter().map(|offset| first * step + offset)) {
                    stepper.on(cpu.unit, row * dy.columns + columns.start, dw.slice(offset..offset + width));
                }
            };
            serial(cpu.unit, [left, right], Finish::default(), |row| dw.skip(row * step), width, done);
        }
    });
}

/// Calls `task` for each block of the result and each of `chunks` equal shares of the depth: with the share's number, the
/// block's rows and columns, and its two operands.
fn for_each_block(
    cpu: &Cpu,
    a: Matrix,
    b: Matrix,
    chunks: usize,
    task: impl Fn(usize, [Range<usize>; 2], Matrix, Matrix) + Sync,
) {
    let (rows, depth, columns) = (a.rows, a.columns, b.columns);
    let [row_block, column_block] = block_size(cpu, rows, depth / chunks, columns, chunks);
    let (row_blocks, column_blocks) = (rows.div_ceil(row_block), columns.div_ceil(column_block));
    cpu.tasks(chunks * row_blocks * column_blocks, |index| {
        let (chunk, block) = (index / (row_blocks * column_blocks), index % (row_blocks * column_blocks));
        let (row, column) = (block / column_blocks * row_block, block % column_blocks * column_block);
        let block = [row..rows.min(row + row_block), column..columns.min(column + column_block)];
        let steps = depth * chunk / chunks..depth * (chunk + 1) / chunks;
        task(chunk, block.clone(), a.block(block[0].clone(), steps.clone()), b.block(steps, block[1].clone()));
    });
}

/// Blocks as large as the caches allow, then halved until each thread has several. Tall blocks come first, because
/// every block of rows packs the right side again.
fn block_size(cpu: &Cpu, rows: usize, depth: usize, columns: usize, chunks: usize) -> [usize; 2] {
    let width = Packing::new(cpu.unit, 0, 0).width;
    let most_columns = (PANEL_BLOCK / even_part(depth, DEPTH_BLOCK, 1)).clamp(width, 512);
    let mut block = [even_part(rows, 768, 24), even_part(columns, most_columns, width)];
    let wanted = if cpu.threads() == 1 { 1 } else { 4 * cpu.threads() };
    while chunks * rows.div_ceil(block[0]) * columns.div_ceil(block[1]) < wanted
        && block[0].min(rows) * block[1].min(columns) * depth >= 2 * SMALLEST_TASK
    {
        if block[0] > 24 && (block[0] > 2 * block[1] || block[1] <= width) {
            block[0] = (block[0] / 2).next_multiple_of(24);
        } else if block[1] > width {
            block[1] = (block[1] / 2).next_multiple_of(width);
        } else {
            break;
        }
    }
    block
}

/// `c = a · b` on this thread, with `stride` between the rows of `c`.
///
/// # Safety
/// Nothing else may touch the block of `c` meanwhile.
pub(super) unsafe fn matmul_here(unit: Unit, a: Matrix, b: Matrix, c: Disjoint, stride: usize) {
    // SAFETY: the contract is the same.
    unsafe { serial(unit, [a, b], Finish::default(), |row| c.skip(row * stride), stride, |_, _| {}) }
}

/// Works a few rows at a time, which go to `c` of the first of them, `stride` apart. When they are finished, `done` gets the
/// first one's number and the offset of each. The tail is left to it.
///
/// # Safety
/// Nothing else may touch those rows meanwhile.
unsafe fn serial<'c>(
    unit: Unit,
    [a, b]: [Matrix; 2],
    finish: Finish,
    c: impl Fn(usize) -> Disjoint<'c>,
    stride: usize,
    done: impl Fn(usize, &[usize]),
) {
    let (depth, layers) = (a.columns, if unit.has_pairs() { 2 } else { 1 });
    let depth_block = even_part(depth.div_ceil(layers), DEPTH_BLOCK, 8);
    let is_staged = a.transposed || unit.bf16;
    let (packed_len, room) = (Packing::new(unit, depth_block, b.columns).len(), depth_block + 1);
    let (row_block, staged_len) = (STAGED_ROWS.min(a.rows), if is_staged { STAGED_ROWS * room } else { 0 });
    let (mut packed, mut staged) = (Scratch::new(layers * packed_len), Scratch::new(layers * staged_len));
    let (a_rows, a_depth) = if a.transposed {
        let rows = (0..row_block).map(|row| row / GROUP * GROUP * room + row % GROUP);
        (Offsets::new(rows), Offsets::strided(depth_block, GROUP))
    } else {
        (Offsets::strided(row_block, if is_staged { room } else { a.stride }), Offsets::strided(depth_block, 1))
    };
    let c_rows = Offsets::strided(FINISHED_ROWS.min(a.rows), stride);

    for first in (0..depth).step_by(layers * depth_block) {
        let steps = first..depth.min(first + layers * depth_block);
        let (packing, is_last) = (Packing::new(unit, steps.len().div_ceil(layers), b.columns), steps.end == depth);
        lay_out(unit, steps.clone(), &mut packed[..layers * packing.len()], |steps, to| {
            pack(unit, b.block(steps, 0..b.columns), to, packing, 0)
        });
        for top in (0..a.rows).step_by(row_block) {
            let rows = top..a.rows.min(top + row_block);
            if is_staged {
                let staged = &mut staged[..layers * rows.len().next_multiple_of(GROUP) * room];
                lay_out(unit, steps.clone(), staged, |steps, to| stage(unit, a.block(rows.clone(), steps), to, room));
            }
            for row in rows.clone().step_by(FINISHED_ROWS) {
                let count = FINISHED_ROWS.min(rows.end - row);
                let product = Product {
                    a: if is_staged { &staged } else { a.block(rows.clone(), steps.clone()).data },
                    a_rows: a_rows.part(row - top..row - top + count),
                    a_depth: a_depth.part(0..packing.depth),
                    b: &packed,
                    packing,
                    c: c(row),
                    c_rows: c_rows.part(0..count),
                    start: if first == 0 { Start::from_bias(finish.bias, 0) } else { Start::Output },
                    relu: finish.relu && is_last,
                };
                // SAFETY: it writes within the caller's rows.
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
