//! Matmul (GEMM) on all threads. Each task owns a block of the result, and packs its part of the right operand.

use std::ops::Range;

use super::block::{BAND, Block};
use super::grid::{BlockAxis, BlockGrid, chunk_count};
use super::micro_kernel::{DEPTH_BLOCK, PANEL_BLOCK, TILE_ROWS, even_part};
use super::optimizer::OptimizerStep;
use super::pack::{Packing, transpose};
use super::reduce::add_parts;
use super::tiled::{Factor, gemm as tiled};
use super::vector::LINE;
use super::{Cpu, Disjoint, ElementsMut, GemmEpilogue, Matrix, Scratch, streaming};

/// A block with fewer multiply-adds than this is not worth a task of its own.
const SMALLEST_TASK: usize = 128 * 1024;
/// The partial sums of a matmul that is split along its depth may take this many floats, or a share of what its operands do.
const PARTIAL_SUMS: usize = 1 << 20;
const SHARE_OF_PARTIAL_SUMS: usize = 16;
/// Up to this many threads each get several blocks, so that one that is held up can leave some to the others.
const FEW_THREADS: usize = 4;
const MOST_ROWS: usize = 768;
/// A gradient of this many floats does not stay in a core's second-level cache.
const LEAST_STREAMED: usize = 256 * 1024;

/// Computes `c = a · b`, and applies `finish` to it.
pub fn matmul(cpu: &Cpu, a: Matrix, b: Matrix, finish: GemmEpilogue, c: &mut [f32]) {
    assert!(b.rows == a.columns && c.len() == a.rows * b.columns);
    if cpu.simd.has_tiles() {
        return tiled::product(cpu, Factor::left(a).into(), Factor::right(b).into(), finish, ElementsMut::F32(c));
    }
    let is_one_long_row = a.rows == 1 && !a.transposed && b.columns > 1 && b.rows * b.columns >= SMALLEST_TASK;
    if is_one_long_row
        && !cpu.simd.bf16
        && cpu.simd.vectorize_with(|fused| fused)
        && !(b.transposed && finish.bias.is_some())
    {
        return row_times_matrix(cpu, &a.data[..a.columns], b, finish, c);
    }
    // The smaller operand is the one to pack, where the larger one can be read as it is. The sums are the same.
    if b.transposed
        && 4 * a.rows <= b.columns.min(b.rows)
        && a.rows.is_multiple_of(LINE)
        && finish.bias.is_none()
        && !finish.relu
    {
        let mut turned = Scratch::new(c.len());
        matmul(cpu, b.transpose(), a.transpose(), GemmEpilogue::default(), &mut turned);
        return cpu.split(a.rows / 8, 8 * b.columns, [c], |eights, [c]| {
            let from = &turned[8 * eights.start..];
            // SAFETY: these columns of `turned` are this task's rows of `c`.
            unsafe {
                transpose(cpu.simd, from.as_ptr(), [b.columns, 8 * eights.len()], a.rows, c.as_mut_ptr(), b.columns);
                finish.epilogue.on(cpu.simd, 8 * eights.start * b.columns, c);
            }
        });
    }
    let c = Disjoint::new(c);
    for_each_block(cpu, a, b, 1, |_, [rows, columns], operands| {
        let (corner, GemmEpilogue { bias, relu, epilogue }) = (rows.start * b.columns + columns.start, finish);
        let mut block = Block::new(operands, c.skip(corner), b.columns);
        (block.bias, block.relu) = (bias.map(|bias| &bias[columns.start..]), relu);
        block.upcoming = (epilogue.addresses(corner), b.columns);
        // SAFETY: each task has a block of its own.
        unsafe {
            block.run_and(cpu.simd, |row, offsets| {
                epilogue.on_runs(cpu.simd, c, corner + row * b.columns, offsets, columns.len())
            });
        }
    });
}

/// One row reads each weight once, so packing would only double the traffic. The sums are those of the micro-kernel.
fn row_times_matrix(
    cpu: &Cpu,
    row: &[f32],
    b: Matrix,
    GemmEpilogue { bias, relu, epilogue }: GemmEpilogue,
    c: &mut [f32],
) {
    if b.transposed {
        matmul(cpu, b.transpose(), Matrix::new(row, 1), GemmEpilogue::default(), c);
    }
    let (width, to) = (b.columns.div_ceil(cpu.threads()).next_multiple_of(LINE), Disjoint::new(c));
    cpu.tasks(b.columns.div_ceil(width), |task| {
        let columns = task * width..b.columns.min((task + 1) * width);
        // SAFETY: each task has columns of its own.
        let sums = unsafe { to.slice(columns.clone()) };
        if !b.transposed {
            sums.iter_mut().zip(columns.clone()).for_each(|(sum, column)| *sum = bias.map_or(0.0, |bias| bias[column]));
            cpu.simd.vectorize(
                #[inline(always)]
                || {
                    for (step, &factor) in row.iter().enumerate() {
                        let weights = &b.data[step * b.stride + columns.start..];
                        sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum = factor.mul_add(*weight, *sum));
                    }
                },
            );
        }
        sums.iter_mut().filter(|_| relu).for_each(|sum| *sum = super::math::relu(*sum));
        // SAFETY: as above.
        unsafe { epilogue.on(cpu.simd, columns.start, sums) };
    });
}

/// Computes `c += a · b`.
pub fn add_product(cpu: &Cpu, a: Matrix, b: Matrix, c: &mut [f32]) {
    assert!(b.rows == a.columns && c.len() == a.rows * b.columns);
    if cpu.simd.has_tiles() {
        return tiled::add_product(cpu, Factor::left(a), Factor::right(b), c);
    }
    let c = Disjoint::new(c);
    for_each_block(cpu, a, b, 1, |_, [rows, columns], operands| {
        let mut block = Block::new(operands, c.skip(rows.start * b.columns + columns.start), b.columns);
        block.accumulates = true;
        // SAFETY: each task has a block of its own.
        unsafe { block.run(cpu.simd) };
    });
}

/// Returns into how many parts a sum over samples is split. A small result cannot be shared out among threads without
/// packing the operands again and again, but a long sum can.
pub fn chunks(x: Matrix, dy: Matrix) -> usize {
    let floats = PARTIAL_SUMS.max(x.rows * (x.columns + dy.columns) / SHARE_OF_PARTIAL_SUMS);
    chunk_count((x.rows / 256).min(floats / (x.columns * dy.columns)))
}

/// Computes `dw = xᵀ · dy`.
pub fn weight_gradient(cpu: &Cpu, x: Matrix, dy: Matrix, dw: &mut [f32]) {
    let (chunks, len) = (chunks(x, dy), dw.len());
    assert!(x.rows == dy.rows && len == x.columns * dy.columns);
    if cpu.simd.has_tiles() {
        return tiled::dense_weight_gradient(cpu, Factor::left(x.transpose()), Factor::right(dy), dw);
    }
    // A short sum would mostly wait for its result's cache lines, above all if another worker has just read them.
    if chunks == 1 && x.rows <= BAND && len >= LEAST_STREAMED {
        let dw = Disjoint::new(dw);
        // SAFETY: each run belongs to one task.
        let write = |first: usize, run: &[f32]| streaming::copy(run, unsafe { dw.slice(first..first + run.len()) });
        return for_each_run_of_gradient(cpu, [x, dy], |_| [None; 3], write, streaming::finish);
    }
    if chunks == 1 {
        return matmul(cpu, x.transpose(), dy, GemmEpilogue::default(), dw);
    }
    let mut parts = Scratch::new(chunks * len);
    sum_chunks(cpu, x, dy, chunks, &mut parts);
    add_parts(cpu, &parts, dw);
}

/// Fills each part of `parts` with `xᵀ · dy` for one of `chunks` equal shares of the rows.
fn sum_chunks(cpu: &Cpu, x: Matrix, dy: Matrix, chunks: usize, parts: &mut [f32]) {
    let (len, to) = (x.columns * dy.columns, Disjoint::new(parts));
    for_each_block(cpu, x.transpose(), dy, chunks, |chunk, [rows, columns], operands| {
        let to = to.skip(chunk * len + rows.start * dy.columns + columns.start);
        // SAFETY: each task writes a block of its own.
        unsafe { Block::new(operands, to, dy.columns).run(cpu.simd) };
    });
}

/// Updates a weight by [`weight_gradient`], of which each part is used up while it is in the cache.
pub fn update_weight(cpu: &Cpu, x: Matrix, dy: Matrix, optimizer: OptimizerStep) {
    if chunks(x, dy) > 1 {
        let mut dw = Scratch::new(x.columns * dy.columns);
        weight_gradient(cpu, x, dy, &mut dw);
        return optimizer.update(cpu, &dw);
    }
    // SAFETY: each run belongs to one task.
    let update = |first: usize, run: &[f32]| unsafe { optimizer.on(cpu.simd, first, run) };
    for_each_run_of_gradient(cpu, [x, dy], |first| optimizer.addresses(first), update, || {});
}

/// Hands `xᵀ · dy` to `consume` in runs that are still in the cache, each with the index of its first element. For such an
/// index, `written` gives the addresses that `consume` writes. Each task ends with a call of `finish`.
fn for_each_run_of_gradient(
    cpu: &Cpu,
    [x, dy]: [Matrix; 2],
    written: impl Fn(usize) -> [Option<*const f32>; 3] + Sync,
    consume: impl Fn(usize, &[f32]) + Sync,
    finish: fn(),
) {
    assert_eq!(x.rows, dy.rows);
    for_each_block(cpu, x.transpose(), dy, 1, |_, [rows, columns], operands| {
        let (corner, width) = (rows.start * dy.columns + columns.start, columns.len());
        // A short sum finishes each band in one go, so one place serves them all in turn.
        let step = if x.rows <= DEPTH_BLOCK { 0 } else { width };
        let mut dw = Scratch::new((step * rows.len()).max(width * BAND));
        let dw = Disjoint::new(&mut dw);
        let mut block = Block::new(operands, dw, width);
        (block.band_stride, block.upcoming) = (BAND * step, (written(corner), dy.columns));
        block.upcoming_are_written = true;
        // SAFETY: the gradient's buffer is this task's own.
        unsafe {
            block.run_and(cpu.simd, |first, offsets| {
                for (row, offset) in (first..).zip(offsets.iter().map(|offset| first * step + offset)) {
                    consume(corner + row * dy.columns, dw.slice(offset..offset + width));
                }
            });
        }
        finish();
    });
}

/// Calls `task` for each block of the result and each of `chunks` equal shares of the depth. It gets the chunk's
/// number, the block's rows and columns, and the block's two operands.
fn for_each_block(
    cpu: &Cpu,
    a: Matrix,
    b: Matrix,
    chunks: usize,
    task: impl Fn(usize, [Range<usize>; 2], [Matrix; 2]) + Sync,
) {
    let (depth, sizes) = (a.columns, [a.rows, a.columns / chunks, b.columns]);
    let run = |chunk: usize, block: [Range<usize>; 2]| {
        let steps = depth * chunk / chunks..depth * (chunk + 1) / chunks;
        task(chunk, block.clone(), [a.block(block[0].clone(), steps.clone()), b.block(steps, block[1].clone())]);
    };
    if cpu.threads() <= FEW_THREADS {
        let tasks = several_blocks_each(cpu, sizes, chunks, a.transposed);
        return cpu.tasks(tasks.len(), |index| run(tasks[index].0, tasks[index].1.clone()));
    }
    let rows = BlockAxis { len: a.rows, unit: TILE_ROWS, most: MOST_ROWS, overhead: 24 };
    let (unit, overhead) = (Packing::new(cpu.simd, 0, 0).width, if a.transposed { 16 } else { 4 });
    let columns = BlockAxis { len: b.columns, unit, most: most_columns(cpu, sizes[1], a.transposed), overhead };
    let grid = BlockGrid::new(cpu.threads(), chunks, [rows, columns]);
    cpu.tasks(chunks * grid.len(), |index| run(index / grid.len(), grid.block(index % grid.len())));
}

/// The widest block that suits the caches. If the left operand `is_staged`, every block of columns stages it again.
fn most_columns(cpu: &Cpu, depth: usize, is_staged: bool) -> usize {
    let width = Packing::new(cpu.simd, 0, 0).width;
    if is_staged { 512 } else { (PANEL_BLOCK / even_part(depth, DEPTH_BLOCK, 1)).clamp(width, 512) }
}

/// Lists the tasks for a few threads, each with its chunk and its block.
fn several_blocks_each(
    cpu: &Cpu,
    sizes @ [rows, _, columns]: [usize; 3],
    chunks: usize,
    is_staged: bool,
) -> Vec<(usize, [Range<usize>; 2])> {
    let [row_block, column_block] = block_size(cpu, sizes, chunks, is_staged);
    let (row_blocks, column_blocks) = (rows.div_ceil(row_block), columns.div_ceil(column_block));
    let (blocks, threads, mut tasks) = (chunks * row_blocks * column_blocks, cpu.threads(), Vec::new());
    for index in 0..blocks {
        let (chunk, block) = (index / (row_blocks * column_blocks), index % (row_blocks * column_blocks));
        let (top, left) = (block / column_blocks * row_block, block % column_blocks * column_block);
        // Each thread's last block is cut up, so that none waits long for another at the end.
        let is_cut = threads > 1 && row_block >= 2 * BAND && (index + 1) * threads / blocks > index * threads / blocks;
        let (height, bottom) =
            (if is_cut { (row_block / 4).next_multiple_of(BAND / 2) } else { row_block }, rows.min(top + row_block));
        for row in (top..bottom).step_by(height) {
            tasks.push((chunk, [row..bottom.min(row + height), left..columns.min(left + column_block)]));
        }
    }
    tasks
}

/// Chooses blocks as large as the caches allow, and halves them until each thread has several. Tall blocks come first,
/// because every block of rows packs the right operand again.
fn block_size(cpu: &Cpu, [rows, depth, columns]: [usize; 3], chunks: usize, is_staged: bool) -> [usize; 2] {
    let width = Packing::new(cpu.simd, 0, 0).width;
    let mut block = [even_part(rows, MOST_ROWS, 24), even_part(columns, most_columns(cpu, depth, is_staged), width)];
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
