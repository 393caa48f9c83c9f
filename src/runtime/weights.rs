//! A model's tensors on their way into and out of an executor.

use super::executor::{Executor, Frame};
use crate::graph::{Distribution, Graph};
use crate::program::{ValueId, layout};
use crate::random::Key;
use crate::record::Tensor;

/// Each element is drawn by the seed, the tensor's name and its index in PyTorch's order, so neither the device, nor
/// our layout, nor the other layers have a say.
pub fn initialize(executor: &mut Executor, frame: &mut Frame, graph: &Graph, seed: u64) {
    for (index, parameter) in graph.parameters.iter().enumerate() {
        let key = Key::new(seed, "weights").with_text(&parameter.name);
        executor.write(frame, ValueId(index), 0, |values| {
            layout::for_each_element(parameter, |their, our| {
                values[our] = match parameter.start {
                    Distribution::Constant(value) => value,
                    Distribution::Uniform { low, high } => low + (high - low) * key.uniform(their as u64),
                    Distribution::Normal { std } => std * key.normal(their as u64),
                    Distribution::Sinusoids { width } => sinusoid(their / width, their % width, width),
                };
            });
        });
    }
}

fn sinusoid(token: usize, feature: usize, width: usize) -> f32 {
    let angle = token as f64 / libm::pow(10_000.0, (feature / 2 * 2) as f64 / width as f64);
    (if feature.is_multiple_of(2) { libm::sin(angle) } else { libm::cos(angle) }) as f32
}

pub fn tensors(executor: &mut Executor, frame: &mut Frame, graph: &Graph) -> Vec<Tensor> {
    let tensor = |(index, parameter): (usize, &crate::graph::Parameter)| Tensor {
        name: parameter.name.clone(),
        dims: parameter.dims.clone(),
        trainable: parameter.trainable,
        values: executor.read(frame, ValueId(index), 0, |values| layout::to_pytorch(parameter, values)),
    };
    graph.parameters.iter().enumerate().map(tensor).collect()
}
