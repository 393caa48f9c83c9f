//! The builder into which the forward pass, the loss, autodiff and the updates emit their instructions.

use std::collections::HashSet;

use super::primitives::{View, channels_last};
use super::{
    ElementFormat, Exchange, Fusion, Instruction, Op, PaddedRows, Parallelism, Program, ProgramValue, StateRole,
    Storage, ValueId, ValueSize, buffers, drawn_masks, epilogue_fusion, loop_fusion, narrow_copies, narrowing,
    norm_fusion, packing, partition, recompute, saved_activations, sharding, stored_activations,
};
use crate::diagnostic::Span;
use crate::ir::model::{CpuShortcut, Fed, Graph, LayerInfo, Node, NodeOp, saturating_product};
use crate::record::Pass;

/// The values that a node's forward pass saved for its backward pass.
#[derive(Default)]
pub struct SavedValues {
    /// Its result as tuned operations have it, and as tensor code does. Each is made when it is first needed.
    pub output: Option<ValueId>,
    pub view: Option<View>,
    /// The other values that its gradient needs, in an order on which the forward and backward rules agree.
    pub extras: Vec<ValueId>,
}

impl SavedValues {
    fn is_computed(&self) -> bool {
        self.output.is_some() || self.view.is_some()
    }
}

/// A program under construction, before it is partitioned, fused and given buffers.
pub struct ProgramBuilder<'g> {
    pub graph: &'g Graph,
    pub training: bool,
    /// Whether nothing but the samples is fed, so that each view is the sample itself.
    pub is_inference: bool,
    pub parallelism: &'g Parallelism,
    pub fusion: Fusion,
    /// For each parameter, whether this step trains it.
    pub active: Vec<bool>,
    /// The gradients of parameters that the loss has computed already.
    pub early_gradients: Vec<(usize, ValueId)>,
    /// For each parameter, the layer that brought it in.
    pub owners: Vec<usize>,
    /// For each node so far, the values that its forward pass saved.
    pub saved: Vec<SavedValues>,
    /// For each node, the shortcut that a CPU takes, if any.
    pub shortcuts: Vec<Option<CpuShortcut>>,
    /// The values that depend on no sample, weight or step.
    pub constants: HashSet<usize>,
    /// The expression, the layer and the pass to which new instructions are attributed.
    pub span: Option<Span>,
    pub layer: Option<usize>,
    pub pass: Pass,
    /// The rows of the node that new instructions belong to, if they can leave out its padding.
    pub rows: Option<PaddedRows>,
    pub packs: bool,
    /// The first values are the graph's parameters, in the graph's order.
    pub program: Program,
}

impl<'g> ProgramBuilder<'g> {
    pub fn new(graph: &'g Graph, training: bool, parallelism: &'g Parallelism, fusion: Fusion) -> Self {
        let own = |(index, layer): (usize, &LayerInfo)| layer.parameters.clone().map(move |_| index);
        let owners = graph.layers.iter().enumerate().flat_map(own).collect();
        let program =
            Program { batch: parallelism.samples(), whole_batch: parallelism.whole_batch(), ..Program::default() };
        let mut builder = Self {
            graph,
            training,
            is_inference: false,
            parallelism,
            fusion,
            active: Vec::new(),
            early_gradients: Vec::new(),
            owners,
            saved: Vec::new(),
            shortcuts: vec![None; graph.nodes.len()],
            constants: HashSet::new(),
            span: None,
            layer: None,
            pass: Pass::Forward,
            rows: None,
            packs: false,
            program,
        };
        builder.packs = builder.has_cpu_kernels() && graph.multiplies_padding();
        for parameter in 0..graph.parameters.len() {
            let value = builder.persistent(StateRole::new(parameter, ""));
            builder.program.results.push(value);
        }
        builder
    }

    /// Whether all of the model runs on one CPU, whose own operations then need not suit any other device.
    pub fn has_cpu_kernels(&self) -> bool {
        self.fusion == Fusion::EpiloguesAndUpdates && self.parallelism.parts == 1
    }

    /// Attributes the next instructions to a node.
    pub fn enter(&mut self, node: &Node) {
        self.layer = Some(node.layer);
        self.span = node.span.clone().filter(|_| matches!(node.op, NodeOp::Primitive(_)));
        let lengths = node.padded_rows().filter(|&own| self.packs && self.saved[own].is_computed());
        self.rows = lengths.map(|own| PaddedRows { lengths: self.realized(own).0, tokens: node.shape.positions() });
    }

    /// Ends what [`Self::enter`] has begun, but for the layer.
    pub fn leave(&mut self) {
        (self.span, self.rows) = (None, None);
    }

    /// Adds a tensor that outlives a step.
    pub fn persistent(&mut self, role: StateRole) -> ValueId {
        let elements = saturating_product(role.dims.as_ref().unwrap_or(&self.graph.parameters[role.parameter].dims));
        let Program { values, state, roles, .. } = &mut self.program;
        roles.push(role);
        let (size, storage) = (ValueSize::Fixed(elements), Storage::State(state.len()));
        values.push(ProgramValue { size, storage, format: ElementFormat::F32 });
        state.push(elements);
        ValueId(values.len() - 1)
    }

    /// Adds a temporary value, whose slot is chosen when the program is finished.
    pub fn value(&mut self, size: ValueSize) -> ValueId {
        self.program.values.push(ProgramValue { size, storage: Storage::Slot(usize::MAX), format: ElementFormat::F32 });
        ValueId(self.program.values.len() - 1)
    }

    pub fn like(&mut self, other: ValueId) -> ValueId {
        self.value(self.program.values[other.0].size)
    }

    pub fn output(&self, node: usize) -> ValueId {
        self.saved[node].output.expect("it was realized for the forward pass")
    }

    /// Returns a node's result in the layout of tuned operations, and copies it there first if need be.
    pub fn realized(&mut self, node: usize) -> ValueId {
        if self.saved[node].output.is_none() {
            let order = channels_last(&self.graph.nodes[node].tensor);
            self.saved[node].output = Some(self.realize(&self.view(node), &order));
        }
        self.output(node)
    }

    pub fn view(&self, node: usize) -> View {
        self.saved[node].view.clone().unwrap_or_else(|| self.like_node(self.output(node), node))
    }

    /// Views a value that is laid out as tuned operations have this `node`.
    pub fn like_node(&self, value: ValueId, node: usize) -> View {
        let tensor = &self.graph.nodes[node].tensor;
        View::dense(value, View::extents_of(tensor), &channels_last(tensor), self.program.sizes())
    }

    /// The input that holds what is `fed`, with this many elements for each sample.
    pub fn fed(&mut self, fed: Fed, elements: usize) -> ValueId {
        if let Some(&(_, value)) = self.program.fed.iter().find(|(known, _)| *known == fed) {
            return value;
        }
        let value = self.value(ValueSize::PerSample(elements));
        self.program.fed.push_mut((fed, value)).1
    }

    pub fn parameters(node: &Node) -> Vec<ValueId> {
        node.parameters.iter().copied().map(ValueId).collect()
    }

    pub fn emit(&mut self, op: Op, reads: &[ValueId], writes: &[ValueId]) {
        let has_samples = |value: &ValueId| matches!(self.program.values[value.0].size, ValueSize::PerSample(_));
        let rows = self.rows.filter(|_| packing::takes_any_rows(&op) && reads.iter().any(has_samples));
        let instruction = Instruction::new(op, reads.to_vec(), writes.to_vec(), self.layer, self.pass);
        self.program.instructions.push(Instruction { rows, ..instruction });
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

    /// Whether a batch-norm's sums are instructions of their own, to be pooled with other workers' or fused into a product.
    /// The parts of a pipeline must number their values alike, whatever their devices.
    pub fn splits_batch_norm(&self, node: usize) -> bool {
        self.shares_the_batch()
            || self.shortcuts[node] == Some(CpuShortcut::MomentsInEpilogue)
            || (self.fusion == Fusion::EpiloguesAndRounding && self.parallelism.parts == 1)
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
            if self.shortcuts[node] == Some(CpuShortcut::ProjectsTable) {
                let dense = &self.graph.nodes[node];
                let share = self.graph.table_rows(dense) as f64 / (dense.shape.positions() * self.program.batch) as f64;
                last.flops = (last.flops as f64 * share) as u64;
            }
        }
    }

    /// Returns one program for each part of the model. The `targets` follow the samples as inputs.
    pub fn finish(self, targets: &[ValueId], outputs: Vec<ValueId>) -> Vec<Program> {
        let Self { fusion, parallelism, .. } = self;
        let (samples, Program { fed, checks, .. }) = (self.saved.first().and_then(|input| input.output), &self.program);
        let inputs =
            samples.into_iter().chain(targets.iter().copied()).chain(fed.iter().map(|&(_, value)| value)).collect();
        let outputs = outputs.into_iter().chain(checks.iter().map(|&(flag, _)| flag)).collect();
        let results = self.graph.outputs.iter().filter_map(|output| self.saved.get(output.node)?.output);
        let results = Vec::from_iter(results);
        let mut whole = Program { inputs, outputs, ..self.program };
        if self.packs {
            packing::convert_operands(&mut whole);
        }
        loop_fusion::remove_dead_code(&mut whole);
        let mut programs = partition::split(whole, self.parallelism, &self.owners);
        for program in &mut programs {
            epilogue_fusion::fuse_epilogues(program, fusion);
            if fusion != Fusion::None {
                loop_fusion::fuse_loops(program);
            }
            loop_fusion::coalesce(program);
            packing::count_rows(program);
            if fusion == Fusion::EpiloguesAndRounding {
                program.values = narrowing::with_formats(program, &results);
                norm_fusion::fuse_column_sums(program, |_, _, _| true);
                norm_fusion::fuse_shortcut_norms(program);
            }
            match parallelism.bf16_on_cpu.filter(|_| self.training) {
                Some(isa) if isa.has_tiles() => stored_activations::narrow(program, &results, isa),
                Some(_) => saved_activations::narrow(program, &results),
                None => {}
            }
            if self.shortcuts.contains(&Some(CpuShortcut::MomentsInEpilogue)) {
                norm_fusion::fuse_column_sums(program, norm_fusion::cpu_takes);
            }
            if self.training {
                recompute::recompute(program, parallelism.recomputed);
            } else if fusion == Fusion::EpiloguesAndUpdates {
                norm_fusion::fuse_fixed_norms(program);
            }
            if let Some(shards) = parallelism.shards() {
                sharding::shard_state(program, &self.graph.parameters, shards);
            }
            if fusion == Fusion::EpiloguesAndRounding {
                narrow_copies::add_narrow_copies(program);
                drawn_masks::draw_masks_in_place(program);
            }
            buffers::assign(program);
        }
        programs
    }
}
