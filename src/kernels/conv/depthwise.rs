//! The three passes of a convolution with one filter for each channel. They sweep as the others do, but along all
//! channels at once.

use super::lanewise::Lanewise;
use super::sweep::Sweep;
use crate::kernels::cpu::Cpu;
use crate::kernels::disjoint::Disjoint;
use crate::kernels::matmul::Finish;
use crate::kernels::pack::Matrix;
use crate::kernels::scratch::Scratch;
use crate::kernels::tile::{Offsets, Start, even_part};
use crate::spec::Convolution;

/// Channels in a task of the weight's gradient.
const COLUMN_BLOCK: usize = 512;

pub fn applies(conv: &Convolution) -> bool {
    conv.groups > 1 && conv.channels == conv.groups && conv.filters == conv.groups
}

/// The forward pass, or one phase of the input's gradient.
pub fn slide(
    cpu: &Cpu,
    conv: &Convolution,
    sweep: &Sweep,
    [source, weight]: [&[f32]; 2],
    finish: Finish,
    target: &mut [f32],
) {
    let channels = conv.channels;
    let mut ordered = Scratch::new(sweep.taps().max(1) * channels);
    for (to, tap) in ordered.chunks_exact_mut(channels).zip(sweep.tap_indices(conv.window.kernel[1])) {
        to.copy_from_slice(&weight[tap * channels..][..channels]);
    }
    let (windows, taps, targets) = (sweep.window_offsets(), sweep.tap_offsets(1), sweep.target_offsets(channels));
    let (b, target) = (Matrix::new(&ordered, channels), Disjoint::new(target));
    cpu.tasks(sweep.pieces(), |index| {
        let piece = sweep.piece(index);
        let mut staged = Scratch::new(sweep.staged_len());
        sweep.stage(source, &piece, &mut staged);
        let work = Lanewise {
            a: &staged,
            a_rows: windows.part(0..sweep.windows_in(&piece)),
            a_depth: taps.all(),
            b,
            c: target.skip(sweep.target_pixel(&piece) * channels),
            c_rows: targets.part(0..sweep.windows_in(&piece)),
            start: Start::from_bias(finish.bias, 0),
            relu: finish.relu,
        };
        // SAFETY: each window has a target pixel of its own, and belongs to one piece.
        unsafe {
            work.run(cpu.unit);
            finish.tail.on_runs(cpu.unit, target, sweep.target_pixel(&piece) * channels, &work.c_rows, channels);
        }
    });
}

/// Fills each gradient-sized part of `parts` with the sum over an equal share of the pieces.
pub fn sum_chunks(cpu: &Cpu, conv: &Convolution, sweep: &Sweep, x: &[f32], dy: &[f32], parts: &mut [f32]) {
    /// Floats of each operand in one run of windows, so that all taps find them in the first-level cache.
    const RUN: usize = 2048;
    let (channels, depth) = (conv.channels, conv.depth());
    let column_block = even_part(channels, COLUMN_BLOCK, 32);
    let (chunks, blocks) = (parts.len() / (depth * channels), channels.div_ceil(column_block));
    let (windows, taps, rows) = (sweep.window_offsets(), sweep.tap_offsets(1), Offsets::strided(depth, channels));
    let (dy, parts) = (Matrix::new(dy, channels), Disjoint::new(parts));
    cpu.tasks(chunks * blocks, |task| {
        let (chunk, column) = (task / blocks, task % blocks * column_block);
        let (mut staged, mut start) = (Scratch::new(sweep.staged_len()), Start::Zero);
        for piece in sweep.pieces_of_chunk(chunk, chunks).map(|index| sweep.piece(index)) {
            let (first, count, run) =
                (sweep.target_pixel(&piece), sweep.windows_in(&piece), (RUN / column_block).max(16));
            sweep.stage(x, &piece, &mut staged);
            for steps in (0..count).step_by(run).map(|step| step..count.min(step + run)) {
                let work = Lanewise {
                    a: &staged[column..],
                    a_rows: taps.all(),
                    b: dy.block(first + steps.start..first + steps.end, column..channels.min(column + column_block)),
                    a_depth: windows.part(steps),
                    c: parts.skip(chunk * depth * channels + column),
                    c_rows: rows.all(),
                    start: std::mem::replace(&mut start, Start::Output),
                    relu: false,
                };
                // SAFETY: no other task has these columns of this chunk.
                unsafe { work.run(cpu.unit) };
            }
        }
    });
}
