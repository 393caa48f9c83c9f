//! The weights' gradient: the forward sweep with its two tables exchanged, so that the sum runs over the windows.

use super::slide::samples;
use super::sweep::{Axis, Sweep};
use super::{depthwise, winograd};
use crate::kernels::bf16;
use crate::kernels::cpu::Cpu;
use crate::kernels::disjoint::Disjoint;
use crate::kernels::pack::{Matrix, Packing, pack};
use crate::kernels::reduce::add_parts;
use crate::kernels::scratch::Scratch;
use crate::kernels::tile::{Offsets, Product, Soon, Start, even_part};
use crate::spec::Convolution;

/// Floats for the partial sums. Small weights get their parallelism from chunks of the batch, large ones from blocks.
const PARTIAL_SUMS: usize = 256 * 1024;
const MOST_CHUNKS: usize = 32;
/// Floats in a task's block of the gradient, which it adds to once for each piece.
const BLOCK: usize = 48 * 1024;

pub fn weight_gradient(cpu: &Cpu, conv: &Convolution, x: &[f32], dy: &[f32], dw: &mut [f32]) {
    bf16::with_operands(cpu, [x, dy], |[x, dy]| {
        let samples = samples(conv, x, dw, dy);
        if conv.pays_for_winograd(samples) {
            return winograd::weight_gradient(cpu, conv, samples, [x, dy], dw);
        }
        let sweep = Sweep::new(Axis::forward(&conv.window, 0), Axis::forward(&conv.window, 1), samples, conv.channels);
        // A power of two is shared out evenly among the usual numbers of threads.
        let chunks = 1 << (PARTIAL_SUMS / dw.len()).clamp(1, MOST_CHUNKS.min(sweep.pieces())).ilog2();
        let sum_chunks = if depthwise::applies(conv) { depthwise::sum_chunks } else { sum_chunks };
        if chunks == 1 {
            return sum_chunks(cpu, conv, &sweep, x, dy, dw);
        }
        let mut parts = Scratch::new(chunks * dw.len());
        sum_chunks(cpu, conv, &sweep, x, dy, &mut parts);
        add_parts(cpu, &parts, dw);
    });
}

/// Fills each gradient-sized part of `parts` with the sum over an equal share of the pieces.
fn sum_chunks(cpu: &Cpu, conv: &Convolution, sweep: &Sweep, x: &[f32], dy: &[f32], parts: &mut [f32]) {
    let (depth, channels, filters) = (conv.depth(), conv.channels / conv.groups, conv.filters / conv.groups);
    let chunks = parts.len() / (depth * conv.filters);
    let column_block = even_part(filters, 64, Packing::new(cpu.unit, 0, 0).width);
    let row_block = even_part(depth, BLOCK / column_block, 24);
    let (row_blocks, column_blocks) = (depth.div_ceil(row_block), filters.div_ceil(column_block));

    let (windows, taps, rows) =
        (sweep.window_offsets(), sweep.tap_offsets(channels), Offsets::strided(depth, conv.filters));
    let (dy, parts) = (Matrix::new(dy, conv.filters), Disjoint::new(parts));
    cpu.tasks(chunks * row_blocks * column_blocks, |task| {
        let (chunk, block) = (task / (row_blocks * column_blocks), task % (row_blocks * column_blocks));
        let (row, column) = (block / column_blocks * row_block, block % column_blocks * column_block);
        let (block_rows, columns) = (row..depth.min(row + row_block), column_block.min(filters - column));
        let pieces = sweep.pieces_of_chunk(chunk, chunks);

        let mut staged = Scratch::new(sweep.staged_len());
        for index in pieces.clone() {
            let piece = sweep.piece(index);
            let (first, count) = (sweep.target_pixel(&piece), sweep.windows_in(&piece));
            let packing = Packing::new(cpu.unit, count, columns);
            let mut packed = Scratch::new(packing.len());
            sweep.stage(x, &piece, &mut staged);
            for group in 0..conv.groups {
                let column = group * filters + column;
                pack(cpu.unit, dy.block(first..first + count, column..column + columns), &mut packed, packing, 0);
                let product = Product {
                    a: &staged[group * channels..],
                    a_rows: taps.part(block_rows.clone()),
                    a_depth: windows.part(0..count),
                    b: &packed,
                    packing,
                    c: parts.skip(chunk * depth * conv.filters + column),
                    c_rows: rows.part(block_rows.clone()),
                    start: if index == pieces.start { Start::Zero } else { Start::Output },
                    relu: false,
                    soon: Soon::default(),
                };
                // SAFETY: no other task has this block of this chunk.
                unsafe { product.run(cpu.unit) };
            }
        }
    });
}
