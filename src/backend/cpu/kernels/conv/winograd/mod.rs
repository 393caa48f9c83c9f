//! Winograd convolution (Lavin and Gray, 2016), for all three passes. A tile of 4 × 4 outputs takes 36 multiplications
//! for each pair of channels instead of 144 with a 3 × 3 kernel, and 64 instead of 400 with a 5 × 5 one.
//! Where tiles of 5 × 5 fit an image better, they take 49 instead of 225 with a 3 × 3 kernel. Along tokens, 4 outputs take 6
//! instead of 12, or 8 instead of 20. A strided convolution is first cut into [`phases`].
//!
//! `SIDE` is the width of the kernel, `N` that of a tile of the input, and `STEP` that of a tile of the output. All are
//! square, unless `IS_FLAT` says that they have one row.

mod kernel;
mod phases;
mod points;
mod tiles;

use std::ops::Range;

use super::operands::{pixel_pitch, tap_weights};
use crate::backend::cpu::kernels::elements::Addresses;
use crate::backend::cpu::kernels::grid::{BlockAxis, BlockGrid, chunk_count};
use crate::backend::cpu::kernels::micro_kernel::{MicroKernel, Offsets, Prefetch, SumStart, even_part};
use crate::backend::cpu::kernels::pack::Packing;
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::reduce::add_parts;
use crate::backend::cpu::kernels::vector::odd_lines;
use crate::backend::cpu::kernels::{Cpu, Disjoint, Elements, EpilogueArgs, GemmEpilogue, LINE, Matrix, Scratch, bf16};
use crate::spec::Convolution;
use points::{InputTransform, KernelTransform, area};
use tiles::{Planes, Tiling};

/// A task aims to keep this many floats of transformed tiles in the second-level cache.
const CACHED: usize = 64 * 1024;

/// The threads together transform at most about this many floats of tiles at a time.
const MOST_SHARED: usize = 8 << 20;

/// Evaluates to the instance of a `$function` that is for the kernel of a convolution.
macro_rules! for_kernel {
    ($function:ident, $conv:expr) => {
        match ($conv.window.kernel, $conv.winograd_tile()[1]) {
            ([1, 2], 4) => $function::<2, 5, 4, true>,
            ([1, 3], 4) => $function::<3, 6, 4, true>,
            ([1, 5], 4) => $function::<5, 8, 4, true>,
            ([2, 2], 4) => $function::<2, 5, 4, false>,
            ([3, 3], 4) => $function::<3, 6, 4, false>,
            ([3, 3], 5) => $function::<3, 7, 5, false>,
            ([5, 5], 4) => $function::<5, 8, 4, false>,
            other => unreachable!("a kernel and a step of {other:?} have no transforms"),
        }
    };
}

/// A convolution at stride 1. The sizes of an image and the channels are those of its source, and then of its target.
#[derive(Clone, Copy)]
struct ConvGeometry {
    sizes: [[usize; 2]; 2],
    channels: [usize; 2],
    pad: [isize; 2],
}

impl ConvGeometry {
    fn forward(&Convolution { window, channels, filters, .. }: &Convolution) -> Self {
        let pad = window.pad.map(|pad| pad as isize);
        Self { sizes: [window.input, window.output], channels: [channels, filters], pad }
    }

    /// The input's gradient is a convolution of the output's gradient with the flipped kernel.
    fn backward(&Convolution { window, channels, filters, .. }: &Convolution) -> Self {
        let pad = [0, 1].map(|axis| window.kernel[axis] as isize - 1 - window.pad[axis] as isize);
        Self { sizes: [window.output, window.input], channels: [filters, channels], pad }
    }

    /// Returns the tilings of the source and of the target.
    fn tilings<const STEP: usize, const IS_FLAT: bool>(self) -> [Tiling<STEP, IS_FLAT>; 2] {
        let Self { sizes, channels, pad } = self;
        let tiles = [sizes[1][0].div_ceil(Tiling::<STEP, IS_FLAT>::height(STEP)), sizes[1][1].div_ceil(STEP)];
        let from = Tiling { size: sizes[0], channels: channels[0], tiles, origin: pad.map(|pad| -pad) };
        [from, Tiling { size: sizes[1], channels: channels[1], tiles, origin: [0; 2] }]
    }
}

pub fn forward(cpu: &Cpu, conv: &Convolution, x: Elements, weight: &[f32], finish: GemmEpilogue, y: &mut [f32]) {
    if conv.phases() > 1 {
        let (x, weight) = (phases::of_input(cpu, conv, x), phases::of_weight(cpu, conv, weight));
        return forward(cpu, &conv.unstrided(), x.elements(), &weight, finish, y);
    }
    let (x, of_tap) = (bf16::narrowed(cpu, x), |tap| tap_weights(conv, weight, 0, tap));
    for_kernel!(slide, conv)(cpu, ConvGeometry::forward(conv), x.elements(), &of_tap, finish, y);
}

pub fn input_gradient(
    cpu: &Cpu,
    conv: &Convolution,
    dy: Elements,
    weight: &[f32],
    epilogue: EpilogueArgs,
    dx: &mut [f32],
) {
    let (unstrided, dy) = (conv.unstrided(), bf16::narrowed(cpu, dy));
    let (last_tap, dy) = (unstrided.window.taps() - 1, dy.elements());
    if conv.phases() == 1 {
        let of_tap = |tap| tap_weights(conv, weight, 0, last_tap - tap).transpose();
        return for_kernel!(slide, conv)(cpu, ConvGeometry::backward(conv), dy, &of_tap, epilogue.into(), dx);
    }
    let weight = phases::of_weight(cpu, conv, weight);
    let weight = &*weight;
    phases::interleave(cpu, conv, epilogue, dx, |phase, own, dx| {
        let channels = phase * conv.channels..(phase + 1) * conv.channels;
        let of_tap = |tap| tap_weights(&unstrided, weight, 0, last_tap - tap).rows_in(channels.clone()).transpose();
        for_kernel!(slide, own)(cpu, ConvGeometry::backward(own), dy, &of_tap, GemmEpilogue::default(), dx);
    });
}

/// Each task transforms, multiplies and restores some tiles. If that left each thread too few for the weights that it
/// reads, the threads share each of these three steps. No sum runs across tiles, so neither way changes a bit.
fn slide<'a, const SIDE: usize, const N: usize, const STEP: usize, const IS_FLAT: bool>(
    cpu: &Cpu,
    geometry: ConvGeometry,
    source: Elements,
    of_tap: &(dyn Fn(usize) -> Matrix<'a> + Sync),
    finish: GemmEpilogue,
    target: &mut [f32],
) {
    let ([from, to], points) = (geometry.tilings::<STEP, IS_FLAT>(), area(N, IS_FLAT));
    let packing = Packing::new(cpu.simd, from.channels, to.channels);
    let weights = kernel::to_points::<SIDE, N, IS_FLAT>(cpu, of_tap, packing);
    let weights = &*weights;

    let count = target.len() / (to.size[0] * to.size[1] * to.channels) * to.tiles[0] * to.tiles[1];
    // Weights that do not stay in the cache are read for more tiles at a time.
    let most =
        if weights.len() > 2 * CACHED { 72 } else { (CACHED / (points * (from.channels + to.channels))).max(24) };
    let least = if weights.len() > 2 * CACHED { 36 } else { 4 };
    let is_shared = cpu.threads() > 1 && count < least * cpu.threads();
    let block = match is_shared {
        true => even_part(count, MOST_SHARED / (points * (from.channels + to.channels)) + 6, 6),
        false => count.div_ceil(count.div_ceil(most).next_multiple_of(cpu.threads())).next_multiple_of(2),
    };
    let pitches = [from, to].map(|tiling| pixel_pitch(tiling.channels.next_multiple_of(LINE)));
    let ([a_rows, c_rows], depth) =
        (pitches.map(|pitch| Offsets::strided(block, pitch)), Offsets::strided(from.channels, 1));
    let target = Disjoint::new(target);
    let one_block = |task: usize| {
        let (first, tiles) = (task * block, task * block..count.min((task + 1) * block));
        let [of_inputs, of_sums] = pitches.map(|pitch| Planes {
            stride: odd_lines(block * pitch),
            place: move |tile: usize, channel: usize| (tile - first) * pitch + channel,
        });
        let (mut inputs, mut sums) = (Scratch::new(points * of_inputs.stride), Scratch::new(points * of_sums.stride));
        let (to_inputs, to_sums) = (Disjoint::new(&mut inputs), Disjoint::new(&mut sums));
        // SAFETY: each task has tiles of its own.
        share_tiles(cpu, &tiles, |own| unsafe {
            from.write_at_points::<InputTransform, N, N>(cpu.simd, source, own, (to_inputs, of_inputs))
        });
        // The matmuls fetch the next task's source, and this one's target.
        let next = tiles.end..count.min(tiles.end + block);
        let ranges = [from.elements_under(next, N), to.elements_under(tiles.clone(), STEP)];
        let rows = BlockAxis { len: tiles.len(), unit: 6, most: usize::MAX, overhead: 12 };
        let columns = BlockAxis { len: to.channels, unit: packing.width, most: usize::MAX, overhead: 4 };
        let (grid, inputs) = (BlockGrid::new(cpu.threads(), points, [rows, columns]), &*inputs);
        cpu.split(points * grid.len(), usize::MAX, [], |matmuls, []| {
            let upcoming =
                [(source.addresses(), ranges[0].clone()), (Addresses::starting_at(target.as_ptr()), ranges[1].clone())];
            let mut queue = PrefetchQueue::default();
            for matmul in matmuls {
                let (point, [rows, columns]) = (matmul / grid.len(), grid.block(matmul % grid.len()));
                let gemm = MicroKernel {
                    a: &inputs[point * of_inputs.stride..],
                    a_rows: a_rows.part(rows.clone()),
                    a_depth: depth.all(),
                    b: &weights[point * odd_lines(packing.len()) + columns.start * packing.depth..],
                    packing: Packing { columns: columns.len(), ..packing },
                    c: to_sums.skip(point * of_sums.stride + columns.start),
                    c_rows: c_rows.part(rows),
                    start: SumStart::Zero,
                    relu: false,
                    upcoming: Prefetch::default(),
                };
                if !is_shared {
                    queue_share(&mut queue, &upcoming, point, points);
                }
                // SAFETY: each matmul has a block of its own.
                unsafe { gemm.run_and_prefetch(cpu.simd, &mut queue) };
            }
        });
        let sums = &*sums;
        // SAFETY: each task has tiles of its own, and so their pixels.
        share_tiles(cpu, &tiles, |own| unsafe {
            to.write_from_points::<N>(cpu.simd, (sums, of_sums), finish, own, target)
        });
    };
    match is_shared {
        true => (0..count.div_ceil(block)).for_each(one_block),
        false => cpu.tasks(count.div_ceil(block), one_block),
    }
}

/// Gives each thread a few equal parts of the `tiles` to `transform`.
fn share_tiles(cpu: &Cpu, tiles: &Range<usize>, transform: impl Fn(Range<usize>) + Sync) {
    let parts =
        if cpu.threads() == 1 { 1 } else { tiles.len().min((tiles.len() / 8).max(1).next_multiple_of(cpu.threads())) };
    let edge = |part: usize| tiles.start + tiles.len() * part / parts;
    cpu.tasks(parts, |part| transform(edge(part)..edge(part + 1)));
}

/// Queues one of `shares` equal shares of each range of elements.
fn queue_share(queue: &mut PrefetchQueue, ranges: &[(Addresses, Range<usize>)], share: usize, shares: usize) {
    queue.clear();
    for (images, range) in ranges {
        let len = range.len().div_ceil(shares);
        queue.push_elements(*images, range.start + share * len..range.start + (share + 1) * len);
    }
}

/// Small weights get their parallelism from chunks of the batch, large ones from the points.
pub fn weight_gradient(cpu: &Cpu, conv: &Convolution, samples: usize, [x, dy]: [Elements; 2], dw: &mut [f32]) {
    if conv.phases() > 1 {
        let (unstrided, x) = (conv.unstrided(), phases::of_input(cpu, conv, x));
        let mut sorted = Scratch::new(unstrided.depth() * conv.filters);
        weight_gradient(cpu, &unstrided, samples, [x.elements(), dy], &mut sorted);
        return phases::to_weight(cpu, conv, &sorted, dw);
    }
    let (x, dy) = (bf16::narrowed(cpu, x), bf16::narrowed(cpu, dy));
    let (x, dy) = (x.elements(), dy.elements());
    let (sum, tile) = (for_kernel!(sum_tiles, conv), conv.winograd_tile());
    let count = samples * conv.window.output[0].div_ceil(tile[0]) * conv.window.output[1].div_ceil(tile[1]);
    let chunks = chunk_count((count / 96).min(32.max(count / 192)));
    // Each sum goes on from block to block, so their size changes no bit.
    let block = |alone: usize| if cpu.threads() == 1 { alone } else { (8 * cpu.threads()).clamp(256, 1536) };
    if chunks < 8 || conv.channels * conv.filters > 32 * 32 {
        return sum(cpu, conv, [x, dy], 0..count, block(256), dw);
    }
    let (len, mut parts) = (dw.len(), Scratch::new(chunks * dw.len()));
    let to = Disjoint::new(&mut parts);
    // Sharing one chunk makes tasks so short that it keeps only a few threads busy.
    cpu.nested_tasks(chunks, (8.0 / cpu.threads() as f64).min(0.5), |chunk| {
        // SAFETY: each chunk has a part of its own.
        let part = unsafe { to.slice(chunk * len..(chunk + 1) * len) };
        sum(cpu, conv, [x, dy], count * chunk / chunks..count * (chunk + 1) / chunks, block(48), part);
    });
    add_parts(cpu, &parts, dw);
}

/// Sums the gradient over `tiles`, `most` at a time. Inside a task, it all runs on that task's thread.
fn sum_tiles<const SIDE: usize, const N: usize, const STEP: usize, const IS_FLAT: bool>(
    cpu: &Cpu,
    conv: &Convolution,
    [x, dy]: [Elements; 2],
    tiles: Range<usize>,
    most: usize,
    dw: &mut [f32],
) {
    let ([inputs, outputs], points) = (ConvGeometry::forward(conv).tilings::<STEP, IS_FLAT>(), area(N, IS_FLAT));
    let Convolution { channels, filters, .. } = *conv;
    let (block, stride) = (even_part(tiles.len(), most, 1), odd_lines(channels * filters));
    let [left_stride, right_stride] = [channels, filters].map(|width| odd_lines(block * width.next_multiple_of(LINE)));
    let [mut sums, mut left, mut right] =
        [stride, left_stride, right_stride].map(|stride| Scratch::new(points * stride));
    // A cache line of channels runs through all tiles, so that a tile of the GEMM reads one stream.
    let a_rows = Offsets::strided(channels.div_ceil(LINE), block * LINE).nest(&Offsets::strided(LINE, 1));
    let (depth, c_rows) = (Offsets::strided(block, LINE), Offsets::strided(channels, filters));
    let rows = BlockAxis { len: channels, unit: 6, most: 192, overhead: 12 };
    let columns = BlockAxis { len: filters, unit: Packing::new(cpu.simd, 0, 0).width, most: usize::MAX, overhead: 8 };
    let grid = BlockGrid::new(cpu.threads(), points, [rows, columns]);

    for first in tiles.clone().step_by(block) {
        let packing = Packing::new(cpu.simd, block.min(tiles.end - first), filters);
        let (to_left, to_right) = (Disjoint::new(&mut left), Disjoint::new(&mut right));
        share_tiles(cpu, &(first..first + packing.depth), |few| {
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
        let (tasks, next) = (points * grid.len(), first + block..tiles.end.min(first + 2 * block));
        let upcoming = [(x, inputs.elements_under(next.clone(), N)), (dy, outputs.elements_under(next, STEP))];
        cpu.tasks(tasks, |task| {
            let upcoming = upcoming.clone().map(|(images, rows)| (images.addresses(), rows));
            let (point, [rows, columns]) = (task / grid.len(), grid.block(task % grid.len()));
            let gemm = MicroKernel {
                a: &left[point * left_stride..],
                a_rows: a_rows.part(rows.clone()),
                a_depth: depth.part(0..packing.depth),
                b: &right[point * right_stride + columns.start * packing.depth..],
                packing: Packing { columns: columns.len(), ..packing },
                c: sums.skip(point * stride + columns.start),
                c_rows: c_rows.part(rows),
                start: if first == tiles.start { SumStart::Zero } else { SumStart::Output },
                relu: false,
                upcoming: Prefetch::default(),
            };
            let mut queue = PrefetchQueue::default();
            queue_share(&mut queue, &upcoming, task, tasks);
            // SAFETY: no other task has this block of this point.
            unsafe { gemm.run_and_prefetch(cpu.simd, &mut queue) };
        });
    }
    kernel::write_from_points::<N, SIDE, IS_FLAT>(cpu, &sums, dw);
}
