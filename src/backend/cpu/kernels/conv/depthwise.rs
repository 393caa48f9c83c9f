//! Depthwise convolution, which has one filter for each channel. Its passes sweep along all channels at once.

use super::sweep::Sweep;
use crate::backend::cpu::kernels::micro_kernel::{OffsetTable, Offsets, SumStart, even_part, load_row, store_row};
use crate::backend::cpu::kernels::vector::{Vector, with_vector};
use crate::backend::cpu::kernels::{Cpu, Disjoint, GemmEpilogue, Matrix, Scratch, Simd};
use crate::spec::Convolution;

/// A task of the weight's gradient takes this many channels.
const COLUMN_BLOCK: usize = 512;
/// The rows of a tile. Two tiles cover the nine taps of the usual kernel, in the weight's gradient.
const ROWS: usize = 5;

pub fn applies(conv: &Convolution) -> bool {
    conv.groups > 1 && conv.channels == conv.groups && conv.filters == conv.groups
}

/// Computes the forward pass, or one phase of the input's gradient.
pub fn slide(
    cpu: &Cpu,
    conv: &Convolution,
    sweep: Sweep,
    [source, weight]: [&[f32]; 2],
    finish: GemmEpilogue,
    target: &mut [f32],
) {
    let (channels, (sweep, _)) = (conv.channels, sweep.shared_out(cpu.threads(), 1));
    let mut ordered = Scratch::new(sweep.taps().max(1) * channels);
    for (to, tap) in ordered.chunks_exact_mut(channels).zip(sweep.tap_indices(conv.window.kernel[1])) {
        to.copy_from_slice(&weight[tap * channels..][..channels]);
    }
    let (windows, taps, targets) = (sweep.window_offsets(), sweep.tap_offsets(1), sweep.target_offsets(channels));
    let (b, target) = (Matrix::new(&ordered, channels), Disjoint::new(target));
    cpu.tasks(sweep.bands(), |index| {
        let band = sweep.band(index);
        let mut staged = Scratch::new(sweep.staged_len());
        sweep.stage(cpu.simd, source, &band, &mut staged);
        let work = DepthwiseKernel {
            a: &staged,
            a_rows: windows.part(0..sweep.windows_in(&band)),
            a_depth: taps.all(),
            b,
            c: target.skip(sweep.target_pixel(&band) * channels),
            c_rows: targets.part(0..sweep.windows_in(&band)),
            start: SumStart::from_bias(finish.bias, 0),
            relu: finish.relu,
        };
        // SAFETY: each window has a target pixel of its own, and belongs to one band.
        unsafe {
            work.run(cpu.simd);
            finish.epilogue.on_runs(cpu.simd, target, sweep.target_pixel(&band) * channels, &work.c_rows, channels);
        }
    });
}

/// Fills each gradient-sized part of `parts` with the sum over an equal share of the bands.
pub fn sum_chunks(cpu: &Cpu, conv: &Convolution, sweep: &Sweep, x: &[f32], dy: &[f32], parts: &mut [f32]) {
    /// A run of windows has this many floats of each operand, so that all taps find them in the first-level cache.
    const RUN: usize = 2048;
    let (channels, depth) = (conv.channels, conv.depth());
    let column_block = even_part(channels, COLUMN_BLOCK, 32);
    let (chunks, blocks) = (parts.len() / (depth * channels), channels.div_ceil(column_block));
    let (windows, taps, rows) = (sweep.window_offsets(), sweep.tap_offsets(1), Offsets::strided(depth, channels));
    let (dy, parts) = (Matrix::new(dy, channels), Disjoint::new(parts));
    cpu.tasks(chunks * blocks, |task| {
        let (chunk, column) = (task / blocks, task % blocks * column_block);
        let (mut staged, mut start) = (Scratch::new(sweep.staged_len()), SumStart::Zero);
        for band in sweep.bands_of_chunk(chunk, chunks).map(|index| sweep.band(index)) {
            let (first, count, run) =
                (sweep.target_pixel(&band), sweep.windows_in(&band), (RUN / column_block).max(16));
            sweep.stage(cpu.simd, x, &band, &mut staged);
            for steps in (0..count).step_by(run).map(|step| step..count.min(step + run)) {
                let work = DepthwiseKernel {
                    a: &staged[column..],
                    a_rows: taps.all(),
                    b: dy.block(first + steps.start..first + steps.end, column..channels.min(column + column_block)),
                    a_depth: windows.part(steps),
                    c: parts.skip(chunk * depth * channels + column),
                    c_rows: rows.all(),
                    start: std::mem::replace(&mut start, SumStart::Output),
                    relu: false,
                };
                // SAFETY: no other task has these columns of this chunk.
                unsafe { work.run(cpu.simd) };
            }
        }
    });
}

/// One call of the depthwise micro-kernel, in which each channel is a group and lies in a lane of its own:
///
/// `c[c_rows[i] + j] = start + Σₖ a[a_rows[i] + a_depth[k] + j] · b[k][j]`
///
/// Each sum runs over `k` in order, so it gives the bits that one call of the GEMM micro-kernel for each channel would.
#[derive(Clone, Copy)]
struct DepthwiseKernel<'a> {
    a: &'a [f32],
    a_rows: OffsetTable<'a>,
    a_depth: OffsetTable<'a>,
    /// It has a row for each step of the depth, and at least one.
    b: Matrix<'a>,
    c: Disjoint<'a>,
    c_rows: OffsetTable<'a>,
    start: SumStart<'a>,
    relu: bool,
}

impl DepthwiseKernel<'_> {
    /// # Safety
    /// Nothing else may touch the elements of `c` that this writes while it runs.
    unsafe fn run(&self, simd: Simd) {
        let (Some(last_a), Some(last_c)) = (self.a_rows.last(), self.c_rows.last()) else { return };
        let columns = self.b.columns;
        assert!(self.a_rows.len() == self.c_rows.len() && self.a_depth.len() <= self.b.rows && !self.b.transposed);
        assert!(self.a_depth.last().is_none_or(|last| last_a + last + columns <= self.a.len()));
        assert!(last_c + columns <= self.c.len());
        assert!(!matches!(self.start, SumStart::Bias(bias) if bias.len() < columns));
        // SAFETY: the `Simd` token proves the instructions, and every offset was bounded above.
        unsafe { with_vector!(simd, tiles(self)) }
    }
}

#[inline(always)]
unsafe fn tiles<V: Vector>(work: &DepthwiseKernel) {
    let columns = work.b.columns;
    let paired = columns / (2 * V::LANES) * 2 * V::LANES;
    for row in (0..work.a_rows.len()).step_by(ROWS) {
        // SAFETY: `run` checked the work, and each tile's columns lie within it.
        unsafe {
            for column in (0..paired).step_by(2 * V::LANES) {
                tile::<V, 2>(work, row, column, V::LANES);
            }
            for column in (paired..columns).step_by(V::LANES) {
                match columns - column {
                    left if left < V::LANES => tile::<V, 1>(work, row, column, left),
                    _ => tile::<V, 1>(work, row, column, V::LANES),
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn tile<V: Vector, const VECTORS: usize>(work: &DepthwiseKernel, top: usize, column: usize, last_lanes: usize) {
    // A short tile repeats its last row, and so writes the same values twice.
    let rows: [usize; ROWS] = std::array::from_fn(|index| (top + index).min(work.a_rows.len() - 1));
    // SAFETY: `run` bounded the offsets, and of the last vector only `last_lanes` are touched.
    unsafe {
        let a = rows.map(|row| work.a.as_ptr().wrapping_add(work.a_rows[row] + column));
        let c = rows.map(|row| work.c.as_ptr().add(work.c_rows[row] + column));
        let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
        for row in 0..ROWS {
            match work.start {
                SumStart::Zero => {}
                SumStart::Bias(bias) => sums[row] = load_row(bias.as_ptr().add(column), last_lanes),
                SumStart::Output => sums[row] = load_row(c[row], last_lanes),
            }
        }
        for (step, &offset) in work.a_depth.iter().enumerate() {
            let right: [V; VECTORS] = load_row(work.b.data.as_ptr().add(step * work.b.stride + column), last_lanes);
            for row in 0..ROWS {
                let left: [V; VECTORS] = load_row(a[row].add(offset), last_lanes);
                for vector in 0..VECTORS {
                    sums[row][vector] = sums[row][vector].add_product(left[vector], right[vector]);
                }
            }
        }
        for sum in sums.as_flattened_mut().iter_mut().filter(|_| work.relu) {
            *sum = sum.relu();
        }
        for row in 0..ROWS {
            store_row(&sums[row], c[row], last_lanes);
        }
    }
}
