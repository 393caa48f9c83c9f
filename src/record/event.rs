//! Progress events, and their JSON in a trial's log and under `--events`.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::{Epoch, TrialId, TrialResult};
use crate::diagnostic::Diagnostic;
use crate::spec::Axes;

/// Something that happens while a command works, for whoever shows progress.
#[derive(Debug)]
pub enum Event<'a> {
    /// A warning or a note that does not stop the work.
    Diagnostic(&'a Diagnostic),
    /// A download starts. `after` is why the previous attempt failed.
    Downloading { url: &'a str, after: Option<&'a str> },
    /// A long task on data has `done` this many bytes or files.
    Working { what: &'a str, done: u64, total: Option<u64>, counts_bytes: bool },
    /// A dataset has been read.
    DataReady { name: &'a str, summary: &'a str },
    /// The run knows which of its trials are stored and which it must train.
    Planned { trials: usize, stored: usize, to_train: usize },
    /// Another run has claimed all the trials that are left.
    Waiting { trials: usize },
    /// MPI ranks are being started.
    Launching { ranks: usize, launcher: &'a str },
    /// A file of the store is garbage.
    Removing(&'a Garbage),
    /// Something has happened in one trial's training.
    Training(Subject<'a>, TrainingEvent<'a>),
    /// A search or a stopping rule has made the decision that the text describes.
    Decided(&'a str),
    /// A training step is being timed.
    Timing { label: &'a str },
}

/// The trial that a [`TrainingEvent`] is about.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    /// Its number among the trials to train, from 1.
    pub number: usize,
    pub trial: &'a TrialId,
    pub experiment: &'a str,
    pub axes: &'a Axes,
}

/// Something that happens in the training of one trial.
#[derive(Debug)]
pub enum TrainingEvent<'a> {
    /// One `of` so many trials starts, with `samples` left. It may resume `after` `[epochs, updates]` of `history`.
    Started {
        of: usize,
        label: &'a str,
        host: &'a str,
        epochs: usize,
        samples: usize,
        after: Option<[usize; 2]>,
        history: &'a [Epoch],
    },
    /// An update on `samples` is done. `loss` is the epoch's mean so far, or `None` until the device has returned one.
    Step { epoch: usize, step: usize, samples: usize, loss: Option<f64> },
    /// An entry has been added to the history.
    EpochFinished(&'a Epoch),
    /// There is a diagnostic about this trial.
    Diagnostic(&'a Diagnostic),
    /// The training has ended, in any status.
    Finished(&'a TrialResult),
}

/// A file of the store that no result needs.
#[derive(Debug)]
pub struct Garbage {
    pub path: std::path::PathBuf,
    pub bytes: u64,
    pub why: &'static str,
}

/// A function that receives the events of a command, from any thread.
pub type Observer<'a> = &'a (dyn Fn(Event) + Sync);

fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

fn of_diagnostic(diagnostic: &Diagnostic) -> Value {
    joined(json!({ "event": "diagnostic" }), json!(diagnostic))
}

impl TrainingEvent<'_> {
    /// Returns the JSON for a log, without the time and the trial.
    pub fn entry(&self) -> Value {
        match *self {
            Self::Started { label, host, epochs, after, .. } => {
                let [from_epoch, from_update] = after.unwrap_or_default();
                json!({
                    "event": "started", "label": label, "host": host, "epochs": epochs,
                    "from_epoch": from_epoch, "from_update": from_update,
                })
            }
            Self::Step { epoch, step, loss, .. } => {
                json!({ "event": "step", "epoch": epoch, "step": step, "loss": loss })
            }
            Self::EpochFinished(epoch) => joined(json!({ "event": "epoch" }), json!(epoch)),
            Self::Diagnostic(diagnostic) => of_diagnostic(diagnostic),
            Self::Finished(TrialResult { status, epochs, seconds, metrics, device, cause, .. }) => json!({
                "event": "finished", "status": status, "epochs": epochs, "seconds": seconds, "metrics": metrics,
                "device": device, "cause": cause,
            }),
        }
    }
}

impl Event<'_> {
    /// Returns the JSON with the current time, or `None` for an event that only moves a bar or is no part of a run.
    pub fn entry(&self) -> Option<Value> {
        let entry = match *self {
            Self::Diagnostic(diagnostic) => of_diagnostic(diagnostic),
            Self::Downloading { url, .. } => json!({ "event": "downloading", "url": url }),
            Self::DataReady { name, summary } => json!({ "event": "data", "name": name, "summary": summary }),
            Self::Planned { trials, stored, to_train } => {
                json!({ "event": "planned", "trials": trials, "stored": stored, "to_train": to_train })
            }
            Self::Waiting { trials } => json!({ "event": "waiting", "trials": trials }),
            Self::Launching { ranks, launcher } => {
                json!({ "event": "launching", "ranks": ranks, "launcher": launcher })
            }
            Self::Decided(what) => json!({ "event": "decided", "decision": what }),
            Self::Training(Subject { trial, experiment, axes, .. }, ref event) => {
                joined(event.entry(), json!({ "experiment": experiment, "trial": trial, "axes": axes }))
            }
            Self::Working { .. } | Self::Removing(_) | Self::Timing { .. } => return None,
        };
        let now = chrono::DateTime::<chrono::Utc>::from(SystemTime::now());
        Some(joined(json!({ "time": now.to_rfc3339_opts(chrono::SecondsFormat::Millis, true) }), entry))
    }
}
