//! Scaled dot-product attention. Each task takes one head of one sample.
//!
//! `qkv` is `[N, T, 3D]`, the output `[N, T, D]`, and the probabilities and the dropout mask `[N, heads, T, T]`.

use std::ops::Range;

use super::block::Block;
use super::tiled::attention::{self as tiled, HeadRows};
use super::{Cpu, Disjoint, Matrix, Scratch, math};
use crate::spec::Attention;

/// Returns a head's offset and row stride in a tensor that has `parts` times the width for each token.
fn place(attention: &Attention, task: usize, [part, parts]: [usize; 2]) -> (usize, usize) {
    let (sample, head, row) = (task / attention.heads, task % attention.heads, parts * attention.width);
    (sample * attention.tokens * row + part * attention.width + head * attention.head_width(), row)
}

fn head<'a>(attention: &Attention, tensor: &'a [f32], task: usize, part: [usize; 2]) -> Matrix<'a> {
    let (first, stride) = place(attention, task, part);
    Matrix::strided(&tensor[first..], attention.tokens, attention.head_width(), stride)
}

fn head_rows<'a>(attention: &Attention, result: Disjoint<'a>, task: usize, part: [usize; 2]) -> HeadRows<'a> {
    let (first, stride) = place(attention, task, part);
    HeadRows { values: result.skip(first), stride }
}

/// Cuts the tokens into bands. In causal attention, the scores to the right of a band's own square are left out.
fn bands(&Attention { tokens, causal, .. }: &Attention) -> impl Iterator<Item = Range<usize>> {
    let height = if causal { (tokens / 8).next_multiple_of(48).max(48) } else { tokens };
    (0..tokens).step_by(height).map(move |first| first..tokens.min(first + height))
}

/// Returns the probabilities after dropout, if there is any.
#[inline(always)]
fn dropped<'a>(probabilities: &'a [f32], mask: Option<&[f32]>, buffer: &'a mut [f32]) -> &'a [f32] {
    let Some(mask) = mask else { return probabilities };
    for ((kept, probability), mask) in buffer.iter_mut().zip(probabilities).zip(mask) {
        *kept = probability * mask;
    }
    buffer
}

/// Computes `scores = left · rightᵀ`, as far as the bands go.
fn scores(cpu: &Cpu, attention: &Attention, left: Matrix, right: Matrix, scores: &mut [f32]) {
    for band in bands(attention) {
        let (seen, to) = (right.rows_in(0..band.end).transpose(), &mut scores[band.start * attention.tokens..]);
        // SAFETY: `scores` is borrowed exclusively.
        unsafe { Block::new([left.rows_in(band), seen], Disjoint::new(to), attention.tokens).run(cpu.simd) };
    }
}

/// Writes a head's `square · right`, where `square` is zero beyond the bands, or the transpose of one that is.
///
/// # Safety
/// Nothing else may touch the head's rows of `result` meanwhile.
unsafe fn mix(cpu: &Cpu, attention: &Attention, [square, right]: [Matrix; 2], result: HeadRows) {
    let HeadRows { values, stride } = result;
    for band in bands(attention) {
        let others = if square.transposed { band.start..attention.tokens } else { 0..band.end };
        let to = values.skip(band.start * stride);
        // SAFETY: the contract is the same.
        unsafe { Block::new([square.block(band, others.clone()), right.rows_in(others)], to, stride).run(cpu.simd) };
    }
}

pub fn forward(
    cpu: &Cpu,
    attention: &Attention,
    qkv: &[f32],
    mask: Option<&[f32]>,
    [y, probabilities]: [&mut [f32]; 2],
) {
    let (tokens, square, y) = (attention.tokens, attention.tokens.pow(2), Disjoint::new(y));
    cpu.split(
        probabilities.len() / square,
        square * attention.head_width(),
        [probabilities],
        #[inline(always)]
        |tasks, [probabilities]| {
            let mut buffer = Scratch::new(mask.map_or(0, |_| square));
            for (task, probabilities) in tasks.zip(probabilities.chunks_exact_mut(square)) {
                let [queries, keys, values] = [0, 1, 2].map(|part| head(attention, qkv, task, [part, 3]));
                let (mask, y) = (mask.map(|mask| &mask[task * square..]), head_rows(attention, y, task, [0, 1]));
                if tiled::applies(cpu.simd, attention) {
                    // SAFETY: each task has a head of its own.
                    unsafe { tiled::forward(cpu.simd, attention, [queries, keys, values], mask, y) };
                    continue;
                }
                scores(cpu, attention, queries, keys, probabilities);
                for (token, row) in probabilities.chunks_exact_mut(tokens).enumerate() {
                    let (seen, future) = row.split_at_mut(if attention.causal { token + 1 } else { tokens });
                    cpu.simd.vectorize_with(
                        #[inline(always)]
                        |fused| math::softmax(fused, seen, attention.scale()),
                    );
                    future.fill(0.0);
                }
                let weights = Matrix::new(dropped(probabilities, mask, &mut buffer), tokens);
                // SAFETY: each task has a head of its own.
                unsafe { mix(cpu, attention, [weights, values], y) };
            }
        },
    );
}

pub fn gradient(
    cpu: &Cpu,
    attention: &Attention,
    [qkv, probabilities, dy]: [&[f32]; 3],
    mask: Option<&[f32]>,
    d_qkv: &mut [f32],
) {
    let (tokens, square, d_qkv) = (attention.tokens, attention.tokens.pow(2), Disjoint::new(d_qkv));
    cpu.split(
        probabilities.len() / square,
        square * attention.head_width(),
        [],
        #[inline(always)]
        |tasks, []| {
            let mut buffer = Scratch::new(square);
            for task in tasks {
                let [queries, keys, values] = [0, 1, 2].map(|part| head(attention, qkv, task, [part, 3]));
                let (dy, probabilities) =
                    (head(attention, dy, task, [0, 1]), &probabilities[task * square..][..square]);
                let mask = mask.map(|mask| &mask[task * square..]);
                let results = [0, 1, 2].map(|part| head_rows(attention, d_qkv, task, [part, 3]));
                if tiled::applies(cpu.simd, attention) {
                    let operands = [queries, keys, values, dy];
                    // SAFETY: each task has a head of its own.
                    unsafe { tiled::gradient(cpu.simd, attention, operands, mask, results) };
                    continue;
                }
                // SAFETY: as above.
                let write =
                    |part: usize, operands: [Matrix; 2]| unsafe { mix(cpu, attention, operands, results[part]) };

                write(2, [Matrix::new(dropped(probabilities, mask, &mut buffer), tokens).transpose(), dy]);
                scores(cpu, attention, dy, values, &mut buffer);
                for band in bands(attention) {
                    for row in band.clone().map(|token| token * tokens..token * tokens + band.end) {
                        let gradient = &mut buffer[row.clone()];
                        for (gradient, mask) in gradient.iter_mut().zip(mask.map_or(&[][..], |mask| &mask[row.clone()]))
                        {
                            *gradient *= mask;
                        }
                        math::softmax_gradient(&probabilities[row], gradient, attention.scale());
                    }
                }
                write(0, [Matrix::new(&buffer, tokens), keys]);
                write(1, [Matrix::new(&buffer, tokens).transpose(), queries]);
            }
        },
    );
}
