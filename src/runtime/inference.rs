//! Inference: the forward pass of a trained model on one device.

use std::rc::Rc;

use super::executor::{Executor, Frame};
use crate::backend::Backend;
use crate::backend::error::RunResult;
use crate::backend::step::Step;
use crate::ir::model::Graph;
use crate::ir::program::{Fusion, Program, ValueId, layout};
use crate::random::Key;
use crate::record::StoredWeights;
use crate::spec::{Device, Machine, Precision};

/// A model that is loaded on its device, and gives its outputs for any samples.
pub struct Inference {
    frame: Frame,
    executor: Executor,
    /// The number of outputs, and of the samples so far, by which each sample's draws are keyed.
    outputs: usize,
    seen: usize,
}

impl Inference {
    /// `weights` has each parameter of the `graph`. It takes up to `batch` samples at once, and computes the `nodes`.
    pub fn new(
        machine: &Machine,
        device: &Device,
        precision: Precision,
        (graph, nodes): (&Graph, &[usize]),
        weights: &StoredWeights,
        batch: usize,
    ) -> RunResult<Self> {
        let program = Program::inference(graph, nodes, batch, Fusion::on(device, precision));
        let mut executor = Executor::new(Rc::new(Backend::new(machine, device, precision)?), &program)?;
        let mut frame = executor.frame(program)?;
        for (index, parameter) in graph.parameters.iter().enumerate() {
            let values = layout::from_pytorch(parameter, &weights.tensors[&parameter.name].1);
            executor.copy_in(&mut frame, ValueId(index), 0, &values)?;
        }
        Ok(Self { frame, executor, outputs: nodes.len(), seen: 0 })
    }

    /// For a graph that goes [token by token](Graph::token_by_token): the next samples are the tokens from `first` on.
    pub fn set_positions(&mut self, first: usize, count: usize) -> RunResult<()> {
        let positions = Vec::from_iter((first..first + count).map(|position| position as f32));
        let fed = self.frame.program.fed.first().map(|&(_, value)| value);
        fed.map_or(Ok(()), |value| self.executor.copy_in(&mut self.frame, value, count, &positions))
    }

    /// Returns each output for the `count` samples in `inputs`. All are channels last.
    pub fn run(&mut self, inputs: &[f32], count: usize) -> RunResult<Vec<Vec<f32>>> {
        let (program, Self { frame, executor, outputs, seen }) = (Rc::clone(&self.frame.program), self);
        executor.copy_in(frame, program.inputs[0], count, inputs)?;
        let keys = (*seen..*seen + count).map(|sample| Key::new(0, "prediction").with(sample as u64)).collect();
        *seen += count;
        executor.run(frame, &Step { samples: count, keys, ..Step::default() })?;
        executor.check_indices(frame)?;
        program.outputs[..*outputs].iter().map(|&output| executor.fetch(frame, output, count)?()).collect()
    }
}
