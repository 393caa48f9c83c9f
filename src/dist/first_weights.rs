//! Loads the weights of published models onto a device. Those that are frozen are in memory once for all trials.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use crate::backend::error::{RunError, RunResult};
use crate::backend::{Backend, Buffer, DispatchTensor};
use crate::ir::model::Graph;
use crate::ir::program::{Storage, ValueId, layout};
use crate::runtime::executor::{Executor, Frame};
use crate::spec::Digest;
use crate::transport::lock;
use crate::weights::published;

/// The tensors that some executor on a CPU has loaded, by the hash of their files and their name.
type LoadedTensors = HashMap<(Digest, String), Weak<DispatchTensor>>;

static SHARED: LazyLock<Mutex<LoadedTensors>> = LazyLock::new(Mutex::default);

/// Gives a `parameter` the values of its published model, and returns whether it has one. If nothing ever writes to it,
/// it `is_borrowed`.
pub fn load(
    executor: &mut Executor,
    frame: &mut Frame,
    (graph, parameter): (&Graph, usize),
    is_borrowed: bool,
) -> RunResult<bool> {
    let Some((model, name)) = graph.published_source(parameter).filter(|(model, _)| model.files.is_some()) else {
        return Ok(false);
    };
    let is_here = |state: &ValueId| matches!(frame.program.values[state.0].storage, Storage::State(_));
    let states = Vec::from_iter(frame.program.starting_as(parameter).filter(is_here));
    let is_shared = is_borrowed && states.len() == 1 && matches!(*executor.backend, Backend::Cpu(_));
    // Another trial waits for the lock, and then finds the tensor.
    let mut shared = model.digest.filter(|_| is_shared).map(|digest| (lock(&SHARED), (digest, name.to_string())));
    if let Some(tensor) = shared.as_ref().and_then(|(all, key)| all.get(key)?.upgrade()) {
        *executor.place(frame, states[0]) = Some(Buffer::Tensor(DispatchTensor::clone(&tensor)));
        executor.shared.push(tensor);
        return Ok(true);
    }
    for &state in &states {
        let values = published::read(graph, parameter).map_err(|error| RunError::Data(error.message.clone()))?;
        let (values, own) = (values.expect("its files are here"), &graph.parameters[parameter]);
        executor.write_state(frame, state, |to| layout::for_each_element(own, |their, our| to[our] = values[their]))?;
    }
    if let Some((mut all, key)) = shared.take() {
        let tensor = Arc::new(executor.share(frame, states[0], 0).tensor.tensor());
        all.insert(key, Arc::downgrade(&tensor));
        executor.shared.push(tensor);
    }
    Ok(true)
}
