//! Counts the bytes that a step on CUDA moves to and from the GPU's memory.
//!
//! Each kernel counts once for each operand that it reads or writes. What the caches save between kernels is not taken off,
//! and what they fail to save within one is not added.

use super::{Instruction, Op, Program, Storage, ValueId};

impl Program {
    fn bytes_of(&self, value: ValueId) -> f64 {
        self.values[value.0].words(self.batch) as f64 * 4.0
    }

    /// How much more an instruction moves than each of its operands once.
    fn further_traffic(&self, Instruction { op, reads, writes, .. }: &Instruction) -> f64 {
        let read = |position: usize| self.bytes_of(reads[position]);
        match op.without_epilogue().0 {
            Op::BatchNorm { .. } => read(0),
            Op::BatchNormGradient | Op::GroupNormGradient { .. } => read(0) + read(1),
            // A kernel that is shorter than its stride leaves whole pixels unread.
            Op::Conv { conv, .. } | Op::ConvWeightGradient(conv) => {
                let seen = conv.window.output_pixels() * conv.window.taps();
                read(0) * (seen as f64 / conv.window.input_pixels() as f64 - 1.0).min(0.0)
            }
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

#[cfg(test)]
mod tests {
    use crate::frontend::testing::TestWorld;
    use crate::ir::program::{Fusion, Parallelism, Program};

    #[test]
    fn a_step_in_bf16_moves_little() {
        let trials = TestWorld(&[("test.exp", include_str!("../../../benchmarks/large_gpu.exp"))]).trials(&[]);
        let gigabytes = |number: usize, fusion| {
            let (network, training) = (&trials[number].network, &trials[number].training);
            Program::training(network, training, 0, fusion, &Parallelism::none(training.batch))[0].traffic_bytes() / 1e9
        };
        let [resnet, gpt] = [0, 2].map(|number| gigabytes(number, Fusion::EpiloguesAndRounding));
        assert!(resnet <= 75.0 && gpt <= 55.0, "{resnet} and {gpt}");
        // ResNet-50's convolutions give 11.1 million numbers for an image, and each is written and read in both passes.
        assert!(resnet > 11.1e6 * 256.0 * 2.0 * 4.0 / 1e9 && gigabytes(0, Fusion::Epilogues) > 1.9 * resnet);
    }
}
