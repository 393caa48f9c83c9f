//! One model on one device: an update, an evaluation, and its weights.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::engine::Engine;
use super::executor::{Executor, Frame};
use super::feed::{Feed, Scores};
use super::goal::Goal;
use super::tally::Tally;
use super::{Step, weights};
use crate::data::{self, Batch, Piece, Prepared, Recipe, Split};
use crate::graph::Graph;
use crate::program::{Home, Program, ValueId, layout};
use crate::random::Key;
use crate::record::{First, Weights};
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

    pub(super) fn recipe(self) -> Arc<Recipe<'a>> {
        Recipe::training(self.data, self.graph.input(), self.training.augment.steps(), self.training.seed)
    }

    /// Those of the training split that follow so many updates, epoch after epoch without end.
    pub(super) fn batches(self, done: usize) -> impl Iterator<Item = Batch<'a>> + Send {
        let (recipe, &Training { batch, samples, shuffle, seed, .. }) = (self.recipe(), self.training);
        let per_epoch = self.training.updates_per_epoch();
        (done / per_epoch..).flat_map(move |epoch| {
            let (order, recipe) = (recipe.split.order(shuffle.then_some(seed), epoch), Arc::clone(&recipe));
            (done.saturating_sub(epoch * per_epoch) * batch..samples)
                .step_by(batch)
                .map(move |start| Batch::new(&recipe, order[start..samples.min(start + batch)].to_vec(), epoch))
        })
    }

    /// Gives `consume` the pieces of `batches`, which all follow `recipe`.
    pub(super) fn supply<T>(
        self,
        recipe: &Recipe,
        batches: impl Iterator<Item = Batch<'a>> + Send,
        consume: impl FnOnce(&mut dyn Iterator<Item = Piece<'a>>) -> T,
    ) -> T {
        let (len, pool) = (self.training.piece, self.engine.wants_ahead(recipe).then_some(&*self.data.pool));
        data::supply(batches.flat_map(move |batch| Piece::all(batch, len)), pool, consume)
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
    /// After some updates are `done`, its state must still be given to it.
    pub fn new(job: Job<'a>, goals: &'a [Goal<'a>], done: usize) -> Self {
        let Job { engine, graph, training, .. } = job;
        let program = Program::training(graph, training, done, engine.fusion());
        let mut executor = Executor::new(engine, &program);
        let (mut step, mut evaluation) =
            (executor.frame(program), executor.frame(Program::evaluation(graph, training, engine.fusion())));
        weights::initialize(&mut executor, &mut step, graph, training.seed);
        if training.ema.is_some() {
            weights::initialize(&mut executor, &mut evaluation, graph, training.seed);
        }
        Self { job, goals, executor, step, evaluation, done, under_way: VecDeque::new() }
    }

    pub fn program(&self) -> &Program {
        &self.step.program
    }

    /// Puts the data and the kernels on the device, so that the time of the first steps is that of any others. It
    /// returns the pieces of the first batch, of which the first is loaded.
    pub fn get_ready(&mut self) -> Vec<Piece<'a>> {
        let Training { batch, piece, samples, .. } = *self.job.training;
        let last = Batch::new(&self.job.recipe(), (0..samples % batch).collect(), 0);
        let first: Vec<_> = self.job.batches(0).take(1).flat_map(|batch| Piece::all(batch, piece)).collect();
        for piece in first.iter().chain(&Vec::from_iter(Piece::all(last, piece))) {
            let step = self.step_for(piece, 1.0);
            self.executor.prepare(&mut self.step, &step);
        }
        self.feed(&first[0].batch).load(&mut self.executor, &mut self.step, &first[0]);
        first
    }

    /// The next update, at `factor` times the learning rate. It takes the `pieces` of one batch, and returns their
    /// samples. `tally` lags behind until it is settled.
    pub fn update(&mut self, pieces: &mut dyn Iterator<Item = Piece<'a>>, factor: f64, tally: &mut Tally) -> usize {
        let Job { graph, training, .. } = self.job;
        let epoch = self.done / training.updates_per_epoch();
        let thaws = |group: &crate::spec::Group| group.frozen_until.is_some_and(|until| until > 0 && until == epoch);
        if self.done.is_multiple_of(training.updates_per_epoch()) && training.groups.iter().any(thaws) {
            self.executor
                .replace(&mut self.step, Program::training(graph, training, self.done, self.job.engine.fusion()));
        }
        let mut feed = None;
        loop {
            let piece = pieces.next().expect("each update has a whole batch");
            let feed = feed.get_or_insert_with(|| self.feed(&piece.batch));
            feed.load(&mut self.executor, &mut self.step, &piece);
            let step = self.step_for(&piece, factor);
            self.executor.run(&mut self.step, &step);
            let scores = feed.scores(&mut self.executor, &mut self.step, &piece, tally);
            self.count(scores, tally);
            if piece.is_last() {
                self.done += 1;
                return piece.batch.len();
            }
        }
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

    fn feed(&self, batch: &Batch<'a>) -> Feed<'a> {
        Feed::new(self.goals, &batch.recipe, &batch.positions)
    }

    fn step_for(&self, piece: &Piece, factor: f64) -> Step {
        let key = Key::new(self.job.training.seed, "dropout").with(piece.batch.epoch as u64);
        Step {
            samples: piece.range.len(),
            share: piece.range.len() as f32 / piece.batch.len() as f32,
            is_first: piece.range.start == 0,
            update: piece.is_last().then_some((self.done + 1, factor)),
            keys: piece.positions().iter().map(|&sample| key.with(sample as u64)).collect(),
        }
    }

    /// Like [`Self::update`] on the samples that were loaded last, and it waits for the end. If there are `seconds`, each
    /// instruction runs by itself and adds its time to them.
    pub fn repeat_update(&mut self, pieces: &[Piece<'a>], seconds: &mut [f64]) {
        let training = self.job.training;
        for piece in pieces {
            // What was loaded cannot stand in for a piece of another size.
            if !piece.batch.len().is_multiple_of(training.piece) {
                self.feed(&piece.batch).load(&mut self.executor, &mut self.step, piece);
            }
            let step = self.step_for(piece, training.factor(0));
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

    /// `name` is that of the split. The training split gets the augmentation of the first epoch.
    pub fn evaluate(&mut self, name: &'static str, split: &'a Split) -> Tally<'a> {
        let (job, all, len) = (self.job, split.order(None, 0), self.job.training.piece);
        let recipe =
            if name == "train" { job.recipe() } else { Recipe::evaluation(job.data, job.graph.input(), split) };
        let (mut tally, feed) = (Tally::new(self.goals, name), Feed::new(self.goals, &recipe, &all));
        job.supply(&recipe, all.chunks(len).map(|positions| Batch::new(&recipe, positions.to_vec(), 0)), |pieces| {
            for piece in pieces {
                feed.load(&mut self.executor, &mut self.evaluation, &piece);
                self.executor.run(&mut self.evaluation, &Step { samples: piece.range.len(), ..Step::default() });
                let scores = feed.scores(&mut self.executor, &mut self.evaluation, &piece, &mut tally);
                self.count(scores, &mut tally);
            }
        });
        self.settle(&mut tally);
        tally
    }

    fn state(&self, index: usize) -> ValueId {
        ValueId(
            self.program().values.iter().position(|value| value.home == Home::State(index)).expect("each has a value"),
        )
    }

    /// One of the tensors that outlive a step, in the program's own layout.
    pub fn read_state<T>(&mut self, index: usize, read: impl FnOnce(&[f32]) -> T) -> T {
        let value = self.state(index);
        self.executor.read(&mut self.step, value, 0, read)
    }

    pub fn write_state(&mut self, index: usize, values: &[f32]) {
        let value = self.state(index);
        self.executor.write(&mut self.step, value, 0, |to| to.copy_from_slice(values));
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

    /// Takes each tensor that has the name and the shape of one of its own.
    pub fn load_weights(&mut self, first: &First) {
        for (index, parameter) in self.job.graph.parameters.iter().enumerate() {
            if let Some((_, values)) = first.tensors.get(&parameter.name).filter(|(dims, _)| *dims == parameter.dims) {
                let values = layout::from_pytorch(parameter, values);
                for frame in [&mut self.step, &mut self.evaluation] {
                    self.executor.write(frame, ValueId(index), 0, |to| to.copy_from_slice(&values));
                }
            }
        }
    }

    pub fn into_weights(self) -> Weights {
        let Self { job: Job { graph, data, .. }, goals, mut executor, mut evaluation, .. } = self;
        let tensors = weights::tensors(&mut executor, &mut evaluation, graph);
        let (mean, std) = (data.normalizer.mean.clone(), data.normalizer.std.clone());
        let scalings = goals.iter().filter_map(|goal| goal.scaling.clone()).collect();
        Weights { tensors, input: graph.input(), mean, std, scalings, legend: data.legend.clone() }
    }
}
