//! The one executor: it walks a program's instructions and hands each, with its tensors, to the engine. On CUDA that
//! walk is recorded the first time, and replayed from then on.

use std::ops::{Deref, Range};
use std::rc::Rc;

use super::Step;
#[cfg(feature = "cuda")]
use super::cuda::{Cuda, Recorder, Recording};
use super::engine::{Buffer, Engine, Fetched, Operand};
use crate::data::Piece;
use crate::kernels::layout;
use crate::program::{Home, Instruction, Program, ValueId};

/// A tensor is taken out of its place while it is written, so that the writer is its only owner.
type Tensors = Vec<Option<Buffer>>;

const IN_USE: &str = "no instruction both reads and writes a buffer";

/// Holds what outlives a step: parameters, running statistics and the optimizer's moments.
pub struct Executor<E = Rc<Engine>> {
    state: Tensors,
    pub engine: E,
}

/// A program with its buffers. Only the executor that made it may run it.
pub struct Frame {
    pub program: Rc<Program>,
    slots: Tensors,
    /// By the instructions, the number of samples, and whether there are updates.
    #[cfg(feature = "cuda")]
    recordings: std::collections::HashMap<(Range<usize>, usize, bool), Recording>,
}

/// Those that the engine has to carry out.
fn due<'p>(program: &'p Program, part: Range<usize>, step: &Step) -> impl Iterator<Item = &'p Instruction> {
    program.instructions[part].iter().filter(|one| step.runs(one) && !one.is_exchange())
}

impl<E: Deref<Target = Engine> + Clone> Executor<E> {
    /// With the state that `program` needs, all zero.
    pub fn new(engine: E, program: &Program) -> Self {
        Self { state: program.state.iter().map(|&len| (len > 0).then(|| engine.zeros(len))).collect(), engine }
    }

    pub fn frame(&self, program: impl Into<Rc<Program>>) -> Frame {
        let program = program.into();
        Frame {
            slots: program.slots.iter().map(|&len| Some(self.engine.zeros(len))).collect(),
            program,
            #[cfg(feature = "cuda")]
            recordings: Default::default(),
        }
    }

    #[cfg(test)]
    pub fn run(&mut self, frame: &mut Frame, step: &Step) {
        self.run_part(frame, 0..frame.program.instructions.len(), step);
    }

    pub fn run_part(&mut self, frame: &mut Frame, part: Range<usize>, step: &Step) {
        #[cfg(feature = "cuda")]
        if let Engine::Cuda(cuda) = &*self.engine.clone() {
            return self
                .recording(cuda, frame, part, step)
                .into_iter()
                .for_each(|recording| cuda.replay(recording, step));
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
    pub fn prepare(&mut self, frame: &mut Frame, part: Range<usize>, step: &Step) {
        #[cfg(feature = "cuda")]
        if let Engine::Cuda(cuda) = &*self.engine.clone() {
            self.recording(cuda, frame, part, step);
        }
    }

    #[cfg(feature = "cuda")]
    fn recording<'f>(
        &mut self,
        cuda: &Cuda,
        frame: &'f mut Frame,
        part: Range<usize>,
        step: &Step,
    ) -> Option<&'f Recording> {
        due(&frame.program, part.clone(), step).next()?;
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
        frame.recordings.get(&key)
    }

    pub fn write(&mut self, frame: &mut Frame, value: ValueId, samples: usize, fill: impl FnOnce(&mut [f32])) {
        let operand = self.take(frame, value, samples);
        *self.place(frame, value) = Some(match frame.program.values[value.0].home {
            Home::State(_) => self.engine.write(operand, fill),
            Home::Slot(_) | Home::Away => self.engine.feed(operand, fill),
        });
    }

    pub fn copy_in(&mut self, frame: &mut Frame, value: ValueId, samples: usize, values: &[f32]) {
        let engine = self.engine.clone();
        self.write(frame, value, samples, |to| engine.on_host(|cpu| layout::copy(cpu, values, to)));
    }

    /// Fills the program's first input.
    pub fn write_samples(&mut self, frame: &mut Frame, piece: &Piece) {
        let value = frame.program.inputs[0];
        let operand = self.take(frame, value, piece.range.len());
        *self.place(frame, value) = Some(self.engine.feed_samples(operand, piece));
    }

    pub fn read<T>(&mut self, frame: &mut Frame, value: ValueId, samples: usize, read: impl FnOnce(&[f32]) -> T) -> T {
        let operand = self.share(frame, value, samples);
        self.engine.read(operand, read)
    }

    pub fn fetch(&mut self, frame: &mut Frame, value: ValueId, samples: usize) -> Fetched {
        let operand = self.share(frame, value, samples);
        self.engine.fetch(operand)
    }

    pub fn place<'a>(&'a mut self, frame: &'a mut Frame, value: ValueId) -> &'a mut Option<Buffer> {
        match frame.program.values[value.0].home {
            Home::State(index) => &mut self.state[index],
            Home::Slot(index) => &mut frame.slots[index],
            Home::Away => unreachable!("what crosses between parts is in both"),
        }
    }

    pub(super) fn share(&mut self, frame: &mut Frame, value: ValueId, samples: usize) -> Operand<Buffer> {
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
