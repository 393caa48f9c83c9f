//! Scaled dot-product attention, one head of one sample to a task.
//!
//! `qkv` is `[N, T, 3D]`, the output `[N, T, D]`, and the probabilities and the dropout mask `[N, heads, T, T]`.

use std::ops::Range;

use super::block::Block;
use super::cpu::Cpu;
use super::disjoint::Disjoint;
use super::math;

use super::pack::Matrix;
use super::scratch::Scratch;
use crate::spec::Attention;

/// A head's place in a tensor that has `parts` times the width for each token, and the distance between its rows.
fn place(attention: &Attention, task: usize, [part, parts]: [usize; 2]) -> (usize, usize) {
    let (sample, head, row) = (task / attention.heads, task % attention.heads, parts * attention.width);
    (sample * attention.tokens * row + part * attention.width + head * attention.head_width(), row)
}

fn head<'a>(attention: &Attention, tensor: &'a [f32], task: usize, part: [usize; 2]) -> Matrix<'a> {
    let (first, stride) = place(attention, task, part);
    Matrix::strided(&tensor[first..], attention.tokens, attention.head_width(), stride)
}

/// Runs of tokens. In causal attention, what lies above and to the right of a run's own square is zero and is left out.
fn bands(&Attention { tokens, causal, .. }: &Attention) -> impl Iterator<Item = Range<usize>> {
    let height = if causal { (tokens / 8).next_multiple_of(48).max(48) } else { tokens };
    (0..tokens).step_by(height).map(move |first| first..tokens.min(first + height))
}

/// The probabilities as the values see them: after dropout, if there is any.
#[inline(always)]
fn dropped<'a>(probabilities: &'a [f32], mask: Option<&[f32]>, buffer: &'a mut [f32]) -> &'a [f32] {
    let Some(mask) = mask else { return probabilities };
    for ((kept, probability), mask) in buffer.iter_mut().zip(probabilities).zip(mask) {
        *kept = probability * mask;
    }
    buffer
}

/// `scores = left · rightᵀ`, as far as the bands go.
fn scores(cpu: &Cpu, attention: &Attention, left: Matrix, right: Matrix, scores: &mut [f32]) {
    for band in bands(attention) {
        let (seen, to) = (right.rows_in(0..band.end).transpose(), &mut scores[band.start * attention.tokens..]);
        // SAFETY: `scores` is borrowed exclusively.
        unsafe { Block::new([left.rows_in(band), seen], Disjoint::new(to), attention.tokens).run(cpu.unit) };
    }
}

/// Writes a head's `square · right`, where `square` is zero beyond the bands, or the transpose of one that is.
///
/// # Safety
/// Nothing else may touch the head at `first` in `result` meanwhile.
unsafe fn mix(
    cpu: &Cpu,
    attention: &Attention,
    [square, right]: [Matrix; 2],
    result: Disjoint,
    (first, stride): (usize, usize),
) {
    for band in bands(attention) {
        let others = if square.transposed { band.start..attention.tokens } else { 0..band.end };
        let to = result.skip(first + band.start * stride);
        // SAFETY: the contract is the same.
        unsafe { Block::new([square.block(band, others.clone()), right.rows_in(others)], to, stride).run(cpu.unit) };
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
                scores(cpu, attention, queries, keys, probabilities);
                for (token, row) in probabilities.chunks_exact_mut(tokens).enumerate() {
                    let (seen, future) = row.split_at_mut(if attention.causal { token + 1 } else { tokens });
                    cpu.unit.vectorize_with(
                        #[inline(always)]
                        |fused| math::softmax(fused, seen, attention.scale()),
                    );
                    future.fill(0.0);
                }
                let weights =
                    Matrix::new(dropped(probabilities, mask.map(|mask| &mask[task * square..]), &mut buffer), tokens);
                // SAFETY: each task has a head of its own.
                unsafe { mix(cpu, attention, [weights, values], y, place(attention, task, [0, 1])) };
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
                // SAFETY: each task has a head of its own.
                let write = |part: usize, operands: [Matrix; 2]| unsafe {
                    mix(cpu, attention, operands, d_qkv, place(attention, task, [part, 3]))
                };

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
