//! Buffer assignment by liveness: values share a buffer if they are never needed at the same time.

use std::collections::BTreeMap;

use super::{CpuOp, Op, Program, Storage, ValueId};

/// The free slots by length. The most recently freed comes last, and is preferred because it may still be in the cache.
type Free = BTreeMap<usize, Vec<usize>>;

pub fn assign(program: &mut Program) {
    let given = Vec::from_iter(program.inputs.iter().copied().chain(program.constants()));
    let forward = program.forward_len();
    let Program { batch, values, instructions, slots, outputs, .. } = program;
    // Inputs are kept as well, so that a step can be repeated on the same batch.
    let mut last_use = vec![0; values.len()];
    for (index, instruction) in instructions.iter().enumerate() {
        instruction.reads.iter().chain(&instruction.writes).for_each(|value| last_use[value.0] = index);
    }
    instructions.iter().flat_map(|one| one.rows).for_each(|rows| last_use[rows.lengths] = usize::MAX);
    given.iter().chain(outputs.iter()).for_each(|value| last_use[value.0] = usize::MAX);

    // Narrowing frees wide buffers early, which saves nothing if what is kept for the backward pass moves into them.
    let narrows = instructions.iter().any(|one| matches!(one.op, Op::OnCpu(CpuOp::Convert)));

    let mut free = Free::new();
    let steps =
        instructions.iter().enumerate().map(|(index, instruction)| (&instruction.writes, Some((index, instruction))));
    for (writes, instruction) in [(&given, None)].into_iter().chain(steps) {
        for &ValueId(value) in writes {
            if let Storage::Slot(_) = values[value].storage {
                let is_saved = instruction.is_some_and(|(index, _)| index < forward && last_use[value] >= forward);
                let most_times = if narrows && is_saved { 1 } else { 8 };
                values[value].storage = Storage::Slot(take(slots, &mut free, values[value].words(*batch), most_times));
            }
        }
        let Some((index, instruction)) = instruction else { continue };
        for &ValueId(value) in instruction.reads.iter().chain(&instruction.writes) {
            if let (Storage::Slot(slot), true) = (values[value].storage, last_use[value] == index) {
                free.entry(slots[slot]).or_default().push(slot);
                last_use[value] = usize::MAX;
            }
        }
    }
}

/// Takes the free slot nearest in size, and grows it if need be. A value ties up no slot that is over `most_times` as large.
fn take(slots: &mut Vec<usize>, free: &mut Free, length: usize, most_times: usize) -> usize {
    let large_enough = free.range(length..).next().filter(|&(&own, _)| own / most_times <= length);
    let Some((&own, _)) = large_enough.or_else(|| free.range(..length).next_back()) else {
        slots.push(length);
        return slots.len() - 1;
    };
    let mut equal = free.remove(&own).unwrap_or_default();
    let slot = equal.pop().expect("a length is listed only while a slot has it");
    free.extend((!equal.is_empty()).then_some((own, equal)));
    slots[slot] = own.max(length);
    slot
}
