//! Partitioning for model parallelism: cuts a program into one for each part, with a transfer where a value crosses.
//!
//! Each part keeps the order of the whole, and a sender never waits. So no two parts can wait for each other.

use super::{Exchange, Instruction, Op, Parallelism, Program, Storage, ValueId};
use crate::record::Pass;

fn transfer(exchange: Exchange, reads: &[ValueId], writes: &[ValueId], at: (Option<usize>, Pass)) -> Instruction {
    Instruction::new(Op::Exchange(exchange), reads.to_vec(), writes.to_vec(), at.0, at.1)
}

/// `owners` has the layer of each parameter. Nothing has been fused yet, and no value has a slot.
pub fn split(mut whole: Program, parallelism: &Parallelism, owners: &[usize]) -> Vec<Program> {
    if parallelism.parts == 1 {
        return vec![whole];
    }
    let (instructions, values) = (std::mem::take(&mut whole.instructions), &whole.values);
    let owner = |index: usize| parallelism.part_of(owners[whole.roles[index].parameter]);
    let kept =
        |value: &ValueId| if let Storage::State(index) = values[value.0].storage { Some(owner(index)) } else { None };
    // These hold the part and the instruction that write each value. An input is loaded by each part that reads it.
    let mut origins = Vec::from_iter((0..values.len()).map(|value| Some((kept(&ValueId(value))?, None))));
    let mut present = vec![vec![false; values.len()]; parallelism.parts];
    // Each part computes the constants for itself.
    for part in &mut present {
        whole.constants().for_each(|value| part[value.0] = true);
    }
    let mut lists: Vec<Vec<Instruction>> = vec![Vec::new(); parallelism.parts];
    // Each part's sends are listed with the number of its instructions that come before them.
    let mut sends: Vec<Vec<(usize, Instruction)>> = vec![Vec::new(); parallelism.parts];

    for instruction in instructions {
        let part = (instruction.writes.iter().find_map(kept))
            .or(instruction.layer.map(|layer| parallelism.part_of(layer)))
            .or_else(|| Some(origins[instruction.reads.first()?.0]?.0))
            .unwrap_or(0);
        for &value in &instruction.reads {
            let is_new = !std::mem::replace(&mut present[part][value.0], true);
            let Some((from, at)) = origins[value.0].filter(|&(from, _)| is_new && from != part) else { continue };
            let writer = at.map(|at: usize| &lists[from][at]);
            let (layer, pass) = writer.map_or((instruction.layer, Pass::Forward), |writer| (writer.layer, writer.pass));
            let send = transfer(Exchange::Send { to: part, value: value.0 }, &[value], &[], (layer, pass));
            sends[from].push((at.map_or(0, |at| at + 1), send));
            let Instruction { layer, pass, .. } = instruction;
            lists[part].push(transfer(Exchange::Receive { from }, &[], &[value], (layer, pass)));
        }
        for value in &instruction.writes {
            (origins[value.0], present[part][value.0]) = (Some((part, Some(lists[part].len()))), true);
        }
        lists[part].push(instruction);
    }

    let program = |(part, list): (usize, Vec<Instruction>)| {
        let mut sends = std::mem::take(&mut sends[part]);
        sends.sort_by_key(|&(at, _)| at);
        let (mut sends, mut instructions) = (sends.into_iter().peekable(), Vec::new());
        for (at, instruction) in list.into_iter().enumerate() {
            instructions.extend(std::iter::from_fn(|| sends.next_if(|&(own, _)| own == at)).map(|(_, send)| send));
            instructions.push(instruction);
        }
        instructions.extend(sends.map(|(_, send)| send));
        let mut values = values.clone();
        for (value, &is_present) in values.iter_mut().zip(&present[part]) {
            value.storage = match value.storage {
                Storage::State(index) if owner(index) == part => Storage::State(index),
                _ if is_present => Storage::Slot(usize::MAX),
                _ => Storage::OtherPart,
            };
        }
        let state = whole.state.iter().enumerate().map(|(index, &len)| if owner(index) == part { len } else { 0 });
        let checks = whole.checks.iter().filter(|(flag, _)| present[part][flag.0]).cloned().collect();
        Program { values, instructions, state: state.collect(), checks, ..whole.clone() }
    };
    lists.into_iter().enumerate().map(program).collect()
}
