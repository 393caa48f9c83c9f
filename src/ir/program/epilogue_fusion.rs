//! Epilogue fusion (operator fusion): merges a matmul, convolution, norm or pooling gradient with the maps
//! that follow it, so that its result need not go to memory and back. On the CPU this changes no bit.

use super::loops::{LoopNest, LoopStore, Scalar, ScalarFunction};
use super::{CpuOp, Epilogue, EpilogueEnd, Instruction, Op, Program, ProgramValue, Storage, ValueId};
use crate::ir::scalar::{Binary, Unary};
use crate::spec::{Device, DeviceKind, Precision};

/// How much fusion a device's kernels support.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fusion {
    /// Nothing is fused.
    None,
    /// Residual additions, activations and their gradients become an [`Op::WithEpilogue`], and loops are merged.
    Epilogues,
    /// Epilogues also round to bf16, so that values are stored so, and take the sums of batch-norm.
    EpiloguesAndRounding,
    /// Besides plain epilogues, a dense weight's gradient and its optimizer update become one [`CpuOp::DenseUpdate`].
    EpiloguesAndUpdates,
}

impl Fusion {
    pub fn on(device: &Device, precision: Precision) -> Self {
        match device.kind {
            _ if device.is_unfused || device.is_reference => Fusion::None,
            DeviceKind::Auto | DeviceKind::Cpu => Fusion::EpiloguesAndUpdates,
            DeviceKind::Cuda if precision == Precision::Bf16 => Fusion::EpiloguesAndRounding,
            DeviceKind::Cuda => Fusion::Epilogues,
            DeviceKind::Wgpu | DeviceKind::Reference => Fusion::None,
        }
    }

    /// What both kinds of kernels support.
    pub fn common(self, other: Self) -> Self {
        if self == other { self } else { self.min(other).min(Fusion::Epilogues) }
    }
}

pub fn supports_epilogue(op: &Op) -> bool {
    matches!(
        op,
        Op::Dense { .. }
            | Op::DenseInputGradient(_)
            | Op::Conv { .. }
            | Op::ConvInputGradient(_)
            | Op::OnCpu(CpuOp::PooledInputGradient(..))
            | Op::MaxPoolGradient { .. }
            | Op::AveragePoolGradient { .. }
            | Op::BatchNorm { .. }
            | Op::FixedBatchNorm { .. }
            | Op::LayerNormGradient { .. }
    )
}

/// Fuses all that it can. A fused instruction stands where the first of its parts stood.
pub fn fuse_epilogues(program: &mut Program, fusion: Fusion) {
    if fusion == Fusion::None {
        return;
    }
    let readers = program.reader_counts();
    let (instructions, values) = (std::mem::take(&mut program.instructions), program.values.len());
    let mut must_be_stored = vec![false; values];
    let others = instructions.iter().filter(|one| !matches!(one.op, Op::Loops(_))).flat_map(|one| &one.reads);
    others.chain(&program.outputs).for_each(|value| must_be_stored[value.0] = true);
    // These hold, for each value, the last instruction so far that writes it and the last that reads it.
    let (mut writer, mut reader) = (vec![None::<usize>; values], vec![None; values]);
    let mut fused: Vec<Instruction> = Vec::with_capacity(instructions.len());
    for next in instructions {
        // An instruction can only be fused into the one that writes the last of its operands.
        let latest = next.reads.iter().filter_map(|&value| Some((writer[value.0]?, value))).max_by_key(|&(at, _)| at);
        let mut at = fused.len();
        if let Some((producer, value)) = latest {
            let (first, is_only_reader) = (&mut fused[producer], readers[value.0] == 1);
            let is_ready = |other: &ValueId| writer[other.0] < Some(producer);
            let is_done_with = |state: &ValueId| reader[state.0] < Some(producer) && is_ready(state);
            let can_move = first.writes[0] == value && next.reads.iter().all(|read| *read == value || is_ready(read));
            if let (&Op::DenseWeightGradient(dense), &Op::Update(tuning)) = (&first.op, &next.op) {
                let fuses_updates = fusion == Fusion::EpiloguesAndUpdates;
                if can_move && fuses_updates && is_only_reader && next.writes.iter().all(is_done_with) {
                    (first.op, first.writes, at) =
                        (Op::OnCpu(CpuOp::DenseUpdate(dense, tuning)), next.writes.clone(), producer);
                }
            } else if let Some(map) = plain_map(&next, &program.values).filter(|_| can_move)
                // A second result is not worth its memory if the loops that read it can compute it for themselves.
                && (is_only_reader || must_be_stored[next.writes[0].0])
                && extend_epilogue(first, map, next.writes[0], is_only_reader)
            {
                at = producer;
            }
        }
        next.writes.iter().for_each(|value| writer[value.0] = Some(at));
        next.reads.iter().for_each(|value| reader[value.0] = reader[value.0].max(Some(at)));
        if at == fused.len() {
            fused.push(next);
        }
    }
    program.instructions = fused;
}

/// The function and the operands of an instruction that applies one function to whole values of the same layout.
fn plain_map(instruction: &Instruction, values: &[ProgramValue]) -> Option<(ScalarFunction, Vec<ValueId>)> {
    let Op::Loops(all) = &instruction.op else { return None };
    let [LoopNest { scalars, stores, .. }] = &all.loops[..] else { return None };
    let [LoopStore { scalar, to, reduction: None }] = &stores[..] else { return None };
    let (Scalar::Apply(function, operands), Storage::Slot(_)) = (&scalars[*scalar], values[to.value.0].storage) else {
        return None;
    };
    let whole = |&operand: &usize| match &scalars[operand] {
        Scalar::Load(from) if (from.offset, &from.strides) == (0, &to.strides) => {
            Some(from.value).filter(|from| values[from.0].size == values[to.value.0].size)
        }
        _ => None,
    };
    Some((*function, operands.iter().map(whole).collect::<Option<_>>()?))
}

/// Appends a map that writes `y` to the epilogue of `first` if it can, and returns whether it did.
fn extend_epilogue(
    first: &mut Instruction,
    (function, operands): (ScalarFunction, Vec<ValueId>),
    y: ValueId,
    is_only_reader: bool,
) -> bool {
    let (op, epilogue) = match &first.op {
        Op::WithEpilogue(op, epilogue) if epilogue.last.is_none() => (&**op, *epilogue),
        op if supports_epilogue(op) => (op, Epilogue::default()),
        _ => return false,
    };
    let result = first.writes[0];
    let epilogue = match (function, &operands[..]) {
        (ScalarFunction::Binary(Binary::Add), [a, b]) if is_only_reader && a != b && !epilogue.adds => {
            Epilogue { adds: true, ..epilogue }
        }
        (ScalarFunction::Unary(Unary::Activate(activation)), _) => {
            Epilogue { last: Some(EpilogueEnd::Activate { activation, keeps_input: !is_only_reader }), ..epilogue }
        }
        (ScalarFunction::Binary(Binary::ActivationGradient(activation)), &[kept, _])
            if is_only_reader && kept != result =>
        {
            Epilogue { last: Some(EpilogueEnd::Gradient(activation)), ..epilogue }
        }
        _ => return false,
    };
    first.op = Op::WithEpilogue(Box::new(op.clone()), epilogue);
    first.reads.extend(operands.into_iter().filter(|&value| value != result));
    match is_only_reader {
        true => first.writes[0] = y,
        false => first.writes.push(y),
    }
    true
}
