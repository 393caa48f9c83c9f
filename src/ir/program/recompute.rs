//! Recomputation (activation checkpointing): the backward pass computes activations again, in place of keeping them.
//!
//! The forward pass is cut into segments where few values cross. Of the first segments only what crosses is kept. The
//! very same instructions then run a second time, so no bit changes.

use std::collections::HashMap;
use std::ops::Range;

use super::{Instruction, Op, Program, Storage, ValueId};
use crate::record::Pass;

/// The amount of recomputation is counted in this many equal shares of the activations.
pub const RECOMPUTE_LEVELS: usize = 8;
const MOST_SEGMENTS: usize = 64;

/// Where each value is used, by the numbers of the instructions.
struct ValueUses {
    /// The number of instructions of the forward pass.
    forward: usize,
    last_forward: Vec<usize>,
    first_backward: Vec<Option<usize>>,
    /// For a state tensor, the first instruction that changes it.
    first_write: Vec<Option<usize>>,
}

impl ValueUses {
    fn of(program @ Program { instructions, values, outputs, .. }: &Program) -> Self {
        let forward = program.forward_len();
        let (mut last_forward, mut first_backward) = (vec![0; values.len()], vec![None; values.len()]);
        let mut first_write = vec![None; values.len()];
        for (at, instruction) in instructions.iter().enumerate() {
            for value in &instruction.reads {
                match at < forward {
                    true => last_forward[value.0] = at,
                    false => _ = first_backward[value.0].get_or_insert(at),
                }
            }
            instruction.writes.iter().for_each(|value| _ = first_write[value.0].get_or_insert(at));
        }
        // These are needed all through the step.
        let lengths = instructions.iter().filter_map(|one| Some(one.rows?.lengths));
        lengths.chain(outputs.iter().map(|value| value.0)).for_each(|value| last_forward[value] = forward);
        Self { forward, last_forward, first_backward, first_write }
    }
}

/// Cuts the forward pass into segments that keep about equally much, and returns each with the share that it keeps.
fn segments(program: &Program, uses: &ValueUses) -> Vec<(Range<usize>, f64)> {
    // `kept[at]` is what the instructions before `at` save, and `crossing[at]` what those from `at` on read of theirs.
    let (mut kept, mut crossing) = (vec![0.0], vec![0.0; uses.forward + 1]);
    for (at, instruction) in program.instructions[..uses.forward].iter().enumerate() {
        let mut total = kept[at];
        for value in
            instruction.writes.iter().filter(|value| matches!(program.values[value.0].storage, Storage::Slot(_)))
        {
            let size = program.values[value.0].words(program.batch) as f64;
            total += uses.first_backward[value.0].map_or(0.0, |_| size);
            crossing[at + 1] += size;
            if let Some(end) = crossing.get_mut(uses.last_forward[value.0].max(at) + 1) {
                *end -= size;
            }
        }
        kept.push(total);
    }
    (1..crossing.len()).for_each(|at| crossing[at] += crossing[at - 1]);
    let total = kept[uses.forward];
    let cut_into = |count: usize| {
        let mut bounds = vec![0];
        for number in 1..count {
            let near = |share: f64| kept.partition_point(|&own| own < total * (number as f64 + share) / count as f64);
            let window = near(-0.5).max(bounds[bounds.len() - 1] + 1)..near(0.5).min(uses.forward);
            bounds.extend(window.min_by(|&a, &b| crossing[a].total_cmp(&crossing[b])));
        }
        bounds.push(uses.forward);
        bounds
    };
    // At the peak, memory holds what crosses each cut, and all of one segment.
    let peak = |bounds: &Vec<usize>| {
        let largest = bounds.windows(2).map(|pair| kept[pair[1]] - kept[pair[0]]).fold(0.0, f64::max);
        largest + bounds.iter().map(|&at| crossing[at]).sum::<f64>()
    };
    let best = (2..=MOST_SEGMENTS).map(cut_into).min_by(|a, b| peak(a).total_cmp(&peak(b))).unwrap_or_default();
    best.windows(2).map(|pair| (pair[0]..pair[1], (kept[pair[1]] - kept[pair[0]]) / total.max(1.0))).collect()
}

/// Recomputes as many segments as keep `level` shares of the activations. Nothing has a slot yet.
pub fn recompute(program: &mut Program, level: usize) {
    if level == 0 {
        return;
    }
    let uses = ValueUses::of(program);
    let (mut segments, mut share) = (segments(program, &uses), 0.0);
    // The backward pass begins with the last segment, so there is nothing to gain from it.
    segments.pop();
    let (mut again, mut renamed) = (HashMap::<usize, Vec<Instruction>>::new(), HashMap::new());
    for (segment, kept) in segments {
        if share * RECOMPUTE_LEVELS as f64 >= level as f64 {
            break;
        }
        share += kept;
        if let Some((at, instructions)) = repeat(program, &uses, segment, &mut renamed) {
            again.entry(at).or_default().extend(instructions);
        }
    }
    for (at, mut instruction) in std::mem::take(&mut program.instructions).into_iter().enumerate() {
        program.instructions.extend(again.remove(&at).unwrap_or_default());
        for value in instruction.reads.iter_mut().filter(|_| at >= uses.forward) {
            *value = renamed.get(&value.0).copied().unwrap_or(*value);
        }
        program.instructions.push(instruction);
    }
}

/// Returns the instructions that compute again what the backward pass needs of a `segment`, and the number of the
/// instruction that they must come before. Their results are new values, which go into `renamed`.
fn repeat(
    program: &mut Program,
    uses: &ValueUses,
    segment: Range<usize>,
    renamed: &mut HashMap<usize, ValueId>,
) -> Option<(usize, Vec<Instruction>)> {
    let is_state = |value: &ValueId| matches!(program.values[value.0].storage, Storage::State(_));
    let changes_early =
        |value: &ValueId| is_state(value) && uses.first_write[value.0].is_some_and(|at| at < uses.forward);
    let is_dropped = |value: &ValueId| uses.last_forward[value.0] < segment.end;
    let (mut needed, mut is_wanted, mut due) = (Vec::new(), vec![false; program.values.len()], usize::MAX);
    for instruction in program.instructions[segment.clone()].iter().rev() {
        let mut results = instruction.writes.iter().filter(|value| !is_state(value) && is_dropped(value));
        let is_needed = results.any(|value| is_wanted[value.0] || uses.first_backward[value.0].is_some());
        // Batch-norm moves its running statistics, and reads none of them.
        let is_batch_norm = matches!(instruction.op.without_epilogue().0, Op::BatchNorm { .. });
        let has_effects = instruction.is_exchange() || (instruction.writes.iter().any(is_state) && !is_batch_norm);
        if is_needed && !has_effects && !instruction.reads.iter().any(changes_early) {
            instruction.reads.iter().for_each(|value| is_wanted[value.0] = true);
            // It must also come before its weights are updated.
            let updates =
                instruction.reads.iter().filter(|value| is_state(value)).map(|value| uses.first_write[value.0]);
            let reads =
                instruction.writes.iter().filter(|value| is_dropped(value)).map(|value| uses.first_backward[value.0]);
            due = updates.chain(reads).flatten().fold(due, usize::min);
            needed.push((
                instruction.clone(),
                Vec::from_iter(instruction.writes.iter().map(|own| !is_state(own) && is_dropped(own))),
            ));
        }
    }
    let (mut repeated, mut own) = (Vec::new(), HashMap::new());
    for (mut instruction, are_dropped) in needed.into_iter().rev() {
        instruction.reads.iter_mut().for_each(|value| *value = own.get(&value.0).copied().unwrap_or(*value));
        for (value, is_dropped) in instruction.writes.iter_mut().zip(are_dropped) {
            let new = program.add_like(*value);
            own.extend(is_dropped.then_some((value.0, new)));
            *value = new;
        }
        program.recomputed_flops = program.recomputed_flops.saturating_add(instruction.flops);
        repeated.push(Instruction { pass: Pass::Backward, flops: 0, ..instruction });
    }
    renamed.extend(own);
    (!repeated.is_empty()).then_some((due, repeated))
}
