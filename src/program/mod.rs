//! One step as a list of instructions: gradients, fusion and buffers are all decided here, once.
//!
//! Every value is a flat run of floats, channels last, and is written by one instruction. A program runs on any number
//! of samples up to its `batch`.

mod backward;
mod compiler;
mod division;
mod forward;
mod fuse;
pub mod layout;
mod loss;
mod op;
mod parts;
mod slots;
mod update;

use std::ops::Range;

pub use division::{Division, Updates, stages};
pub use fuse::Fusion;
pub use op::{Criterion, Dense, Exchange, Last, Op, Tail};

use crate::graph::Graph;
use crate::record::Pass;
use crate::spec::{DeviceKind, Precision, Training};
use compiler::Compiler;
use update::Updater;

#[derive(Debug)]
pub struct Program {
    pub batch: usize,
    pub values: Vec<Value>,
    pub instructions: Vec<Instruction>,
    /// The length of each buffer. Values share one if they are never needed at the same time.
    pub slots: Vec<usize>,
    /// The length of each tensor that outlives a step: the graph's parameters, then what the updates keep for them.
    /// They are also the first values. One that another part keeps has the length 0.
    pub state: Vec<usize>,
    /// For each of those, its parameter and what follows that one's name in a checkpoint.
    pub roles: Vec<(usize, &'static str)>,
    /// For each parameter, the one of those that is the training's result.
    pub results: Vec<ValueId>,
    /// Filled before a step: the samples, then the labels or targets of each output.
    pub inputs: Vec<ValueId>,
    /// Readable after a step: the scores that each output's loss wrote, and then the outputs themselves. A training
    /// step leaves those out where the scores say all.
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
    /// Only other parts of the model have it.
    Away,
}

#[derive(Debug)]
pub struct Instruction {
    pub op: Op,
    pub reads: Vec<ValueId>,
    /// State among these is changed in place; the rest is overwritten.
    pub writes: Vec<ValueId>,
    /// The graph's layer that this belongs to; `None` for the loss, and for updates that wait for clipping.
    pub layer: Option<usize>,
    pub pass: Pass,
    /// For one sample, counted as in [`Graph::flops`].
    pub flops: u64,
}

impl Instruction {
    pub fn is_exchange(&self) -> bool {
        matches!(self.op, Op::Exchange(_))
    }
}

impl Program {
    /// For each part: forward, loss, backward and update, for the parameters that are trained after `done` updates.
    pub fn training(graph: &Graph, training: &Training, done: usize, fusion: Fusion, division: &Division) -> Vec<Self> {
        let mut compiler = Compiler::new(graph, true, division);
        let mut updater = Updater::new(&mut compiler, training);
        let losses = compiler.forward_and_losses(&training.objectives);
        let active = updater.active(done);
        compiler.backward(&losses.gradients, false, &active, &mut |compiler, parameter, gradient| {
            updater.receive(compiler, parameter, gradient)
        });
        updater.flush(&mut compiler);
        compiler.finish(&losses.targets, losses.readable, fusion)
    }

    /// They share the state of the training's programs, and their parameters are the weights that are its result.
    pub fn evaluation(graph: &Graph, training: &Training, fusion: Fusion, division: &Division) -> Vec<Self> {
        let mut compiler = Compiler::new(graph, false, division);
        Updater::new(&mut compiler, training);
        let losses = compiler.forward_and_losses(&training.objectives);
        let mut programs = compiler.finish(&losses.targets, losses.readable, fusion);
        for Program { values, results, state, .. } in &mut programs {
            for (parameter, result) in results.iter().enumerate().filter(|&(parameter, _)| state[parameter] > 0) {
                values[parameter] = values[result.0];
            }
        }
        programs
    }

    /// Only the forward pass, with the graph's outputs.
    pub fn inference(graph: &Graph, batch: usize, fusion: Fusion) -> Self {
        let division = &Division::none(batch);
        let mut compiler = Compiler::new(graph, false, division);
        let outputs = compiler.forward();
        compiler.finish(&[], outputs, fusion).remove(0)
    }

    /// What a parameter server does with the gradients that a worker has pushed.
    pub fn server(graph: &Graph, training: &Training, done: usize) -> Self {
        let division = &Division::none(1);
        let (mut compiler, mut worker) = (Compiler::new(graph, true, division), Compiler::new(graph, true, division));
        let mut updater = Updater::new(&mut compiler, training);
        let losses = worker.forward_and_losses(&training.objectives);
        compiler.pass = Pass::Update;
        // In the order of the backward pass, so that the norm for clipping is summed as on one device.
        worker.backward(&losses.gradients, false, &updater.active(done), &mut |_, parameter, _| {
            let gradient = compiler.like(ValueId(parameter));
            compiler.exchange_for(parameter, Exchange::Accept(parameter), &[], &[gradient]);
            updater.receive(&mut compiler, parameter, gradient);
        });
        updater.flush(&mut compiler);
        compiler.finish(&[], Vec::new(), Fusion::None).remove(0)
    }

    /// Takes the samples and a gradient for the output. Gives the output and, when `training`, the gradients of the
    /// samples, unless they are token ids, and of each trained parameter.
    #[cfg(test)]
    pub fn probe(graph: &Graph, batch: usize, training: bool, fusion: Fusion) -> Self {
        let division = &Division::none(batch);
        let mut compiler = Compiler::new(graph, training, division);
        let mut outputs = compiler.forward();
        let seed = compiler.like(outputs[0]);
        if training {
            let to_the_input = !matches!(graph.input(), crate::spec::Shape::Tokens { .. });
            let active: Vec<_> = graph.parameters.iter().map(|parameter| parameter.trainable).collect();
            let mut gradients = std::collections::BTreeMap::new();
            let mut keep = |_: &mut Compiler, parameter, gradient| _ = gradients.insert(parameter, gradient);
            outputs.extend(compiler.backward(&[seed], to_the_input, &active, &mut keep));
            outputs.extend(gradients.into_values());
        }
        compiler.finish(&[seed], outputs, fusion).remove(0)
    }

    /// The state that takes a parameter's first values: itself, and its average if it has one.
    pub fn starting_as(&self, parameter: usize) -> impl Iterator<Item = ValueId> + use<> {
        let average = Some(self.results[parameter]).filter(|result| result.0 != parameter);
        [ValueId(parameter)].into_iter().chain(average)
    }

    pub fn has(&self, value: ValueId) -> bool {
        self.values[value.0].home != Home::Away
    }

    /// Cuts `part` of the instructions into single exchanges, and what an engine can run in one go between them.
    pub fn stretches(&self, part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let runs = self.instructions[part.clone()].chunk_by(|a, b| !a.is_exchange() && !b.is_exchange());
        runs.scan(part.start, |end, run| Some(std::mem::replace(end, *end + run.len())..*end))
    }

    /// To other parts, in one step.
    pub fn sent_bytes(&self) -> u64 {
        let sends = self.instructions.iter().filter(|one| matches!(one.op, Op::Exchange(Exchange::Send { .. })));
        bytes(&Vec::from_iter(sends.map(|send| self.values[send.reads[0].0].size.of(self.batch))))
    }

    /// Of all instructions, for one sample.
    pub fn flops(&self) -> u64 {
        self.instructions.iter().map(|instruction| instruction.flops).fold(0, u64::saturating_add)
    }

    pub fn slot_bytes(&self) -> u64 {
        bytes(&self.slots)
    }

    /// What a kernel needs beside its operands, where that can be much.
    pub fn workspace_bytes(&self, kind: DeviceKind, precision: Precision) -> u64 {
        let of_one = |instruction: &Instruction| match (kind.is_gpu(), instruction.op.without_tail().0) {
            (true, Op::Attend(attention) | Op::AttendGradient(attention)) => {
                attention.scores().saturating_mul(self.batch)
            }
            (false, Op::Conv { conv, .. } | Op::ConvInputGradient(conv) | Op::ConvWeightGradient(conv)) => {
                // A packed copy of the weight, and in bf16 a rounded copy of each operand.
                let points = conv.winograd_points().filter(|_| conv.pays_for_winograd(self.batch));
                let packed = points.unwrap_or(conv.window.taps()) * (conv.channels / conv.groups) * conv.filters;
                let rounded = instruction.reads[..2].iter().filter(|_| precision == Precision::Bf16);
                rounded.map(|value| self.values[value.0].size.of(self.batch)).fold(packed, usize::saturating_add)
            }
            _ => 0,
        };
        bytes(&[self.instructions.iter().map(of_one).max().unwrap_or_default()])
    }

    pub fn state_bytes(&self) -> u64 {
        bytes(&self.state)
    }
}

fn bytes(lengths: &[usize]) -> u64 {
    lengths.iter().map(|&length| (length as u64).saturating_mul(size_of::<f32>() as u64)).fold(0, u64::saturating_add)
}
