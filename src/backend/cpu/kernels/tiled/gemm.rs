//! Matmul on all threads. A small operand that several tasks need is packed once; each task packs its part of any other.

use super::block::{TileBlock, TileFinish, TileSource, depth_block};
use super::factor::{Factor, Lines};
use super::packing::{FactorSide, PackedFactor, packed_len};
use super::unit::STRIP;
use crate::backend::cpu::kernels::elements::{Addresses, DisjointElements};
use crate::backend::cpu::kernels::grid::chunk_count;
use crate::backend::cpu::kernels::micro_kernel::SumStart;
use crate::backend::cpu::kernels::optimizer::OptimizerStep;
use crate::backend::cpu::kernels::reduce::add_parts;
use crate::backend::cpu::kernels::{Cpu, Disjoint, ElementsMut, GemmEpilogue, Scratch};

/// This many words of the right operand, which fit the second-level cache, are used for all rows of a block.
const RIGHT_BLOCK: usize = 96 * 1024;
/// A block with fewer multiply-adds than this is not worth a task of its own.
const SMALLEST_TASK: usize = 512 * 1024;
/// A long sum with a small result goes in blocks of this depth, so that each is fetched while the one before is summed.
const STREAMED_DEPTH: usize = 256;
/// The partial sums of a matmul that is split along its depth may take this many floats.
const PARTIAL_SUMS: usize = 1 << 20;

/// The most words of an operand that is packed as a whole, and the most rows of a block. AMX multiplies so much faster
/// than it packs that it must pack less often.
fn limits(cpu: &Cpu) -> (usize, usize) {
    if cpu.simd.has_amx() { (2 << 20, 1024) } else { (512 << 10, 512) }
}

/// Where the result of a matmul goes: each row starts in `values` at `first` plus its offset.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub values: DisjointElements<'a>,
    pub first: usize,
    pub rows: Lines<'a>,
}

impl<'a> Destination<'a> {
    /// Views all of `values` as a row-major matrix.
    pub fn matrix(values: ElementsMut<'a>, columns: usize) -> Self {
        let rows = Lines::Strided { count: values.len() / columns, stride: columns };
        Self { values: values.disjoint(), first: 0, rows }
    }
}

/// Computes `c = left · right`, and applies `finish` to it.
///
/// # Safety
/// The rows of `c` may not overlap, and nothing else may touch them meanwhile.
pub unsafe fn multiply(cpu: &Cpu, left: TileSource, right: TileSource, finish: GemmEpilogue, c: Destination) {
    let GemmEpilogue { bias, relu, epilogue } = finish;
    let (floats, rounds, epilogue) = match c.values {
        DisjointElements::F32(values) => (Some(values), None, epilogue),
        DisjointElements::Bf16(values) => {
            let residual = epilogue.as_residual().filter(|_| right.sizes()[0].is_multiple_of(STRIP));
            (None, residual.map(|residual| (residual, values)), epilogue.copying_to(values))
        }
    };
    for_each_block(cpu, [left, right], (c.rows, c.first), 1, |_, block| {
        // SAFETY: the task that has these sums has the same part of the tensors beside them.
        let elementwise = |first: usize, sums: &mut [f32]| unsafe { epilogue.on(cpu.simd, first, sums) };
        let block = TileBlock {
            c: floats,
            start: SumStart::from_bias(bias, block.first_column - c.first),
            relu,
            finish: match rounds {
                Some((residual, values)) => TileFinish::Rounds(residual, values),
                None if epilogue.is_empty() => TileFinish::Nothing,
                None => TileFinish::Runs(&elementwise),
            },
            upcoming: epilogue.tensors(),
            ..block
        };
        // SAFETY: each task has a block of its own.
        unsafe { block.run(cpu.simd) };
    });
}

/// Computes `c = left · right` for a `c` whose rows follow each other, and applies `finish` to it.
pub fn product(cpu: &Cpu, left: TileSource, right: TileSource, finish: GemmEpilogue, c: ElementsMut) {
    let c = Destination::matrix(c, right.sizes()[0]);
    // SAFETY: `c` is borrowed exclusively, and its rows do not overlap.
    unsafe { multiply(cpu, left, right, finish, c) }
}

/// Computes `c += left · right`.
pub fn add_product(cpu: &Cpu, left: Factor, right: Factor, c: &mut [f32]) {
    let (rows, c) = (Lines::Strided { count: left.outer.len(), stride: right.outer.len() }, Disjoint::new(c));
    // SAFETY: each task has a block of its own.
    for_each_block(cpu, [left.into(), right.into()], (rows, 0), 1, |_, block| unsafe {
        TileBlock { c: Some(c), start: SumStart::Output, ..block }.run(cpu.simd)
    });
}

/// Returns into how many parts a sum over samples is split. A small result cannot be shared out among threads without
/// packing the operands again and again, but a long sum can.
fn chunks(depth: usize, result: usize) -> usize {
    chunk_count((depth / 768).min(PARTIAL_SUMS / result))
}

/// Computes a weight's gradient `dw = x · dy` for each group of its columns, where the depth counts the samples.
/// `operands` gives a group's factors, and `rows` says where each row of the product lies in `dw`.
///
/// # Safety
/// The rows may not overlap.
pub unsafe fn weight_gradient<'a>(
    cpu: &Cpu,
    groups: usize,
    operands: impl Fn(usize) -> [Factor<'a>; 2],
    rows: Lines,
    dw: &mut [f32],
) {
    let (len, chunks) = (dw.len(), chunks(operands(0)[0].depth.len(), dw.len()));
    let mut parts = Scratch::new(if chunks > 1 { chunks * len } else { 0 });
    let to = Disjoint::new(if chunks > 1 { &mut parts } else { &mut *dw });
    for group in 0..groups {
        let [x, dy] = operands(group);
        let first = group * dy.outer.len();
        for_each_block(cpu, [x.into(), dy.into()], (rows, first), chunks, |chunk, block| {
            let mut block = TileBlock { c: Some(to.skip(chunk * len)), ..block };
            if chunks > 1 {
                block.depth_block = STREAMED_DEPTH;
            }
            // SAFETY: each task has a block of its own.
            unsafe { block.run(cpu.simd) };
        });
    }
    if chunks > 1 {
        add_parts(cpu, &parts, dw);
    }
}

/// Computes a dense layer's `dw = x · dy`, where the depth counts the samples.
pub fn dense_weight_gradient(cpu: &Cpu, x: Factor, dy: Factor, dw: &mut [f32]) {
    let rows = Lines::Strided { count: x.outer.len(), stride: dy.outer.len() };
    // SAFETY: the rows follow each other.
    unsafe { weight_gradient(cpu, 1, |_| [x.clone(), dy.clone()], rows, dw) }
}

/// Updates a weight by [`dense_weight_gradient`], of which each strip is used up while it is in the cache.
pub fn update_weight(cpu: &Cpu, x: Factor, dy: Factor, optimizer: OptimizerStep) {
    let (inputs, outputs, depth) = (x.outer.len(), dy.outer.len(), x.depth.len());
    if chunks(depth, inputs * outputs) > 1 {
        let mut dw = Scratch::new(inputs * outputs);
        dense_weight_gradient(cpu, x, dy, &mut dw);
        return optimizer.update(cpu, &dw);
    }
    let rows = Lines::Strided { count: inputs, stride: outputs };
    for_each_block(cpu, [x.into(), dy.into()], (rows, 0), 1, |_, block| {
        // SAFETY: each task has its own block of the state.
        let update = |first: usize, dw: &mut [f32]| unsafe { optimizer.on(cpu.simd, first, dw) };
        let upcoming = optimizer.addresses(0).map(|state| state.map(Addresses::starting_at));
        // SAFETY: it has no result.
        unsafe { TileBlock { finish: TileFinish::Runs(&update), upcoming, ..block }.run(cpu.simd) };
    });
}

/// Calls `task` for each block of the result and each of `chunks` shares of the depth. It gets the share's number, and the
/// block without a result. That has these `c_rows`, from this `first_column` on.
fn for_each_block(
    cpu: &Cpu,
    [left, right]: [TileSource; 2],
    (c_rows, first_column): (Lines, usize),
    chunks: usize,
    task: impl Fn(usize, TileBlock) + Sync,
) {
    let ([rows, depth], [columns, _]) = (left.sizes(), right.sizes());
    let [row_block, column_block] = block_size(cpu, [rows, depth / chunks, columns], chunks);
    let (row_blocks, column_blocks) = (rows.div_ceil(row_block), columns.div_ceil(column_block));
    let (most_shared, _) = limits(cpu);
    let shared = |source: &TileSource, side: FactorSide, readers: usize| match source {
        TileSource::Plain(factor)
            if readers > 1 && chunks == 1 && packed_len(factor.outer.len(), depth) <= most_shared =>
        {
            Some(PackedFactor::new(cpu, factor, side))
        }
        _ => None,
    };
    let left_readers = if left.in_place(cpu.simd).is_some() { 0 } else { column_blocks };
    let packed = [shared(&left, FactorSide::Left, left_readers), shared(&right, FactorSide::Right, row_blocks)];
    let left = packed[0].as_ref().map_or(left, TileSource::from);
    let right = packed[1].as_ref().map_or(right, TileSource::from);
    let chunk_start = |chunk: usize| depth.min((depth * chunk / chunks).next_multiple_of(STRIP));
    let (blocks, tasks) = (row_blocks * column_blocks, chunks * row_blocks * column_blocks);
    let corner = |task: usize| [task % row_blocks * row_block, task % blocks / row_blocks * column_block];
    let operands = |task: usize| {
        let ([top, first], steps) = (corner(task), chunk_start(task / blocks)..chunk_start(task / blocks + 1));
        [
            left.part(top..rows.min(top + row_block), steps.clone()),
            right.part(first..columns.min(first + column_block), steps),
        ]
    };
    let has_several = tasks > cpu.threads();
    cpu.tasks(tasks, |index| {
        let [top, first] = corner(index);
        let next = (index + 1 < tasks && has_several).then(|| operands(index + 1));
        task(
            index / blocks,
            TileBlock { next, ..TileBlock::without_result(operands(index), c_rows, [top, first_column + first]) },
        );
    });
}

/// Chooses blocks as large as the caches allow, and then cuts the longer side further until all threads have as many.
fn block_size(cpu: &Cpu, [rows, depth, columns]: [usize; 3], chunks: usize) -> [usize; 2] {
    let most_columns = (2 * RIGHT_BLOCK / depth_block(depth)).min(512) / STRIP * STRIP;
    let (_, most_rows) = limits(cpu);
    let mut counts = [rows.div_ceil(most_rows), columns.div_ceil(most_columns)];
    loop {
        let block = [0, 1].map(|axis| [rows, columns][axis].div_ceil(counts[axis]).next_multiple_of(STRIP));
        let tasks = chunks * rows.div_ceil(block[0]) * columns.div_ceil(block[1]);
        let is_balanced = 8 * tasks >= 7 * tasks.next_multiple_of(cpu.threads());
        if is_balanced || block == [STRIP; 2] || block[0] * block[1] * depth < 2 * SMALLEST_TASK {
            return block;
        }
        counts[usize::from(block[1] > block[0])] += 1;
    }
}
