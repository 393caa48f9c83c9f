//! What happens while a command works, and the JSON that a log and `--events` have of it.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::{Epoch, TrialId, TrialResult};
use crate::diagnostic::Diagnostic;
use crate::spec::Axes;

/// What happens while a command works, for whoever shows progress.
#[derive(Debug)]
pub enum Event<'a> {
    /// A warning or a note that does not stop the work.
    Diagnostic(&'a Diagnostic),
    /// `after` is why the attempt before it failed.
    Downloading {
        url: &'a str,
        after: Option<&'a str>,
    },
    /// A long job on data is `done` far, in bytes or in files.
    Working {
        what: &'a str,
        done: u64,
        total: Option<u64>,
        counts_bytes: bool,
    },
    DataReady {
        name: &'a str,
        summary: &'a str,
    },
    Planned {
        trials: usize,
        stored: usize,
        to_train: usize,
    },
    /// Another run has all the trials that are left.
    Waiting {
        trials: usize,
    },
    Launching {
        ranks: usize,
        launcher: &'a str,
    },
    Removing(&'a Garbage),
    Training(Subject<'a>, Training<'a>),
    Decided(&'a str),
    Timing {
        label: &'a str,
    },
}

/// A trial that is being trained.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    /// From 1, among those to train.
    pub number: usize,
    pub trial: &'a TrialId,
    pub experiment: &'a str,
    pub axes: &'a Axes,
}

#[derive(Debug)]
pub enum Training<'a> {
    /// One `of` the trials to train, with the `samples` that are left. It may start `after` some epochs and some more updates,
    /// which have left a `history`.
    Started {
        of: usize,
        label: &'a str,
        host: &'a str,
        epochs: usize,
        samples: usize,
        after: Option<[usize; 2]>,
        history: &'a [Epoch],
    },
    /// An update on `samples` more. `loss` is the mean so far in this epoch.
    Step {
        epoch: usize,
        step: usize,
        samples: usize,
        /// `None` until the device has handed back a score.
        loss: Option<f64>,
    },
    EpochFinished(&'a Epoch),
    Diagnostic(&'a Diagnostic),
    Finished(&'a TrialResult),
}

/// A file of the store that no result needs.
#[derive(Debug)]
pub struct Garbage {
    pub path: std::path::PathBuf,
    pub bytes: u64,
    pub why: &'static str,
}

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

impl Training<'_> {
    /// Without the time and the trial.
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
    /// As of now. `None` for what only moves a bar, or is no part of a run.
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
