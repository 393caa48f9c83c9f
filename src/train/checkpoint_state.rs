//! Saves a trainer's tensors into a checkpoint, and loads them from one. There they have PyTorch's layouts, and the
//! name of their parameter with their role after it, as in `0.weight:moment0`.

use super::checkpointer::Checkpointer;
use super::trainer::Trainer;
use crate::backend::error::{RunError, RunResult};
use crate::ir::model::Parameter;
use crate::ir::program::{ValueId, layout};
use crate::record::{Progress, TensorReader};

const BEST: &str = ":best";

fn roles<'t>(trainer: &'t Trainer) -> &'t [(usize, &'static str)] {
    &trainer.workers.first.program().roles
}

/// Names the executor's tensors, and then the best weights so far if there are any.
fn tensors<'a>(trainer: &Trainer<'a>, has_best: bool) -> Vec<(String, &'a Parameter)> {
    let graph = trainer.setup.graph;
    let best = (0..graph.parameters.len()).filter(|_| has_best).map(|parameter| (parameter, BEST));
    let all = roles(trainer).iter().copied().chain(best).map(|(parameter, role)| (&graph.parameters[parameter], role));
    all.map(|(parameter, role)| (format!("{}{role}", parameter.name), parameter)).collect()
}

pub fn save(
    trainer: &mut Trainer,
    progress: &mut Progress,
    best: &[Vec<f32>],
    checkpointer: &mut Checkpointer,
) -> RunResult<()> {
    let (all, own) = (tensors(trainer, progress.best.is_some()), roles(trainer).len());
    let shapes = all.iter().map(|(name, parameter)| (name.clone(), parameter.dims.clone())).collect();
    checkpointer.write_checkpoint(progress, shapes, |index| match index.checked_sub(own) {
        Some(parameter) => Ok(layout::to_pytorch(all[index].1, &best[parameter])),
        None => trainer.export(ValueId(index), all[index].1),
    })
}

/// Writes a checkpoint's state into the `trainer`, and returns the best weights so far, if it has any.
pub fn load(trainer: &mut Trainer, has_best: bool, read: &mut TensorReader) -> RunResult<Vec<Vec<f32>>> {
    let (mut best, own) = (Vec::new(), roles(trainer).len());
    for (index, (name, parameter)) in tensors(trainer, has_best).into_iter().enumerate() {
        let values = read(&name).map_err(RunError::Data)?;
        if values.len() != parameter.elements() {
            return Err(RunError::Data(format!("the checkpoint's {name} has another size")));
        }
        let values = layout::from_pytorch(parameter, &values);
        if index < own { trainer.write_state(ValueId(index), values)? } else { best.push(values) }
    }
    Ok(best)
}
