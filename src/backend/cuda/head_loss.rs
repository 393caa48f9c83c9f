//! A last dense layer with its cross-entropy and both of their gradients, a chunk of rows at a time.

use super::driver::Arg::{self, Absent, Float, In, Int, Out};
use super::driver::{DeviceMatrix, DeviceSlice, Gemm, KernelFile};
use super::recorder::Recorder;
use crate::ir::program::HeadLoss;

impl Recorder {
    /// The operands are those of [`Op::HeadLoss`](crate::ir::program::Op).
    pub fn head_loss(&mut self, head: &HeadLoss, reads: &[DeviceSlice], writes: &[DeviceSlice]) {
        let (&[x, labels, weight, ref rest @ ..], &[scores, chunk, ref gradients @ ..]) = (reads, writes) else {
            unreachable!("an instruction has the operands that its operation lists")
        };
        let (bias, row_weights) = rest.split_at(head.has_bias.into());
        let (inputs, classes, total, queue) = (head.dense.inputs, head.dense.outputs, labels.len, &mut self.queue);
        let stored = |span| DeviceMatrix::new(span, if head.is_tied { inputs } else { classes });
        let weight = if head.is_tied { stored(weight).transpose() } else { stored(weight) };
        let height = total.div_ceil(total.div_ceil(chunk.len / classes));
        for first in (0..total).step_by(height) {
            let rows = height.min(total - first);
            let part = |span: DeviceSlice| DeviceMatrix::new(span.skip(first * inputs).first(rows * inputs), inputs);
            let logits = DeviceMatrix::new(chunk.first(rows * classes), classes);
            queue.gemm(Gemm { bias: bias.first().copied(), ..Gemm::of(part(x), weight, logits) });
            let weights = row_weights.first().map_or(Absent, |weights| In(weights.skip(first)));
            let (smoothing, share) = (Float(head.smoothing), Float(head.factor / total as f32));
            let args = vec![Out(chunk), In(labels.skip(first)), weights, Out(scores.skip(2 * first)), smoothing, share];
            queue.rows(KernelFile::Softmax, "cross_entropy_in_place", &classes.to_string(), args, [rows, classes]);

            if let [dx, ..] = *gradients {
                queue.gemm(Gemm::of(logits, weight.transpose(), part(dx)));
            }
            if let [_, d_weight, ..] = *gradients {
                let [left, right] = if head.is_tied { [logits, part(x)] } else { [part(x), logits] };
                let epilogue = if first == 0 { Arg::no_epilogue() } else { Arg::adding(d_weight) };
                queue.gemm(Gemm { epilogue, ..Gemm::of(left.transpose(), right, stored(d_weight)) });
            }
            if let [_, _, d_bias] = *gradients {
                let args = vec![In(chunk), Out(d_bias), Int(classes), Int((first == 0).into())];
                queue.columns(KernelFile::Layout, "add_rows", "", args, [1, rows, classes], 1);
            }
        }
    }
}
