//! The one executor: it walks a program's instructions and hands each, with its tensors, to the engine. On CUDA that
//! walk is recorded the first time, and replayed from then on.

use std::ops::Range;
use std::rc::Rc;

use super::Step;
#[cfg(feature = "cuda")]
use super::cuda::{Cuda, Recorder, Recording};
use super::engine::{Buffer, Engine, Fetched, Operand};
use crate::data::Piece;
use crate::program::{Home, Instruction, Program, ValueId};
use crate::record::Pass;

/// A tensor is taken out of its place while it is written, so that the writer is its only owner.
type Tensors = Vec<Option<Buffer>>;

const IN_USE: &str = "no instruction both reads and writes a buffer";

/// Holds what outlives a step: parameters, running statistics and the optimizer's moments.
pub struct Executor<'e> {
    engine: &'e Engine,
    state: Tensors,
}

/// A program with its buffers. Only the executor that made it may run it.
pub struct Frame {
    pub program: Rc<Program>,
    slots: Tensors,
    /// By the instructions, the number of samples, and whether there are updates.
    #[cfg(feature = "cuda")]
    recordings: std::collections::HashMap<(Range<usize>, usize, bool), Recording>,
}

/// Updates wait for the last piece of a batch.
fn due<'p>(program: &'p Program, part: Range<usize>, step: &Step) -> impl Iterator<Item = &'p Instruction> {
    program.instructions[part].iter().filter(|instruction| instruction.pass != Pass::Update || step.update.is_some())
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
            #[cfg(feature = "cuda")]
            recordings: Default::default(),
        }
    }

    /// The old buffers go before the new ones come.
    pub fn replace(&self, frame: &mut Frame, program: Program) {
        frame.slots.clear();
        #[cfg(feature = "cuda")]
        if let Engine::Cuda(cuda) = self.engine {
            cuda.make_room();
        }
        *frame = self.frame(program);
    }

    pub fn run(&mut self, frame: &mut Frame, step: &Step) {
        self.run_part(frame, 0..frame.program.instructions.len(), step);
    }

    pub fn run_part(&mut self, frame: &mut Frame, part: Range<usize>, step: &Step) {
        #[cfg(feature = "cuda")]
        if let Engine::Cuda(cuda) = self.engine {
            return cuda.replay(self.recording(cuda, frame, part, step), step);
        }
        for instruction in due(&Rc::clone(&frame.program), part, step) {
            let reads = instruction.reads.iter().map(|&value| self.share(frame, value, step.samples)).collect();
            let writes = instruction.writes.iter().map(|&value| self.take(frame, value, step.samples)).collect();
            for (&value, written) in
                instruction.writes.iter().zip(self.engine.run(&instruction.op, step, [reads, writes]))
            {
                *self.place(frame, value) = Some(written);
            }
        }
    }

    /// Does now what would make the first such step slow.
    #[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
    pub fn prepare(&mut self, frame: &mut Frame, step: &Step) {
        #[cfg(feature = "cuda")]
        if let Engine::Cuda(cuda) = self.engine {
            self.recording(cuda, frame, 0..frame.program.instructions.len(), step);
        }
    }

    #[cfg(feature = "cuda")]
    fn recording<'f>(&mut self, cuda: &Cuda, frame: &'f mut Frame, part: Range<usize>, step: &Step) -> &'f Recording {
        let key = (part.clone(), step.samples, step.update.is_some());
        if !frame.recordings.contains_key(&key) {
            let mut recorder = Recorder::new(cuda.gpu.target, step.samples);
            for Instruction { op, reads, writes, .. } in due(&Rc::clone(&frame.program), part, step) {
                let [reads, writes] = [reads, writes].map(|values| {
                    let operands = values.iter().map(|&value| self.share(frame, value, step.samples));
                    operands.map(|Operand { tensor, len }| tensor.memory().span(len)).collect::<Vec<_>>()
                });
                recorder.add(op, &reads, &writes);
            }
            frame.recordings.insert(key.clone(), cuda.record(recorder));
        }
        &frame.recordings[&key]
    }

    pub fn write(&mut self, frame: &mut Frame, value: ValueId, samples: usize, fill: impl FnOnce(&mut [f32])) {
        let operand = self.take(frame, value, samples);
        *self.place(frame, value) = Some(match frame.program.values[value.0].home {
            Home::State(_) => self.engine.write(operand, fill),
            Home::Slot(_) => self.engine.feed(operand, fill),
        });
    }

    /// Fills the program's first input.
    pub fn write_samples(&mut self, frame: &mut Frame, piece: &Piece) {
        let value = frame.program.inputs[0];
        let operand = self.take(frame, value, piece.range.len());
        *self.place(frame, value) = Some(self.engine.feed_samples(operand, piece));
    }

    pub fn read<T>(&mut self, frame: &mut Frame, value: ValueId, samples: usize, read: impl FnOnce(&[f32]) -> T) -> T {
        self.engine.read(self.share(frame, value, samples), read)
    }

    pub fn fetch(&mut self, frame: &mut Frame, value: ValueId, samples: usize) -> Fetched {
        self.engine.fetch(self.share(frame, value, samples))
    }

    pub fn place<'a>(&'a mut self, frame: &'a mut Frame, value: ValueId) -> &'a mut Option<Buffer> {
        match frame.program.values[value.0].home {
            Home::State(index) => &mut self.state[index],
            Home::Slot(index) => &mut frame.slots[index],
        }
    }

    fn share(&mut self, frame: &mut Frame, value: ValueId, samples: usize) -> Operand<Buffer> {
        Operand {
            len: frame.program.values[value.0].size.of(samples),
            tensor: self.place(frame, value).clone().expect(IN_USE),
        }
    }

    fn take(&mut self, frame: &mut Frame, value: ValueId, samples: usize) -> Operand<Buffer> {
        Operand {
            len: frame.program.values[value.0].size.of(samples),
            tensor: self.place(frame, value).take().expect(IN_USE),
        }
    }
}
