//! A last dense layer with its cross-entropy and both of their gradients, a chunk of rows at a time. The logits of a
//! large vocabulary are then never all in memory.

use super::dense::{add_product, multiply};
use super::reduce::accumulate;
use super::{Cpu, GemmEpilogue, Matrix, loss};
use crate::ir::program::HeadLoss;

/// What the kernel reads.
pub struct HeadOperands<'a> {
    pub x: &'a [f32],
    pub labels: &'a [f32],
    pub weight: &'a [f32],
    pub bias: Option<&'a [f32]>,
    /// The factor on the gradient of each row.
    pub row_weights: Option<&'a [f32]>,
}

/// `gradients` are as many of those of `x`, the weight and the bias as are wanted. `chunk` has room for some rows' logits.
pub fn run(
    cpu: &Cpu,
    (head, samples): (&HeadLoss, usize),
    HeadOperands { x, labels, weight, bias, row_weights }: HeadOperands,
    [scores, chunk]: [&mut [f32]; 2],
    gradients: &mut [&mut [f32]],
) {
    let (inputs, classes, total) = (head.dense.inputs, head.dense.outputs, labels.len());
    let weight = if head.is_tied { Matrix::new(weight, inputs).transpose() } else { Matrix::new(weight, classes) };
    let height = total.div_ceil(total.div_ceil(chunk.len() / classes));
    for first in (0..total).step_by(height) {
        let rows = first..total.min(first + height);
        let (x, logits) = (Matrix::new(x, inputs).rows_in(rows.clone()), &mut chunk[..rows.len() * classes]);
        multiply(cpu, x, weight, GemmEpilogue { bias, ..GemmEpilogue::default() }, logits);
        cpu.split(
            rows.len(),
            4 * classes,
            [&mut scores[2 * rows.start..2 * rows.end], logits],
            #[inline(always)]
            |own, [scores, logits]| {
                for ((row, scores), logits) in own.zip(scores.as_chunks_mut().0).zip(logits.chunks_exact_mut(classes)) {
                    let share = head.factor * row_weights.map_or(1.0, |weights| weights[first + row])
                        / (samples * head.tokens) as f32;
                    *scores =
                        loss::cross_entropy_in_place(cpu, head.smoothing, share, labels[first + row] as usize, logits);
                }
            },
        );
        let dy = Matrix::new(logits, classes);
        if let [dx, ..] = gradients {
            multiply(
                cpu,
                dy,
                weight.transpose(),
                GemmEpilogue::default(),
                &mut dx[rows.start * inputs..rows.end * inputs],
            );
        }
        if let [_, d_weight, ..] = gradients {
            let [left, right] = if head.is_tied { [dy.transpose(), x] } else { [x.transpose(), dy] };
            match first {
                0 => multiply(cpu, left, right, GemmEpilogue::default(), d_weight),
                _ => add_product(cpu, left, right, d_weight),
            }
        }
        if let [_, _, d_bias] = gradients {
            cpu.split(
                classes,
                rows.len(),
                [&mut **d_bias],
                #[inline(always)]
                |columns, [sums]| {
                    if first == 0 {
                        sums.fill(0.0);
                    }
                    dy.data.chunks_exact(classes).for_each(|row| accumulate(sums, &row[columns.clone()]));
                },
            );
        }
    }
}
