//! One model on one device: an update, an evaluation, and its weights.

use std::collections::VecDeque;
use std::time::Instant;

use super::engine::Engine;
use super::executor::{Executor, Frame};
use super::feed::{Feed, Scores};
use super::goal::Goal;
use super::tally::Tally;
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
    /// Of the latest steps, oldest first. No tally has them yet.
    under_way: VecDeque<Scores<'a>>,
}

impl<'a> Trainer<'a> {
    pub fn new(job: Job<'a>, goals: &'a [Goal<'a>]) -> Self {
        let Job { engine, graph, training, .. } = job;
        let program = Program::training(graph, training, 0, engine.fusion());
        let mut executor = Executor::new(engine, &program);
        let (mut step, mut evaluation) =
            (executor.frame(program), executor.frame(Program::evaluation(graph, training, engine.fusion())));
        weights::initialize(&mut executor, &mut step, graph, training.seed);
        if training.ema.is_some() {
            weights::initialize(&mut executor, &mut evaluation, graph, training.seed);
        }
        Self { job, goals, executor, step, evaluation, done: 0, under_way: VecDeque::new() }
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

    /// Puts the data and the kernels on the device, so that the time of the first steps is that of any others. The
    /// first piece is loaded.
    pub fn get_ready(&mut self) {
        let order = self.order(0);
        let mut batches = order.chunks(self.job.training.batch);
        for batch in [batches.next(), batches.next_back()].into_iter().flatten() {
            for index in 0..batch.len().div_ceil(self.job.training.piece) {
                let step = self.step_for(batch, index, 0, 1.0);
                self.executor.prepare(&mut self.step, &step);
            }
        }
        let (batch, piece) = (&order[..self.job.training.batch], &order[..self.job.training.piece]);
        self.feed(&self.job.data.train, batch).load(&mut self.executor, &mut self.step, piece);
    }

    /// The next update, on `batch`, at `factor` times the learning rate. `tally` lags behind until it is settled.
    pub fn update(&mut self, batch: &[usize], factor: f64, tally: &mut Tally) {
        let Job { graph, training, data, .. } = self.job;
        let epoch = self.done / training.updates_per_epoch();
        let thaws = |group: &crate::spec::Group| group.frozen_until.is_some_and(|until| until > 0 && until == epoch);
        if self.done.is_multiple_of(training.updates_per_epoch()) && training.groups.iter().any(thaws) {
            self.executor
                .replace(&mut self.step, Program::training(graph, training, self.done, self.job.engine.fusion()));
        }
        let feed = self.feed(&data.train, batch);
        for (index, piece) in batch.chunks(training.piece).enumerate() {
            feed.load(&mut self.executor, &mut self.step, piece);
            let step = self.step_for(batch, index, epoch, factor);
            self.executor.run(&mut self.step, &step);
            let scores = feed.scores(&mut self.executor, &mut self.step, piece, tally);
            self.count(scores, tally);
        }
        self.done += 1;
    }

    fn count(&mut self, scores: Scores<'a>, tally: &mut Tally) {
        self.under_way.push_back(scores);
        if self.under_way.len() > self.job.engine.lead() {
            self.under_way.pop_front().into_iter().for_each(|oldest| oldest.add_to(tally));
        }
    }

    /// Waits for the steps that are under way, and adds their scores.
    pub fn settle(&mut self, tally: &mut Tally) {
        self.under_way.drain(..).for_each(|scores| scores.add_to(tally));
    }

    fn feed(&self, split: &'a Split, batch: &[usize]) -> Feed<'a> {
        Feed::new(self.job.data, self.goals, split, batch)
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

    /// Like [`Self::update`] on the samples that were loaded last, and it waits for the end. If there are `seconds`, each
    /// instruction runs by itself and adds its time to them.
    pub fn repeat_update(&mut self, batch: &[usize], seconds: &mut [f64]) {
        let Job { training, data, .. } = self.job;
        for (index, piece) in batch.chunks(training.piece).enumerate() {
            // What was loaded cannot stand in for a piece of another size.
            if !batch.len().is_multiple_of(training.piece) {
                self.feed(&data.train, batch).load(&mut self.executor, &mut self.step, piece);
            }
            let step = self.step_for(batch, index, 0, training.factor(0));
            if seconds.is_empty() {
                self.executor.run(&mut self.step, &step);
            }
            for (position, seconds) in seconds.iter_mut().enumerate() {
                let started = Instant::now();
                self.executor.run_part(&mut self.step, position..position + 1, &step);
                self.job.engine.finish();
                *seconds += started.elapsed().as_secs_f64();
            }
        }
        self.job.engine.finish();
        self.done += 1;
    }

    /// `name` is that of the split.
    pub fn evaluate(&mut self, name: &'static str, split: &'a Split) -> Tally<'a> {
        let (mut tally, all) = (Tally::new(self.goals, name), (0..split.len()).collect::<Vec<_>>());
        let feed = self.feed(split, &all);
        for piece in all.chunks(self.job.training.piece) {
            feed.load(&mut self.executor, &mut self.evaluation, piece);
            self.executor.run(&mut self.evaluation, &Step { samples: piece.len(), ..Step::default() });
            let scores = feed.scores(&mut self.executor, &mut self.evaluation, piece, &mut tally);
            self.count(scores, &mut tally);
        }
        self.settle(&mut tally);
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
