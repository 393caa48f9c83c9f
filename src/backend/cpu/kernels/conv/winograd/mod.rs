//! Winograd convolution (Lavin and Gray, 2016), for all three passes. A tile of 4 × 4 outputs takes 36 multiplications
//! for each pair of channels instead of 144 with a 3 × 3 kernel, and 64 instead of 400 with a 5 × 5 one.
//!
//! `SIDE` is the side of the kernel, and `N` is the side of a tile of the input.

mod kernel;
mod points;
mod tiles;

use std::ops::Range;

use super::operands::{pixel_pitch, tap_weights};
use crate::backend::cpu::kernels::micro_kernel::{MicroKernel, Offsets, Prefetch, SumStart, even_part};
use crate::backend::cpu::kernels::pack::Packing;
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::reduce::add_parts;
use crate::backend::cpu::kernels::{Cpu, Disjoint, EpilogueArgs, GemmEpilogue, LINE, Matrix, Scratch};
use crate::spec::Convolution;
use points::{InputTransform, KernelTransform};
use tiles::{Planes, STEP, Tiling, plane_stride};

/// A task aims to keep this many floats of transformed tiles in the second-level cache.
const CACHED: usize = 64 * 1024;

/// Returns the tilings of the source and the target of a convolution with this padding.
fn tilings(source: ([usize; 2], usize), pad: [isize; 2], (size, channels): ([usize; 2], usize)) -> [Tiling; 2] {
    let tiles = size.map(|len| len.div_ceil(STEP));
    let from = Tiling { size: source.0, channels: source.1, tiles, origin: pad.map(|pad| -pad) };
    [from, Tiling { size, channels, tiles, origin: [0; 2] }]
}

fn forward_tilings(Convolution { window, channels, filters, .. }: &Convolution) -> [Tiling; 2] {
    tilings((window.input, *channels), window.pad.map(|pad| pad as isize), (window.output, *filters))
}

pub fn forward(cpu: &Cpu, conv: &Convolution, x: &[f32], weight: &[f32], finish: GemmEpilogue, y: &mut [f32]) {
    let side = conv.window.kernel[0];
    let of_tap = |row, column| tap_weights(conv, weight, 0, row * side + column);
    let slide = if side == 3 { slide::<3, 6> } else { slide::<5, 8> };
    slide(cpu, forward_tilings(conv), x, &of_tap, finish, y);
}

/// The input's gradient is a convolution of the output's gradient with the flipped kernel.
pub fn input_gradient(
    cpu: &Cpu,
    conv: &Convolution,
    dy: &[f32],
    weight: &[f32],
    epilogue: EpilogueArgs,
    dx: &mut [f32],
) {
    let (window, side) = (&conv.window, conv.window.kernel[0]);
    let pad = window.pad.map(|pad| side as isize - 1 - pad as isize);
    let of_tap = |row, column| tap_weights(conv, weight, 0, side * side - 1 - (row * side + column)).transpose();
    let slide = if side == 3 { slide::<3, 6> } else { slide::<5, 8> };
    let tilings = tilings((window.output, conv.filters), pad, (window.input, conv.channels));
    slide(cpu, tilings, dy, &of_tap, epilogue.into(), dx);
}

/// Each task transforms, multiplies and restores some tiles. No sum runs across tiles, so their number changes no bit.
fn slide<'a, const SIDE: usize, const N: usize>(
    cpu: &Cpu,
    [from, to]: [Tiling; 2],
    source: &[f32],
    of_tap: &(dyn Fn(usize, usize) -> Matrix<'a> + Sync),
    finish: GemmEpilogue,
    target: &mut [f32],
) {
    let packing = Packing::new(cpu.simd, from.channels, to.channels);
    let weights = kernel::to_points::<SIDE, N>(cpu, of_tap, packing);
    let weights = &*weights;

    let count = target.len() / (to.size[0] * to.size[1] * to.channels) * to.tiles[0] * to.tiles[1];
    // Weights that do not stay in the cache are read for more tiles at a time.
    let most = if weights.len() > 2 * CACHED { 72 } else { (CACHED / (N * N * (from.channels + to.channels))).max(24) };
    let block = count.div_ceil(count.div_ceil(most).next_multiple_of(cpu.threads())).next_multiple_of(6);
    let pitches = [from, to].map(|tiling| pixel_pitch(tiling.channels));
    let ([a_rows, c_rows], depth) =
        (pitches.map(|pitch| Offsets::strided(block, pitch)), Offsets::strided(from.channels, 1));
    let target = Disjoint::new(target);
    cpu.tasks(count.div_ceil(block), |task| {
        let (first, tiles) = (task * block, task * block..count.min((task + 1) * block));
        let [of_inputs, of_sums] = pitches.map(|pitch| Planes {
            stride: plane_stride(block * pitch),
            place: move |tile: usize, channel: usize| (tile - first) * pitch + channel,
        });
        let (mut inputs, mut sums) = (Scratch::new(N * N * of_inputs.stride), Scratch::new(N * N * of_sums.stride));
        let to_inputs = (Disjoint::new(&mut inputs), of_inputs);
        // The matmuls fetch the next task's source, and this one's target.
        let next = tiles.end..count.min(tiles.end + block);
        let upcoming = [
            (source.as_ptr(), from.rows_under(next, N)),
            (target.as_ptr().cast_const(), to.rows_under(tiles.clone(), STEP)),
        ];
        let mut queue = PrefetchQueue::default();
        // SAFETY: both buffers are this task's own, and so are the pixels of its tiles.
        unsafe {
            from.write_at_points::<InputTransform, N, N>(cpu.simd, source, tiles.clone(), to_inputs);
            for point in 0..N * N {
                let gemm = MicroKernel {
                    a: &inputs[point * of_inputs.stride..],
                    a_rows: a_rows.part(0..tiles.len()),
                    a_depth: depth.all(),
                    b: &weights[point * plane_stride(packing.len())..],
                    packing,
                    c: Disjoint::new(&mut sums[point * of_sums.stride..]),
                    c_rows: c_rows.part(0..tiles.len()),
                    start: SumStart::Zero,
                    relu: false,
                    upcoming: Prefetch::default(),
                };
                queue_share(&mut queue, &upcoming, point, N * N);
                gemm.run_and_prefetch(cpu.simd, &mut queue);
            }
            to.write_from_points::<N>(cpu.simd, (&sums, of_sums), finish, tiles, target);
        }
    });
}

/// Queues one of `shares` equal shares of each range of floats.
fn queue_share(queue: &mut PrefetchQueue, ranges: &[(*const f32, Range<usize>)], share: usize, shares: usize) {
    queue.clear();
    for (images, range) in ranges {
        let len = range.len().div_ceil(shares);
        queue.push_floats(images.wrapping_add(range.start + share * len), len);
    }
}

/// Small weights get their parallelism from chunks of the batch, large ones from the points.
pub fn weight_gradient(cpu: &Cpu, conv: &Convolution, samples: usize, [x, dy]: [&[f32]; 2], dw: &mut [f32]) {
    let sum = if conv.window.kernel[0] == 3 { sum_tiles::<3, 6> } else { sum_tiles::<5, 8> };
    let count = samples * conv.window.output[0].div_ceil(STEP) * conv.window.output[1].div_ceil(STEP);
    let chunks = 1 << (count / 96).clamp(1, 32).ilog2();
    if chunks < 8 || conv.channels * conv.filters > 32 * 32 {
        return sum(cpu, conv, [x, dy], 0..count, 256, dw);
    }
    let mut parts = Scratch::new(chunks * dw.len());
    cpu.split(chunks, usize::MAX, [&mut parts], |range, [parts]| {
        for (chunk, part) in range.zip(parts.chunks_exact_mut(conv.depth() * conv.filters)) {
            sum(cpu, conv, [x, dy], count * chunk / chunks..count * (chunk + 1) / chunks, 48, part);
        }
    });
    add_parts(cpu, &parts, dw);
}

/// Sums the gradient over `tiles`, `most` at a time. Inside a task, it all runs on that task's thread.
fn sum_tiles<const SIDE: usize, const N: usize>(
    cpu: &Cpu,
    conv: &Convolution,
    [x, dy]: [&[f32]; 2],
    tiles: Range<usize>,
    most: usize,
    dw: &mut [f32],
) {
    /// One task transforms this many tiles.
    const FEW: usize = 8;
    let ([inputs, outputs], &Convolution { channels, filters, .. }) = (forward_tilings(conv), conv);
    let (block, stride) = (even_part(tiles.len(), most, 1), plane_stride(channels * filters));
    let [left_stride, right_stride] = [channels, filters].map(|width| plane_stride(block * width));
    let [mut sums, mut left, mut right] =
        [stride, left_stride, right_stride].map(|stride| Scratch::new(N * N * stride));
    // A cache line of channels runs through all tiles, so that a tile of the GEMM reads one stream.
    let a_rows = Offsets::strided(channels / LINE, block * LINE).nest(&Offsets::strided(LINE, 1));
    let (depth, c_rows) = (Offsets::strided(block, LINE), Offsets::strided(channels, filters));
    let row_block = even_part(channels, 192, 6);

    for first in tiles.clone().step_by(block) {
        let packing = Packing::new(cpu.simd, block.min(tiles.end - first), filters);
        let (to_left, to_right) = (Disjoint::new(&mut left), Disjoint::new(&mut right));
        cpu.tasks(packing.depth.div_ceil(FEW), |task| {
            let few = first + task * FEW..first + packing.depth.min((task + 1) * FEW);
            let place = |tile: usize, channel: usize| (channel / LINE * block + tile - first) * LINE + channel % LINE;
            let of_left = Planes { stride: left_stride, place };
            let of_right = Planes { stride: right_stride, place: |tile, filter| packing.offset(tile - first, filter) };
            // SAFETY: each task has tiles of its own.
            unsafe {
                inputs.write_at_points::<InputTransform, N, N>(cpu.simd, x, few.clone(), (to_left, of_left));
                outputs.write_at_points::<KernelTransform, STEP, N>(cpu.simd, dy, few, (to_right, of_right));
            }
        });
        let (left, right, sums) = (&*left, &*right, Disjoint::new(&mut sums));
        let (tasks, next) = (N * N * channels.div_ceil(row_block), first + block..tiles.end.min(first + 2 * block));
        let upcoming = [(x, inputs.rows_under(next.clone(), N)), (dy, outputs.rows_under(next, STEP))];
        cpu.tasks(tasks, |task| {
            let upcoming = upcoming.clone().map(|(images, rows)| (images.as_ptr(), rows));
            let (point, row) = (task / channels.div_ceil(row_block), task % channels.div_ceil(row_block) * row_block);
            let rows = row..channels.min(row + row_block);
            let gemm = MicroKernel {
                a: &left[point * left_stride..],
                a_rows: a_rows.part(rows.clone()),
                a_depth: depth.part(0..packing.depth),
                b: &right[point * right_stride..],
                packing,
                c: sums.skip(point * stride),
                c_rows: c_rows.part(rows),
                start: if first == tiles.start { SumStart::Zero } else { SumStart::Output },
                relu: false,
                upcoming: Prefetch::default(),
            };
            let mut queue = PrefetchQueue::default();
            queue_share(&mut queue, &upcoming, task, tasks);
            // SAFETY: no other task has these rows of this point.
            unsafe { gemm.run_and_prefetch(cpu.simd, &mut queue) };
        });
    }
    kernel::write_from_points::<N, SIDE>(cpu, &sums, dw);
}
