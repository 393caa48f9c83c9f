//! Packing: the instructions that treat each token on its own, and attention, get the real tokens of a batch alone.
//!
//! A packed value has the rows of each sample's real tokens one after the other, at the start of its buffer. Where
//! another instruction needs it, it is unpacked with zeros as its padding. Nothing reads padding, so no result changes,
//! other than by the order in which a weight's gradient is summed.

use std::collections::HashMap;

use super::{CpuOp, Instruction, Op, PaddedRows, Program, ValueId, ValueSize};

/// Whether a tuned operation can take any number of rows, if its layer treats each token on its own.
pub fn takes_any_rows(op: &Op) -> bool {
    matches!(
        op,
        Op::Dense { .. }
            | Op::DenseInputGradient(_)
            | Op::DenseWeightGradient(_)
            | Op::Gather
            | Op::ScatterAdd
            | Op::LayerNorm { .. }
            | Op::LayerNormGradient { .. }
            | Op::Mask(_)
            | Op::BiasGradient
            | Op::Attend(_)
            | Op::AttendGradient(_)
            | Op::HeadLoss(_)
    )
}

/// The forms in which each value exists so far. `None` is the one with padding.
#[derive(Default)]
struct ValueForms {
    written: HashMap<usize, PaddedRows>,
    copies: HashMap<(usize, Option<PaddedRows>), ValueId>,
}

impl ValueForms {
    /// Returns a value in the `wanted` form, and adds the instructions that make it for this `reader`.
    fn get(
        &mut self,
        program: &mut Program,
        value: ValueId,
        wanted: Option<PaddedRows>,
        reader: &Instruction,
    ) -> ValueId {
        let own = self.written.get(&value.0).copied();
        if own == wanted {
            return value;
        } else if let Some(&copy) = self.copies.get(&(value.0, wanted)) {
            return copy;
        }
        let (op, from, rows) = match (wanted, own) {
            (Some(rows), _) => (CpuOp::PackRows { tokens: rows.tokens }, self.get(program, value, None, reader), rows),
            (None, Some(rows)) => (CpuOp::UnpackRows { tokens: rows.tokens }, value, rows),
            (None, None) => unreachable!("the two differ"),
        };
        let copy = program.add_like(value);
        let (reads, writes) = (vec![from, ValueId(rows.lengths)], vec![copy]);
        program.instructions.push(Instruction::new(Op::OnCpu(op), reads, writes, reader.layer, reader.pass));
        self.copies.insert((value.0, wanted), copy);
        copy
    }
}

/// Converts between the two forms wherever the `rows` of an instruction differ from those of its operands.
pub fn convert_operands(program: &mut Program) {
    let mut forms = ValueForms::default();
    for mut instruction in std::mem::take(&mut program.instructions) {
        let (rows, mut reads) = (instruction.rows, instruction.reads.clone());
        let has_rows = |program: &Program, value: ValueId| {
            matches!(program.values[value.0].size, ValueSize::PerSample(_))
                && rows.is_none_or(|own| own.lengths != value.0)
        };
        for value in &mut reads {
            if has_rows(program, *value) {
                *value = forms.get(program, *value, rows, &instruction);
            }
        }
        for value in instruction.writes.iter().filter(|&&value| has_rows(program, value)) {
            forms.written.extend(rows.map(|rows| (value.0, rows)));
        }
        instruction.replace_reads(reads);
        program.instructions.push(instruction);
    }
    let Some(last) = program.instructions.last().cloned() else { return };
    for at in 0..program.outputs.len() {
        // A pass of its own keeps this from waiting for an update.
        let (output, reader) =
            (program.outputs[at], Instruction { pass: crate::record::Pass::Backward, ..last.clone() });
        let unpacked = forms.get(program, output, None, &reader);
        program.outputs[at] = unpacked;
        for head in &mut program.heads {
            let values = head.output.iter_mut().chain([&mut head.scores]);
            values.filter(|value| **value == output).for_each(|value| *value = unpacked);
        }
    }
}

/// Makes each loop on packed values count rows where it has counted samples. It cannot be fused afterwards.
pub fn count_rows(program: &mut Program) {
    for instruction in &mut program.instructions {
        if let (Op::Loops(all), Some(rows)) = (&instruction.op, instruction.rows) {
            let mut loops = all.loops.clone();
            loops.iter_mut().for_each(|one| one.extents[0].factor /= rows.tokens);
            *instruction = instruction.with_loops(loops);
        }
    }
}
