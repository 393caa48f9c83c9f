//! A last dense layer with its cross-entropy and both of their gradients, a chunk of rows at a time.
//!
//! The rows of logits are padded, so that matmuls move 16 bytes at a time whatever the number of classes. The weight, the
//! bias and the weight's gradient have padded copies to match.

use super::driver::Arg::{Absent, Float, In, Out};
use super::driver::{DeviceEpilogue, DeviceMatrix, DeviceSlice, Gemm, KernelFile, pack_len};
use super::recorder::Recorder;
use crate::ir::program::{ElementFormat, HeadLoss};

/// Rows of more logits than this are scored by few blocks at a time, so that they are still in the cache for the second pass.
const LONG_ROW: usize = 1 << 14;

/// The parameters as the matmuls see them.
#[derive(Clone, Copy)]
struct PaddedHead {
    weight: DeviceSlice,
    bias: Option<DeviceSlice>,
    d_weight: Option<DeviceSlice>,
}

impl Recorder {
    /// The operands are those of [`Op::HeadLoss`](crate::ir::program::Op).
    pub fn head_loss(&mut self, head: &HeadLoss, reads: &[DeviceSlice], writes: &[DeviceSlice]) {
        let (&[x, labels, weight, ref rest @ ..], &[scores, chunk, ref gradients @ ..]) = (reads, writes) else {
            unreachable!("an instruction has the operands that its operation lists")
        };
        let (bias, row_weights) = rest.split_at(head.has_bias.into());
        let (inputs, classes, pitch, total) = (head.dense.inputs, head.dense.outputs, head.pitch, labels.len);
        let [own_width, padded_width] = if head.is_tied { [inputs; 2] } else { [classes, pitch] };
        let own = PaddedHead { weight, bias: bias.first().copied(), d_weight: gradients.get(1).copied() };
        let padded = self.pad(head, own, chunk.format, [own_width, padded_width]);
        let stored = |span| DeviceMatrix::new(span, padded_width);
        let weight = if head.is_tied { stored(padded.weight).transpose() } else { stored(padded.weight) };

        let height = total.div_ceil(total.div_ceil(chunk.len / pitch));
        for first in (0..total).step_by(height) {
            let rows = height.min(total - first);
            let part = |span: DeviceSlice| DeviceMatrix::new(span.skip(first * inputs).first(rows * inputs), inputs);
            let logits = DeviceMatrix::new(chunk.first(rows * pitch), pitch);
            self.queue.gemm_in_temporary_scratch(Gemm { bias: padded.bias, ..Gemm::of(part(x), weight, logits) });

            let weights = row_weights.first().map_or(Absent, |weights| In(weights.skip(first)));
            let (smoothing, share) = (Float(head.smoothing), Float(head.factor / total as f32));
            let args =
                vec![Out(logits.span), In(labels.skip(first)), weights, Out(scores.skip(2 * first)), smoothing, share];
            let (template, most) =
                (format!("{}, {classes}, {pitch}", pack_len(pitch, [chunk])), self.queue.target.multiprocessors);
            let scoring =
                self.queue.rows(KernelFile::Softmax, "cross_entropy_in_place", &template, args, [rows, pitch]);
            if pitch > LONG_ROW {
                scoring.blocks = scoring.blocks.min(3 * most);
            }

            if let [dx, ..] = *gradients {
                self.queue.gemm_in_temporary_scratch(Gemm::of(logits, weight.transpose(), part(dx)));
            }
            if let Some(d_weight) = padded.d_weight {
                let [left, right] = if head.is_tied { [logits, part(x)] } else { [part(x), logits] };
                let epilogue = DeviceEpilogue { addend: (first > 0).then_some(d_weight), ..DeviceEpilogue::default() };
                self.queue.gemm_in_temporary_scratch(Gemm {
                    epilogue,
                    ..Gemm::of(left.transpose(), right, stored(d_weight))
                });
            }
            if let [_, _, d_bias] = *gradients {
                let before = (first > 0).then_some(d_bias);
                self.queue
                    .with_temporary_scratch(|queue| queue.sum_rows(logits.span, pitch, (d_bias, classes), before, 1.0));
            }
        }
        if let Some((padded, own)) = padded.d_weight.zip(own.d_weight).filter(|_| pitch > classes) {
            self.queue.resize((padded, padded_width), (own, own_width));
        }
    }

    /// Makes the copies that are needed, in scratch memory. The weight's is in the `format` of the logits.
    fn pad(&mut self, head: &HeadLoss, own: PaddedHead, format: ElementFormat, widths: [usize; 2]) -> PaddedHead {
        let (is_padded, len) = (head.pitch > head.dense.outputs, head.dense.inputs * head.pitch);
        let [of_weight, of_gradient] = head.copied_words(format, own.d_weight.is_some());
        if of_weight == 0 {
            return own;
        }
        let scratch = self.queue.scratch(of_weight + of_gradient + head.pitch);
        let (weight, rest) = (scratch.holding(len, format), scratch.skip(of_weight));
        self.queue.resize((own.weight, widths[0]), (weight, widths[1]));
        if !is_padded {
            return PaddedHead { weight, ..own };
        }
        let bias = own.bias.map(|bias| {
            self.queue.resize((bias, bias.len), (rest.skip(of_gradient), head.pitch));
            rest.skip(of_gradient)
        });
        PaddedHead { weight, bias, d_weight: own.d_weight.map(|_| rest.first(len)) }
    }
}
