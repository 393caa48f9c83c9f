//! A convolution's weight gradient: the forward sweep with its offset tables swapped, so the sum runs over the windows.

use super::operands::samples;
use super::sweep::Sweep;
use super::{narrow_groups, tap_by_tap, tiled, winograd};
use crate::backend::cpu::kernels::grid::{BlockAxis, BlockGrid, chunk_count};
use crate::backend::cpu::kernels::micro_kernel::{MicroKernel, Offsets, Prefetch, SumStart, even_part};
use crate::backend::cpu::kernels::pack::{Packing, pack};
use crate::backend::cpu::kernels::prefetch::{PrefetchQueue, prefetch_pays};
use crate::backend::cpu::kernels::reduce::add_parts;
use crate::backend::cpu::kernels::{Cpu, Disjoint, Elements, Matrix, Scratch, bf16, dense_layer};
use crate::spec::Convolution;

/// The floats for partial sums. Small weights get their parallelism from chunks of the batch, large ones from blocks.
const PARTIAL_SUMS: usize = 256 * 1024;
/// With a large batch they may take as many as the operands, divided by this.
const SHARE_OF_PARTIAL_SUMS: usize = 32;
/// The floats in a task's block of the gradient, which it adds to once for each band.
const BLOCK: usize = 48 * 1024;

pub fn weight_gradient(cpu: &Cpu, conv: &Convolution, [x, dy]: [Elements; 2], dw: &mut [f32]) {
    let samples = samples(conv, [x.len(), dw.len(), dy.len()]);
    if tiled::applies(cpu, conv, samples) {
        return match conv.is_pointwise() {
            true => dense_layer::weight_gradient(cpu, conv.channels, [x, dy], dw),
            false => tiled::weight_gradient(cpu, conv, samples, [x, dy], dw),
        };
    }
    #[cfg(target_arch = "x86_64")]
    if let [Elements::F32(x), Elements::F32(dy)] = [x, dy]
        && conv.goes_tap_by_tap()
        && super::sparse::pays(cpu, conv, samples, x)
    {
        return tap_by_tap::weight_gradient(cpu, conv, [x, dy], dw);
    }
    if conv.pays_for_winograd(samples) {
        return winograd::weight_gradient(cpu, conv, samples, [x, dy], dw);
    }
    let x = bf16::widened(cpu, x);
    let dy = if narrow_groups::applies(conv) { bf16::rounded(cpu, dy) } else { bf16::widened(cpu, dy) };
    let (x, dy) = (x.floats(), dy.floats());
    if conv.goes_tap_by_tap() {
        return tap_by_tap::weight_gradient(cpu, conv, [x, dy], dw);
    }
    let sweep = Sweep::forward(conv, samples);
    let floats = PARTIAL_SUMS.max((x.len() + dy.len()) / SHARE_OF_PARTIAL_SUMS);
    let chunks = chunk_count((floats / dw.len()).min(sweep.bands()));
    let sum_into = |parts: &mut [f32]| match narrow_groups::applies(conv) {
        true => narrow_groups::sum_chunks(cpu, conv, sweep, x, dy, parts),
        false => sum_chunks(cpu, conv, &sweep, x, dy, parts),
    };
    if chunks == 1 {
        return sum_into(dw);
    }
    let mut parts = Scratch::new(chunks * dw.len());
    sum_into(&mut parts);
    add_parts(cpu, &parts, dw);
}

/// Fills each gradient-sized part of `parts` with the sum over an equal share of the bands.
fn sum_chunks(cpu: &Cpu, conv: &Convolution, sweep: &Sweep, x: &[f32], dy: &[f32], parts: &mut [f32]) {
    let (depth, channels, filters) = (conv.depth(), conv.channels / conv.groups, conv.filters / conv.groups);
    let chunks = parts.len() / (depth * conv.filters);
    let width = Packing::new(cpu.simd, 0, 0).width;
    let columns = BlockAxis { len: filters, unit: width, most: width.max(64), overhead: 8 };
    let rows = BlockAxis { len: depth, unit: 6, most: BLOCK / even_part(filters, 64, width), overhead: 24 };
    let grid = BlockGrid::new(cpu.threads(), chunks, [rows, columns]);

    let (windows, taps, rows) =
        (sweep.window_offsets(), sweep.tap_offsets(channels), Offsets::strided(depth, conv.filters));
    let prefetches = prefetch_pays(cpu, x.len() + dy.len());
    let (dy, parts) = (Matrix::new(dy, conv.filters), Disjoint::new(parts));
    cpu.tasks(chunks * grid.len(), |task| {
        let (chunk, [block_rows, columns]) = (task / grid.len(), grid.block(task % grid.len()));
        let (column, columns) = (columns.start, columns.len());
        let bands = sweep.bands_of_chunk(chunk, chunks);

        let mut staged = Scratch::new(sweep.staged_len());
        for index in bands.clone() {
            let band = sweep.band(index);
            let (first, count) = (sweep.target_pixel(&band), sweep.windows_in(&band));
            let packing = Packing::new(cpu.simd, count, columns);
            let mut packed = Scratch::new(packing.len());
            sweep.stage(cpu.simd, x, &band, &mut staged);
            let mut queue = PrefetchQueue::default();
            if prefetches && index + 1 < bands.end {
                sweep.queue_source(x, index + 1, &mut queue);
                let next = first + count..first + count + sweep.windows_in(&sweep.band(index + 1));
                queue.push_matrix(if conv.groups == 1 {
                    dy.block(next, column..column + columns)
                } else {
                    dy.rows_in(next)
                });
            }
            for group in 0..conv.groups {
                let column = group * filters + column;
                pack(cpu.simd, dy.block(first..first + count, column..column + columns), &mut packed, packing, 0);
                bf16::round_all(cpu.simd, &mut packed);
                let gemm = MicroKernel {
                    a: &staged[group * channels..],
                    a_rows: taps.part(block_rows.clone()),
                    a_depth: windows.part(0..count),
                    b: &packed,
                    packing,
                    c: parts.skip(chunk * depth * conv.filters + column),
                    c_rows: rows.part(block_rows.clone()),
                    start: if index == bands.start { SumStart::Zero } else { SumStart::Output },
                    relu: false,
                    upcoming: Prefetch::default(),
                };
                // SAFETY: no other task has this block of this chunk.
                unsafe { gemm.run_and_prefetch(cpu.simd, &mut queue) };
            }
        }
    });
}
