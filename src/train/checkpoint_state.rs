//! Saves a trainer's tensors into a checkpoint, and loads them from one. There they have PyTorch's layouts, and the
//! name of their parameter with their role after it, as in `0.weight:moment0`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::checkpointer::Checkpointer;
use super::trainer::Trainer;
use crate::backend::error::{RunError, RunResult};
use crate::dist::nodes::NodeOrder;
use crate::ir::model::Parameter;
use crate::ir::program::{StateRole, ValueId, layout};
use crate::record::{Progress, TensorReader, TensorSource};
use crate::store::{has_checkpoint_parts, put_checkpoint_part};

const BEST: &str = ":best";
/// This follows the name of a sharded tensor's slice, which is flat and in the program's own layout.
const SLICE: &str = ":slice";

/// Describes the executor's tensors that are the trial's own, and then the best weights so far if there are any. The
/// values are those of the former.
fn tensors(trainer: &Trainer, has_best: bool) -> (Vec<Parameter>, Vec<ValueId>) {
    let (parameters, roles) = (&trainer.setup.graph.parameters, &trainer.workers.first.program().roles);
    let own = trainer.own_parameters();
    let states = Vec::from_iter(own.iter().copied().chain(parameters.len()..roles.len()).map(ValueId));
    let best = own.iter().filter(|_| has_best).map(|&parameter| StateRole::new(parameter, BEST));
    let all = states.iter().map(|state| roles[state.0].clone()).chain(best);
    (all.map(|role| role.describe(parameters)).collect(), states)
}

/// Describes the tensors that each worker has a slice of.
fn sharded(trainer: &Trainer) -> Vec<(ValueId, String)> {
    let ((all, states), roles) = (tensors(trainer, false), &trainer.workers.first.program().roles);
    let is_sharded = |state: &ValueId| trainer.setup.graph.parameters[roles[state.0].parameter].trainable;
    let all = states.into_iter().zip(all).filter(|_| trainer.setup.parallelism().shards().is_some());
    all.filter(|(state, _)| is_sharded(state)).map(|(state, parameter)| (state, parameter.name + SLICE)).collect()
}

/// Has each worker write its slices beside the checkpoint's `file`. Node 0 gets each one's checksum, if it has one.
pub fn save_parts(trainer: &mut Trainer, file: PathBuf) -> RunResult<Vec<Option<String>>> {
    trainer.nodes.order(&NodeOrder::SaveParts(file.clone().into()));
    let (sharded, parts) = (Arc::new(sharded(trainer)), trainer.setup.place.parts);
    let own = trainer.workers.all(move |worker| {
        let (number, mut was_read) = (worker.replica * parts + worker.part, Ok(()));
        let (shard, lengths) = worker.slices(sharded.iter().map(|&(state, _)| state));
        let kept =
            sharded.iter().zip(lengths).filter_map(|((state, name), len)| Some((*state, (name.clone(), vec![len?]))));
        let (states, shapes): (Vec<_>, _) = kept.unzip();
        let values = &mut |index: usize| {
            worker.read_state(states[index], <[f32]>::to_vec).map_err(|error| was_read = Err(error)).ok()?
        };
        let checksum = put_checkpoint_part(&file, number, shard, TensorSource { shapes, values }).ok();
        was_read.map(|()| (number, checksum))
    })?;
    let mut all = trainer.nodes.gather_items(own)?;
    all.sort();
    Ok(all.into_iter().map(|(_, checksum)| checksum).collect())
}

pub fn save(
    trainer: &mut Trainer,
    progress: &mut Progress,
    best: &[Vec<f32>],
    checkpointer: &mut Checkpointer,
) -> RunResult<()> {
    let (started, sharded, mut parts) = (Instant::now(), sharded(trainer), Vec::new());
    if let Some(file) = checkpointer.path(progress.step).filter(|_| !sharded.is_empty()) {
        // If a node does not share the store's disk, node 0 gathers the slices and writes whole tensors.
        let written: Option<Vec<_>> = save_parts(trainer, file.clone())?.into_iter().collect();
        parts = written.filter(|all| has_checkpoint_parts(&file, all.len())).unwrap_or_default();
    }
    let (all, states) = tensors(trainer, progress.best.is_some());
    let in_parts = HashSet::<_>::from_iter(sharded.iter().filter(|_| !parts.is_empty()).map(|(state, _)| state.0));
    let left = Vec::from_iter((0..all.len()).filter(|&at| states.get(at).is_none_or(|own| !in_parts.contains(&own.0))));
    let shapes = left.iter().map(|&index| (all[index].name.clone(), all[index].dims.clone())).collect();
    checkpointer.write_checkpoint(progress, (started, parts), shapes, |index| match states.get(left[index]) {
        Some(&state) => trainer.export(state, &all[left[index]]),
        None => Ok(layout::to_pytorch(&all[left[index]], &best[left[index] - states.len()])),
    })
}

/// Writes a checkpoint's state into the `trainer`, and returns the best weights so far, if it has any.
pub fn load(trainer: &mut Trainer, has_best: bool, read: &mut TensorReader) -> RunResult<Vec<Vec<f32>>> {
    let (mut best, (all, states)) = (Vec::new(), tensors(trainer, has_best));
    for (index, parameter @ Parameter { name, .. }) in all.iter().enumerate() {
        let values = match read(&format!("{name}{SLICE}")) {
            Ok(mut joined) if joined.len() >= parameter.elements() => {
                joined.truncate(parameter.elements());
                joined
            }
            _ => match read(name).map_err(RunError::Data)? {
                whole if whole.len() == parameter.elements() => layout::from_pytorch(parameter, &whole),
                _ => return Err(RunError::Data(format!("the checkpoint's {name} has another size"))),
            },
        };
        match states.get(index) {
            Some(&state) => trainer.write_state(state, values)?,
            None => best.push(values),
        }
    }
    Ok(best)
}
