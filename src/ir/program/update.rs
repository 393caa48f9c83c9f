//! Emits what follows a gradient: accumulation, the bucketed all-reduce, clipping, the optimizer and weight averaging.

use super::builder::ProgramBuilder;
use super::loops::Uniform;
use super::primitives::View;
use super::{
    Dense, Draws, Exchange, Fusion, GradientSource, Instruction, Op, Program, StateRole, Updates, ValueId, ValueSize,
};
use crate::ir::model::{Fed, NodeOp, Primitive, StepVariable, UpdateRule};
use crate::record::Pass;
use crate::spec::{Training, Tuning};

/// Replicas start an all-reduce once a bucket of gradients has this many elements.
const BUCKET_ELEMENTS: usize = 1 << 20;

/// What is kept for one trained parameter between steps.
struct ParameterState {
    tuning: Tuning,
    /// The parameter, then the optimizer's moments.
    optimized: Vec<ValueId>,
    sum: Option<ValueId>,
    average: Option<ValueId>,
}

type ParameterGradients = Vec<(usize, ValueId)>;

/// Emits the update of each parameter as the backward pass delivers its gradient.
pub struct Updater {
    clip: Option<f64>,
    ema: Option<f64>,
    seed: u64,
    /// For each parameter, its state if it is ever trained.
    trained: Vec<Option<ParameterState>>,
    /// For each part, the bucket that is being filled and the one whose all-reduce is in flight.
    buckets: Vec<[ParameterGradients; 2]>,
    /// These gradients wait for clipping, which needs the norm of all of them.
    waiting: ParameterGradients,
}

impl Updater {
    /// Lays out the state. That does not depend on the epoch, so all of a training's programs share it.
    pub fn new(builder: &mut ProgramBuilder, training: &Training) -> Self {
        let (tunings, parallelism) = (builder.graph.tunings(training), builder.parallelism);
        let is_here = parallelism.updates != Updates::Server;
        let lay_out = |(parameter, tuning): (usize, Option<Tuning>)| {
            let tuning = tuning?;
            let role = |index: usize| StateRole::new(parameter, &format!(":moment{index}"));
            let mut roles = Vec::from_iter((0..tuning.optimizer.rule.moments()).map(role));
            for (dims, start) in builder.graph.code.update(parameter).iter().flat_map(|rule| &rule.states) {
                let dims = Some(dims.clone()).filter(|dims| *dims != builder.graph.parameters[parameter].dims);
                roles.push(StateRole { dims, start: *start, ..role(roles.len()) });
            }
            let moments = roles.into_iter().filter(|_| is_here).map(|role| builder.persistent(role));
            let optimized = [ValueId(parameter)].into_iter().chain(moments).collect();
            let sum = parallelism.accumulates.then(|| builder.persistent(StateRole::new(parameter, ":sum")));
            let average =
                training.ema.filter(|_| is_here).map(|_| builder.persistent(StateRole::new(parameter, ":average")));
            builder.program.results[parameter] = average.unwrap_or(ValueId(parameter));
            Some(ParameterState { tuning, optimized, sum, average })
        };
        Self {
            clip: training.clip,
            ema: training.ema,
            seed: training.seed,
            trained: tunings.into_iter().enumerate().map(lay_out).collect(),
            buckets: vec![Default::default(); parallelism.parts],
            waiting: Vec::new(),
        }
    }

    /// For each parameter, whether it is trained after `done` updates.
    pub fn active(&self, done: usize) -> Vec<bool> {
        let is_active = |state: &Option<ParameterState>| state.as_ref().is_some_and(|state| state.tuning.delay <= done);
        self.trained.iter().map(is_active).collect()
    }

    /// A parameter is updated as soon as it can be, so that all gradients can share a few buffers.
    pub fn receive(&mut self, builder: &mut ProgramBuilder, parameter: usize, mut gradient: ValueId) {
        if self.update_by_slices(builder, parameter, gradient) {
            return;
        }
        if builder.parallelism.shards().is_some() {
            let slice = builder.value(own_share(builder, parameter));
            builder.exchange_for(parameter, Exchange::ScatterGradient, &[gradient], &[slice]);
            gradient = slice;
        }
        if let Some(sum) = self.trained[parameter].as_ref().and_then(|trained| trained.sum) {
            builder.emit(Op::Accumulate, &[gradient], &[sum]);
            gradient = sum;
        }
        let pass = std::mem::replace(&mut builder.pass, Pass::Update);
        match builder.parallelism.updates {
            Updates::Own => self.update_or_hold(builder, vec![(parameter, gradient)]),
            Updates::Replicas(_) if builder.parallelism.shards().is_some() => {
                self.update_or_hold(builder, vec![(parameter, gradient)])
            }
            Updates::Server => builder.exchange_for(parameter, Exchange::PushGradient(parameter), &[gradient], &[]),
            Updates::Replicas(_) => {
                let part = builder.parallelism.part_of(builder.owners[parameter]);
                let [open, _] = &mut self.buckets[part];
                open.push((parameter, gradient));
                let elements = open.iter().map(|&(own, _)| builder.graph.parameters[own].elements());
                if elements.sum::<usize>() >= BUCKET_ELEMENTS {
                    self.advance_all_reduce(builder, part);
                }
            }
        }
        builder.pass = pass;
    }

    /// Turns the product that gives a dense weight's `gradient` into an [`Exchange::SlicedUpdate`] if that pays, and says whether it did.
    fn update_by_slices(&self, builder: &mut ProgramBuilder, parameter: usize, gradient: ValueId) -> bool {
        let (parallelism, Program { instructions, values, batch, .. }) = (builder.parallelism, &mut builder.program);
        let replicas = parallelism.replicas();
        let is_whole_gradient_needed = self.clip.is_some()
            || parallelism.accumulates
            || parallelism.shards().is_some()
            || builder.graph.code.update(parameter).is_some();
        if !parallelism.shares_memory || replicas == 1 || is_whole_gradient_needed {
            return false;
        }
        let Some(at) = instructions.iter().rposition(|one| one.writes.contains(&gradient)) else { return false };
        let (&Op::DenseWeightGradient(dense), None) = (&instructions[at].op, instructions[at].rows) else {
            return false;
        };
        let rows = values[instructions[at].reads[0].0].size.of(*batch) / dense.inputs;
        if !pays_to_slice(dense, rows, replicas) {
            return false;
        }
        let ParameterState { tuning, optimized, .. } = self.trained[parameter].as_ref().expect("it got a gradient");
        // It moves to the end, where nothing reads the weight any more.
        let product = instructions.remove(at);
        let op = Op::Exchange(Exchange::SlicedUpdate(dense, *tuning));
        instructions.push(Instruction { op, writes: optimized.clone(), ..product });
        let pass = std::mem::replace(&mut builder.pass, Pass::Update);
        self.average(builder, parameter);
        builder.pass = pass;
        true
    }

    /// Emits what is left after the last gradient: the open all-reduces, and clipping.
    pub fn flush(&mut self, builder: &mut ProgramBuilder) {
        builder.pass = Pass::Update;
        for part in 0..self.buckets.len() {
            self.advance_all_reduce(builder, part);
            self.advance_all_reduce(builder, part);
        }
        let mut gradients = Vec::from_iter(self.waiting.iter().map(|&(_, gradient)| gradient));
        let Some(most) = self.clip.filter(|_| !gradients.is_empty()) else { return };
        let factor = builder.value(ValueSize::Fixed(1));
        builder.layer = None;
        if let Some(shards) = builder.parallelism.shards() {
            for (gradient, &(parameter, _)) in gradients.iter_mut().zip(&self.waiting) {
                let (own, all) =
                    (builder.compute(Op::Norm, &[*gradient], factor), builder.value(ValueSize::Fixed(shards)));
                builder.exchange_for(parameter, Exchange::GatherShards, &[own], &[all]);
                *gradient = all;
            }
        } else if builder.parallelism.parts > 1 {
            // Only the norms cross, and their sum does not depend on where the model is cut.
            gradients.iter_mut().for_each(|gradient| *gradient = builder.compute(Op::Norm, &[*gradient], factor));
        }
        builder.emit(Op::ClipFactor(most), &gradients, &[factor]);
        for (parameter, gradient) in std::mem::take(&mut self.waiting) {
            let scaled = builder.scale_by(gradient, factor, own_share(builder, parameter));
            self.update(builder, parameter, scaled);
        }
    }

    /// Starts the all-reduce of a part's open bucket, and finishes the previous one, which has had time to arrive.
    fn advance_all_reduce(&mut self, builder: &mut ProgramBuilder, part: usize) {
        let [open, in_flight] = &mut self.buckets[part];
        let mut arrived = std::mem::replace(in_flight, std::mem::take(open));
        let values = |bucket: &ParameterGradients| Vec::from_iter(bucket.iter().map(|&(_, gradient)| gradient));
        if let Some(&(parameter, _)) = in_flight.first() {
            builder.exchange_for(parameter, Exchange::AllReduceStart, &values(in_flight), &[]);
        }
        let Some(&(first, _)) = arrived.first() else { return };
        if builder.fusion == Fusion::EpiloguesAndUpdates {
            builder.exchange_for(first, Exchange::AllReduceFinish, &[], &[]);
            for (parameter, _) in arrived {
                self.accept(builder, parameter, GradientSource::AllReduce);
            }
        } else {
            arrived.iter_mut().for_each(|(_, gradient)| *gradient = builder.like(*gradient));
            builder.exchange_for(first, Exchange::AllReduceFinish, &[], &values(&arrived));
            self.update_or_hold(builder, arrived);
        }
    }

    /// Has a CPU update by a gradient from other workers. A built-in optimizer reads it where they have left it.
    pub fn accept(&mut self, builder: &mut ProgramBuilder, parameter: usize, source: GradientSource) {
        let ParameterState { tuning, optimized, .. } = self.trained[parameter].as_ref().expect("it got a gradient");
        if self.clip.is_none() && builder.graph.code.update(parameter).is_none() {
            builder.exchange_for(parameter, Exchange::ApplyGradient(source, *tuning), &[], optimized);
            return self.average(builder, parameter);
        }
        let gradient = builder.like(ValueId(parameter));
        builder.exchange_for(parameter, Exchange::AcceptGradient(source), &[], &[gradient]);
        self.update_or_hold(builder, vec![(parameter, gradient)]);
    }

    /// Updates by `gradients`, which are of the whole batch, or holds them back for clipping.
    fn update_or_hold(&mut self, builder: &mut ProgramBuilder, gradients: ParameterGradients) {
        match self.clip {
            Some(_) => self.waiting.extend(gradients),
            None => gradients.into_iter().for_each(|(parameter, gradient)| self.update(builder, parameter, gradient)),
        }
    }

    fn update(&self, builder: &mut ProgramBuilder, parameter: usize, gradient: ValueId) {
        let ParameterState { tuning, optimized, .. } = self.trained[parameter].as_ref().expect("it got a gradient");
        match builder.graph.code.update(parameter) {
            Some(rule) => self.update_by_code(builder, rule, parameter, gradient),
            None => builder.emit(Op::Update(*tuning), &[gradient], optimized),
        }
        self.average(builder, parameter);
    }

    /// Moves a parameter's average towards it, if it has one.
    fn average(&self, builder: &mut ProgramBuilder, parameter: usize) {
        let average = self.trained[parameter].as_ref().and_then(|state| state.average);
        if let (Some(decay), Some(average)) = (self.ema, average) {
            builder.emit(Op::Average(decay), &[ValueId(parameter)], &[average]);
        }
    }

    fn update_by_code(&self, builder: &mut ProgramBuilder, rule: &UpdateRule, parameter: usize, gradient: ValueId) {
        let ParameterState { tuning, optimized, .. } = self.trained[parameter].as_ref().expect("it got a gradient");
        let layer = builder.layer.replace(builder.owners[parameter]);
        let kept = Vec::from_iter(optimized.iter().map(|&state| builder.like_state(state, state)));
        let mut views: Vec<View> = Vec::new();
        for node in &rule.graph.nodes {
            let NodeOp::Primitive(primitive) = &node.op else { unreachable!("an optimizer has no layers") };
            builder.span = node.span.clone();
            views.push(match primitive {
                Primitive::Fed(Fed::Parameter) => kept[0].clone(),
                Primitive::Fed(Fed::State(index)) => kept[1 + index].clone(),
                Primitive::Fed(Fed::Gradient) => builder.like_state(gradient, ValueId(parameter)),
                Primitive::Variable(StepVariable::LearningRate) => View::uniform(Uniform::LearningRate(*tuning)),
                Primitive::Variable(StepVariable::Updates) => View::uniform(Uniform::Updates(*tuning)),
                &Primitive::Draw(draw, ref number) => {
                    let path = format!("{}.{number}", builder.graph.parameters[parameter].name);
                    builder.call(
                        Op::Draw(Draws { draw, path, seed: Some(self.seed) }),
                        &[],
                        View::extents_of(&node.tensor),
                    )
                }
                _ => builder.primitive(
                    node,
                    primitive,
                    &Vec::from_iter(builder.inputs_of(node).iter().map(|&input| &views[input])),
                ),
            });
        }
        builder.leave();
        let new = rule.graph.outputs.iter().map(|output| views[output.node].clone());
        builder.overwrite(&Vec::from_iter(kept.into_iter().zip(new)));
        builder.layer = layer;
    }
}

/// Whether a weight is worth two waits for the other `replicas`, and larger than all their factors, of which each has so many `rows`.
fn pays_to_slice(Dense { inputs, outputs }: Dense, rows: usize, replicas: usize) -> bool {
    const LEAST_WEIGHTS: usize = 128 * 1024;
    /// A longer sum might be paired or cut into chunks, and would then round differently.
    const MOST_ROWS: usize = 128;
    let weights = inputs.saturating_mul(outputs);
    weights >= LEAST_WEIGHTS
        && inputs >= replicas
        && rows <= MOST_ROWS
        && replicas * rows * (inputs + outputs) <= weights
}

/// The size of the slice that a worker has of a `parameter`, which is all of it unless it is sharded.
fn own_share(builder: &ProgramBuilder, parameter: usize) -> ValueSize {
    let (elements, shards) = (builder.graph.parameters[parameter].elements(), builder.parallelism.shards());
    ValueSize::Fixed(elements.div_ceil(shards.unwrap_or(1)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::testing::trial;
    use crate::ir::program::Parallelism;
    use crate::spec::{Isa, Machine};

    #[test]
    fn only_cpus_with_few_samples_update_a_large_dense_weight_by_slices() {
        let sliced = |batch: usize, fields: &str| {
            let mut own = trial("dense(1024) -> relu -> dense(1024) -> dense(8)", &[64], fields);
            (own.training.batch, own.training.micro_batch) = (batch, batch);
            let parallelism = Parallelism::on(&Machine::new(String::new(), 2, Isa::Avx2), &own.place, &own.training);
            let program = Program::training(&own.network, &own.training, 0, Fusion::EpiloguesAndUpdates, &parallelism);
            program[0]
                .instructions
                .iter()
                .filter(|one| matches!(one.op, Op::Exchange(Exchange::SlicedUpdate(..))))
                .count()
        };
        assert_eq!(sliced(64, "place = data_parallel(cpu, 2)"), 1);
        assert_eq!(sliced(1024, "place = data_parallel(cpu, 2)"), 0);
        for fields in [
            "place = cpu",
            "place = data_parallel(cpu, 2), clip = 1",
            "place = data_parallel(cpu, 2, nodes = 2)",
            "place = data_parallel([cpu, reference])",
        ] {
            assert_eq!(sliced(64, fields), 0, "{fields}");
        }
    }
}
