//! Lets loops on CUDA draw a dropout mask where they use it, so that it is neither written nor kept for the gradient.

use std::sync::Arc;

use super::loops::{DrawnMask, Loops};
use super::{Instruction, Op, Program, ValueId};

/// The loops' own names for their operands may be older than the instruction's, so only positions count here.
fn rearranged(
    instruction: &Instruction,
    all: &Loops,
    order: &[usize],
    reads: Vec<ValueId>,
    masks: Vec<DrawnMask>,
) -> Instruction {
    let operands = order.iter().map(|&position| all.operands[position]).collect();
    let op = Op::Loops(Arc::new(Loops { loops: all.loops.clone(), operands, masks }));
    Instruction { op, reads, ..instruction.clone() }
}

impl Instruction {
    /// Undoes [`draw_masks_in_place`] for these loops of its own.
    pub(super) fn with_masks_in_memory(&self, all: &Loops) -> Self {
        let (reads, listed) = (self.reads.len(), self.reads.len() + self.writes.len());
        let order = Vec::from_iter((0..reads).chain(listed..all.operands.len()).chain(reads..listed));
        rearranged(self, all, &order, [&self.reads, &all.operands[listed..]].concat(), Vec::new())
    }
}

pub fn draw_masks_in_place(program: &mut Program) {
    let mut drawn = vec![None; program.values.len()];
    for instruction in &program.instructions {
        if let (Op::Mask(dropout), &[mask]) = (&instruction.op, &instruction.writes[..]) {
            drawn[mask.0] = Some(DrawnMask { dropout: dropout.clone(), width: program.values[mask.0].size.of(1) });
        }
    }
    // A mask stays in memory if anything but loops reads it.
    let others = program.instructions.iter().filter(|one| !matches!(one.op, Op::Loops(_)));
    others.flat_map(|one| &one.reads).chain(&program.outputs).for_each(|value| drawn[value.0] = None);

    program.instructions.retain(|one| one.writes.iter().all(|value| drawn[value.0].is_none()));
    for instruction in &mut program.instructions {
        let Op::Loops(all) = &instruction.op else { continue };
        let (masks, kept): (Vec<_>, Vec<_>) =
            (0..instruction.reads.len()).partition(|&at| drawn[instruction.reads[at].0].is_some());
        if masks.is_empty() {
            continue;
        }
        let order = [&kept[..], &Vec::from_iter(instruction.reads.len()..all.operands.len()), &masks].concat();
        let masks = masks.into_iter().filter_map(|at| drawn[instruction.reads[at].0].clone()).collect();
        *instruction =
            rearranged(instruction, all, &order, kept.into_iter().map(|at| instruction.reads[at]).collect(), masks);
    }
}
