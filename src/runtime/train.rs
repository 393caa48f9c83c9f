//! The training loop.

use std::time::Instant;

use super::goal::Goal;
use super::tally::Tally;
use super::trainer::{Job, Trainer};
use crate::data::{Piece, Split};
use crate::diagnostic::{Code, Diagnostic};
use crate::record::{Epoch, Event, Metrics, Observer, Weights};
use crate::spec::Curve;

/// By how much of itself a loss must fall to count as better, as in `ReduceLROnPlateau`.
const PLATEAU_THRESHOLD: f64 = 1e-4;

#[derive(Default)]
pub struct Trained {
    pub history: Vec<Epoch>,
    pub metrics: Metrics,
    /// The updates that the weights and the metrics are from.
    pub kept_step: usize,
    /// Trained on, over all epochs.
    pub samples: usize,
    /// `None` if the loss stopped being finite.
    pub weights: Option<Weights>,
}

pub fn train(job: Job, observer: Observer) -> Trained {
    let goals = &job.goals();
    let mut trainer = Trainer::new(job, goals);
    if job.training.updates > 0 {
        trainer.get_ready();
    }
    let batches = job.batches().take(job.training.updates);
    job.supply(&job.recipe(), batches, |pieces| train_on(job, goals, trainer, pieces, observer))
}

fn train_on<'a>(
    job: Job<'a>,
    goals: &'a [Goal<'a>],
    mut trainer: Trainer<'a>,
    pieces: &mut dyn Iterator<Item = Piece<'a>>,
    observer: Observer,
) -> Trained {
    let (Job { training, data, .. }, mut trained, mut plateau) = (job, Trained::default(), Plateau::default());
    let (mut tally, mut seconds) = (Tally::new(goals, "train"), 0.0);
    let mut best: Option<(f64, usize, Vec<Vec<f32>>)> = None;

    for done in 0..training.updates {
        let started = Instant::now();
        let (epoch, index) = (done / training.updates_per_epoch(), done % training.updates_per_epoch());
        let samples = trainer.update(pieces, training.factor(done) * plateau.factor, &mut tally);
        let is_due = (done + 1).is_multiple_of(training.eval_every) || done + 1 == training.updates;
        let goes_on = !is_due && index + 1 < training.updates_per_epoch() && tally.loss().is_finite();
        if !goes_on {
            trainer.settle(&mut tally);
        }
        trained.samples += samples;
        seconds += started.elapsed().as_secs_f64();
        observer(Event::Step { epoch: epoch + 1, samples, loss: (!tally.is_empty()).then(|| tally.loss()) });
        if goes_on {
            continue;
        }

        let mut metrics = Metrics::new();
        let mut is_finite = std::mem::replace(&mut tally, Tally::new(goals, "train")).record(&mut metrics);
        if let Some(val) = data.val.as_ref().filter(|_| is_due && is_finite) {
            let evaluation = trainer.evaluate("val", val);
            is_finite = evaluation.record(&mut metrics);
            plateau.observe(&training.schedule.curve, evaluation.loss());
            let score = training.keep.as_ref().and_then(|select| Some(select.score(metrics[&select.metric]?)));
            if let Some(score) = score.filter(|score| best.as_ref().is_none_or(|(best, ..)| score > best)) {
                best = Some((score, trained.history.len(), trainer.snapshot()));
            }
        }
        (trained.kept_step, trained.metrics) = (done + 1, metrics.clone());
        observer(Event::EpochFinished(trained.history.push_mut(Epoch {
            epoch: epoch + 1,
            step: done + 1,
            seconds,
            metrics,
        })));
        if !is_finite {
            return trained;
        }
    }

    if let Some(select) = training.keep.as_ref().filter(|_| best.is_none() && training.updates > 0) {
        let message = format!("`{}` was undefined at every evaluation, so the last weights are kept", select.metric);
        observer(Event::Diagnostic(&Diagnostic::warning(Code::Metric, message)));
    }
    if let Some((_, entry, snapshot)) = best {
        (trained.kept_step, trained.metrics) = (trained.history[entry].step, trained.history[entry].metrics.clone());
        trainer.restore(snapshot);
    }
    let untrained =
        [("train", Some(&data.train)), ("val", data.val.as_ref())].into_iter().filter(|_| training.updates == 0);
    let is_finite = record(&mut trainer, untrained.chain([("test", data.test.as_ref())]), &mut trained.metrics);
    let is_sound =
        |weights: &Weights| weights.tensors.iter().all(|tensor| tensor.values.iter().all(|value| value.is_finite()));
    trained.weights = Some(trainer.into_weights()).filter(|weights| is_finite && is_sound(weights));
    trained
}

/// The metrics of the held-out splits under stored weights, which are in the graph's order.
pub fn evaluate(job: Job, tensors: &[Vec<f32>]) -> Metrics {
    let (goals, mut metrics) = (job.goals(), Metrics::new());
    let mut trainer = Trainer::new(job, &goals);
    trainer.load_weights(tensors);
    record(&mut trainer, [("val", job.data.val.as_ref()), ("test", job.data.test.as_ref())].into_iter(), &mut metrics);
    metrics
}

/// Evaluates those of the splits that there are, and returns whether each loss is finite.
fn record<'s>(
    trainer: &mut Trainer<'s>,
    splits: impl Iterator<Item = (&'static str, Option<&'s Split>)>,
    metrics: &mut Metrics,
) -> bool {
    let mut is_finite = true;
    for (name, split) in splits.filter_map(|(name, split)| Some((name, split?))) {
        is_finite &= trainer.evaluate(name, split).record(metrics);
    }
    is_finite
}

/// The state of a `plateau` schedule. Under any other its factor stays 1.
struct Plateau {
    factor: f64,
    lowest: f64,
    waited: usize,
}

impl Default for Plateau {
    fn default() -> Self {
        Self { factor: 1.0, lowest: f64::INFINITY, waited: 0 }
    }
}

impl Plateau {
    fn observe(&mut self, curve: &Curve, loss: f64) {
        let &Curve::Plateau { factor, patience } = curve else { return };
        self.waited += 1;
        if loss < self.lowest * (1.0 - PLATEAU_THRESHOLD) {
            (self.lowest, self.waited) = (loss, 0);
        } else if self.waited > patience {
            (self.factor, self.waited) = (self.factor * factor, 0);
        }
    }
}
