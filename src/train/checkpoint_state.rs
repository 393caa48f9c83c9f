//! Saves a trainer's tensors into a checkpoint, and loads them from one. There they have PyTorch's layouts, and the
//! name of their parameter with their role after it, as in `0.weight:moment0`.

use super::checkpointer::Checkpointer;
use super::trainer::Trainer;
use crate::backend::error::{RunError, RunResult};
use crate::ir::model::Parameter;
use crate::ir::program::{StateRole, ValueId, layout};
use crate::record::{Progress, TensorReader};

const BEST: &str = ":best";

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

pub fn save(
    trainer: &mut Trainer,
    progress: &mut Progress,
    best: &[Vec<f32>],
    checkpointer: &mut Checkpointer,
) -> RunResult<()> {
    let (all, states) = tensors(trainer, progress.best.is_some());
    let shapes = all.iter().map(|own| (own.name.clone(), own.dims.clone())).collect();
    checkpointer.write_checkpoint(progress, shapes, |index| match states.get(index) {
        Some(&state) => trainer.export(state, &all[index]),
        None => Ok(layout::to_pytorch(&all[index], &best[index - states.len()])),
    })
}

/// Writes a checkpoint's state into the `trainer`, and returns the best weights so far, if it has any.
pub fn load(trainer: &mut Trainer, has_best: bool, read: &mut TensorReader) -> RunResult<Vec<Vec<f32>>> {
    let (mut best, (all, states)) = (Vec::new(), tensors(trainer, has_best));
    for (index, parameter @ Parameter { name, .. }) in all.iter().enumerate() {
        let values = read(name).map_err(RunError::Data)?;
        if values.len() != parameter.elements() {
            return Err(RunError::Data(format!("the checkpoint's {name} has another size")));
        }
        let values = layout::from_pytorch(parameter, &values);
        match states.get(index) {
            Some(&state) => trainer.write_state(state, values)?,
            None => best.push(values),
        }
    }
    Ok(best)
}
