//! The builder into which the forward pass, the loss, autodiff and the updates emit their instructions.

use super::{
    Exchange, Fusion, Instruction, Op, Parallelism, Program, ProgramValue, Storage, ValueId, ValueSize, buffers,
    epilogue_fusion, partition,
};
use crate::ir::model::{Graph, LayerInfo, Node};
use crate::record::Pass;

/// The values that a node's forward pass saved for its backward pass.
pub struct SavedValues {
    pub output: ValueId,
    /// The other values that its gradient needs, in an order on which the forward and backward rules agree.
    pub extras: Vec<ValueId>,
}

/// A program under construction, before it is partitioned, fused and given buffers.
pub struct ProgramBuilder<'g> {
    pub graph: &'g Graph,
    pub training: bool,
    pub parallelism: &'g Parallelism,
    /// For each parameter, the layer that brought it in.
    pub owners: Vec<usize>,
    /// For each node so far, the values that its forward pass saved.
    pub saved: Vec<SavedValues>,
    /// The layer and the pass to which new instructions are attributed.
    pub layer: Option<usize>,
    pub pass: Pass,
    /// The first values are the graph's parameters, in the graph's order.
    pub program: Program,
}

impl<'g> ProgramBuilder<'g> {
    pub fn new(graph: &'g Graph, training: bool, parallelism: &'g Parallelism) -> Self {
        let own = |(index, layer): (usize, &LayerInfo)| layer.parameters.clone().map(move |_| index);
        let owners = graph.layers.iter().enumerate().flat_map(own).collect();
        let program = Program { batch: parallelism.samples(), ..Program::default() };
        let mut builder =
            Self { graph, training, parallelism, owners, saved: Vec::new(), layer: None, pass: Pass::Forward, program };
        for parameter in 0..graph.parameters.len() {
            let value = builder.persistent(parameter, "");
            builder.program.results.push(value);
        }
        builder
    }

    /// Adds a tensor of the parameter's size that outlives a step.
    pub fn persistent(&mut self, parameter: usize, role: &'static str) -> ValueId {
        let elements = self.graph.parameters[parameter].elements();
        let Program { values, state, roles, .. } = &mut self.program;
        roles.push((parameter, role));
        values.push(ProgramValue { size: ValueSize::Fixed(elements), storage: Storage::State(state.len()) });
        state.push(elements);
        ValueId(values.len() - 1)
    }

    /// Adds a temporary value, whose slot is chosen when the program is finished.
    pub fn value(&mut self, size: ValueSize) -> ValueId {
        self.program.values.push(ProgramValue { size, storage: Storage::Slot(usize::MAX) });
        ValueId(self.program.values.len() - 1)
    }

    pub fn like(&mut self, other: ValueId) -> ValueId {
        self.value(self.program.values[other.0].size)
    }

    pub fn output(&self, node: usize) -> ValueId {
        self.saved[node].output
    }

    pub fn parameters(node: &Node) -> Vec<ValueId> {
        node.parameters.iter().copied().map(ValueId).collect()
    }

    pub fn emit(&mut self, op: Op, reads: &[ValueId], writes: &[ValueId]) {
        let (reads, writes) = (reads.to_vec(), writes.to_vec());
        self.program.instructions.push(Instruction { op, reads, writes, layer: self.layer, pass: self.pass, flops: 0 });
    }

    /// Emits an exchange in the part that keeps `parameter`.
    pub fn exchange_for(&mut self, parameter: usize, exchange: Exchange, reads: &[ValueId], writes: &[ValueId]) {
        let layer = self.layer.replace(self.owners[parameter]);
        self.emit(Op::Exchange(exchange), reads, writes);
        self.layer = layer;
    }

    /// Whether other workers have part of the samples that batch-norm takes its statistics of.
    pub fn shares_the_batch(&self) -> bool {
        self.parallelism.replicas() > 1
    }

    /// Emits an instruction with one result, of the size of `like`.
    pub fn compute(&mut self, op: Op, reads: &[ValueId], like: ValueId) -> ValueId {
        let result = self.like(like);
        self.emit(op, reads, &[result]);
        result
    }

    /// Attributes `times` the FLOPs of a node's forward pass to the last instruction.
    pub fn count_flops(&mut self, node: usize, times: u64) {
        if let Some(last) = self.program.instructions.last_mut() {
            last.flops = self.graph.flops_in(node..node + 1).saturating_mul(times);
        }
    }

    /// Returns one program for each part of the model. The `targets` follow the samples as inputs.
    pub fn finish(self, targets: &[ValueId], outputs: Vec<ValueId>, fusion: Fusion) -> Vec<Program> {
        let samples = self.saved.first().map(|input| input.output);
        let whole = Program { inputs: [samples.as_slice(), targets].concat(), outputs, ..self.program };
        let mut programs = partition::split(whole, self.parallelism, &self.owners);
        for program in &mut programs {
            epilogue_fusion::fuse_epilogues(program, fusion);
            buffers::assign(program);
        }
        programs
    }
}
