//! Chooses the values that a program for CUDA in bf16 stores as bf16. They are those that PyTorch's autocast has in bf16.
//!
//! A matmul, a convolution and attention give bf16. Batch-norm, pooling, activations and sums give bf16 if their operands
//! are, so a residual stream that starts in f32 stays so. Anything else gives f32, unless all its readers round it anyway.

use super::loops::{Loops, Scalar, ScalarFunction};
use super::{CpuOp, ElementFormat, Exchange, Instruction, Op, Program, ProgramValue, Storage, ValueId, ValueSize};
use crate::ir::scalar::{Binary, Reduction, Unary};

/// What an instruction makes of a value that it reads. The most demanding comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reading {
    /// It is a factor of a matmul, and is rounded to bf16 in any case.
    Rounded,
    AnyFormat,
    OnlyF32,
}

/// When an instruction's result is bf16 although a reader would take more.
enum Narrows {
    Always,
    /// It is if the operands at these positions are.
    Like(Vec<usize>),
    Never,
}

/// The gradient of a maximum looks for the element that is equal to it, which rounding would hide.
fn compares(all: &Loops) -> bool {
    let is_equality = |scalar: &Scalar| matches!(scalar, Scalar::Apply(ScalarFunction::Binary(Binary::Equal), _));
    all.loops.iter().any(|one| {
        one.scalars.iter().any(is_equality) || one.stores.iter().any(|store| store.reduction == Some(Reduction::Max))
    })
}

fn reading(instruction: &Instruction, position: usize) -> Reading {
    let (op, epilogue) = instruction.op.without_epilogue();
    let mut own = &instruction.reads[..];
    epilogue.take_reads(&mut own);
    match (op, position) {
        _ if position >= own.len() => Reading::AnyFormat,
        (_, 0 | 1) if op.is_product() => Reading::Rounded,
        (Op::OnCpu(CpuOp::DenseUpdate(..) | CpuOp::PooledWeightGradient(..)), 0 | 1)
        | (Op::Exchange(Exchange::SlicedUpdate(..)), _)
        | (Op::OnCpu(CpuOp::PooledInputGradient(..)), 0) => Reading::Rounded,
        (Op::MatMul(_), _) | (Op::Attend(_) | Op::HeadLoss(_), 0) | (Op::AttendGradient(_), 0 | 3) => Reading::Rounded,
        // Loops without a layer belong to the loss.
        (Op::Loops(all), _) if instruction.layer.is_some() && !compares(all) => Reading::AnyFormat,
        (Op::AttendGradient(_) | Op::ScatterAdd, 1)
        | (
            Op::MaxPoolGradient { .. }
            | Op::AffineGradient { .. }
            | Op::NormInputGradient { .. }
            | Op::BatchNormGradient
            | Op::LayerNormGradient { .. }
            | Op::GroupNormGradient { .. },
            0 | 1,
        )
        | (
            Op::Mask(_)
            | Op::BiasGradient
            | Op::MaxPool { .. }
            | Op::AveragePool { .. }
            | Op::AveragePoolGradient { .. }
            | Op::GlobalPool { .. }
            | Op::Moments
            | Op::BatchNorm { .. }
            | Op::FixedBatchNorm { .. }
            | Op::FixedBatchNormGradient { .. }
            | Op::LayerNorm { .. }
            | Op::GroupNorm { .. },
            0,
        ) => Reading::AnyFormat,
        _ => Reading::OnlyF32,
    }
}

/// Whether the loops only copy, add, multiply and activate.
fn are_plain_maps(all: &Loops) -> bool {
    let is_plain = |scalar: &Scalar| match scalar {
        Scalar::Load(_) | Scalar::Uniform(_) => true,
        Scalar::Apply(function, _) => matches!(
            function,
            ScalarFunction::Unary(Unary::Activate(_))
                | ScalarFunction::Binary(Binary::Add | Binary::Multiply | Binary::ActivationGradient(_))
        ),
    };
    all.loops.iter().all(|one| one.scalars.iter().all(is_plain) && one.stores.iter().all(|to| to.reduction.is_none()))
}

/// Returns `None` for a result that the instruction can only write as f32.
fn narrows(instruction: &Instruction, result: usize, is_a_mask: &[bool]) -> Option<Narrows> {
    let (op, epilogue) = instruction.op.without_epilogue();
    let is_beside = epilogue.writes_beside() && result == instruction.writes.len() - 1;
    Some(match (op, if is_beside { 0 } else { result }) {
        (Op::Loops(all), _) => {
            let value = instruction.writes[result];
            let is_loaded = all.loops.iter().flat_map(|one| one.loads()).any(|load| load.value == value);
            if is_loaded || all.reduction_of(instruction.reads.len() + result).is_some() {
                return None;
            }
            let operands =
                Vec::from_iter((0..instruction.reads.len()).filter(|&at| !is_a_mask[instruction.reads[at].0]));
            if are_plain_maps(all) && !operands.is_empty() { Narrows::Like(operands) } else { Narrows::Never }
        }
        (_, 0) if op.is_product() => Narrows::Always,
        (Op::Attend(_) | Op::AttendGradient(_), 0) | (Op::HeadLoss(_), 2) => Narrows::Always,
        // The number of a tap is exact in bf16 up to 256.
        (Op::MaxPool { window, .. }, 1) if window.taps() <= 256 => Narrows::Always,
        (
            Op::MaxPool { .. }
            | Op::MaxPoolGradient { .. }
            | Op::AveragePool { .. }
            | Op::AveragePoolGradient { .. }
            | Op::BatchNorm { .. }
            | Op::BatchNormGradient
            | Op::FixedBatchNorm { .. }
            | Op::FixedBatchNormGradient { .. }
            | Op::NormInputGradient { .. }
            | Op::LayerNormGradient { .. }
            | Op::GroupNormGradient { .. },
            0,
        ) => Narrows::Like(vec![0]),
        (Op::LayerNorm { .. } | Op::GroupNorm { .. } | Op::GlobalPool { .. } | Op::Gather, 0) => Narrows::Never,
        _ => return None,
    })
}

/// Returns the values with their formats. The model's `results` stay f32 for the loss, and so does all that is fed, read or exchanged.
pub fn with_formats(program: &Program, results: &[ValueId]) -> Vec<ProgramValue> {
    let (mut readings, mut is_a_mask) = (vec![None; program.values.len()], vec![false; program.values.len()]);
    for instruction in &program.instructions {
        for (position, value) in instruction.reads.iter().enumerate() {
            readings[value.0] = readings[value.0].max(Some(reading(instruction, position)));
        }
        if let Op::Mask(_) = instruction.op {
            is_a_mask[instruction.writes[0].0] = true;
        }
    }
    results.iter().chain(&program.outputs).for_each(|value| readings[value.0] = Some(Reading::OnlyF32));

    let mut values = program.values.clone();
    for instruction in &program.instructions {
        let [addend, _] = instruction.op.without_epilogue().1.take_reads(&mut &instruction.reads[..]);
        for (result, &ValueId(value)) in instruction.writes.iter().enumerate() {
            let is_narrow = |value: ValueId| values[value.0].format == ElementFormat::Bf16;
            let is_activation =
                matches!((values[value].size, values[value].storage), (ValueSize::PerSample(_), Storage::Slot(_)));
            let becomes_narrow = match (narrows(instruction, result, &is_a_mask), readings[value]) {
                (None, _) | (_, Some(Reading::OnlyF32)) => false,
                (_, Some(Reading::Rounded)) => true,
                (Some(Narrows::Always), _) => addend.is_none_or(is_narrow),
                (Some(Narrows::Like(operands)), _) => {
                    operands.iter().map(|&at| instruction.reads[at]).chain(addend).all(is_narrow)
                }
                (Some(Narrows::Never), _) => false,
            };
            if is_activation && becomes_narrow {
                values[value].format = ElementFormat::Bf16;
            }
        }
    }
    values
}
