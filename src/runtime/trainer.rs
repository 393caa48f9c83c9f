//! One model on one device: an update, an evaluation, and its weights.

use super::engine::Engine;
use super::executor::{Executor, Frame};
use super::{Step, weights};
use crate::data::{Prepared, Split};
use crate::graph::Graph;
use crate::program::{Program, ValueId};
use crate::random::Key;
use crate::record::{Metrics, Weights};
use crate::spec::Training;

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub engine: &'a Engine,
    pub graph: &'a Graph,
    pub training: &'a Training,
    pub data: &'a Prepared,
}

pub struct Trainer<'a> {
    job: Job<'a>,
    executor: Executor<'a>,
    step: Frame,
    /// It reads the weights that are the result: under `ema`, the averaged ones.
    evaluation: Frame,
    /// The updates so far.
    done: usize,
}

impl<'a> Trainer<'a> {
    pub fn new(job: Job<'a>) -> Self {
        let Job { engine, graph, training, .. } = job;
        let program = Program::training(graph, training, 0);
        let mut executor = Executor::new(engine, &program);
        let (mut step, mut evaluation) =
            (executor.frame(program), executor.frame(Program::evaluation(graph, training)));
        weights::initialize(&mut executor, &mut step, graph, training.seed);
        if training.ema.is_some() {
            weights::initialize(&mut executor, &mut evaluation, graph, training.seed);
        }
        Self { job, executor, step, evaluation, done: 0 }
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
        for (index, piece) in batch.chunks(training.piece).enumerate() {
            load(&mut self.executor, &mut self.step, data, &data.train, piece);
            let step = self.step_for(batch, index, epoch, factor);
            self.executor.run(&mut self.step, &step);
            tally.add(&mut self.executor, &mut self.step, piece.len());
        }
        self.done += 1;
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
        let program = std::rc::Rc::clone(&self.step.program);
        let Job { training, data, .. } = self.job;
        for (index, piece) in batch.chunks(training.piece).enumerate() {
            // What was loaded cannot stand in for a piece of another size.
            if !batch.len().is_multiple_of(training.piece) {
                load(&mut self.executor, &mut self.step, data, &data.train, piece);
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
        load(
            &mut self.executor,
            &mut self.step,
            self.job.data,
            &self.job.data.train,
            &batch[..self.job.training.piece],
        );
    }

    pub fn evaluate(&mut self, split: &Split) -> Tally {
        let mut tally = Tally::default();
        for piece in (0..split.len()).collect::<Vec<_>>().chunks(self.job.training.piece) {
            load(&mut self.executor, &mut self.evaluation, self.job.data, split, piece);
            self.executor.run(&mut self.evaluation, &Step { samples: piece.len(), ..Step::default() });
            tally.add(&mut self.executor, &mut self.evaluation, piece.len());
        }
        tally
    }

    /// The weights that evaluation uses, in the program's own layout.
    pub fn snapshot(&mut self) -> Vec<Vec<f32>> {
        (0..self.job.graph.parameters.len())
            .map(|index| self.executor.read(&mut self.evaluation, ValueId(index), 0, <[f32]>::to_vec))
            .collect()
    }

    pub fn restore(&mut self, snapshot: Vec<Vec<f32>>) {
        for (index, values) in snapshot.into_iter().enumerate() {
            self.executor.write(&mut self.evaluation, ValueId(index), 0, |to| to.copy_from_slice(&values));
        }
    }

    pub fn into_weights(self) -> Weights {
        let Self { job: Job { graph, data, .. }, mut executor, mut evaluation, .. } = self;
        let tensors = weights::tensors(&mut executor, &mut evaluation, graph);
        Weights { tensors, input: graph.input(), mean: data.normalizer.mean.clone(), std: data.normalizer.std.clone() }
    }
}

fn load(executor: &mut Executor, frame: &mut Frame, data: &Prepared, split: &Split, piece: &[usize]) {
    let [samples, labels] = [0, 1].map(|input| frame.program.inputs[input]);
    executor.write(frame, samples, piece.len(), |values| split.write_samples(piece, &data.normalizer, values));
    executor.write(frame, labels, piece.len(), |labels| split.write_labels(piece, labels));
}

/// Sums over predictions, so that a short batch weighs no more than its share.
#[derive(Default)]
pub struct Tally {
    predictions: usize,
    loss: f64,
    right: f64,
}

impl Tally {
    fn add(&mut self, executor: &mut Executor, frame: &mut Frame, samples: usize) {
        executor.read(frame, frame.program.outputs[0], samples, |scores| {
            for &[loss, right] in scores.as_chunks().0 {
                self.predictions += 1;
                self.loss += f64::from(loss);
                self.right += f64::from(right);
            }
        });
    }

    pub fn loss(&self) -> f64 {
        self.loss / self.predictions as f64
    }

    pub fn record(&self, split: &str, metrics: &mut Metrics) {
        metrics.insert(format!("{split}_loss"), Some(self.loss()).filter(|loss| loss.is_finite()));
        metrics.insert(format!("{split}_accuracy"), Some(self.right / self.predictions as f64));
    }
}
