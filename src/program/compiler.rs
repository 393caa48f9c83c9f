//! What the passes share: the values and instructions so far.

use super::{Division, Exchange, Fusion, Home, Instruction, Op, Program, Size, Value, ValueId, fuse, parts, slots};
use crate::graph::{Graph, Layer, Node};
use crate::record::Pass;

/// What a node's forward pass left.
#[derive(Clone, Default)]
pub struct Kept {
    pub output: Option<ValueId>,
    /// Whatever else its gradient needs, in an order that the two rules agree on.
    pub extras: Vec<ValueId>,
}

pub struct Compiler<'g> {
    pub graph: &'g Graph,
    pub training: bool,
    pub division: &'g Division,
    /// For each parameter, the layer that brought it in.
    pub owners: Vec<usize>,
    /// For each parameter, the value that is the training's result.
    pub results: Vec<ValueId>,
    /// For each node.
    pub kept: Vec<Kept>,
    /// What the instructions that are emitted now belong to.
    pub layer: Option<usize>,
    pub pass: Pass,
    /// The first are the graph's parameters, in its order.
    values: Vec<Value>,
    instructions: Vec<Instruction>,
    state: Vec<usize>,
    roles: Vec<(usize, &'static str)>,
}

impl<'g> Compiler<'g> {
    pub fn new(graph: &'g Graph, training: bool, division: &'g Division) -> Self {
        let own = |(index, layer): (usize, &Layer)| layer.parameters.clone().map(move |_| index);
        let mut compiler = Self {
            graph,
            training,
            division,
            owners: graph.layers.iter().enumerate().flat_map(own).collect(),
            results: (0..graph.parameters.len()).map(ValueId).collect(),
            kept: vec![Kept::default(); graph.nodes.len()],
            layer: None,
            pass: Pass::Forward,
            values: Vec::new(),
            instructions: Vec::new(),
            state: Vec::new(),
            roles: Vec::new(),
        };
        for parameter in 0..graph.parameters.len() {
            compiler.persistent(parameter, "");
        }
        compiler
    }

    /// A tensor of the parameter's size that outlives a step.
    pub fn persistent(&mut self, parameter: usize, role: &'static str) -> ValueId {
        let elements = self.graph.parameters[parameter].elements();
        self.roles.push((parameter, role));
        self.values.push(Value { size: Size::Fixed(elements), home: Home::State(self.state.len()) });
        self.state.push(elements);
        ValueId(self.values.len() - 1)
    }

    /// Its slot is chosen when the program is finished.
    pub fn value(&mut self, size: Size) -> ValueId {
        self.values.push(Value { size, home: Home::Slot(usize::MAX) });
        ValueId(self.values.len() - 1)
    }

    pub fn like(&mut self, other: ValueId) -> ValueId {
        self.value(self.values[other.0].size)
    }

    pub fn output(&self, node: usize) -> ValueId {
        self.kept[node].output.expect("a node comes after those that it reads")
    }

    pub fn parameters(node: &Node) -> Vec<ValueId> {
        node.parameters.iter().copied().map(ValueId).collect()
    }

    pub fn emit(&mut self, op: Op, reads: &[ValueId], writes: &[ValueId]) {
        let (reads, writes) = (reads.to_vec(), writes.to_vec());
        self.instructions.push(Instruction { op, reads, writes, layer: self.layer, pass: self.pass, flops: 0 });
    }

    /// Emits an exchange in the part that keeps `parameter`.
    pub fn exchange_for(&mut self, parameter: usize, exchange: Exchange, reads: &[ValueId], writes: &[ValueId]) {
        let layer = self.layer.replace(self.owners[parameter]);
        self.emit(Op::Exchange(exchange), reads, writes);
        self.layer = layer;
    }

    /// Whether other workers have part of the samples that batch-norm takes its statistics of.
    pub fn shares_the_batch(&self) -> bool {
        self.division.replicas() > 1
    }

    /// Emits an instruction with one result, of the size of `like`.
    pub fn compute(&mut self, op: Op, reads: &[ValueId], like: ValueId) -> ValueId {
        let result = self.like(like);
        self.emit(op, reads, &[result]);
        result
    }

    /// Charges the last instruction with `times` the products of a node's forward pass.
    pub fn charge(&mut self, node: usize, times: u64) {
        if let Some(last) = self.instructions.last_mut() {
            last.flops = self.graph.flops_in(node..node + 1).saturating_mul(times);
        }
    }

    /// One program for each part. `targets` follow the samples as inputs.
    pub fn finish(self, targets: &[ValueId], outputs: Vec<ValueId>, fusion: Fusion) -> Vec<Program> {
        let inputs = self.kept[0].output.iter().chain(targets).copied().collect();
        let Self { values, instructions, state, roles, results, division, owners, .. } = self;
        let batch = division.samples();
        let whole = Program { batch, values, instructions, slots: Vec::new(), state, roles, results, inputs, outputs };
        let mut programs = if division.parts == 1 { vec![whole] } else { parts::split(whole, division, &owners) };
        for program in &mut programs {
            let instructions = std::mem::take(&mut program.instructions);
            program.instructions = fuse::fuse(instructions, program.values.len(), &program.outputs, fusion);
            slots::assign(program);
        }
        programs
    }
}
