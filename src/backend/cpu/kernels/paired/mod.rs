//! Paired products (Winograd, 1968): matmuls that give a part of their work to the CPU's adders.
//!
//! `a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) − a₀a₁ − b₀b₁`, and the last two terms are worked out once for each row and column. So
//! two multiply-adds become one, and two additions that run beside it. Half or two thirds of all terms are paired, which
//! keeps both kinds of unit busy.
//!
//! The sum of `a` and `b` loses the digits of the smaller, so rows and columns are first scaled to the same size
//! (Brent, 1970). Those with a peak are multiplied plainly, and so is each sum that comes out too small to trust. A row of
//! the result depends on no other row of `a`.

mod avx2;
mod avx512;
mod band;
mod layout;
mod panels;
mod rows;
mod scaling;
mod tile;

use std::ops::Range;

use super::grid::{BlockAxis, BlockGrid, chunk_count};
use super::matmul::chunks;
use super::micro_kernel::{Offsets, SumStart, even_part};
use super::norm::group_moments::GROUP_ROWS;
use super::optimizer::OptimizerStep;
use super::reduce::add_parts;
use super::vector::odd_lines;
use super::{Cpu, Disjoint, GemmEpilogue, LINE, Matrix, Scratch};
use band::{BandResult, PairedBand};
use layout::{MOST_STEPS, PANEL, TileLayout};
use panels::ScaledPanels;

/// The right operand is packed in parts of at most this many columns, which stay in the last-level cache.
const MOST_COLUMNS: usize = 1536;
/// A gradient whose sum is longer than [`MOST_STEPS`] is kept for this many rows at a time.
const MOST_KEPT_ROWS: usize = 768;
/// A band has at most this many rows. If it is deep it has half as many, and so stays in the second-level cache.
const MOST_ROWS: usize = 120;
/// A part of a sum with this many steps stays in the first-level cache while it is transposed.
const FEW_STEPS: usize = 272;
/// Packing a column takes about as long as multiplying this many rows by it.
const PACKING_COST: usize = 24;
/// With less than this, threads share what they pack.
const LEAST_EFFICIENCY: f64 = 0.8;

/// Computes `c = a · b`, or `c += a · b` if it `accumulates`, and applies `finish` to it.
pub fn multiply(cpu: &Cpu, [a, b]: [Matrix; 2], accumulates: bool, finish: GemmEpilogue, c: &mut [f32]) {
    assert!(b.rows == a.columns && c.len() == a.rows * b.columns);
    let c = Disjoint::new(c);
    // SAFETY: each part has a block of its own.
    for_each_part(cpu, [a, b], row_unit(cpu, finish), |block| unsafe {
        multiply_part(cpu, [a, b], block, accumulates, finish, c)
    });
}

fn tile_rows(cpu: &Cpu) -> usize {
    TileLayout::of(cpu.simd).rows()
}

fn tile_columns(cpu: &Cpu) -> usize {
    TileLayout::of(cpu.simd).columns()
}

/// The rows are cut at multiples of this, so that each group of an epilogue's moments lies in one band.
fn row_unit(cpu: &Cpu, finish: GemmEpilogue) -> usize {
    if finish.epilogue.takes_moments() { GROUP_ROWS } else { tile_rows(cpu) }
}

/// Does what [`multiply`] does for one block of the result.
///
/// # Safety
/// Nothing else may touch that block of `c` meanwhile.
unsafe fn multiply_part(
    cpu: &Cpu,
    [a, b]: [Matrix; 2],
    [own_rows, columns]: [Range<usize>; 2],
    accumulates: bool,
    finish: GemmEpilogue,
    c: Disjoint,
) {
    // With few columns, much of the time goes into transposing `a`, which is quicker in short parts.
    let most_steps = if a.transposed && b.columns < 16 * PANEL { FEW_STEPS } else { MOST_STEPS };
    for steps in parts(b.rows, most_steps, LINE) {
        let GemmEpilogue { relu, epilogue, .. } = if steps.end == b.rows { finish } else { GemmEpilogue::default() };
        let right = ScaledPanels::new(cpu, b.block(steps.clone(), columns.clone()));
        for_each_band(cpu, a.block(own_rows.clone(), steps.clone()), &right, row_unit(cpu, finish), |rows, band| {
            let (corner, width) =
                ((own_rows.start + rows.start) * b.columns + columns.start + band.columns.start, band.columns.len());
            let start = match steps.start {
                0 if !accumulates => SumStart::from_bias(finish.bias, columns.start + band.columns.start),
                _ => SumStart::Output,
            };
            let upcoming = (epilogue.addresses(corner), b.columns);
            // SAFETY: each task has a band of its own.
            unsafe {
                band.run(cpu.simd, BandResult { c: c.skip(corner), stride: b.columns, start, relu, upcoming });
                epilogue.on_runs(cpu.simd, c, corner, &Offsets::strided(rows.len(), b.columns).all(), width);
            }
        });
    }
}

/// Computes `dw = xᵀ · dy`.
pub fn weight_gradient(cpu: &Cpu, x: Matrix, dy: Matrix, dw: &mut [f32]) {
    let (chunks, len) = (chunks(x, dy).min(chunk_count(x.rows / (3 * FEW_STEPS))), dw.len());
    if chunks == 1 {
        return multiply(cpu, [x.transpose(), dy], false, GemmEpilogue::default(), dw);
    }
    let mut sums = Scratch::new(chunks * len);
    let to = Disjoint::new(&mut sums);
    cpu.nested_tasks(chunks, 0.8, |chunk| {
        let [x, dy] = [x, dy].map(|all| all.rows_in(all.rows * chunk / chunks..all.rows * (chunk + 1) / chunks));
        // SAFETY: each chunk has a sum of its own.
        let sum = unsafe { to.slice(chunk * len..(chunk + 1) * len) };
        multiply(cpu, [x.transpose(), dy], false, GemmEpilogue::default(), sum);
    });
    add_parts(cpu, &sums, dw);
}

/// Updates a weight by [`weight_gradient`], of which each part is used up while it is in the cache.
pub fn update_weight(cpu: &Cpu, x: Matrix, dy: Matrix, optimizer: OptimizerStep) {
    assert_eq!(x.rows, dy.rows);
    if x.rows > MOST_STEPS && chunks(x, dy) > 1 {
        let mut dw = Scratch::new(x.columns * dy.columns);
        weight_gradient(cpu, x, dy, &mut dw);
        return optimizer.update(cpu, &dw);
    }
    let update = if x.rows > MOST_STEPS { update_by_blocks } else { update_by_bands };
    for_each_part(cpu, [x.transpose(), dy], tile_rows(cpu), |block| {
        update(cpu, [x.transpose(), dy], block, &optimizer)
    });
}

/// Updates one block of a weight by `a · b`, each band as soon as its task has it.
fn update_by_bands(cpu: &Cpu, [a, b]: [Matrix; 2], [own_rows, columns]: [Range<usize>; 2], optimizer: &OptimizerStep) {
    let right = ScaledPanels::new(cpu, b.block(0..b.rows, columns.clone()));
    for_each_band(cpu, a.rows_in(own_rows.clone()), &right, tile_rows(cpu), |rows, band| {
        let (corner, width) =
            ((own_rows.start + rows.start) * b.columns + columns.start + band.columns.start, band.columns.len());
        let (stride, upcoming) = (odd_lines(width), (optimizer.addresses(corner), b.columns));
        let mut gradient = Scratch::new(rows.len() * stride);
        // SAFETY: the gradient's buffer is this task's own, and so is its band of the state.
        unsafe {
            let c = Disjoint::new(&mut gradient);
            band.run(cpu.simd, BandResult { c, stride, start: SumStart::Zero, relu: false, upcoming });
            for (row, gradient) in gradient.chunks_exact(stride).enumerate() {
                optimizer.on(cpu.simd, corner + row * b.columns, &gradient[..width]);
            }
        }
    });
}

/// Like [`update_by_bands`], for a `b` that is too deep to be packed at once.
fn update_by_blocks(cpu: &Cpu, [a, b]: [Matrix; 2], [own_rows, columns]: [Range<usize>; 2], optimizer: &OptimizerStep) {
    let (right, width) = (b.block(0..b.rows, columns.clone()), columns.len());
    for rows in parts(own_rows.len(), MOST_KEPT_ROWS, tile_rows(cpu)) {
        let rows = own_rows.start + rows.start..own_rows.start + rows.end;
        let mut gradient = Scratch::new(rows.len() * width);
        let (operands, to) = ([a.rows_in(rows.clone()), right], Disjoint::new(&mut gradient));
        // SAFETY: the gradient's buffer is borrowed exclusively.
        unsafe { multiply_part(cpu, operands, [0..rows.len(), 0..width], false, GemmEpilogue::default(), to) };
        let gradient = &*gradient;
        cpu.split(rows.len(), 3 * width, [], |own, []| {
            for row in own {
                let first = (rows.start + row) * b.columns + columns.start;
                // SAFETY: each task has rows of its own.
                unsafe { optimizer.on(cpu.simd, first, &gradient[row * width..][..width]) };
            }
        });
    }
}

/// Calls `product` for each block of `a · b` that packs its columns of `b`. Passing a packed operand between distant cores is
/// slow, so each thread gets blocks of its own unless it would then mostly pack.
fn for_each_part(cpu: &Cpu, [a, b]: [Matrix; 2], unit: usize, product: impl Fn([Range<usize>; 2]) + Sync) {
    let rows = BlockAxis { len: a.rows, unit, most: usize::MAX, overhead: PACKING_COST };
    let columns = BlockAxis { len: b.columns, unit: tile_columns(cpu), most: MOST_COLUMNS, overhead: staging_cost(a) };
    let grid = BlockGrid::new(cpu.threads(), 1, [rows, columns]);
    if cpu.threads() <= 2 || grid.efficiency(cpu.threads()) >= LEAST_EFFICIENCY {
        return cpu.tasks(grid.len(), |part| product(grid.block(part)));
    }
    parts(b.columns, MOST_COLUMNS, tile_columns(cpu)).for_each(|columns| product([0..a.rows, columns]));
}

/// Staging a row of `a` takes about as long as multiplying it by this many columns.
fn staging_cost(a: Matrix) -> usize {
    if a.transposed { 2 * PANEL } else { PANEL }
}

/// Cuts `0..len` as [`even_part`] does.
fn parts(len: usize, most: usize, multiple: usize) -> impl Iterator<Item = Range<usize>> {
    let size = even_part(len, most, multiple);
    (0..len).step_by(size).map(move |first| first..len.min(first + size))
}

/// Calls `task` with the rows of each band of `a · right`, and with that band.
fn for_each_band(
    cpu: &Cpu,
    a: Matrix,
    right: &ScaledPanels,
    unit: usize,
    task: impl Fn(Range<usize>, PairedBand) + Sync,
) {
    // Reading a packed panel takes about as long as multiplying a few rows by it.
    let most = if 2 * a.columns > MOST_STEPS { MOST_ROWS / 2 } else { MOST_ROWS };
    let rows = BlockAxis { len: a.rows, unit, most, overhead: 3 };
    let overhead = staging_cost(a);
    let grid = BlockGrid::new(
        cpu.threads(),
        1,
        [rows, BlockAxis { len: right.columns, unit: tile_columns(cpu), most: usize::MAX, overhead }],
    );
    cpu.tasks(grid.len(), |index| {
        let [rows, columns] = grid.block(index);
        let next = (rows.end < a.rows).then(|| a.rows_in(rows.end..a.rows.min(rows.end + rows.len())));
        task(rows.clone(), PairedBand { a: a.rows_in(rows), right, columns, next });
    });
}
