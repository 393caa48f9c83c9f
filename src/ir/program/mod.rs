//! A program is one step as a list of instructions. Autodiff, epilogue fusion and buffers are decided here, once.
//!
//! Each value is a flat channels-last array that one instruction writes. A program takes up to `batch` samples.

mod autodiff;
mod buffers;
mod builder;
mod compile;
mod drawn_masks;
mod epilogue_fusion;
mod format;
mod forward;
mod head_loss;
pub mod layout;
mod loop_fusion;
pub mod loops;
mod loss;
mod narrow_copies;
mod narrowing;
mod norm_fusion;
mod op;
mod packing;
mod parallelism;
mod partition;
mod primitives;
mod recompute;
mod running_statistics;
mod saved_activations;
mod sharding;
mod stored_activations;
#[cfg(test)]
mod traffic;
mod update;
mod value;
mod widening;
mod workspace;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

pub use epilogue_fusion::Fusion;
pub use format::ElementFormat;
pub use op::{
    AttentionCall, ColumnSums, CpuOp, Dense, Draws, Epilogue, EpilogueEnd, EpilogueNorm, Exchange, GradientSource,
    HeadLoss, Op,
};
pub use parallelism::{Parallelism, Updates, all_reduce_stages};
pub use recompute::RECOMPUTE_LEVELS;
pub use value::ValueId;

use super::model::{Fed, Parameter};
use crate::diagnostic::Span;
use crate::record::Pass;
use loops::{BatchSizes, LoopNest, Loops, Scalar};

/// The instructions that one worker runs for a step, with the sizes of all the memory that they need.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub batch: usize,
    /// The most samples that all replicas together have in a step.
    pub whole_batch: usize,
    pub values: Vec<ProgramValue>,
    pub instructions: Vec<Instruction>,
    /// Before the first step, the literals are written and the prologue computes the other constants from them.
    pub literals: Vec<(ValueId, Arc<[f32]>)>,
    pub prologue: Vec<Instruction>,
    /// The words of each buffer. Values share one if they are never needed at the same time.
    pub slots: Vec<usize>,
    /// The length of each tensor that outlives a step: the graph's parameters, then their optimizer state. These
    /// tensors are also the first values. One that another part of the model keeps has the length 0.
    pub state: Vec<usize>,
    /// The whole length of each state tensor of which the program has only a slice.
    pub whole_lengths: HashMap<usize, usize>,
    /// What each state tensor is for.
    pub roles: Vec<StateRole>,
    /// For each parameter, the state tensor that the training delivers: the parameter itself, or its moving average.
    pub results: Vec<ValueId>,
    /// The values to fill before a step: the samples, then the labels or targets of each output, then those in `fed`.
    pub inputs: Vec<ValueId>,
    pub fed: Vec<(Fed, ValueId)>,
    /// The values that can be read after a step: those in `heads`, or else the model's outputs, then those in `checks`.
    pub outputs: Vec<ValueId>,
    pub heads: Vec<HeadValues>,
    /// If one of these is not 0 after a step, the trial fails with its message.
    pub checks: Vec<(ValueId, Arc<str>)>,
    /// The FLOPs for one sample that are done a second time, to save memory.
    pub recomputed_flops: u64,
}

/// The values by which one output of the model is judged.
#[derive(Clone, Debug)]
pub struct HeadValues {
    /// What a built-in loss or metric compares the output with, as it is fed and as it is read back.
    pub targets: Option<[ValueId; 2]>,
    pub scores: ValueId,
    /// A training step leaves the output out where the scores are enough.
    pub output: Option<ValueId>,
    /// Each metric of tensor code has the scores of each sample.
    pub metrics: Vec<ValueId>,
}

/// What a tensor that outlives a step holds.
#[derive(Clone, Debug)]
pub struct StateRole {
    pub parameter: usize,
    /// This follows the parameter's name in a checkpoint.
    pub suffix: String,
    /// Its axes, if they are not those of the parameter.
    pub dims: Option<Vec<usize>>,
    pub start: f32,
}

impl StateRole {
    pub fn new(parameter: usize, suffix: &str) -> Self {
        Self { parameter, suffix: suffix.into(), dims: None, start: 0.0 }
    }

    /// Describes the tensor as if it were a parameter, with the name that it has in a checkpoint.
    pub fn describe(&self, parameters: &[Parameter]) -> Parameter {
        let own = &parameters[self.parameter];
        let (dims, is_matrix) = self.dims.clone().map_or((own.dims.clone(), own.is_matrix), |dims| (dims, false));
        Parameter { name: format!("{}{}", own.name, self.suffix), dims, is_matrix, ..*own }
    }
}

/// A tensor that instructions read or write.
#[derive(Clone, Copy, Debug)]
pub struct ProgramValue {
    pub size: ValueSize,
    pub storage: Storage,
    pub format: ElementFormat,
}

impl ProgramValue {
    /// The words of memory that it takes for so many samples.
    pub fn words(self, samples: usize) -> usize {
        self.format.words(self.size.of(samples))
    }
}

/// The number of elements in a value, which may grow with the number of samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueSize {
    PerSample(usize),
    Fixed(usize),
}

impl ValueSize {
    pub fn of(self, samples: usize) -> usize {
        match self {
            ValueSize::PerSample(elements) => elements.saturating_mul(samples),
            ValueSize::Fixed(elements) => elements,
        }
    }
}

/// Where a value lives: in one of [`Program::state`], or in one of the reused [`Program::slots`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    State(usize),
    Slot(usize),
    /// Only other parts of a partitioned model have the value.
    OtherPart,
}

/// An operation with its operands.
#[derive(Clone, Debug)]
pub struct Instruction {
    pub op: Op,
    pub reads: Vec<ValueId>,
    /// A state tensor among these is changed in place; any other value is overwritten.
    pub writes: Vec<ValueId>,
    /// The graph's layer that this belongs to. It is `None` for the loss, and for updates that wait for clipping.
    pub layer: Option<usize>,
    pub pass: Pass,
    /// The expression of tensor code that this belongs to.
    pub span: Option<Span>,
    /// The FLOPs for one sample, counted as in [`Graph::flops`](super::model::Graph::flops).
    pub flops: u64,
    /// If this is set, its operands are [packed](packing).
    pub rows: Option<PaddedRows>,
}

/// Says which rows of a sample are real: the first of its `tokens`, as many as the value with the number `lengths` has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PaddedRows {
    pub lengths: usize,
    pub tokens: usize,
}

impl Instruction {
    pub fn new(op: Op, reads: Vec<ValueId>, writes: Vec<ValueId>, layer: Option<usize>, pass: Pass) -> Self {
        Self { op, reads, writes, layer, pass, span: None, flops: 0, rows: None }
    }

    /// Makes it read other values, in loops that may still be fused as well.
    fn replace_reads(&mut self, reads: Vec<ValueId>) {
        let (Op::Loops(all), true) = (&self.op, reads != self.reads) else { return self.reads = reads };
        let mut loops = all.loops.clone();
        for scalar in loops.iter_mut().flat_map(|one| &mut one.scalars) {
            if let Scalar::Load(access) = scalar {
                access.value =
                    self.reads.iter().position(|&old| old == access.value).map_or(access.value, |at| reads[at]);
            }
        }
        *self = self.with_loops(loops);
    }

    pub fn of_loops(loops: Vec<LoopNest>, layer: Option<usize>, pass: Pass) -> Self {
        let stored = loops.iter().flat_map(|one| &one.stores).map(|store| store.to.value.0);
        let writes = indexmap::IndexSet::<usize>::from_iter(stored);
        let loaded = loops.iter().flat_map(LoopNest::loads).map(|access| access.value.0);
        let reads = indexmap::IndexSet::from_iter(loaded.filter(|value| !writes.contains(value)));
        let [reads, writes] = [reads, writes].map(|values| Vec::from_iter(values.into_iter().map(ValueId)));
        let op = Op::Loops(Arc::new(Loops { loops, operands: [&reads[..], &writes].concat(), masks: Vec::new() }));
        Self::new(op, reads, writes, layer, pass)
    }

    pub fn with_loops(&self, loops: Vec<LoopNest>) -> Self {
        Self { rows: self.rows, span: self.span.clone(), ..Self::of_loops(loops, self.layer, self.pass) }
    }

    pub fn is_exchange(&self) -> bool {
        matches!(self.op, Op::Exchange(_))
    }
}

impl Program {
    /// The sizes for which its values are laid out.
    pub fn sizes(&self) -> BatchSizes {
        BatchSizes { own: self.batch, whole: self.whole_batch }
    }

    /// The values that are written once, before the first step.
    fn constants(&self) -> impl Iterator<Item = ValueId> {
        let computed = self.prologue.iter().flat_map(|instruction| &instruction.writes).copied();
        self.literals.iter().map(|(value, _)| *value).chain(computed)
    }

    /// The state tensors that start with a parameter's initial values: itself, and its moving average if it has one.
    pub fn starting_as(&self, parameter: usize) -> impl Iterator<Item = ValueId> + use<> {
        let average = Some(self.results[parameter]).filter(|result| result.0 != parameter);
        [ValueId(parameter)].into_iter().chain(average)
    }

    /// Adds a temporary value like this one. Its slot is chosen when the program is finished.
    fn add_like(&mut self, value: ValueId) -> ValueId {
        self.add_like_in(value, self.values[value.0].format)
    }

    /// The same, in another `format`.
    fn add_like_in(&mut self, value: ValueId, format: ElementFormat) -> ValueId {
        self.values.push(ProgramValue { storage: Storage::Slot(usize::MAX), format, ..self.values[value.0] });
        ValueId(self.values.len() - 1)
    }

    pub fn has(&self, value: ValueId) -> bool {
        self.values[value.0].storage != Storage::OtherPart
    }

    /// Cuts `part` of the instructions into single exchanges and the ranges between, which a backend runs in one go.
    pub fn split_at_exchanges(&self, part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let runs = self.instructions[part.clone()].chunk_by(|a, b| !a.is_exchange() && !b.is_exchange());
        runs.scan(part.start, |end, run| Some(std::mem::replace(end, *end + run.len())..*end))
    }

    /// The bytes that one step sends to other parts of the model.
    pub fn sent_bytes(&self) -> u64 {
        let sends = self.instructions.iter().filter(|one| matches!(one.op, Op::Exchange(Exchange::Send { .. })));
        bytes(&Vec::from_iter(sends.map(|send| self.values[send.reads[0].0].size.of(self.batch))))
    }

    /// The number of instructions of the forward pass, which come first.
    fn forward_len(&self) -> usize {
        self.instructions.iter().take_while(|one| one.pass == Pass::Forward).count()
    }

    /// For each value, how often it is read by an instruction or as an output.
    fn reader_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        for value in self.instructions.iter().flat_map(|one| &one.reads).chain(&self.outputs) {
            counts[value.0] += 1;
        }
        counts
    }

    /// The FLOPs of all instructions, for one sample.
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
