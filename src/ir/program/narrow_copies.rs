//! Gives instructions narrower copies of what they read, where that saves traffic. No reader sees a difference.
//!
//! A matmul gets its f32 operands in bf16 if it reads them many times. A ReLU's gradient gets only signs.

use std::collections::HashMap;

use super::{ElementFormat, Epilogue, EpilogueEnd, Instruction, Op, Program, Storage, ValueId};
use crate::record::Pass;
use crate::spec::Activation;

/// An operand is copied if each of its elements is multiplied at least this often.
const LEAST_USES: usize = 256;
/// Weights of at most this many elements in all are rounded once, at the start of a step.
const MOST_ROUNDED_AT_ONCE: usize = 1 << 27;
/// Any other copy serves the instructions that read it within this many of each other.
const REACH: usize = 8;

/// For the two factors of a product: how often each element is multiplied, and the length of its rows.
fn factors(instruction: &Instruction, program: &Program) -> Option<[(usize, usize); 2]> {
    let len = program.values[instruction.reads.first()?.0].size.of(program.batch);
    Some(match instruction.op.without_epilogue().0 {
        Op::Dense { dense, .. } => [(dense.outputs, dense.inputs), (len / dense.inputs, dense.outputs)],
        Op::DenseInputGradient(dense) => [(dense.inputs, dense.outputs), (len / dense.outputs, dense.outputs)],
        Op::DenseWeightGradient(dense) => [(dense.outputs, dense.inputs), (dense.inputs, dense.outputs)],
        op @ (Op::Conv { conv, .. } | Op::ConvInputGradient(conv) | Op::ConvWeightGradient(conv)) => {
            let (channels, filters) = (conv.channels / conv.groups, conv.filters / conv.groups);
            let x = (filters * conv.window.taps() / conv.phases(), channels);
            let (weight, dy) = ((program.batch * conv.window.output_pixels(), filters), (conv.depth(), filters));
            match op {
                Op::Conv { .. } => [x, weight],
                Op::ConvInputGradient(_) => [dy, weight],
                _ => [x, dy],
            }
        }
        _ => return None,
    })
}

/// The positions of the operands that an instruction should read in another format.
fn wanted(instruction: &Instruction, program: &Program) -> Vec<(usize, ElementFormat)> {
    let mut all = Vec::new();
    for (position, (uses, width)) in factors(instruction, program).into_iter().flatten().enumerate() {
        let is_wide = program.values[instruction.reads[position].0].format == ElementFormat::F32;
        if is_wide && uses >= LEAST_USES && width.is_multiple_of(8) {
            all.push((position, ElementFormat::Bf16));
        }
    }
    let (epilogue, positions) = (instruction.op.without_epilogue().1, Vec::from_iter(0..instruction.reads.len()));
    if let (Some(EpilogueEnd::Gradient(Activation::Relu)), [_, Some(kept)]) =
        (epilogue.last, epilogue.take_reads(&mut &positions[..]))
    {
        all.push((kept, ElementFormat::Signs));
    }
    all
}

/// Makes an instruction write its first result a second time, in this `format`, if it can.
fn write_twice(
    writer: &mut Instruction,
    value: ValueId,
    format: ElementFormat,
    program: &mut Program,
) -> Option<ValueId> {
    let (op, epilogue) = writer.op.without_epilogue();
    let can = match (op, format) {
        (Op::LayerNormGradient { .. }, ElementFormat::Bf16) => true,
        (Op::FixedBatchNorm { .. }, ElementFormat::Signs) => {
            program.values[writer.reads[1].0].size.of(0).is_multiple_of(8)
        }
        _ => false,
    };
    if !can || epilogue.copies || writer.writes[0] != value {
        return None;
    }
    writer.op = Op::WithEpilogue(Box::new(op.clone()), Epilogue { copies: true, ..epilogue });
    Some(*writer.writes.push_mut(program.add_like_in(value, format)))
}

/// A copy that has been made, and the last instruction that it may serve.
struct KnownCopy {
    value: ValueId,
    until: usize,
}

pub fn add_narrow_copies(program: &mut Program) {
    let instructions = std::mem::take(&mut program.instructions);
    let mut copies = HashMap::<(usize, usize), KnownCopy>::new();

    // A weight is updated only after its last reader, so one copy can serve the whole step.
    let mut weights = indexmap::IndexSet::new();
    for instruction in &instructions {
        let operands = wanted(instruction, program).into_iter().map(|(position, _)| instruction.reads[position].0);
        weights.extend(operands.filter(|&value| matches!(program.values[value].storage, Storage::State(_))));
    }
    let elements = weights.iter().map(|&value| program.values[value].size.of(0)).fold(0, usize::saturating_add);
    let mut done: Vec<Instruction> = Vec::new();
    if !weights.is_empty() && elements <= MOST_ROUNDED_AT_ONCE {
        let reads = Vec::from_iter(weights.into_iter().map(ValueId));
        let writes = Vec::from_iter(reads.iter().map(|&weight| program.add_like_in(weight, ElementFormat::Bf16)));
        for (weight, &value) in reads.iter().zip(&writes) {
            copies.insert((weight.0, ElementFormat::Bf16.bits()), KnownCopy { value, until: usize::MAX });
        }
        done.push(Instruction::new(Op::Round, reads, writes, instructions[0].layer, Pass::Forward));
    }

    let mut writers = HashMap::<usize, usize>::new();
    for (at, mut instruction) in instructions.into_iter().enumerate() {
        for (position, format) in wanted(&instruction, program) {
            let original = instruction.reads[position];
            let key = (original.0, format.bits());
            if copies.get(&key).is_none_or(|known| known.until < at) {
                let writer = writers.get(&original.0).map(|&writer| &mut done[writer]);
                let value = match writer.and_then(|writer| write_twice(writer, original, format, program)) {
                    Some(value) => value,
                    None if format == ElementFormat::Signs => continue,
                    None => {
                        let (value, Instruction { layer, pass, .. }) =
                            (program.add_like_in(original, format), &instruction);
                        done.push(Instruction::new(Op::Round, vec![original], vec![value], *layer, *pass));
                        value
                    }
                };
                copies.insert(key, KnownCopy { value, until: at + REACH });
            }
            instruction.reads[position] = copies[&key].value;
        }
        writers.extend(instruction.writes.iter().map(|value| (value.0, done.len())));
        done.push(instruction);
    }
    program.instructions = done;
}
