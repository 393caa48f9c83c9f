//! Runs a model's forward and backward pass on given numbers.

use crate::backend::Backend;
use crate::backend::step::Step;
use crate::ir::model::Graph;
use crate::ir::program::{Program, ValueId};
use crate::random::Key;
use crate::runtime::executor::{Executor, Frame};
use crate::spec::Shape;

/// What [`Program::probe`] gives gradients for: the input, as `None`, and the parameters.
pub fn differentiated(graph: &Graph) -> Vec<Option<usize>> {
    let is_trained = |index: &usize| {
        graph.parameters[*index].trainable
            && graph.nodes.iter().any(|node| !node.frozen && node.parameters.contains(index))
    };
    let input = (!matches!(graph.input(), Shape::Tokens { .. })).then_some(None);
    input.into_iter().chain((0..graph.parameters.len()).filter(is_trained).map(Some)).collect()
}

/// The numbers that a probe runs on, in the programs' own layouts.
pub struct Numbers {
    pub samples: usize,
    pub x: Vec<f32>,
    pub dy: Vec<f32>,
    pub parameters: Vec<Vec<f32>>,
}

impl Numbers {
    pub fn random(graph: &Graph, samples: usize) -> Self {
        let draw =
            |name: &str, len: usize| (0..len as u64).map(|index| Key::new(1, name).normal(index)).collect::<Vec<_>>();
        let parameter = |parameter: &crate::ir::model::Parameter| {
            let scale = 1.0 / ((parameter.elements() / parameter.dims[0]) as f32).sqrt();
            let values = draw(&parameter.name, parameter.elements()).into_iter();
            values.map(|value| if parameter.trainable { scale * value } else { 0.5 + value.abs() }).collect()
        };
        Self {
            samples,
            x: match graph.input() {
                Shape::Tokens { count, vocabulary } => {
                    (0..samples * count).map(|at| Key::new(1, "x").below(at as u64, vocabulary) as f32).collect()
                }
                shape => draw("x", samples * shape.elements()),
            },
            dy: draw("dy", samples * graph.output_shape(0).elements()),
            parameters: graph.parameters.iter().map(parameter).collect(),
        }
    }

    pub fn step(&self) -> Step {
        let keys = (0..self.samples as u64).map(|sample| Key::new(sample, "test")).collect();
        Step { samples: self.samples, keys, ..Step::default() }
    }

    pub fn load<'e>(&self, backend: &'e Backend, program: Program) -> (Executor<&'e Backend>, Frame) {
        let mut executor = Executor::new(backend, &program).unwrap();
        let mut frame = executor.frame(program).unwrap();
        let parameters = self.parameters.iter().enumerate().map(|(index, values)| (ValueId(index), values));
        for (value, values) in parameters.chain(frame.program.inputs.clone().into_iter().zip([&self.x, &self.dy])) {
            executor.write(&mut frame, value, self.samples, |to| to.copy_from_slice(values)).unwrap();
        }
        (executor, frame)
    }

    /// The outputs of [`Program::probe`], and the parameters afterwards. The batch is short of the program's by one.
    pub fn run(&self, backend: &Backend, graph: &Graph, training: bool) -> (Vec<Vec<f32>>, Vec<Vec<f32>>) {
        let program = Program::probe(graph, self.samples + 1, training, backend.fusion());
        let (mut executor, mut frame) = self.load(backend, program);
        let program = frame.program.clone();
        executor.run(&mut frame, &Step { is_training: training, ..self.step() }).unwrap();
        let mut read = |value| executor.read(&mut frame, value, self.samples, <[f32]>::to_vec).unwrap();
        (
            program.outputs.iter().copied().map(&mut read).collect(),
            (0..self.parameters.len()).map(ValueId).map(read).collect(),
        )
    }
}
