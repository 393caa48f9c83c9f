//! On a CPU, keeps the activations that the backward pass needs in bf16. The kernels still read and write f32, so each is
//! narrowed as soon as it is made, and widened before its first use in the backward pass.

use super::{CpuOp, ElementFormat, Instruction, Op, Program, ProgramValue, Storage, ValueId, narrowing};
use crate::record::Pass;

/// A value of fewer elements than this in a whole step saves too little to be worth two instructions.
const LEAST_ELEMENTS: usize = 16 * 1024;

/// Narrows the values that CUDA would store as bf16. The model's `results` stay f32.
pub fn narrow(program: &mut Program, results: &[ValueId]) {
    let mut on_cuda = program.clone();
    narrowing::choose_formats(&mut on_cuda, results);
    let forward = program.instructions.iter().take_while(|one| one.pass == Pass::Forward).count();
    let mut is_saved = vec![false; program.values.len()];
    for value in program.instructions[forward..].iter().flat_map(|one| &one.reads) {
        let ProgramValue { size, format, .. } = on_cuda.values[value.0];
        is_saved[value.0] = format == ElementFormat::Bf16 && size.of(program.batch) >= LEAST_ELEMENTS;
    }

    // For each saved value, its narrow copy and then the wide one.
    let mut copies = vec![None::<ValueId>; program.values.len()];
    for (at, mut instruction) in std::mem::take(&mut program.instructions).into_iter().enumerate() {
        let (layer, pass) = (instruction.layer, instruction.pass);
        if at < forward {
            // On a CPU, the places of maxima are whole numbers in the bits of floats.
            let count = if let Op::MaxPool { .. } = instruction.op { 1 } else { instruction.writes.len() };
            let saved = Vec::from_iter(instruction.writes[..count].iter().copied().filter(|value| is_saved[value.0]));
            program.instructions.push(instruction);
            for value in saved {
                copies[value.0] = Some(convert(program, value, ElementFormat::Bf16, (layer, pass)));
            }
            continue;
        }
        for value in &mut instruction.reads {
            let Some(copy) = &mut copies[value.0] else { continue };
            if program.values[copy.0].format == ElementFormat::Bf16 {
                // A later reader may run in a step that skips the updates.
                *copy = convert(program, *copy, ElementFormat::F32, (layer, Pass::Backward));
            }
            *value = *copy;
        }
        program.instructions.push(instruction);
    }
}

/// Appends an instruction that copies a `value` into the other `format`, and returns the copy.
fn convert(
    program: &mut Program,
    value: ValueId,
    format: ElementFormat,
    (layer, pass): (Option<usize>, Pass),
) -> ValueId {
    let copy = ValueId(program.values.len());
    program.values.push(ProgramValue { storage: Storage::Slot(usize::MAX), format, ..program.values[value.0] });
    let op = if format == ElementFormat::Bf16 { CpuOp::Narrow } else { CpuOp::Widen };
    program.instructions.push(Instruction::new(Op::OnCpu(op), vec![value], vec![copy], layer, pass));
    copy
}
