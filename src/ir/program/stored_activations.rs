//! On a CPU with tiles of bf16, stores activations and their gradients in bf16. It takes those of the values that
//! [CUDA stores so](super::narrowing) whose kernels all take bf16.

use super::{CpuOp, ElementFormat, Exchange, Instruction, Op, Program, ValueId, narrowing};
use crate::spec::Isa;

/// Whether an operation takes its activations in either format, in steps of so many `samples`.
fn takes_bf16(op: &Op, isa: Isa, samples: usize) -> bool {
    match op {
        Op::Conv { conv, .. } | Op::ConvWeightGradient(conv) => {
            conv.pays_for_tiles(isa, samples) || conv.pays_for_winograd(samples)
        }
        Op::ConvInputGradient(conv) => {
            conv.pays_for_tiles_to_input(isa, samples) || conv.winograd_gain_of_input_gradient(samples) > 1.0
        }
        Op::Attend(call) | Op::AttendGradient(call) => call.attention.pays_for_tiles(),
        Op::Dense { .. }
        | Op::DenseInputGradient(_)
        | Op::DenseWeightGradient(_)
        | Op::OnCpu(CpuOp::DenseUpdate(..))
        | Op::Exchange(Exchange::SlicedUpdate(..))
        | Op::AveragePool { .. }
        | Op::AveragePoolGradient { .. }
        | Op::BiasGradient
        | Op::BatchNorm { .. }
        | Op::BatchNormGradient
        | Op::FixedBatchNorm { .. }
        | Op::FixedBatchNormGradient { .. }
        | Op::Moments
        | Op::AffineGradient { .. }
        | Op::NormInputGradient { .. } => true,
        _ => false,
    }
}

/// The values that an instruction needs in f32. An epilogue takes its own in either format.
fn wide_operands(instruction: &Instruction, isa: Isa, samples: usize) -> Vec<ValueId> {
    let (op, epilogue) = instruction.op.without_epilogue();
    let mut reads = &instruction.reads[..];
    epilogue.take_reads(&mut reads);
    let writes = &instruction.writes[..instruction.writes.len() - usize::from(epilogue.writes_beside())];
    match op {
        _ if takes_bf16(op, isa, samples) => Vec::new(),
        Op::LayerNorm { .. } => reads.to_vec(),
        // The places of maxima are whole numbers in the bits of floats.
        Op::MaxPool { .. } => vec![writes[1]],
        Op::MaxPoolGradient { .. } => vec![reads[1]],
        _ => [reads, writes].concat(),
    }
}

/// The model's `results` stay f32.
pub fn narrow(program: &mut Program, results: &[ValueId], isa: Isa) {
    let mut values = narrowing::with_formats(program, results);
    for value in program.instructions.iter().flat_map(|one| wide_operands(one, isa, program.batch)) {
        values[value.0].format = ElementFormat::F32;
    }
    program.values = values;
}
