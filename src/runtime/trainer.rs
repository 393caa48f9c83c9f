//! One model on one device: an update, an evaluation, and its weights.

use std::rc::Rc;

use super::engine::Engine;
use super::executor::{Executor, Frame};
use super::goal::Goal;
use super::tally::{Piece, Tally};
use super::{Step, weights};
use crate::data::{Prepared, Split};
use crate::graph::Graph;
use crate::program::{Program, ValueId, layout};
use crate::random::Key;
use crate::record::Weights;
use crate::spec::Training;

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub engine: &'a Engine,
    pub graph: &'a Graph,
    pub training: &'a Training,
    pub data: &'a Prepared,
}

impl<'a> Job<'a> {
    pub(super) fn goals(self) -> Vec<Goal<'a>> {
        Goal::all(self.graph, &self.training.objectives, self.data)
    }
}

pub struct Trainer<'a> {
    job: Job<'a>,
    goals: &'a [Goal<'a>],
    executor: Executor<'a>,
    step: Frame,
    /// It reads the weights that are the result: under `ema`, the averaged ones.
    evaluation: Frame,
    /// The updates so far.
    done: usize,
}

impl<'a> Trainer<'a> {
    pub fn new(job: Job<'a>, goals: &'a [Goal<'a>]) -> Self {
        let Job { engine, graph, training, .. } = job;
        let program = Program::training(graph, training, 0);
        let mut executor = Executor::new(engine, &program);
        let (mut step, mut evaluation) =
            (executor.frame(program), executor.frame(Program::evaluation(graph, training)));
        weights::initialize(&mut executor, &mut step, graph, training.seed);
        if training.ema.is_some() {
            weights::initialize(&mut executor, &mut evaluation, graph, training.seed);
        }
        Self { job, goals, executor, step, evaluation, done: 0 }
    }

    pub fn program(&self) -> &Program {
        &self.step.program
    }

    /// The positions in the training split, as an epoch takes them.
    pub fn order(&self, epoch: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.job.data.train.len()).collect();
        if self.job.training.shuffle {
            Key::new(self.job.training.seed, "order").with(epoch as u64).shuffle(&mut order);
        }
        order.truncate(self.job.training.samples);
        order
    }

    /// The next update, on `batch`, at `factor` times the learning rate.
    pub fn update(&mut self, batch: &[usize], factor: f64, tally: &mut Tally) {
        let Job { graph, training, data, .. } = self.job;
        let epoch = self.done / training.updates_per_epoch();
        let thaws = |group: &crate::spec::Group| group.frozen_until.is_some_and(|until| until > 0 && until == epoch);
        if self.done.is_multiple_of(training.updates_per_epoch()) && training.groups.iter().any(thaws) {
            self.step = self.executor.frame(Program::training(graph, training, self.done));
        }
        let feed = self.feed(&data.train, batch);
        for (index, piece) in batch.chunks(training.piece).enumerate() {
            feed.load(&mut self.executor, &mut self.step, piece);
            let step = self.step_for(batch, index, epoch, factor);
            self.executor.run(&mut self.step, &step);
            feed.count(&mut self.executor, &mut self.step, piece, tally);
        }
        self.done += 1;
    }

    fn feed<'s>(&self, split: &'s Split, batch: &[usize]) -> Feed<'s>
    where
        'a: 's,
    {
        let mean_weights = self.goals.iter().map(|goal| goal.mean_weight(split, batch)).collect();
        Feed { data: self.job.data, split, goals: self.goals, mean_weights }
    }

    fn step_for(&self, batch: &[usize], index: usize, epoch: usize, factor: f64) -> Step {
        let mut pieces = batch.chunks(self.job.training.piece).skip(index);
        let piece = pieces.next().expect("the batch has this piece");
        let key = Key::new(self.job.training.seed, "dropout").with(epoch as u64);
        Step {
            samples: piece.len(),
            share: piece.len() as f32 / batch.len() as f32,
            is_first: index == 0,
            update: pieces.next().is_none().then_some((self.done + 1, factor)),
            keys: piece.iter().map(|&sample| key.with(sample as u64)).collect(),
        }
    }

    /// Like [`Self::update`] on the samples that were loaded last, with `around` given each instruction's position
    /// and the means to execute it.
    pub fn repeat_update(&mut self, batch: &[usize], mut around: impl FnMut(usize, &mut dyn FnMut())) {
        let program = Rc::clone(&self.step.program);
        let Job { training, data, .. } = self.job;
        for (index, piece) in batch.chunks(training.piece).enumerate() {
            // What was loaded cannot stand in for a piece of another size.
            if !batch.len().is_multiple_of(training.piece) {
                self.feed(&data.train, batch).load(&mut self.executor, &mut self.step, piece);
            }
            let step = self.step_for(batch, index, 0, training.factor(0));
            for (position, instruction) in program.instructions.iter().enumerate() {
                around(position, &mut || self.executor.execute(&mut self.step, instruction, &step));
            }
        }
        self.done += 1;
    }

    /// Loads the first piece of `batch`.
    pub fn preload(&mut self, batch: &[usize]) {
        let piece = &batch[..self.job.training.piece];
        self.feed(&self.job.data.train, batch).load(&mut self.executor, &mut self.step, piece);
    }

    /// `name` is that of the split.
    pub fn evaluate(&mut self, name: &'static str, split: &Split) -> Tally<'a> {
        let (mut tally, all) = (Tally::new(self.goals, name), (0..split.len()).collect::<Vec<_>>());
        let feed = self.feed(split, &all);
        for piece in all.chunks(self.job.training.piece) {
            feed.load(&mut self.executor, &mut self.evaluation, piece);
            self.executor.run(&mut self.evaluation, &Step { samples: piece.len(), ..Step::default() });
            feed.count(&mut self.executor, &mut self.evaluation, piece, &mut tally);
        }
        tally
    }

    /// The weights that evaluation uses, in the program's own layout.
    pub fn snapshot(&mut self) -> Vec<Vec<f32>> {
        (0..self.job.graph.parameters.len())
            .map(|index| self.executor.read(&mut self.evaluation, ValueId(index), 0, <[f32]>::to_vec))
            .collect()
    }

    pub fn restore(&mut self, snapshot: impl IntoIterator<Item = Vec<f32>>) {
        for (index, values) in snapshot.into_iter().enumerate() {
            self.executor.write(&mut self.evaluation, ValueId(index), 0, |to| to.copy_from_slice(&values));
        }
    }

    /// Gives evaluation these values, which are in the graph's order and in PyTorch's layouts.
    pub fn load_weights(&mut self, tensors: &[Vec<f32>]) {
        let parameters = self.job.graph.parameters.iter();
        self.restore(parameters.zip(tensors).map(|(parameter, values)| layout::from_pytorch(parameter, values)));
    }

    pub fn into_weights(self) -> Weights {
        let Self { job: Job { graph, data, .. }, goals, mut executor, mut evaluation, .. } = self;
        let tensors = weights::tensors(&mut executor, &mut evaluation, graph);
        let (mean, std) = (data.normalizer.mean.clone(), data.normalizer.std.clone());
        let scalings = goals.iter().filter_map(|goal| goal.scaling.clone()).collect();
        Weights { tensors, input: graph.input(), mean, std, scalings }
    }
}

/// Takes the pieces of one batch into a program, and their scores out of it.
struct Feed<'a> {
    data: &'a Prepared,
    split: &'a Split,
    goals: &'a [Goal<'a>],
    /// Of the batch, for each goal.
    mean_weights: Vec<f64>,
}

impl Feed<'_> {
    fn load(&self, executor: &mut Executor, frame: &mut Frame, piece: &[usize]) {
        let (Self { data, split, .. }, program) = (self, Rc::clone(&frame.program));
        executor.write(frame, program.inputs[0], piece.len(), |to| split.write_samples(piece, &data.normalizer, to));
        for ((goal, &mean_weight), &targets) in self.goals.iter().zip(&self.mean_weights).zip(&program.inputs[1..]) {
            executor.write(frame, targets, piece.len(), |to| goal.write_targets(split, piece, mean_weight, to));
        }
    }

    fn count(&self, executor: &mut Executor, frame: &mut Frame, samples: &[usize], tally: &mut Tally) {
        let program = Rc::clone(&frame.program);
        for (index, head) in tally.heads().iter_mut().enumerate() {
            let mut copy = |value| executor.read(frame, value, samples.len(), <[f32]>::to_vec);
            let scores = &copy(program.outputs[index]);
            let [outputs, targets] = &match head.needs_outputs() {
                true => [program.outputs[self.goals.len() + index], program.inputs[1 + index]].map(copy),
                false => Default::default(),
            };
            head.add(&Piece {
                split: self.split,
                samples,
                mean_weight: self.mean_weights[index],
                scores,
                outputs,
                targets,
            });
        }
    }
}
