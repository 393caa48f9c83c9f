//! The training loop: updates, evaluations, early stopping and checkpoints.
//!
//! What a checkpoint holds does not depend on where the training is to end: the extra evaluation at the end comes after
//! the last one. So a longer trial goes on from it exactly as if it had never stopped.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::checkpoint_state;
use super::checkpointer::Checkpointer;
use super::trainer::{Trainer, Updated};
use crate::backend::error::RunResult;
use crate::data::{MicroBatch, Split};
use crate::diagnostic::{Code, Diagnostic};
use crate::metrics::accumulator::Accumulator;
use crate::record::{
    Epoch, Metrics, PatienceState, Plateau, Progress, Resumed, StoredWeights, TrainingEvent as Event, Weights,
};
use crate::runtime::non_finite::TraceFinding;
use crate::runtime::setup::TrainingSetup;
use crate::spec::{Curve, MetricChoices};

/// By how much of itself a loss must fall to count as better, as in `ReduceLROnPlateau`.
const PLATEAU_THRESHOLD: f64 = 1e-4;

type TrainingObserver<'a> = &'a dyn Fn(Event);

/// Where a training starts: from fresh weights, with given weights, or from a checkpoint.
pub enum Begin<'a> {
    Anew,
    With(&'a StoredWeights),
    From(Box<Resumed>),
}

impl<'a> Begin<'a> {
    pub fn new(from: Option<Resumed>, first: Option<&'a StoredWeights>) -> Self {
        match (from, first) {
            (Some(from), _) => Self::From(from.into()),
            (None, Some(first)) => Self::With(first),
            (None, None) => Self::Anew,
        }
    }
}

/// How a training has ended.
pub enum End {
    Done(Box<Weights>),
    /// The loss stopped being finite.
    Diverged,
    Interrupted,
}

/// What a training gives.
pub struct Trained {
    pub progress: Progress,
    pub metrics: Metrics,
    /// The updates that the weights and the metrics are from.
    pub kept_step: usize,
    /// The number of threads that made most updates, if the scheduler could change it.
    pub usual_threads: Option<usize>,
    pub end: End,
    /// What tracing has found.
    pub non_finite: Option<TraceFinding>,
}

struct TrainingLoop<'a> {
    setup: TrainingSetup<'a>,
    trainer: Trainer<'a>,
    progress: Progress,
    /// The training loss since the last entry of the history.
    accumulator: Accumulator<'a>,
    /// The update with which the training ends.
    end: usize,
    watch: PatienceState,
    /// The weights of the best evaluation so far, or none.
    best: Vec<Vec<f32>>,
    /// How many updates have been made with each number of threads.
    updates_by_threads: BTreeMap<usize, usize>,
    /// After this many updates, values that are not finite are traced.
    traces_from: Option<usize>,
    observer: TrainingObserver<'a>,
}

/// Trains until the job ends or the patience runs out. Each update uses `threads`, unless that is 0.
pub fn train(
    setup: TrainingSetup,
    begin: Begin,
    checkpointer: &mut Checkpointer,
    threads: &AtomicUsize,
    traces_from: Option<usize>,
    observer: TrainingObserver,
) -> RunResult<Trained> {
    let start = if let Begin::From(from) = &begin { from.progress.step } else { 0 };
    setup.alarm.scope(|scope| {
        let mut training = TrainingLoop {
            setup,
            trainer: Trainer::new(scope, setup, start)?,
            progress: Progress::default(),
            accumulator: Accumulator::new(setup.supervisions, "train"),
            end: checkpointer.end,
            watch: PatienceState::default(),
            best: Vec::new(),
            updates_by_threads: BTreeMap::new(),
            traces_from,
            observer,
        };
        match begin {
            Begin::Anew => {}
            Begin::With(first) => training.trainer.load_weights(first)?,
            Begin::From(from) => training.resume(*from)?,
        }
        checkpointer.end = training.end;
        if start < training.end {
            training.trainer.warm_up()?;
        }
        let batches = setup.batches(training.progress.batches_to_come()).take(training.end - start);
        let early_end = setup.with_data_loader(&setup.preprocessing(), batches, |micro_batches| {
            training.run(micro_batches, checkpointer, threads)
        })?;
        match early_end {
            Some(end) => Ok(training.ended(end)),
            None => training.finish(),
        }
    })
}

impl<'a> TrainingLoop<'a> {
    /// The loop itself, with one update in each round. It returns why it ended early, if it did.
    fn run(
        &mut self,
        micro_batches: &mut dyn Iterator<Item = MicroBatch<'a>>,
        checkpointer: &mut Checkpointer,
        threads: &AtomicUsize,
    ) -> RunResult<Option<End>> {
        let training = self.setup.training;
        let mut saves = self.progress.step > 0 && checkpointer.is_due(self.progress.step);
        loop {
            if saves {
                self.progress.sums = self.accumulator.sums();
                checkpoint_state::save(&mut self.trainer, &mut self.progress, &self.best, checkpointer)?;
            }
            if self.progress.step == self.end {
                return Ok(None);
            } else if checkpointer.is_leaving {
                return Ok(Some(End::Interrupted));
            }

            if let threads @ 1.. = threads.load(Relaxed) {
                *self.updates_by_threads.entry(threads).or_default() += 1;
                self.trainer.workers.first.backend().use_threads(threads);
            }
            self.trainer.workers.first.traces = self.traces_from.is_some_and(|from| self.progress.step >= from);
            let (started, factor) =
                (Instant::now(), training.factor(self.progress.step) * self.progress.plateau.factor);
            let Updated { batch, samples, staleness } =
                self.trainer.update(micro_batches, factor, &mut self.accumulator)?;
            if self.trainer.workers.first.non_finite.is_some() {
                return Ok(Some(End::Diverged));
            }
            let step = self.progress.step + 1;
            let evaluates = step.is_multiple_of(training.eval_every);
            let ends_an_entry = evaluates || step.is_multiple_of(training.updates_per_epoch());
            saves = checkpointer.is_due(step);
            if ends_an_entry || saves || step == self.end || !self.accumulator.loss().is_finite() {
                self.trainer.flush_scores(&mut self.accumulator)?;
            }
            self.progress.count(batch, samples, staleness);
            self.progress.spent.add(std::mem::take(&mut self.trainer.spent), 1.0);
            self.progress.seconds += started.elapsed().as_secs_f64();
            let loss = (!self.accumulator.is_empty()).then(|| self.accumulator.loss());
            (self.observer)(Event::Step { epoch: step.div_ceil(training.updates_per_epoch()), step, samples, loss });
            if (ends_an_entry || !self.accumulator.loss().is_finite()) && !self.end_entry(evaluates)? {
                return Ok(Some(End::Diverged));
            }
            if let Some((patience, entry)) =
                training.patience.as_ref().zip(self.progress.history.last()).filter(|_| evaluates)
                && self.watch.runs_out(patience, entry)
            {
                (self.end, checkpointer.end) = (step, step);
            }
            // An evaluation may have taken long.
            saves |= evaluates && checkpointer.is_due(step);
        }
    }

    /// Adds an entry to the history, with an evaluation if it `evaluates`. Returns whether the losses are finite.
    fn end_entry(&mut self, evaluates: bool) -> RunResult<bool> {
        let Progress { step, seconds, .. } = self.progress;
        let (epoch, mut metrics) = (step.div_ceil(self.setup.training.updates_per_epoch()), Metrics::new());
        let is_finite = self.accumulator.record(&mut metrics);
        self.accumulator = Accumulator::new(self.setup.supervisions, "train");
        self.progress.history.push(Epoch { epoch, step, seconds, metrics });
        Ok(self.announce(is_finite && evaluates)? && is_finite)
    }

    /// Reports the last entry, after adding an evaluation if it `evaluates`. Returns whether that loss is finite.
    fn announce(&mut self, evaluates: bool) -> RunResult<bool> {
        let (Progress { history, plateau, best, .. }, training) = (&mut self.progress, self.setup.training);
        let (last, mut is_finite) = (history.len() - 1, true);
        if let Some(val) = self.setup.data.val.as_ref().filter(|_| evaluates) {
            let evaluation = self.trainer.evaluate("val", val)?;
            is_finite = evaluation.record(&mut history[last].metrics);
            update_plateau(plateau, &training.schedule.curve, evaluation.loss());
            let score =
                training.keep.as_ref().and_then(|select| Some(select.score(history[last].metrics[&select.metric]?)));
            if let Some(score) = score.filter(|&score| best.is_none_or(|(best, _)| score > best)) {
                self.best.clear();
                (*best, self.best) = (Some((score, last)), self.trainer.snapshot()?);
            }
        }
        (self.observer)(Event::EpochFinished(&history[last]));
        Ok(is_finite)
    }

    fn resume(&mut self, Resumed { mut progress, mut values }: Resumed) -> RunResult<()> {
        self.best = checkpoint_state::load(&mut self.trainer, progress.best.is_some(), &mut values)?;
        self.accumulator.set_sums(&progress.sums);
        // The trial that wrote it may have asked for other metrics.
        let mut keys = Vec::new();
        for split in ["train", "val"] {
            keys.push(format!("{split}_loss"));
            keys.extend(self.setup.training.objectives.iter().flat_map(|objective| objective.keys(split)));
        }
        progress.history.iter_mut().for_each(|entry| entry.metrics.retain(|key, _| keys.contains(key)));
        let patience = self.setup.training.patience.as_ref();
        self.end = patience.and_then(|patience| self.watch.replay(patience, &progress.history)).unwrap_or(self.end);
        self.progress = progress;
        Ok(())
    }

    fn ended(self, end: End) -> Trained {
        let (kept_step, metrics) =
            self.progress.history.last().map(|last| (last.step, last.metrics.clone())).unwrap_or_default();
        let usual_threads = self.updates_by_threads.iter().max_by_key(|&(_, updates)| updates).map(|(&count, _)| count);
        let non_finite = self.trainer.workers.first.non_finite.clone();
        Trained { usual_threads, progress: self.progress, metrics, kept_step, end, non_finite }
    }

    /// Makes the last evaluation, restores the best weights, and evaluates those on the test split.
    fn finish(mut self) -> RunResult<Trained> {
        let TrainingSetup { training, data, .. } = self.setup;
        // There is always an evaluation at the end.
        let is_finite = match self.progress.history.last() {
            _ if self.end.is_multiple_of(training.eval_every) => true,
            Some(last) if last.step == self.end => self.announce(true)?,
            _ => self.end_entry(true)?,
        };
        if !is_finite {
            return Ok(self.ended(End::Diverged));
        }
        if let Some(select) = training.keep.as_ref().filter(|_| self.progress.best.is_none() && training.updates > 0) {
            let message = format!(
                "`{}` was undefined at every evaluation, so the last weights are kept",
                MetricChoices::name_of(&select.metric)
            );
            (self.observer)(Event::Diagnostic(&Diagnostic::warning(Code::Metric, message)));
        }

        let Self { trainer, progress, best, .. } = &mut self;
        trainer.restore(std::mem::take(best))?;
        let kept = progress.best.map(|(_, entry)| &progress.history[entry]).or(progress.history.last());
        let (kept_step, mut metrics) = kept.map(|entry| (entry.step, entry.metrics.clone())).unwrap_or_default();
        let untrained =
            [("train", Some(&data.train)), ("val", data.val.as_ref())].into_iter().filter(|_| training.updates == 0);
        let is_finite = record(trainer, untrained.chain([("test", data.test.as_ref())]), &mut metrics)?;
        let weights = trainer.weights()?;
        let is_sound =
            is_finite && weights.tensors.iter().all(|tensor| tensor.values.iter().all(|value| value.is_finite()));
        let end = if is_sound { End::Done(weights.into()) } else { End::Diverged };
        Ok(Trained { metrics, kept_step, ..self.ended(end) })
    }
}

/// Computes the metrics of the held-out splits under stored weights.
pub fn evaluate(setup: TrainingSetup, weights: &StoredWeights) -> RunResult<Metrics> {
    let mut metrics = Metrics::new();
    let splits = [("val", setup.data.val.as_ref()), ("test", setup.data.test.as_ref())];
    setup.alarm.scope(|scope| {
        let mut trainer = Trainer::new(scope, setup, 0)?;
        trainer.load_weights(weights)?;
        record(&mut trainer, splits.into_iter(), &mut metrics)
    })?;
    Ok(metrics)
}

/// Evaluates those of the splits that there are, and returns whether each loss is finite.
fn record<'s>(
    trainer: &mut Trainer<'s>,
    splits: impl Iterator<Item = (&'static str, Option<&'s Split>)>,
    metrics: &mut Metrics,
) -> RunResult<bool> {
    let mut is_finite = true;
    for (name, split) in splits.filter_map(|(name, split)| Some((name, split?))) {
        is_finite &= trainer.evaluate(name, split)?.record(metrics);
    }
    Ok(is_finite)
}

/// Lowers the learning rate once the validation `loss` has stopped falling, as `ReduceLROnPlateau` does.
fn update_plateau(plateau: &mut Plateau, curve: &Curve, loss: f64) {
    let &Curve::Plateau { factor, patience } = curve else { return };
    plateau.waited += 1;
    if plateau.lowest.is_none_or(|lowest| loss < lowest * (1.0 - PLATEAU_THRESHOLD)) {
        (plateau.lowest, plateau.waited) = (Some(loss), 0);
    } else if plateau.waited > patience {
        (plateau.factor, plateau.waited) = (plateau.factor * factor, 0);
    }
}
