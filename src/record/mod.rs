//! Ids, events and results: what the stages tell each other, and what the store keeps.

mod checkpoint;
mod cluster;
mod digest;
mod effort;
mod facts;
mod result;
mod run;
mod timing;
mod topic;

pub use checkpoint::{ByName, Checkpoint, Mark, Marks, Plateau, Progress, Reason, Resumed, Track, Watch};
pub use cluster::{Prediction, Resources, Rival, Speed, Submission, Submitted, TaskKind, TaskStatus};
pub use digest::{Digest, TrialId};
pub use effort::{Gain, Scale, Spent, Staleness, Time};
pub use facts::{ClassFacts, ColumnFacts, DataFacts, TargetFacts};
pub use result::{Epoch, First, Metrics, Provenance, Scaling, Status, Tensor, TrialResult, Weights};
pub use run::{Listing, REPEATS, Row, Run, RunEntry, without_repeats};
pub use timing::{Pace, Pass, Timing};
pub use topic::Topic;

use crate::diagnostic::Diagnostic;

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
    /// `number` counts from 1 among the `of` trials to train, and `samples` are those that are left. It may start
    /// `after` some epochs and some more updates.
    TrialStarted {
        number: usize,
        of: usize,
        label: &'a str,
        epochs: usize,
        samples: usize,
        after: Option<[usize; 2]>,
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
    /// Of the trial with this number.
    Training(usize, Training<'a>),
    Decided(&'a str),
    Timing {
        label: &'a str,
    },
}

#[derive(Debug)]
pub enum Training<'a> {
    /// An update on `samples` more. `loss` is the mean so far in this epoch.
    Step {
        epoch: usize,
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
