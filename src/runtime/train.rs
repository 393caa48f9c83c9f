//! The training loop.

use std::time::Instant;

use super::engine::Engine;
use super::executor::{Executor, Frame};
use super::{Step, weights};
use crate::data::{Prepared, Split};
use crate::graph::Graph;
use crate::program::Program;
use crate::random::Key;
use crate::record::{Epoch, Event, Metrics, Observer, Weights};
use crate::spec::{Training, Update};

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub engine: &'a Engine,
    pub graph: &'a Graph,
    pub training: &'a Training,
    pub data: &'a Prepared,
}

pub struct Trained {
    pub history: Vec<Epoch>,
    pub metrics: Metrics,
    /// Trained on, over all epochs.
    pub samples: usize,
    /// `None` if the loss stopped being finite.
    pub weights: Option<Weights>,
}

pub fn train(job: Job, observer: Observer) -> Trained {
    let Job { graph, training, data, .. } = job;
    let program = job.program();
    let evaluation = Program::evaluation(graph, program.batch, training.loss);
    let (mut executor, mut frame) = job.start(&program);
    let mut evaluation = executor.frame(&evaluation);
    let (mut history, mut metrics, mut samples, mut seconds) = (Vec::new(), Metrics::new(), 0, 0.0);
    let mut diverged = false;

    for epoch in 0..training.epochs {
        let started = Instant::now();
        let mut tally = Tally::default();
        for (index, batch) in
            job.order(epoch).chunks(program.batch).take(training.updates_per_epoch(data.train.len())).enumerate()
        {
            job.load(&mut executor, &mut frame, &data.train, batch);
            executor.run(&mut frame, &job.step(epoch, index, batch));
            tally.add(&mut executor, &mut frame, batch.len());
            observer(Event::Step { epoch: epoch + 1, samples: batch.len(), loss: tally.loss() });
            if !tally.loss().is_finite() {
                break;
            }
        }
        seconds += started.elapsed().as_secs_f64();
        samples += tally.samples;

        metrics = Metrics::new();
        diverged = !tally.record("train", &mut metrics);
        if let Some(val) = data.val.as_ref().filter(|_| !diverged) {
            diverged = !job.evaluate(&mut executor, &mut evaluation, val).record("val", &mut metrics);
        }
        history.push(Epoch { epoch: epoch + 1, seconds, metrics: metrics.clone() });
        observer(Event::EpochFinished(&history[epoch]));
        if diverged {
            return Trained { history, metrics, samples, weights: None };
        }
    }

    let untrained =
        [("train", Some(&data.train)), ("val", data.val.as_ref())].into_iter().filter(|_| training.epochs == 0);
    for (name, split) in untrained.chain([("test", data.test.as_ref())]) {
        if let Some(split) = split {
            diverged |= !job.evaluate(&mut executor, &mut evaluation, split).record(name, &mut metrics);
        }
    }
    let tensors = weights::tensors(&mut executor, &mut frame, graph);
    diverged |= tensors.iter().any(|tensor| tensor.values.iter().any(|value| !value.is_finite()));
    let weights =
        Weights { tensors, input: graph.input(), mean: data.normalizer.mean.clone(), std: data.normalizer.std.clone() };
    Trained { history, metrics, samples, weights: (!diverged).then_some(weights) }
}

impl<'a> Job<'a> {
    pub(super) fn program(self) -> Program {
        Program::training(
            self.graph,
            self.training.batch.min(self.data.train.len()),
            self.training.loss,
            self.training.optimizer,
        )
    }

    pub(super) fn start<'p>(self, program: &'p Program) -> (Executor<'a>, Frame<'p>) {
        let mut executor = Executor::new(self.engine, program);
        let mut frame = executor.frame(program);
        weights::initialize(&mut executor, &mut frame, self.graph, self.training.seed);
        (executor, frame)
    }

    /// The positions in the training split, as an epoch takes them.
    pub(super) fn order(self, epoch: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.data.train.len()).collect();
        if self.training.shuffle {
            Key::new(self.training.seed, "order").with(epoch as u64).shuffle(&mut order);
        }
        order
    }

    pub(super) fn step(self, epoch: usize, index: usize, batch: &[usize]) -> Step {
        let samples = self.data.train.len();
        let done = epoch * self.training.updates_per_epoch(samples) + index;
        let key = Key::new(self.training.seed, "dropout").with(epoch as u64);
        Step {
            samples: batch.len(),
            update: Update { number: done + 1, lr: self.training.learning_rate(done, samples) },
            keys: batch.iter().map(|&sample| key.with(sample as u64)).collect(),
        }
    }

    pub(super) fn load(self, executor: &mut Executor, frame: &mut Frame, split: &Split, batch: &[usize]) {
        let inputs = &frame.program.inputs;
        executor
            .write(frame, inputs[0], batch.len(), |values| split.write_samples(batch, &self.data.normalizer, values));
        executor.write(frame, inputs[1], batch.len(), |labels| split.write_labels(batch, labels));
    }

    fn evaluate(self, executor: &mut Executor, frame: &mut Frame, split: &Split) -> Tally {
        let mut tally = Tally::default();
        for batch in (0..split.len()).collect::<Vec<_>>().chunks(frame.program.batch) {
            self.load(executor, frame, split, batch);
            executor.run(frame, &Step { samples: batch.len(), ..Step::default() });
            tally.add(executor, frame, batch.len());
        }
        tally
    }
}

/// Sums over predictions, so that a short batch weighs no more than its share.
#[derive(Default)]
struct Tally {
    samples: usize,
    predictions: usize,
    loss: f64,
    right: f64,
}

impl Tally {
    fn add(&mut self, executor: &mut Executor, frame: &mut Frame, samples: usize) {
        self.samples += samples;
        executor.read(frame, frame.program.outputs[0], samples, |scores| {
            for &[loss, right] in scores.as_chunks().0 {
                self.predictions += 1;
                self.loss += f64::from(loss);
                self.right += f64::from(right);
            }
        });
    }

    fn loss(&self) -> f64 {
        self.loss / self.predictions as f64
    }

    /// Returns whether the loss is finite.
    fn record(&self, split: &str, metrics: &mut Metrics) -> bool {
        let finite = self.loss().is_finite();
        metrics.insert(format!("{split}_loss"), finite.then(|| self.loss()));
        metrics.insert(format!("{split}_accuracy"), Some(self.right / self.predictions as f64));
        finite
    }
}
