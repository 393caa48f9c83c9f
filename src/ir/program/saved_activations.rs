//! On a CPU without tiles of bf16, keeps the activations that the backward pass needs in bf16. Each is narrowed as it is made, in an epilogue if
//! it can be. Batch-norm's gradient reads it so; for any other reader it is widened again.

use super::epilogue_fusion::supports_epilogue;
use super::{CpuOp, ElementFormat, Epilogue, Instruction, Op, Program, ProgramValue, ValueId, narrowing};
use crate::record::Pass;

/// A value of fewer elements than this in a whole step saves too little to be worth two instructions.
const LEAST_ELEMENTS: usize = 16 * 1024;

/// Narrows the values that CUDA would store as bf16. The model's `results` stay f32.
pub fn narrow(program: &mut Program, results: &[ValueId]) {
    let (on_cuda, forward) = (narrowing::with_formats(program, results), program.forward_len());
    let mut is_saved = vec![false; program.values.len()];
    for value in program.instructions[forward..].iter().flat_map(|one| &one.reads) {
        let ProgramValue { size, format, .. } = on_cuda[value.0];
        is_saved[value.0] = format == ElementFormat::Bf16 && size.of(program.batch) >= LEAST_ELEMENTS;
    }

    let (mut narrow, mut wide) = (vec![None; program.values.len()], vec![None; program.values.len()]);
    for (at, mut instruction) in std::mem::take(&mut program.instructions).into_iter().enumerate() {
        let layer = instruction.layer;
        if at < forward {
            // On a CPU, the places of maxima are whole numbers in the bits of floats.
            let count = if let Op::MaxPool { .. } = instruction.op { 1 } else { instruction.writes.len() };
            let mut conversions = Vec::new();
            for value in Vec::from(&instruction.writes[..count]).into_iter().filter(|value| is_saved[value.0]) {
                let copy = *narrow[value.0].insert(program.add_like_in(value, ElementFormat::Bf16));
                let (op, epilogue) = instruction.op.without_epilogue();
                if supports_epilogue(op) && value == instruction.writes[0] {
                    instruction.op = Op::WithEpilogue(Box::new(op.clone()), Epilogue { copies: true, ..epilogue });
                    instruction.writes.push(copy);
                } else {
                    let op = Op::OnCpu(CpuOp::Convert);
                    conversions.push(Instruction::new(op, vec![value], vec![copy], layer, Pass::Forward));
                }
            }
            program.instructions.push(instruction);
            program.instructions.extend(conversions);
            continue;
        }
        let is_of_batch_norm =
            matches!(instruction.op, Op::BatchNormGradient | Op::AffineGradient { .. } | Op::NormInputGradient { .. });
        for (position, value) in instruction.reads.iter_mut().enumerate() {
            let Some(copy) = narrow[value.0] else { continue };
            if is_of_batch_norm && position == 0 {
                *value = copy;
                continue;
            }
            *value = *wide[value.0].get_or_insert_with(|| {
                let widened = program.add_like_in(copy, ElementFormat::F32);
                // A later reader may run in a step that skips the updates.
                let op = Op::OnCpu(CpuOp::Convert);
                program.instructions.push(Instruction::new(op, vec![copy], vec![widened], layer, Pass::Backward));
                widened
            });
        }
        program.instructions.push(instruction);
    }
}
