//! Sharding, as in PyTorch's FSDP: each replica keeps one slice of each weight and of all state that belongs to it.
//!
//! A weight is gathered just before it is read, and dropped afterwards. Its gradient is reduced into slices, so each
//! replica updates its own.

use std::collections::HashMap;

use super::{Exchange, Instruction, Op, Program, Storage, ValueId, ValueSize};
use crate::ir::model::Parameter;

/// A gathered weight serves the instructions that read it within this many of each other.
const REACH: usize = 8;

/// Cuts the state of the trainable `parameters` into so many `shards`. Nothing has a slot yet.
pub fn shard_state(program: &mut Program, parameters: &[Parameter], shards: usize) {
    let is_sharded = Vec::from_iter(program.roles.iter().map(|role| parameters[role.parameter].trainable));
    let is_a_slice = |program: &Program, value: ValueId| matches!(program.values[value.0].storage, Storage::State(index) if is_sharded[index]);
    // For each weight, its whole copy and the last instruction that has read that.
    let mut gathered = HashMap::<usize, (ValueId, usize)>::new();
    for (at, mut instruction) in std::mem::take(&mut program.instructions).into_iter().enumerate() {
        let Instruction { reads, layer, pass, op, .. } = &mut instruction;
        for value in reads.iter_mut().filter(|value| value.0 < parameters.len() && !matches!(op, Op::Average(_))) {
            if !is_a_slice(program, *value) {
                continue;
            }
            let known = gathered.get(&value.0).filter(|&&(_, last)| at - last <= REACH);
            let whole = known.map(|&(whole, _)| whole).unwrap_or_else(|| {
                let whole = program.add_like(*value);
                let gather = Op::Exchange(Exchange::GatherShards);
                program.instructions.push(Instruction::new(gather, vec![*value], vec![whole], *layer, *pass));
                whole
            });
            gathered.insert(value.0, (whole, at));
            *value = whole;
        }
        program.instructions.push(instruction);
    }
    for index in 0..program.state.len() {
        if is_a_slice(program, ValueId(index)) {
            program.whole_lengths.insert(index, program.state[index]);
            program.state[index] = program.state[index].div_ceil(shards);
            program.values[index].size = ValueSize::Fixed(program.state[index]);
        }
    }
}
