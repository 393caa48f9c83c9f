//! Trains what a plan leaves to do, beside any other runs on the same store.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use super::Driver;
use super::datasets::Datasets;
use super::keeper::{Checkpoints, Keeper};
use super::run::{Mode, Results};
use crate::data::Prepared;
use crate::plan::{Plan, Stretch};
use crate::record::{Event, Metrics, Status, TrialId, TrialResult};
use crate::runtime::{self, End};

const BETWEEN_TRIES: Duration = Duration::from_millis(100);

impl Driver<'_> {
    /// Returns the trials that this run trained. The `results` also get those that another run has stored meanwhile.
    pub(super) fn work(
        &self,
        plan: &Plan,
        datasets: &Datasets,
        mode: Mode,
        checkpoints: &mut Checkpoints,
        results: &mut Results,
    ) -> HashSet<TrialId> {
        let mut waiting: VecDeque<_> = plan.pending().collect();
        let (of, store, mut trained) = (waiting.len(), checkpoints.store, HashSet::new());
        // The trials in a row that another run was found to have, and whether that has been said.
        let (mut refused, mut has_waited) = (0, false);
        // The trials that another run had. It may have died, and left a checkpoint.
        let mut contested = HashSet::new();
        while let Some((stretch, label)) = waiting.pop_front().filter(|_| checkpoints.signals.received().is_none()) {
            // Trials that begin alike are claimed together, so that no two runs train that beginning.
            let name = stretch.tracks.first().map_or(stretch.id.to_string(), ToString::to_string);
            let claim = store.map(|store| store.claim(&name));
            if let Some(None) = claim {
                waiting.push_back((stretch, label));
                contested.insert(name);
                refused += 1;
                if refused >= waiting.len() {
                    if !std::mem::replace(&mut has_waited, true) {
                        (self.observer)(Event::Waiting { trials: waiting.len() });
                    }
                    std::thread::sleep(BETWEEN_TRIES);
                    refused = 0;
                }
                continue;
            }
            refused = 0;
            if let Some(store) = store.filter(|_| mode == Mode::Missing) {
                // A damaged result has been reported with the plan.
                if let Ok(Some(result)) = store.result(&stretch.id) {
                    results.insert(stretch.id.clone(), result);
                    continue;
                }
                let known = checkpoints.marks.furthest(&stretch.tracks, stretch.trial.training.updates);
                if known.map_or(0, |mark| mark.step) < stretch.start || contested.contains(&name) {
                    checkpoints.marks = store.marks().collect();
                }
            }
            let result =
                self.train(stretch, (of - waiting.len(), of, label), datasets.get(&stretch.trial.data), checkpoints);
            (self.observer)(Event::TrialFinished(&result));
            trained.insert(stretch.id.clone());
            results.insert(stretch.id.clone(), result);
        }
        trained
    }

    /// A trial that fails is reported, and leaves the others to run.
    fn train(
        &self,
        stretch: &Stretch,
        (number, of, label): (usize, usize, &str),
        data: &Prepared,
        checkpoints: &mut Checkpoints,
    ) -> TrialResult {
        let (Stretch { id, trial, .. }, store) = (stretch, checkpoints.store);
        let (mut keeper, training) = (Keeper::new(self, checkpoints, stretch), &trial.training);
        let from = keeper.start();
        let (step, samples) = from.as_ref().map_or((0, 0), |from| (from.progress.step, from.progress.samples));
        (self.observer)(Event::TrialStarted {
            number,
            of,
            label: &self.with_device(label, trial),
            epochs: training.epochs(),
            samples: training.total_samples() - samples,
            after: (step > 0).then(|| [step / training.updates_per_epoch(), step % training.updates_per_epoch()]),
        });
        let mut result = TrialResult {
            trial: id.clone(),
            status: Status::Failed,
            epochs: 0,
            kept_step: 0,
            parameters: trial.network.trainable(),
            device: self.machine.describe(trial.place.first()),
            exclusive: trial.exclusive,
            seconds: 0.0,
            samples_per_s: None,
            weights_hash: None,
            metrics: Metrics::new(),
            history: Vec::new(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        result.device.extend(keeper.begun_with.iter().map(|isa| format!(", begun with {isa}")));
        let trained =
            self.on_device(trial, id.as_str(), data, |job| runtime::train(job, from, &mut keeper, self.observer));
        let Ok(runtime::Trained { progress, metrics, kept_step, end }) = trained.inspect_err(|error| self.tell(error))
        else {
            return result;
        };

        let weights;
        (result.status, weights) = match end {
            End::Done(weights) => (Status::Done, Some(weights)),
            End::Diverged => (Status::Diverged, None),
            End::Interrupted => (Status::Interrupted, None),
        };
        (result.epochs, result.seconds) = (progress.step.div_ceil(training.updates_per_epoch()), progress.seconds);
        result.samples_per_s = (result.seconds > 0.0).then(|| progress.samples as f64 / result.seconds);
        result.weights_hash = weights.as_ref().map(|weights| weights.hash().to_string());
        (result.kept_step, result.metrics, result.history) = (kept_step, metrics, progress.history);
        match store.filter(|_| result.status != Status::Interrupted).map(|store| store.put(&result, weights.as_deref()))
        {
            Some(Ok(())) => keeper.remove_latest(None),
            Some(Err(error)) => {
                self.tell(&error.note(format!("the trial {id} was trained, but is not stored")));
                result.status = Status::Failed;
            }
            None => {}
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::data::Library;
    use crate::lang::testing::trial;

    /// The check keeps a spec from making a training panic, so this one is told of a sample that its data lacks.
    #[test]
    fn a_trial_that_panics_is_reported_as_failed() {
        let told = RefCell::new(String::new());
        let observer = |event: Event| {
            if let Event::Diagnostic(diagnostic) = event {
                *told.borrow_mut() += &diagnostic.render(false);
            }
        };
        let data = Library::new(&observer, 1).prepare(&trial("identity", &[1], "batch = 1").data.dataset).unwrap();
        let mut trial = trial("dense(1)", &[1], "batch = 1");
        trial.training.samples += 1;
        let driver = Driver::new(crate::driver::probe(Some(1), None), "unused".into(), false, &observer);
        let stretch = Stretch {
            id: "0123456789ab".to_string().try_into().unwrap(),
            trial: &trial,
            tracks: Vec::new(),
            start: 0,
            forks: Vec::new(),
        };
        let (marks, every, signals) = (Default::default(), crate::driver::Every::Steps(1), &Default::default());
        let result = driver.train(&stretch, (1, 1, ""), &data, &mut Checkpoints { store: None, marks, every, signals });
        assert_eq!(result.status, Status::Failed);
        insta::with_settings!({ snapshot_path => "../../tests/diagnostics/commands", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!("trial_failed", told.borrow());
        });
    }
}
