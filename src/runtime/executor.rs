//! The one executor: it walks a program's instructions and hands each, with its tensors, to the backend. On CUDA that
//! walk is recorded the first time, and replayed from then on.

use std::ops::{Deref, Range};
use std::rc::Rc;
use std::sync::Arc;

use super::loans::{Ownership, SpareTensors};
use crate::backend::cpu::{self, HostTensor};
#[cfg(feature = "cuda")]
use crate::backend::cuda::{CudaBackend, Recorder, Recording};
use crate::backend::error::{RunError, RunResult};
use crate::backend::step::Step;
use crate::backend::{Backend, Buffer, DispatchTensor, Fetched, Operand};
use crate::data::MicroBatch;
#[cfg(feature = "cuda")]
use crate::ir::program::loops::BatchSizes;
use crate::ir::program::{ElementFormat, Instruction, PaddedRows, Program, Storage, ValueId, ValueSize};

/// A tensor is taken out of its place while it is written, so that the writer is its only owner.
type TensorTable = Vec<(Option<Buffer>, Ownership)>;

const IN_USE: &str = "no instruction both reads and writes a buffer";

/// Runs programs on one backend, and holds what outlives a step: parameters, running statistics and optimizer state.
pub struct Executor<E = Rc<Backend>> {
    state: TensorTable,
    spares: SpareTensors,
    /// The tensors of the state that other executors have too, for as long as one of them holds on to these.
    pub shared: Vec<Arc<DispatchTensor>>,
    /// The number of its slice of each state tensor that is sharded.
    pub shard: usize,
    pub backend: E,
}

/// A program with its buffers. Only the executor that made it may run it.
pub struct Frame {
    pub program: Rc<Program>,
    slots: TensorTable,
    has_constants: bool,
    /// The CUDA graphs, by their instructions, their numbers of samples, and whether they include the updates.
    #[cfg(feature = "cuda")]
    recordings: std::collections::HashMap<(Range<usize>, BatchSizes, bool), Recording>,
}

impl Frame {
    /// Makes a frame that has no buffers, through which only the state can be read and written.
    pub fn empty(program: Rc<Program>) -> Self {
        Self {
            program,
            slots: Vec::new(),
            has_constants: false,
            #[cfg(feature = "cuda")]
            recordings: Default::default(),
        }
    }

    pub fn has_buffers(&self) -> bool {
        self.slots.len() == self.program.slots.len()
    }

    pub fn len_of(&self, value: ValueId, samples: usize) -> usize {
        self.program.values[value.0].size.of(samples)
    }

    fn format_of(&self, value: ValueId) -> ElementFormat {
        self.program.values[value.0].format
    }

    fn operand(&self, value: ValueId, samples: usize, tensor: Buffer) -> Operand<Buffer> {
        Operand::holding(tensor, self.len_of(value, samples), self.format_of(value))
    }
}

/// The instructions of `part` that the backend has to carry out in this `step`.
fn due<'p>(program: &'p Program, part: Range<usize>, step: &Step) -> impl Iterator<Item = &'p Instruction> {
    program.instructions[part].iter().filter(|one| step.runs(one) && !one.is_exchange())
}

impl<E: Deref<Target = Backend> + Clone> Executor<E> {
    /// Allocates the state that `program` needs, all zero.
    pub fn new(backend: E, program: &Program) -> RunResult<Self> {
        let mut state = TensorTable::new();
        for &len in &program.state {
            state.push(((len > 0).then(|| backend.zeros(len)).transpose()?, Ownership::Own));
        }
        Ok(Self { state, spares: SpareTensors::default(), shared: Vec::new(), shard: 0, backend })
    }

    pub fn frame(&self, program: impl Into<Rc<Program>>) -> RunResult<Frame> {
        let (program, mut slots) = (program.into(), TensorTable::new());
        for &len in &program.slots {
            slots.push((Some(self.backend.zeros(len)?), Ownership::Own));
        }
        Ok(Frame { slots, ..Frame::empty(program) })
    }

    /// Gives up the tensors that were kept to replace those that it lends.
    pub fn release_spares(&mut self) {
        self.spares = SpareTensors::default();
    }

    pub fn run(&mut self, frame: &mut Frame, step: &Step) -> RunResult<()> {
        self.run_part(frame, 0..frame.program.instructions.len(), step)
    }

    pub fn run_part(&mut self, frame: &mut Frame, part: Range<usize>, step: &Step) -> RunResult<()> {
        self.compute_constants(frame)?;
        #[cfg(feature = "cuda")]
        if let Backend::Cuda(cuda) = &*self.backend.clone() {
            return self.recording(cuda, frame, part, step)?.map_or(Ok(()), |recording| cuda.replay(recording, step));
        }
        self.run_each(frame, due(&Rc::clone(&frame.program), part, step), step);
        Ok(())
    }

    /// Writes the literals and runs the prologue, unless that has been done.
    fn compute_constants(&mut self, frame: &mut Frame) -> RunResult<()> {
        if std::mem::replace(&mut frame.has_constants, true) {
            return Ok(());
        }
        let (program, step) = (Rc::clone(&frame.program), &Step::default());
        for (value, values) in &program.literals {
            let operand = self.take(frame, *value, 0);
            *self.place(frame, *value) = Some(self.backend.write(operand, |to| to.copy_from_slice(values))?);
        }
        #[cfg(feature = "cuda")]
        if let (Backend::Cuda(cuda), false) = (&*self.backend.clone(), program.prologue.is_empty()) {
            let recording = cuda.record(self.launches(cuda, frame, program.prologue.iter(), step))?;
            return cuda.replay(&recording, step).and_then(|()| self.backend.finish());
        }
        self.run_each(frame, program.prologue.iter(), step);
        Ok(())
    }

    /// Fails if the last step has met an index that is out of range.
    pub fn check_indices(&mut self, frame: &mut Frame) -> RunResult<()> {
        for (flag, message) in &Rc::clone(&frame.program).checks {
            if self.read(frame, *flag, 0, |flag| flag[0] != 0.0)? {
                return Err(RunError::Index(message.to_string()));
            }
        }
        Ok(())
    }

    fn run_each<'p>(&mut self, frame: &mut Frame, instructions: impl Iterator<Item = &'p Instruction>, step: &Step) {
        let mut packed: Option<(PaddedRows, Step)> = None;
        for instruction in instructions {
            if let Some(rows) = instruction.rows.filter(|&rows| packed.as_ref().is_none_or(|(known, _)| *known != rows))
            {
                let whole = |lengths: &[f32]| lengths.iter().map(|&length| length as usize).collect();
                let lengths = self.read(frame, ValueId(rows.lengths), step.samples, whole).expect("a CPU packs");
                packed = Some((rows, Step { packed: lengths, ..step.clone() }));
            }
            let packed = packed.as_ref().filter(|_| instruction.rows.is_some());
            let step = packed.map_or(step, |(_, step)| step);
            let program = Rc::clone(&frame.program);
            let in_use = |value: ValueId, operand: Operand<Buffer>| match (packed, program.values[value.0].size) {
                (Some((rows, _)), ValueSize::PerSample(size)) if value.0 != rows.lengths => {
                    let elements = size / rows.tokens * step.sizes().own;
                    Operand::holding(operand.tensor, elements, program.values[value.0].format)
                }
                _ => operand,
            };
            let reads =
                instruction.reads.iter().map(|&value| in_use(value, self.share(frame, value, step.samples))).collect();
            let writes =
                instruction.writes.iter().map(|&value| in_use(value, self.take(frame, value, step.samples))).collect();
            let written = self.backend.run(&instruction.op, step, [reads, writes]);
            for (&value, tensor) in instruction.writes.iter().zip(written) {
                *self.place(frame, value) = Some(tensor);
            }
        }
    }

    /// Compiles and records the kernels of such a step now, so that the first one is not slow.
    #[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
    pub fn prepare(&mut self, frame: &mut Frame, part: Range<usize>, step: &Step) -> RunResult<()> {
        #[cfg(feature = "cuda")]
        if let Backend::Cuda(cuda) = &*self.backend.clone() {
            self.recording(cuda, frame, part, step)?;
        }
        Ok(())
    }

    #[cfg(feature = "cuda")]
    fn recording<'f>(
        &mut self,
        cuda: &CudaBackend,
        frame: &'f mut Frame,
        part: Range<usize>,
        step: &Step,
    ) -> RunResult<Option<&'f Recording>> {
        if due(&frame.program, part.clone(), step).next().is_none() {
            return Ok(None);
        }
        let key = (part.clone(), step.sizes(), step.update.is_some());
        if !frame.recordings.contains_key(&key) {
            let recording =
                cuda.record(self.launches(cuda, frame, due(&Rc::clone(&frame.program), part, step), step))?;
            frame.recordings.insert(key.clone(), recording);
        }
        Ok(frame.recordings.get(&key))
    }

    #[cfg(feature = "cuda")]
    fn launches<'p>(
        &mut self,
        cuda: &CudaBackend,
        frame: &mut Frame,
        instructions: impl Iterator<Item = &'p Instruction>,
        step: &Step,
    ) -> Recorder {
        let mut recorder = Recorder::new(cuda.gpu.target, step.sizes());
        for Instruction { op, reads, writes, .. } in instructions {
            let [reads, writes] = [reads, writes].map(|values| {
                let slice = |&value: &ValueId| {
                    let Operand { tensor, len, .. } = self.share(frame, value, step.samples);
                    tensor.memory().span(len).holding(frame.len_of(value, step.samples), frame.format_of(value))
                };
                Vec::from_iter(values.iter().map(slice))
            });
            recorder.add(op, &reads, &writes);
        }
        recorder
    }

    /// Says in words what carries out an `instruction`.
    #[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
    pub fn kernel_names(&mut self, frame: &mut Frame, instruction: &Instruction, step: &Step) -> String {
        #[cfg(feature = "cuda")]
        if let Backend::Cuda(cuda) = &*self.backend.clone() {
            let queue = self.launches(cuda, frame, [instruction].into_iter(), step).queue;
            let kernels = queue.kernels();
            let names = indexmap::IndexSet::<_>::from_iter(kernels.iter().map(|kernel| format!("`{}`", kernel.name)));
            let library = queue.calls_the_library().then(|| "of cuBLASLt".to_owned());
            let names = Vec::from_iter(library.into_iter().chain(names)).join(" or ");
            return format!("the kernel {names} for `{}`", instruction.op.name());
        }
        format!("the operation `{}`", instruction.op.name())
    }

    pub fn write(
        &mut self,
        frame: &mut Frame,
        value: ValueId,
        samples: usize,
        fill: impl FnOnce(&mut [f32]),
    ) -> RunResult<()> {
        let (format, len) = (frame.format_of(value), frame.len_of(value, samples));
        let fill = |words: &mut [f32]| match format {
            ElementFormat::F32 => fill(words),
            _ => {
                let mut elements = vec![0.0; len];
                fill(&mut elements);
                format.encode(&elements, words)
            }
        };
        let operand = self.take(frame, value, samples);
        *self.place(frame, value) = Some(match frame.program.values[value.0].storage {
            Storage::State(_) => self.backend.write(operand, fill)?,
            Storage::Slot(_) | Storage::OtherPart => self.backend.feed(operand, fill)?,
        });
        Ok(())
    }

    /// Overwrites a state tensor, or its own slice of one. `fill` must write the whole.
    pub fn write_state(&mut self, frame: &mut Frame, state: ValueId, fill: impl FnOnce(&mut [f32])) -> RunResult<()> {
        let Some(&len) = frame.program.whole_lengths.get(&state.0) else { return self.write(frame, state, 0, fill) };
        let (mut whole, first) = (vec![0.0; len], self.shard * frame.len_of(state, 0));
        fill(&mut whole);
        let own = whole.iter().skip(first).chain(std::iter::repeat(&0.0));
        self.write(frame, state, 0, |to| to.iter_mut().zip(own).for_each(|(to, value)| *to = *value))
    }

    pub fn copy_in(&mut self, frame: &mut Frame, value: ValueId, samples: usize, values: &[f32]) -> RunResult<()> {
        let backend = self.backend.clone();
        self.write(frame, value, samples, |to| backend.on_host(|cpu| cpu.copy(values, to)))
    }

    /// Fills the program's first input.
    pub fn write_samples(&mut self, frame: &mut Frame, micro_batch: &MicroBatch) -> RunResult<()> {
        let value = frame.program.inputs[0];
        let operand = self.take(frame, value, micro_batch.range.len());
        *self.place(frame, value) = Some(self.backend.feed_samples(operand, micro_batch)?);
        Ok(())
    }

    pub fn read<T>(
        &mut self,
        frame: &mut Frame,
        value: ValueId,
        samples: usize,
        read: impl FnOnce(&[f32]) -> T,
    ) -> RunResult<T> {
        let operand = self.share(frame, value, samples);
        match frame.format_of(value) {
            ElementFormat::F32 => self.backend.read(operand, read),
            format => self.backend.read(operand, |words| read(&format.decode(words, frame.len_of(value, samples)))),
        }
    }

    pub fn fetch(&mut self, frame: &mut Frame, value: ValueId, samples: usize) -> RunResult<Fetched> {
        let operand = self.share(frame, value, samples);
        self.backend.fetch(operand)
    }

    /// Changes some state tensors of a CPU in place.
    pub fn modify(&mut self, frame: &mut Frame, states: &[ValueId], change: impl FnOnce(&mut [&mut [f32]])) {
        let operands = states.iter().map(|&state| self.take(frame, state, 0).on_burn()).collect();
        for (&state, tensor) in states.iter().zip(cpu::modify(operands, change)) {
            *self.place(frame, state) = Some(Buffer::Tensor(tensor));
        }
    }

    /// Returns a value of a fixed size as it is now, without a copy. Only a CPU can do that, and it does not if the loan
    /// would tie up more than twice the value's memory.
    pub fn lend(&mut self, frame: &mut Frame, value: ValueId) -> Option<HostTensor> {
        let Backend::Cpu(_) = *self.backend else { return None };
        let tensor = HostTensor::new(self.share(frame, value, 0).on_burn());
        if tensor.capacity() > 2 * tensor.as_ref().len() {
            return None;
        }
        let (_, ownership) = self.entry(frame, value);
        if *ownership == Ownership::Own {
            *ownership = Ownership::Lent;
        }
        Some(tensor)
    }

    /// Gives a state tensor the values of one that another executor has lent. A CPU does not copy them.
    pub fn borrow(&mut self, frame: &mut Frame, state: ValueId, lent: &HostTensor) -> RunResult<()> {
        let Backend::Cpu(_) = *self.backend else { return self.copy_in(frame, state, 0, lent.as_ref()) };
        *self.entry(frame, state) = (Some(Buffer::Tensor(lent.tensor())), Ownership::Borrowed);
        Ok(())
    }

    fn entry<'a>(&'a mut self, frame: &'a mut Frame, value: ValueId) -> &'a mut (Option<Buffer>, Ownership) {
        match frame.program.values[value.0].storage {
            Storage::State(index) => &mut self.state[index],
            Storage::Slot(index) => &mut frame.slots[index],
            Storage::OtherPart => unreachable!("what crosses between parts is in both"),
        }
    }

    pub fn place<'a>(&'a mut self, frame: &'a mut Frame, value: ValueId) -> &'a mut Option<Buffer> {
        &mut self.entry(frame, value).0
    }

    pub fn share(&mut self, frame: &mut Frame, value: ValueId, samples: usize) -> Operand<Buffer> {
        let tensor = self.place(frame, value).clone().expect(IN_USE);
        frame.operand(value, samples, tensor)
    }

    fn take(&mut self, frame: &mut Frame, value: ValueId, samples: usize) -> Operand<Buffer> {
        let (tensor, ownership) = std::mem::take(self.entry(frame, value));
        let operand = frame.operand(value, samples, tensor.expect(IN_USE));
        let is_state = matches!(frame.program.values[value.0].storage, Storage::State(_));
        self.spares.make_writable(&self.backend, (operand, ownership), is_state)
    }
}
