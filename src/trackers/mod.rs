//! Sends trials to experiment trackers. Each tracker has a thread, so one that is slow or down holds up no training.
//!
//! A tracker always gets all that is known of a trial, and adds what it lacks. So nothing is sent twice, and what was
//! lost on the way comes with the next update.

mod mlflow;
mod tracked;
mod wandb;

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

pub use mlflow::Mlflow;
pub use wandb::Wandb;

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Event, Listing, RunStamp, Status, Subject, TrainingEvent, TrialId, TrialResult};
use tracked::{TrackedTrial, Tracker};

/// After a failure, a tracker is left alone for so long, unless the command ends before.
const PAUSE: Duration = Duration::from_secs(30);

/// A tracker at work on its thread.
pub struct Tracking {
    updates: Sender<TrackedTrial>,
    thread: JoinHandle<Result<()>>,
    /// The failures so far, of which only the first is worth a warning.
    failures: Receiver<Diagnostic>,
    running: HashMap<(String, TrialId), TrackedTrial>,
    tag: Option<String>,
}

/// Sends the latest state of each trial until there are no more `updates`.
fn work(mut tracker: impl Tracker, updates: &Receiver<TrackedTrial>, failures: Sender<Diagnostic>) -> Result<()> {
    let (mut waiting, mut failed_at, mut failures) = (IndexMap::new(), None, Some(failures));
    loop {
        let next = updates.recv().ok();
        let is_last = next.is_none();
        for update in next.into_iter().chain(updates.try_iter()) {
            waiting.insert((update.experiment.clone(), update.trial.clone()), update);
        }
        if !is_last && failed_at.is_some_and(|then: Instant| then.elapsed() < PAUSE) {
            continue;
        }
        let mut outcome = Ok(());
        waiting.retain(|_, update| {
            outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| tracker.send(update));
            outcome.is_err()
        });
        let outcome = outcome.and_then(|()| if is_last { tracker.close() } else { Ok(()) });
        let outcome = outcome.map_err(|cause| Diagnostic::error(Code::Tracker, format!("{}: {cause}", tracker.name())));
        match outcome {
            _ if is_last => return outcome,
            Ok(()) => failed_at = None,
            Err(error) => {
                failed_at = Some(Instant::now());
                _ = failures.take().map(|first| first.send(error));
            }
        }
    }
}

impl Tracking {
    pub fn start(tracker: impl Tracker + Send + 'static, tag: Option<String>) -> Self {
        let ((updates, inbox), (complaints, failures)) = (mpsc::channel(), mpsc::channel());
        let thread = std::thread::spawn(move || work(tracker, &inbox, complaints));
        Self { updates, thread, failures, running: HashMap::new(), tag }
    }

    /// Passes on what an `event` says of a trial. It returns the tracker's first failure, once.
    pub fn add(&mut self, event: &Event) -> Option<Diagnostic> {
        let &Event::Training(Subject { trial, experiment, axes, .. }, ref event) = event else { return None };
        let (key, stamp) =
            ((experiment.to_string(), trial.clone()), RunStamp { tag: self.tag.clone(), ..RunStamp::default() });
        let update = match *event {
            TrainingEvent::Started { history, .. } => {
                let result = TrialResult { history: history.into(), ..TrialResult::running(trial, &[]) };
                self.running.entry(key).insert_entry(TrackedTrial::of(experiment, axes, &stamp, &result)).get().clone()
            }
            TrainingEvent::EpochFinished(epoch) => {
                let known = self.running.get_mut(&key)?;
                known.history.push(epoch.clone());
                known.clone()
            }
            TrainingEvent::Finished(result) => {
                self.running.remove(&key);
                TrackedTrial::of(experiment, axes, &stamp, result)
            }
            TrainingEvent::Step { .. } | TrainingEvent::Diagnostic(_) => return None,
        };
        _ = self.updates.send(update);
        self.failures.try_recv().ok()
    }

    /// Sends all that the `listings` have, and waits until the tracker has it. A trial in training is left to its run.
    pub fn complete(self, listings: &[Listing]) -> Result<()> {
        for Listing { run, rows } in listings {
            let passed = HashMap::<_, _>::from_iter(run.trials.iter().map(|entry| (&entry.trial, &entry.passed)));
            for row in rows.iter().filter(|row| row.result.status != Status::Running) {
                let replaces = passed.get(&row.result.trial).map(|&all| all.clone()).unwrap_or_default();
                let update = TrackedTrial::of(&run.experiment, &row.axes, &run.stamp, &row.result);
                _ = self.updates.send(TrackedTrial { replaces, ..update });
            }
        }
        drop(self.updates);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
