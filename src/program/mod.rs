//! One step as a list of instructions: gradients, fusion and buffers are all decided here, once.
//!
//! Every value is a flat run of floats, channels last, and is written by one instruction. A program runs on any number
//! of samples up to its `batch`.

mod backward;
mod compiler;
mod forward;
pub mod layout;
mod op;
mod slots;

pub use op::{Dense, Op};

use crate::graph::Graph;
use crate::record::Pass;
use crate::spec::{Loss, Optimizer};
use compiler::Compiler;

#[derive(Debug)]
pub struct Program {
    pub batch: usize,
    pub values: Vec<Value>,
    pub instructions: Vec<Instruction>,
    /// The length of each buffer. Values share one if they are never needed at the same time.
    pub slots: Vec<usize>,
    /// The length of each tensor that outlives a step: the graph's parameters, then the optimizer's moments.
    pub state: Vec<usize>,
    /// Filled before a step: the samples and their labels.
    pub inputs: Vec<ValueId>,
    /// Readable after a step. For training and evaluation that is one value, with each prediction's loss and whether
    /// it was right.
    pub outputs: Vec<ValueId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueId(pub usize);

#[derive(Clone, Copy, Debug)]
pub struct Value {
    pub size: Size,
    pub home: Home,
}

#[derive(Clone, Copy, Debug)]
pub enum Size {
    PerSample(usize),
    Fixed(usize),
}

impl Size {
    pub fn of(self, samples: usize) -> usize {
        match self {
            Size::PerSample(elements) => elements.saturating_mul(samples),
            Size::Fixed(elements) => elements,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Home {
    State(usize),
    Slot(usize),
}

#[derive(Debug)]
pub struct Instruction {
    pub op: Op,
    pub reads: Vec<ValueId>,
    /// State among these is changed in place; the rest is overwritten.
    pub writes: Vec<ValueId>,
    /// The graph's layer that this belongs to; `None` for the loss.
    pub layer: Option<usize>,
    pub pass: Pass,
    /// For one sample, counted as in [`Graph::flops`].
    pub flops: u64,
}

impl Program {
    /// Forward, loss, backward and update. Each parameter is updated as soon as nothing else needs it, so that all
    /// their gradients can share a few buffers.
    pub fn training(graph: &Graph, batch: usize, loss: Loss, optimizer: Optimizer) -> Self {
        let mut compiler = Compiler::new(graph, true);
        let logits = compiler.forward();
        let (labels, scores, gradient) = compiler.loss(loss, logits);
        compiler.backward(gradient, false, &mut |compiler, parameter, gradient| {
            compiler.update(optimizer, parameter, gradient)
        });
        compiler.finish(batch, &[labels], vec![scores])
    }

    pub fn evaluation(graph: &Graph, batch: usize, loss: Loss) -> Self {
        let mut compiler = Compiler::new(graph, false);
        let logits = compiler.forward();
        let (labels, scores, _) = compiler.loss(loss, logits);
        compiler.finish(batch, &[labels], vec![scores])
    }

    /// Takes the samples and a gradient for the output. Gives the output and, when `training`, the gradients of the
    /// samples, unless they are token ids, and of each trained parameter.
    #[cfg(test)]
    pub fn probe(graph: &Graph, batch: usize, training: bool) -> Self {
        let mut compiler = Compiler::new(graph, training);
        let output = compiler.forward();
        let seed = compiler.like(output);
        let mut gradients = std::collections::BTreeMap::new();
        let input_gradient = training.then(|| {
            compiler.backward(
                seed,
                !matches!(graph.input(), crate::spec::Shape::Tokens { .. }),
                &mut |_, parameter, gradient| _ = gradients.insert(parameter, gradient),
            )
        });
        compiler.finish(
            batch,
            &[seed],
            [output].into_iter().chain(input_gradient.flatten()).chain(gradients.into_values()).collect(),
        )
    }

    /// Of all instructions, for one sample.
    pub fn flops(&self) -> u64 {
        self.instructions.iter().map(|instruction| instruction.flops).fold(0, u64::saturating_add)
    }

    pub fn slot_bytes(&self) -> u64 {
        bytes(&self.slots)
    }

    pub fn state_bytes(&self) -> u64 {
        bytes(&self.state)
    }
}

fn bytes(lengths: &[usize]) -> u64 {
    lengths.iter().map(|&length| (length as u64).saturating_mul(size_of::<f32>() as u64)).fold(0, u64::saturating_add)
}
