//! Gives each value a buffer, which it shares with values that are never needed at the same time.

use super::{Home, Program, ValueId};

pub fn assign(program: &mut Program) {
    let Program { batch, values, instructions, slots, inputs, outputs, .. } = program;
    // Inputs are kept as well, so that a step can be repeated on the same batch.
    let mut last_use = vec![0; values.len()];
    for (index, instruction) in instructions.iter().enumerate() {
        instruction.reads.iter().chain(&instruction.writes).for_each(|value| last_use[value.0] = index);
    }
    inputs.iter().chain(outputs.iter()).for_each(|value| last_use[value.0] = usize::MAX);

    // The most recently freed comes last, and is preferred because it may still be in the cache.
    let mut free: Vec<usize> = Vec::new();
    let steps =
        instructions.iter().enumerate().map(|(index, instruction)| (&instruction.writes, Some((index, instruction))));
    for (writes, instruction) in [(&*inputs, None)].into_iter().chain(steps) {
        for &ValueId(value) in writes {
            if let Home::Slot(_) = values[value].home {
                values[value].home = Home::Slot(take(slots, &mut free, values[value].size.of(*batch)));
            }
        }
        let Some((index, instruction)) = instruction else { continue };
        for &ValueId(value) in instruction.reads.iter().chain(&instruction.writes) {
            if let (Home::Slot(slot), true) = (values[value].home, last_use[value] == index) {
                free.push(slot);
                last_use[value] = usize::MAX;
            }
        }
    }
}

/// The free slot nearest in size, grown if need be. A small value does not tie up a much larger slot.
fn take(slots: &mut Vec<usize>, free: &mut Vec<usize>, length: usize) -> usize {
    let candidates = free.iter().enumerate().rev().filter(|&(_, &slot)| slots[slot] / 8 <= length);
    match candidates.min_by_key(|&(_, &slot)| (slots[slot] < length, slots[slot].abs_diff(length))) {
        Some((position, &slot)) => {
            free.remove(position);
            slots[slot] = slots[slot].max(length);
            slot
        }
        None => {
            slots.push(length);
            slots.len() - 1
        }
    }
}
