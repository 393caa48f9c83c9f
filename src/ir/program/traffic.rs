//! Counts the bytes that a step on CUDA moves to and from the GPU's memory.
//!
//! Each kernel counts once for each operand that it reads or writes. What the caches save between kernels is not taken off,
//! and what they fail to save within one is not added.

use super::{Instruction, Op, Program, Storage, ValueId};

impl Program {
    fn bytes_of(&self, value: ValueId) -> f64 {
        self.values[value.0].words(self.batch) as f64 * 4.0
    }

    /// What an instruction of several kernels moves besides each operand once.
    fn further_traffic(&self, Instruction { op, reads, writes, .. }: &Instruction) -> f64 {
        let read = |position: usize| self.bytes_of(reads[position]);
        match op.without_epilogue().0 {
            Op::BatchNorm { .. } => read(0),
            Op::BatchNormGradient | Op::GroupNormGradient { .. } => read(0) + read(1),
            Op::AttendGradient(_) => read(0) + read(3),
            Op::HeadLoss(head) => {
                let (chunk, rows) = (self.values[writes[1].0], head.tokens * self.batch);
                let (width, chunks) = (chunk.format.bits() as f64 / 8.0, rows.div_ceil(chunk.size.of(0) / head.pitch));
                // The logits are written, turned into their gradient, and read for each of the other gradients.
                let logits = (rows * head.pitch) as f64 * width * (1 + writes.len()) as f64 - self.bytes_of(writes[1]);
                // Each chunk reads a copy of the weight twice, and adds to a padded gradient.
                logits + read(0) + read(2) * (1 + 2 * chunks) as f64 * (1.0 + width / 4.0)
            }
            _ => 0.0,
        }
    }

    pub fn traffic_bytes(&self) -> f64 {
        let of_one = |instruction: &Instruction| {
            let is_state = |value: &&ValueId| matches!(self.values[value.0].storage, Storage::State(_));
            // A gather reads only as much of its table as it writes.
            let reads = if let Op::Gather = instruction.op { &instruction.writes } else { &instruction.reads };
            let operands = reads.iter().chain(&instruction.writes).chain(instruction.writes.iter().filter(is_state));
            operands.map(|&value| self.bytes_of(value)).sum::<f64>() + self.further_traffic(instruction)
        };
        self.instructions.iter().map(of_one).sum()
    }
}
