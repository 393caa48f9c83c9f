//! Joins an instruction with the element-wise ones that follow from its result, so that the result need not go to memory
//! and back between them. On a processor this changes no bit.

use super::{Instruction, Last, Op, Tail, ValueId};
use crate::spec::{Device, DeviceKind};

/// What a device's kernels can do in one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fusion {
    None,
    /// [`Op::Then`]
    Tails,
    /// [`Op::DenseUpdate`] as well.
    Updates,
}

impl Fusion {
    pub fn on(device: &Device) -> Self {
        match device.kind {
            _ if device.is_unfused => Fusion::None,
            DeviceKind::Auto | DeviceKind::Cpu => Fusion::Updates,
            DeviceKind::Cuda => Fusion::Tails,
            DeviceKind::Wgpu | DeviceKind::Reference => Fusion::None,
        }
    }
}

fn takes_a_tail(op: &Op) -> bool {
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

/// `outputs` are read after the last instruction. The joined instruction stands where the first of its parts stood.
pub fn fuse(instructions: Vec<Instruction>, values: usize, outputs: &[ValueId], fusion: Fusion) -> Vec<Instruction> {
    if fusion == Fusion::None {
        return instructions;
    }
    let mut readers = vec![0; values];
    instructions.iter().flat_map(|one| &one.reads).chain(outputs).for_each(|value| readers[value.0] += 1);
    // For each value, the last instruction so far that writes it, and the last that reads it.
    let (mut writer, mut reader) = (vec![None::<usize>; values], vec![None; values]);
    let mut fused: Vec<Instruction> = Vec::with_capacity(instructions.len());
    for next in instructions {
        // Of what it reads, the value that is ready last.
        let latest = next.reads.iter().filter_map(|&value| Some((writer[value.0]?, value))).max_by_key(|&(at, _)| at);
        let joined = latest.filter(|&(at, value)| {
            let (first, is_only_reader) = (&mut fused[at], readers[value.0] == 1);
            let is_ready = |other: &ValueId| writer[other.0] < Some(at);
            let is_done_with = |state: &ValueId| reader[state.0] < Some(at) && is_ready(state);
            first.writes[0] == value
                && next.reads.iter().all(|other| *other == value || is_ready(other))
                && match (&first.op, &next.op) {
                    (&Op::DenseWeightGradient(dense), &Op::Update(tuning)) => {
                        let joins = fusion == Fusion::Updates && is_only_reader && next.writes.iter().all(is_done_with);
                        if joins {
                            (first.op, first.writes) = (Op::DenseUpdate(dense, tuning), next.writes.clone());
                        }
                        joins
                    }
                    _ => extend_tail(first, &next, is_only_reader),
                }
        });
        let at = joined.map_or(fused.len(), |(at, _)| at);
        next.writes.iter().for_each(|value| writer[value.0] = Some(at));
        next.reads.iter().for_each(|value| reader[value.0] = reader[value.0].max(Some(at)));
        fused.extend(joined.is_none().then_some(next));
    }
    fused
}

/// Returns whether `first` now does the work of `next` too.
fn extend_tail(first: &mut Instruction, next: &Instruction, is_only_reader: bool) -> bool {
    let (op, tail) = match &first.op {
        Op::Then(op, tail) if tail.last.is_none() => (&**op, *tail),
        op if takes_a_tail(op) => (op, Tail::default()),
        _ => return false,
    };
    let result = first.writes[0];
    let tail = match (&next.op, &next.reads[..]) {
        (Op::Add, _) if is_only_reader && !tail.adds => Tail { adds: true, ..tail },
        (&Op::Activate(activation), _) => {
            Tail { last: Some(Last::Activate { activation, keeps: !is_only_reader }), ..tail }
        }
        (&Op::ActivationGradient(activation), &[_, dy]) if is_only_reader && dy == result => {
            Tail { last: Some(Last::Gradient(activation)), ..tail }
        }
        _ => return false,
    };
    first.op = Op::Then(Box::new(op.clone()), tail);
    first.reads.extend(next.reads.iter().filter(|&&value| value != result));
    match is_only_reader {
        true => first.writes[0] = next.writes[0],
        false => first.writes.push(next.writes[0]),
    }
    true
}
