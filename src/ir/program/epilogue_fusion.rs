//! Epilogue fusion (operator fusion): merges a matmul, convolution, norm or pooling gradient with the element-wise
//! instructions that follow it, so that its result need not go to memory and back. On the CPU this changes no bit.

use super::{Epilogue, EpilogueEnd, Instruction, Op, Program, ValueId};
use crate::spec::{Device, DeviceKind};

/// How much fusion a device's kernels support.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fusion {
    /// Nothing is fused.
    None,
    /// Residual additions, activations and their gradients become an [`Op::WithEpilogue`], and loops are merged.
    Epilogues,
    /// A dense weight's gradient and its optimizer update also become one [`Op::DenseUpdate`].
    EpiloguesAndUpdates,
}

impl Fusion {
    pub fn on(device: &Device) -> Self {
        match device.kind {
            _ if device.is_unfused => Fusion::None,
            DeviceKind::Auto | DeviceKind::Cpu => Fusion::EpiloguesAndUpdates,
            DeviceKind::Cuda => Fusion::Epilogues,
            DeviceKind::Wgpu | DeviceKind::Reference => Fusion::None,
        }
    }
}

fn supports_epilogue(op: &Op) -> bool {
    matches!(
        op,
        Op::Dense { .. }
            | Op::DenseInputGradient(_)
            | Op::Conv { .. }
            | Op::ConvInputGradient(_)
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
    let (instructions, values) = (std::mem::take(&mut program.instructions), program.values.len());
    let mut readers = vec![0; values];
    instructions.iter().flat_map(|one| &one.reads).chain(&program.outputs).for_each(|value| readers[value.0] += 1);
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
                    (first.op, first.writes, at) = (Op::DenseUpdate(dense, tuning), next.writes.clone(), producer);
                }
            } else if can_move && extend_epilogue(first, &next, is_only_reader) {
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

/// Appends `next` to the epilogue of `first` if it can, and returns whether it did.
fn extend_epilogue(first: &mut Instruction, next: &Instruction, is_only_reader: bool) -> bool {
    let (op, epilogue) = match &first.op {
        Op::WithEpilogue(op, epilogue) if epilogue.last.is_none() => (&**op, *epilogue),
        op if supports_epilogue(op) => (op, Epilogue::default()),
        _ => return false,
    };
    let result = first.writes[0];
    let epilogue = match (&next.op, &next.reads[..]) {
        (Op::Add, _) if is_only_reader && !epilogue.adds => Epilogue { adds: true, ..epilogue },
        (&Op::Activate(activation), _) => {
            Epilogue { last: Some(EpilogueEnd::Activate { activation, keeps_input: !is_only_reader }), ..epilogue }
        }
        (&Op::ActivationGradient(activation), &[_, dy]) if is_only_reader && dy == result => {
            Epilogue { last: Some(EpilogueEnd::Gradient(activation)), ..epilogue }
        }
        _ => return false,
    };
    first.op = Op::WithEpilogue(Box::new(op.clone()), epilogue);
    first.reads.extend(next.reads.iter().filter(|&&value| value != result));
    match is_only_reader {
        true => first.writes[0] = next.writes[0],
        false => first.writes.push(next.writes[0]),
    }
    true
}
