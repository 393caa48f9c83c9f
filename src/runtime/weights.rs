//! A model's first weights.

use std::ops::Deref;

use super::engine::Engine;
use super::executor::{Executor, Frame};
use crate::graph::{Distribution, Graph};
use crate::program::{Home, layout};
use crate::random::Key;

/// Each element is drawn by the seed, the tensor's name and its index in PyTorch's order, so neither the device, nor
/// our layout, nor the other layers have a say.
pub fn initialize(
    executor: &mut Executor<impl Deref<Target = Engine> + Clone>,
    frame: &mut Frame,
    graph: &Graph,
    seed: u64,
) {
    for (index, parameter) in graph.parameters.iter().enumerate() {
        let key = Key::new(seed, "weights").with_text(&parameter.name);
        let draw = |values: &mut [f32]| {
            layout::for_each_element(parameter, |their, our| {
                values[our] = match parameter.start {
                    Distribution::Constant(value) => value,
                    Distribution::Uniform { low, high } => low + (high - low) * key.uniform(their as u64),
                    Distribution::Normal { std } => std * key.normal(their as u64),
                    Distribution::Sinusoids { width } => sinusoid(their / width, their % width, width),
                };
            });
        };
        for state in frame.program.starting_as(index) {
            if let Home::State(_) = frame.program.values[state.0].home {
                executor.write(frame, state, 0, draw);
            }
        }
    }
}

fn sinusoid(token: usize, feature: usize, width: usize) -> f32 {
    let angle = token as f64 / libm::pow(10_000.0, (feature / 2 * 2) as f64 / width as f64);
    (if feature.is_multiple_of(2) { libm::sin(angle) } else { libm::cos(angle) }) as f32
}
