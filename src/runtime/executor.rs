//! The one executor: it walks a program's instructions and hands each, with its tensors, to the engine.

use std::rc::Rc;

use burn::backend::DispatchTensor;

use super::Step;
use super::engine::{Engine, Operand};
use crate::program::{Home, Instruction, Program, ValueId};
use crate::record::Pass;

/// A tensor is taken out of its place while it is written, so that the writer is its only owner.
type Tensors = Vec<Option<DispatchTensor>>;

const IN_USE: &str = "no instruction both reads and writes a buffer";

/// Holds what outlives a step: parameters, running statistics and the optimizer's moments.
pub struct Executor<'e> {
    engine: &'e Engine,
    state: Tensors,
}

/// A program with its buffers.
pub struct Frame {
    pub program: Rc<Program>,
    slots: Tensors,
}

impl<'e> Executor<'e> {
    /// With the state that `program` needs, all zero.
    pub fn new(engine: &'e Engine, program: &Program) -> Self {
        Self { engine, state: program.state.iter().map(|&len| Some(engine.zeros(len))).collect() }
    }

    pub fn frame(&self, program: Program) -> Frame {
        Frame {
            slots: program.slots.iter().map(|&len| Some(self.engine.zeros(len))).collect(),
            program: Rc::new(program),
        }
    }

    pub fn run(&mut self, frame: &mut Frame, step: &Step) {
        for instruction in &Rc::clone(&frame.program).instructions {
            self.execute(frame, instruction, step);
        }
    }

    /// Updates wait for the last piece of a batch.
    pub fn execute(&mut self, frame: &mut Frame, instruction: &Instruction, step: &Step) {
        if instruction.pass == Pass::Update && step.update.is_none() {
            return;
        }
        let reads = instruction.reads.iter().map(|&value| self.share(frame, value, step.samples)).collect();
        let writes = instruction.writes.iter().map(|&value| self.take(frame, value, step.samples)).collect();
        for (&value, written) in instruction.writes.iter().zip(self.engine.run(&instruction.op, step, reads, writes)) {
            *self.place(frame, value) = Some(written.tensor);
        }
    }

    pub fn write(&mut self, frame: &mut Frame, value: ValueId, samples: usize, fill: impl FnOnce(&mut [f32])) {
        let written = self.engine.write(self.take(frame, value, samples), fill);
        *self.place(frame, value) = Some(written);
    }

    pub fn read<T>(&mut self, frame: &mut Frame, value: ValueId, samples: usize, read: impl FnOnce(&[f32]) -> T) -> T {
        self.engine.read(self.share(frame, value, samples), read)
    }

    pub fn place<'a>(&'a mut self, frame: &'a mut Frame, value: ValueId) -> &'a mut Option<DispatchTensor> {
        match frame.program.values[value.0].home {
            Home::State(index) => &mut self.state[index],
            Home::Slot(index) => &mut frame.slots[index],
        }
    }

    fn share(&mut self, frame: &mut Frame, value: ValueId, samples: usize) -> Operand {
        Operand {
            len: frame.program.values[value.0].size.of(samples),
            tensor: self.place(frame, value).clone().expect(IN_USE),
        }
    }

    fn take(&mut self, frame: &mut Frame, value: ValueId, samples: usize) -> Operand {
        Operand {
            len: frame.program.values[value.0].size.of(samples),
            tensor: self.place(frame, value).take().expect(IN_USE),
        }
    }
}
