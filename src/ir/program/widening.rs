//! Turns a program for CUDA into one that a CPU can run beside it: all is f32, and what only CUDA fuses is taken apart.

use std::ops::Range;

use super::loops::{Access, Extent, LoopNest, LoopStore, Multiple, Scalar};
use super::{ColumnSums, ElementFormat, Epilogue, Instruction, Op, Program, ProgramValue, Storage, ValueId, ValueSize};

impl Program {
    fn copy(&self, from: ValueId, to: ValueId, like: &Instruction) -> Instruction {
        let extent = match self.values[from.0].size {
            ValueSize::PerSample(factor) => Extent { factor, of: Multiple::Samples },
            ValueSize::Fixed(elements) => Extent::fixed(elements),
        };
        let whole = |value| Access { value, offset: 0, strides: vec![1] };
        let store = LoopStore { scalar: 0, to: whole(to), reduction: None };
        like.with_loops(vec![LoopNest {
            extents: vec![extent],
            scalars: vec![Scalar::Load(whole(from))],
            stores: vec![store],
        }])
    }

    fn give_a_slot(&mut self, value: ValueId) {
        self.values[value.0].storage = Storage::Slot(self.slots.len());
        self.slots.push(1);
    }

    fn taken_apart(&mut self, instruction: &Instruction) -> Vec<Instruction> {
        let (op, epilogue) = instruction.op.without_epilogue();
        if let Op::Round = op {
            let pairs = instruction.reads.iter().zip(&instruction.writes);
            return pairs.map(|(&from, &to)| self.copy(from, to, instruction)).collect();
        }
        if let Op::Loops(all) = op {
            let mut parts = Vec::new();
            for (mask, &value) in all.masks.iter().zip(&all.operands[all.operands.len() - all.masks.len()..]) {
                self.give_a_slot(value);
                parts.push(Instruction::new(
                    Op::Mask(mask.dropout.clone()),
                    Vec::new(),
                    vec![value],
                    instruction.layer,
                    instruction.pass,
                ));
            }
            parts.push(instruction.with_masks_in_memory(all));
            return parts;
        }
        if epilogue.sums.is_none() && epilogue.addend_norm.is_none() && !epilogue.copies {
            return vec![instruction.clone()];
        }
        let plain = Op::WithEpilogue(
            Box::new(op.clone()),
            Epilogue { addend_norm: None, sums: None, copies: false, ..epilogue },
        );
        let (mut first, result) = (Instruction { op: plain, ..instruction.clone() }, instruction.writes[0]);
        let copy = epilogue.copies.then(|| first.writes.pop()).flatten().map(|to| self.copy(result, to, instruction));
        let sums = epilogue.sums.map(|sums| {
            let mut reads = first.reads.split_off(first.reads.len() - sums.reads());
            let op = match sums {
                ColumnSums::Moments => Op::Moments,
                ColumnSums::AffineGradient { eps } => Op::AffineGradient { eps },
            };
            reads.insert(reads.len().min(1), result);
            Instruction::new(op, reads, first.writes.split_off(first.writes.len() - 2), first.layer, first.pass)
        });
        let addend = epilogue.addend_norm.map(|eps| {
            let reads = [vec![first.reads[5]], first.reads.split_off(first.reads.len() - 4)].concat();
            first.reads[5] = ValueId(self.values.len());
            self.values.push(self.values[reads[0].0]);
            self.give_a_slot(first.reads[5]);
            Instruction::new(
                Op::FixedBatchNorm { eps, relu: false },
                reads,
                vec![first.reads[5]],
                first.layer,
                first.pass,
            )
        });
        addend.into_iter().chain([first]).chain(sums).chain(copy).collect()
    }

    /// Returns the wide program, which has all the values of this one, and the instructions in it that stand for each of these.
    pub fn widened(&self) -> (Self, Vec<Range<usize>>) {
        let (mut wide, mut ranges) = (Self { instructions: Vec::new(), ..self.clone() }, Vec::new());
        for instruction in &self.instructions {
            let start = wide.instructions.len();
            let parts = wide.taken_apart(instruction);
            wide.instructions.extend(parts);
            ranges.push(start..wide.instructions.len());
        }
        wide.values.iter_mut().for_each(|value| value.format = ElementFormat::F32);
        for written in wide.instructions.iter().flat_map(|instruction| &instruction.writes) {
            if let ProgramValue { size, storage: Storage::Slot(slot), .. } = wide.values[written.0] {
                wide.slots[slot] = wide.slots[slot].max(size.of(self.batch));
            }
        }
        (wide, ranges)
    }
}
