//! Convolutions whose groups are too narrow to fill a vector, such as depthwise ones. Their passes sweep along many groups
//! at once, with a target channel in each lane.
//!
//! A pixel is staged as one plane for each source channel of a group, which has that channel under each of the group's targets.

use std::ops::Range;

use super::lanewise::LanewiseKernel;
use super::sweep::{Sweep, WindowBand};
use crate::backend::cpu::kernels::micro_kernel::{Offsets, SumStart, even_part};
use crate::backend::cpu::kernels::{Cpu, Disjoint, GemmEpilogue, Matrix, Scratch, Simd};
use crate::spec::Convolution;

/// A task takes this many target channels at a time. With several planes it takes fewer, so that they stay in the cache.
const DEPTHWISE_BLOCK: usize = 512;
const BLOCK: usize = 32;

/// Staging takes longer for wider groups, and a stride leaves fewer windows to pay for it.
pub fn applies(conv: &Convolution) -> bool {
    match conv.channels.max(conv.filters) / conv.groups {
        1 => conv.groups > 1,
        2 => conv.groups >= 8,
        3 | 4 => conv.groups >= 8 && conv.phases() == 1,
        _ => false,
    }
}

/// How the groups are cut into blocks, and how a block is staged.
#[derive(Clone, Copy)]
struct GroupBlocks {
    groups: usize,
    /// The source and the target channels of a group.
    from: usize,
    to: usize,
    /// The groups of a block, and the floats from one of its planes to the next.
    each: usize,
    plane: usize,
}

impl GroupBlocks {
    fn new(groups: usize, [from, to]: [usize; 2]) -> Self {
        let each = if from * to == 1 { even_part(groups, DEPTHWISE_BLOCK, BLOCK).min(groups) } else { BLOCK / to };
        Self { groups, from, to, each, plane: if from * to == 1 { each } else { BLOCK } }
    }

    fn len(self) -> usize {
        self.groups.div_ceil(self.each)
    }

    fn groups_of(self, block: usize) -> Range<usize> {
        block * self.each..self.groups.min((block + 1) * self.each)
    }

    fn targets_of(self, block: usize) -> Range<usize> {
        self.groups_of(block).start * self.to..self.groups_of(block).end * self.to
    }

    /// Where each source channel of each tap lies, from the start of a window.
    fn tap_offsets(self, sweep: &Sweep) -> Offsets {
        sweep.tap_offsets(1).nest(&Offsets::strided(self.from, self.plane))
    }

    fn stage(self, simd: Simd, (sweep, band, block): (&Sweep, &WindowBand, usize), source: &[f32], staged: &mut [f32]) {
        let own = self.groups_of(block).start * self.from..self.groups_of(block).end * self.from;
        let from = self.from;
        match self.to {
            1 if from == 1 && self.len() == 1 => sweep.stage(simd, source, band, staged),
            1 if from == 1 => sweep.stage_each(simd, source, band, staged, |pixel, to| {
                to[..own.len()].copy_from_slice(&pixel[own.clone()])
            }),
            1 => sweep.stage_each(simd, source, band, staged, |pixel, to| spread::<1>(from, &pixel[own.clone()], to)),
            2 => sweep.stage_each(simd, source, band, staged, |pixel, to| spread::<2>(from, &pixel[own.clone()], to)),
            3 => sweep.stage_each(simd, source, band, staged, |pixel, to| spread::<3>(from, &pixel[own.clone()], to)),
            _ => sweep.stage_each(simd, source, band, staged, |pixel, to| spread::<4>(from, &pixel[own.clone()], to)),
        }
    }
}

/// Writes the `planes` of a block's `channels`, whose groups lead `from` so many channels to `TO`.
#[inline(always)]
fn spread<const TO: usize>(from: usize, channels: &[f32], planes: &mut [f32]) {
    for (channel, plane) in planes.as_chunks_mut::<BLOCK>().0[..from].iter_mut().enumerate() {
        for (group, targets) in plane.as_chunks_mut::<TO>().0.iter_mut().enumerate() {
            *targets = [channels.get(group * from + channel).copied().unwrap_or(0.0); TO];
        }
    }
}

/// Computes the forward pass or, if it `is_backward`, one phase of the input's gradient.
pub fn slide(
    cpu: &Cpu,
    conv: &Convolution,
    (sweep, is_backward): (Sweep, bool),
    [source, weight]: [&[f32]; 2],
    finish: GemmEpilogue,
    target: &mut [f32],
) {
    let (channels, filters) = (conv.channels / conv.groups, conv.filters / conv.groups);
    let [from, to] = if is_backward { [filters, channels] } else { [channels, filters] };
    let (blocks, width) = (GroupBlocks::new(conv.groups, [from, to]), conv.groups * to);
    let (sweep, _) = sweep.staging(from * blocks.plane).shared_out(cpu.threads().div_ceil(blocks.len()), 1);
    let mut ordered = Scratch::new(sweep.taps().max(1) * from * width);
    for (rows, tap) in ordered.chunks_exact_mut(from * width).zip(sweep.tap_indices(conv.window.kernel[1])) {
        let weights = &weight[tap * from * width..][..from * width];
        if !is_backward || from * to == 1 {
            rows.copy_from_slice(weights);
            continue;
        }
        for (channel, weights) in weights.chunks_exact(conv.filters).enumerate() {
            for (group, weights) in weights.chunks_exact(filters).enumerate() {
                for (filter, &weight) in weights.iter().enumerate() {
                    rows[filter * width + group * channels + channel] = weight;
                }
            }
        }
    }
    let (windows, taps, targets) = (sweep.window_offsets(), blocks.tap_offsets(&sweep), sweep.target_offsets(width));
    let (b, target) = (Matrix::new(&ordered, width), Disjoint::new(target));
    cpu.tasks(sweep.bands() * blocks.len(), |task| {
        let (band, block) = (sweep.band(task / blocks.len()), task % blocks.len());
        let (columns, mut staged) = (blocks.targets_of(block), Scratch::new(sweep.staged_len()));
        let first = sweep.target_pixel(&band) * width + columns.start;
        blocks.stage(cpu.simd, (&sweep, &band, block), source, &mut staged);
        let work = LanewiseKernel {
            a: &staged,
            a_rows: windows.part(0..sweep.windows_in(&band)),
            a_depth: taps.all(),
            b: b.block(0..b.rows, columns.clone()),
            c: target.skip(first),
            c_rows: targets.part(0..sweep.windows_in(&band)),
            start: SumStart::from_bias(finish.bias, columns.start),
            relu: finish.relu,
        };
        // SAFETY: each window has a target pixel of its own, whose columns belong to one task.
        unsafe {
            work.run(cpu.simd);
            finish.epilogue.on_runs(cpu.simd, target, first, &work.c_rows, columns.len());
        }
    });
}

/// Fills each gradient-sized part of `parts` with the sum over an equal share of the bands.
pub fn sum_chunks(cpu: &Cpu, conv: &Convolution, sweep: Sweep, x: &[f32], dy: &[f32], parts: &mut [f32]) {
    /// A run of windows has this many floats of each operand, so that all taps find them in the first-level cache.
    const RUN: usize = 2048;
    let (filters, depth) = (conv.filters, conv.depth());
    let blocks = GroupBlocks::new(conv.groups, [conv.channels / conv.groups, filters / conv.groups]);
    let (chunks, pixel) = (parts.len() / (depth * filters), blocks.from * blocks.plane);
    let (sweep, run) = (sweep.staging(pixel), (RUN / pixel).max(16));
    let (windows, taps, rows) = (sweep.window_offsets(), blocks.tap_offsets(&sweep), Offsets::strided(depth, filters));
    let (dy, parts) = (Matrix::new(dy, filters), Disjoint::new(parts));
    cpu.tasks(chunks * blocks.len(), |task| {
        let (chunk, block) = (task / blocks.len(), task % blocks.len());
        let (columns, mut staged, mut start) =
            (blocks.targets_of(block), Scratch::new(sweep.staged_len()), SumStart::Zero);
        for band in sweep.bands_of_chunk(chunk, chunks).map(|index| sweep.band(index)) {
            let (first, count) = (sweep.target_pixel(&band), sweep.windows_in(&band));
            blocks.stage(cpu.simd, (&sweep, &band, block), x, &mut staged);
            for steps in (0..count).step_by(run).map(|step| step..count.min(step + run)) {
                let work = LanewiseKernel {
                    a: &staged,
                    a_rows: taps.all(),
                    b: dy.block(first + steps.start..first + steps.end, columns.clone()),
                    a_depth: windows.part(steps),
                    c: parts.skip(chunk * depth * filters + columns.start),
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
