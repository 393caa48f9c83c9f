//! Estimates the scratch memory that kernels take besides a program's values.

use super::{CpuOp, ElementFormat, Exchange, Instruction, Op, Program, bytes};
use crate::spec::{Convolution, DeviceKind, Precision};

impl Program {
    /// The most scratch memory that one kernel needs, counting only the kernels that can need much.
    pub fn workspace_bytes(&self, kind: DeviceKind, precision: Precision) -> u64 {
        let words = self.instructions.iter().map(|instruction| self.workspace_words(instruction, kind, precision));
        bytes(&[words.max().unwrap_or_default()])
    }

    fn workspace_words(&self, instruction: &Instruction, kind: DeviceKind, precision: Precision) -> usize {
        let elements = |read: usize| self.values[instruction.reads[read].0].size.of(self.batch);
        // In bf16, a CPU makes a rounded copy of the operands that it does not stage.
        let rounded = || if precision == Precision::Bf16 { elements(0).saturating_add(elements(1)) } else { 0 };
        match (kind.is_gpu(), instruction.op.without_epilogue().0) {
            (_, Op::Attend(call) | Op::AttendGradient(call)) => {
                let copies = match kind {
                    DeviceKind::Auto | DeviceKind::Cpu => 0,
                    DeviceKind::Cuda if call.attention.suits_flash() => 0,
                    DeviceKind::Cuda => 2,
                    DeviceKind::Wgpu | DeviceKind::Reference => 4,
                };
                call.attention.scores().saturating_mul(copies * self.batch)
            }
            (false, op @ (Op::Conv { conv, .. } | Op::ConvInputGradient(conv) | Op::ConvWeightGradient(conv))) => {
                // Those of a convolution are in bf16, and it sums a result that is in bf16 in f32 first.
                let result = self.values[instruction.writes[0].0];
                let sums = if result.format == ElementFormat::Bf16 { result.size.of(self.batch) } else { 0 };
                let copies = if conv.window.taps() > 1 { sums.saturating_add(rounded() / 2) } else { 0 };
                let picked = if let Op::ConvWeightGradient(_) = op { picked_words(conv, self.batch) } else { 0 };
                rearranged_words(conv, self.batch).saturating_add(copies).max(picked)
            }
            (false, Op::OnCpu(CpuOp::PooledWeightGradient(..))) => rounded(),
            (true, Op::HeadLoss(head)) => {
                let format = self.values[instruction.writes[1].0].format;
                head.copied_words(format, instruction.writes.len() > 3).into_iter().fold(0, usize::saturating_add)
            }
            // A whole gradient is copied to be sent, and the slices of the others come in.
            (_, Op::Exchange(Exchange::ScatterGradient)) => self.values[instruction.reads[0].0].size.of(0) * 5 / 4,
            // The new values of its slice, which is at most half, wait for the others while it makes those of the next weight.
            (_, Op::Exchange(Exchange::SlicedUpdate(dense, _))) => {
                instruction.writes.len() * dense.inputs * dense.outputs
            }
            _ => 0,
        }
    }
}

/// A CPU makes a packed copy of the weight, and for Winograd's method it sorts a strided convolution's pixels by their phases.
fn rearranged_words(conv: &Convolution, samples: usize) -> usize {
    let points = conv.winograd_points().filter(|_| conv.pays_for_winograd(samples));
    let packed = points.unwrap_or(conv.window.taps()) * (conv.channels / conv.groups) * conv.filters;
    let sorted = points.filter(|_| conv.phases() > 1).map(|_| conv.unstrided());
    packed.saturating_add(sorted.map_or(0, |own| own.window.input_pixels().saturating_mul(own.channels * samples)))
}

/// For a weight's gradient that goes tap by tap, a CPU copies the pixels under those taps.
fn picked_words(conv: &Convolution, samples: usize) -> usize {
    let width = if conv.goes_tap_by_tap() && !conv.is_pointwise() { conv.joined_taps() * conv.channels } else { 0 };
    width.saturating_mul(conv.window.output_pixels()).saturating_mul(samples)
}
