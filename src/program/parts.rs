//! Cuts a program into one for each part of the model, with a transfer wherever a value crosses.
//!
//! Each part keeps the order of the whole, and a sender never waits. So no two parts can wait for each other.

use super::{Division, Exchange, Home, Instruction, Op, Program, ValueId};
use crate::record::Pass;

/// `owners` has the layer of each parameter. Nothing has been fused yet, and no value has a slot.
pub fn split(whole: Program, division: &Division, owners: &[usize]) -> Vec<Program> {
    let Program { batch, values, instructions, state, roles, results, inputs, outputs, .. } = whole;
    let keeper = |index: usize| division.part_of(owners[roles[index].0]);
    let kept = |value: &ValueId| if let Home::State(index) = values[value.0].home { Some(keeper(index)) } else { None };
    // Where each value is written, and by which instruction there. An input is loaded by each part that reads it.
    let mut origins = Vec::from_iter((0..values.len()).map(|value| Some((kept(&ValueId(value))?, None))));
    let mut present = vec![vec![false; values.len()]; division.parts];
    let mut lists: Vec<Vec<Instruction>> = (0..division.parts).map(|_| Vec::new()).collect();
    // For each part: how many of its instructions come before each of its sends.
    let mut sends: Vec<Vec<(usize, Instruction)>> = (0..division.parts).map(|_| Vec::new()).collect();

    for instruction in instructions {
        let part = (instruction.writes.iter().find_map(kept))
            .or(instruction.layer.map(|layer| division.part_of(layer)))
            .or_else(|| Some(origins[instruction.reads.first()?.0]?.0))
            .unwrap_or(0);
        for &value in &instruction.reads {
            let is_new = !std::mem::replace(&mut present[part][value.0], true);
            let Some((from, at)) = origins[value.0].filter(|&(from, _)| is_new && from != part) else { continue };
            let transfer = |exchange, reads, writes, layer, pass| Instruction {
                op: Op::Exchange(exchange),
                reads,
                writes,
                layer,
                pass,
                flops: 0,
            };
            let writer = at.map(|at: usize| &lists[from][at]);
            let (layer, pass) = writer.map_or((instruction.layer, Pass::Forward), |writer| (writer.layer, writer.pass));
            let send = transfer(Exchange::Send { to: part }, vec![value], Vec::new(), layer, pass);
            sends[from].push((at.map_or(0, |at| at + 1), send));
            let Instruction { layer, pass, .. } = instruction;
            lists[part].push(transfer(Exchange::Receive { from }, Vec::new(), vec![value], layer, pass));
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
            value.home = match value.home {
                Home::State(index) if keeper(index) == part => Home::State(index),
                _ if is_present => Home::Slot(usize::MAX),
                _ => Home::Away,
            };
        }
        Program {
            batch,
            values,
            instructions,
            slots: Vec::new(),
            state: state.iter().enumerate().map(|(index, &len)| if keeper(index) == part { len } else { 0 }).collect(),
            roles: roles.clone(),
            results: results.clone(),
            inputs: inputs.clone(),
            outputs: outputs.clone(),
        }
    };
    lists.into_iter().enumerate().map(program).collect()
}
