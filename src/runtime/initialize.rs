//! Weight initialisation.

use std::ops::Deref;
use std::rc::Rc;

use super::executor::{Executor, Frame};
use crate::backend::Backend;
use crate::backend::error::RunResult;
use crate::ir::model::{Graph, InitDistribution, Parameter};
use crate::ir::program::{Storage, ValueId, layout};
use crate::random::Key;

/// Each element is drawn by the seed, the tensor's name and its index in PyTorch's order, so neither the device, nor
/// our layout, nor the other layers have a say.
pub fn initial_values(parameter: &Parameter, seed: u64) -> impl Fn(usize) -> f32 {
    let key = Key::new(seed, "weights").with_text(&parameter.name);
    move |index| match parameter.start {
        InitDistribution::Constant(value) => value,
        InitDistribution::Uniform { low, high } => low + (high - low) * key.uniform(index as u64),
        InitDistribution::Normal { std } => std * key.normal(index as u64),
        InitDistribution::Sinusoids { width } => sinusoid(index / width, index % width, width),
    }
}

/// Starts all of the state, except the parameters that are `loaded` already.
pub fn initialize(
    executor: &mut Executor<impl Deref<Target = Backend> + Clone>,
    frame: &mut Frame,
    graph: &Graph,
    seed: u64,
    loaded: &[bool],
) -> RunResult<()> {
    for (index, parameter) in graph.parameters.iter().enumerate().filter(|&(index, _)| loaded.get(index) != Some(&true))
    {
        let value = initial_values(parameter, seed);
        let draw = |values: &mut [f32]| layout::for_each_element(parameter, |their, our| values[our] = value(their));
        for state in frame.program.starting_as(index) {
            if let Storage::State(_) = frame.program.values[state.0].storage {
                executor.write_state(frame, state, draw)?;
            }
        }
    }
    for (index, role) in Rc::clone(&frame.program).roles.iter().enumerate() {
        if role.start != 0.0 && frame.program.state[index] > 0 {
            executor.write(frame, ValueId(index), 0, |values| values.fill(role.start))?;
        }
    }
    Ok(())
}

fn sinusoid(token: usize, feature: usize, width: usize) -> f32 {
    let angle = token as f64 / libm::pow(10_000.0, (feature / 2 * 2) as f64 / width as f64);
    (if feature.is_multiple_of(2) { libm::sin(angle) } else { libm::cos(angle) }) as f32
}
