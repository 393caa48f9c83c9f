//! The matrix product. Each task owns a block of the result and packs the part of the right side that it needs.

use std::ops::Range;

use super::block::{BAND, Block};
use super::cpu::Cpu;
use super::disjoint::Disjoint;
use super::optimizer::Stepper;
use super::pack::{Matrix, Packing, transpose};
use super::reduce::add_parts;
use super::scratch::Scratch;
use super::tail::Tail;
use super::tile::{DEPTH_BLOCK, PANEL_BLOCK, even_part};
use super::vector::{LINE, with_vector};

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
    // Packing is the smaller side's job, where the larger one can be read as it is. The sums are the same.
    if b.transposed
        && 4 * a.rows <= b.columns.min(b.rows)
        && a.rows.is_multiple_of(LINE)
        && finish.bias.is_none()
        && !finish.relu
    {
        let mut turned = Scratch::new(c.len());
        matmul(cpu, b.transpose(), a.transpose(), Finish::default(), &mut turned);
        return cpu.split(a.rows / 8, 8 * b.columns, [c], |eights, [c]| {
            let from = &turned[8 * eights.start..];
            // SAFETY: these columns of `turned` are this task's rows of `c`, and a unit is proof of its instructions.
            unsafe {
                with_vector!(
                    cpu.unit,
                    transpose(from.as_ptr(), [b.columns, 8 * eights.len()], a.rows, c.as_mut_ptr(), b.columns)
                );
                finish.tail.on(cpu.unit, 8 * eights.start * b.columns, c);
            }
        });
    }
    let c = Disjoint::new(c);
    for_each_block(cpu, a, b, 1, |_, [rows, columns], operands| {
        let (corner, Finish { bias, relu, tail }) = (rows.start * b.columns + columns.start, finish);
        let mut block = Block::new(operands, c.skip(corner), b.columns);
        (block.bias, block.relu) = (bias.map(|bias| &bias[columns.start..]), relu);
        block.soon = (tail.addresses(corner), b.columns);
        // SAFETY: each task has a block of its own.
        unsafe {
            block.run_and(cpu.unit, |row, offsets| {
                tail.on_runs(cpu.unit, c, corner + row * b.columns, offsets, columns.len())
            });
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
    for_each_block(cpu, x.transpose(), dy, chunks, |chunk, [rows, columns], operands| {
        let to = to.skip(chunk * len + rows.start * dy.columns + columns.start);
        // SAFETY: each task writes a block of its own.
        unsafe { Block::new(operands, to, dy.columns).run(cpu.unit) };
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
    for_each_block(cpu, x.transpose(), dy, 1, |_, [rows, columns], operands| {
        let (corner, width) = (rows.start * dy.columns + columns.start, columns.len());
        // A short sum finishes each band in one go, so one place serves them all in turn.
        let step = if x.rows <= DEPTH_BLOCK { 0 } else { width };
        let mut dw = Scratch::new((step * rows.len()).max(width * BAND));
        let dw = Disjoint::new(&mut dw);
        let mut block = Block::new(operands, dw, width);
        (block.band_stride, block.soon) = (BAND * step, (stepper.addresses(corner), dy.columns));
        // SAFETY: the gradient's buffer is this task's own, and so is its block of the state.
        unsafe {
            block.run_and(cpu.unit, |first, offsets| {
                for (row, offset) in (first..).zip(offsets.iter().map(|offset| first * step + offset)) {
                    stepper.on(cpu.unit, corner + row * dy.columns, dw.slice(offset..offset + width));
                }
            });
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
    task: impl Fn(usize, [Range<usize>; 2], [Matrix; 2]) + Sync,
) {
    let (rows, depth, columns) = (a.rows, a.columns, b.columns);
    let [row_block, column_block] = block_size(cpu, [rows, depth / chunks, columns], chunks, a.transposed);
    let (row_blocks, column_blocks) = (rows.div_ceil(row_block), columns.div_ceil(column_block));
    let (blocks, threads, mut tasks) = (chunks * row_blocks * column_blocks, cpu.threads(), Vec::new());
    for index in 0..blocks {
        let (chunk, block) = (index / (row_blocks * column_blocks), index % (row_blocks * column_blocks));
        let (top, left) = (block / column_blocks * row_block, block % column_blocks * column_block);
        // Each thread's last block is cut up, so that none waits long for another at the end.
        let is_cut = threads > 1 && row_block >= 2 * BAND && (index + 1) * threads / blocks > index * threads / blocks;
        let (height, bottom) =
            (if is_cut { (row_block / 4).next_multiple_of(BAND / 2) } else { row_block }, rows.min(top + row_block));

        tasks.extend(
            (top..bottom)
                .step_by(height)
                .map(|row| (chunk, [row..bottom.min(row + height), left..columns.min(left + column_block)])),
        );
    }
    cpu.tasks(tasks.len(), |index| {
        let (chunk, block) = tasks[index].clone();
        let steps = depth * chunk / chunks..depth * (chunk + 1) / chunks;
        task(chunk, block.clone(), [a.block(block[0].clone(), steps.clone()), b.block(steps, block[1].clone())]);
    });
}

/// Blocks as large as the caches allow, then halved until each thread has several. Tall blocks come first, because
/// every block of rows packs the right side again. Where the left side `is_staged`, every block of columns does that again.
fn block_size(cpu: &Cpu, [rows, depth, columns]: [usize; 3], chunks: usize, is_staged: bool) -> [usize; 2] {
    let width = Packing::new(cpu.unit, 0, 0).width;
    let most_columns = if is_staged { 512 } else { (PANEL_BLOCK / even_part(depth, DEPTH_BLOCK, 1)).clamp(width, 512) };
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
