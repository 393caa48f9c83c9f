//! A trained model on one device, which gives its outputs for any samples.

use std::rc::Rc;

use super::Step;
use super::engine::Engine;
use super::executor::{Executor, Frame};
use crate::graph::Graph;
use crate::program::{Fusion, Program, ValueId, layout};
use crate::record::First;
use crate::spec::{Device, Machine, Precision};

/// Its calls raise a fault if the device fails.
pub struct Inference {
    frame: Frame,
    executor: Executor,
}

impl Inference {
    /// `weights` has each parameter of the `graph`. It takes up to `batch` samples at once.
    pub fn new(
        machine: &Machine,
        device: &Device,
        precision: Precision,
        graph: &Graph,
        weights: &First,
        batch: usize,
    ) -> Self {
        let program = Program::inference(graph, batch, Fusion::on(device));
        let mut executor = Executor::new(Rc::new(Engine::new(machine, device, precision)), &program);
        let mut frame = executor.frame(program);
        for (index, parameter) in graph.parameters.iter().enumerate() {
            let values = layout::from_pytorch(parameter, &weights.tensors[&parameter.name].1);
            executor.copy_in(&mut frame, ValueId(index), 0, &values);
        }
        Self { frame, executor }
    }

    /// Each output, for the `count` samples in `inputs`. All are channels last.
    pub fn run(&mut self, inputs: &[f32], count: usize) -> Vec<Vec<f32>> {
        let (program, Self { frame, executor }) = (Rc::clone(&self.frame.program), self);
        executor.copy_in(frame, program.inputs[0], count, inputs);
        executor.run_part(frame, 0..program.instructions.len(), &Step { samples: count, ..Step::default() });
        program.outputs.iter().map(|&output| executor.fetch(frame, output, count)()).collect()
    }
}
