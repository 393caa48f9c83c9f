//! Sends each event to the terminal, to the files of `--events` and `--tensorboard`, and to trackers.

use std::sync::Mutex;

use super::arguments::Command;
use super::progress::ProgressDisplay;
use crate::diagnostic::{Diagnostic, Result};
use crate::export::event_log::EventLog;
use crate::export::tensorboard::TensorBoardLog;
use crate::record::{Event, Listing};
use crate::trackers::{Mlflow, Tracking, Wandb};
use crate::transport::lock;

/// The logs that a command writes. One that fails is closed, so that only its first failure is reported.
#[derive(Default)]
pub struct Sinks {
    events: Mutex<Option<EventLog>>,
    tensorboard: Mutex<Option<TensorBoardLog>>,
    trackers: Mutex<Vec<Tracking>>,
}

fn write_if_open<T>(log: &Mutex<Option<T>>, write: impl FnOnce(&mut T) -> Result<()>) -> Result<()> {
    let mut log = lock(log);
    log.as_mut().map_or(Ok(()), write).inspect_err(|_| *log = None)
}

impl Sinks {
    pub fn open(command: &Command) -> Result<Self> {
        let (events, folder) = match command {
            Command::Run { events, tensorboard, .. } => (events.as_deref(), tensorboard.as_deref()),
            Command::Results { tensorboard, .. } => (None, tensorboard.as_deref()),
            _ => (None, None),
        };
        let mut trackers = Vec::new();
        if let Command::Run { trackers: asked, .. } | Command::Results { trackers: asked, .. } = command {
            let tag = if let Command::Run { tag, .. } = command { tag } else { &None };
            let mlflow = asked.mlflow.as_deref().map(Mlflow::new).transpose()?;
            trackers.extend(mlflow.map(|server| Tracking::start(server, tag.clone())));
            trackers.extend(asked.wandb.as_deref().map(|project| Tracking::start(Wandb::new(project), tag.clone())));
        }
        Ok(Self {
            trackers: Mutex::new(trackers),
            events: Mutex::new(events.map(EventLog::open).transpose()?),
            tensorboard: Mutex::new(folder.map(TensorBoardLog::open).transpose()?),
        })
    }

    /// Shows and logs an event. A log that fails is only a warning, so that the training goes on.
    pub fn show(&self, event: Event, progress: &ProgressDisplay) {
        let logged = write_if_open(&self.events, |log| log.add(&event));
        let plotted = write_if_open(&self.tensorboard, |log| log.add(&event));
        let untracked = Vec::from_iter(lock(&self.trackers).iter_mut().filter_map(|tracker| tracker.add(&event)));
        progress.show(event);
        for error in untracked {
            progress.diagnostic(&error.into_warning().note("the run goes on, and tries again now and then"));
        }
        for error in [logged, plotted].into_iter().filter_map(Result::err) {
            progress.diagnostic(&error.into_warning().note("the run goes on without it"));
        }
    }

    /// Adds the trials that came from the store, and waits for the trackers. It returns what has failed.
    pub fn complete(&self, listings: &[Listing]) -> Vec<Diagnostic> {
        let trackers = std::mem::take(&mut *lock(&self.trackers)).into_iter().map(|tracker| tracker.complete(listings));
        let help = "`exp results` with the same flag sends what it lacks";
        let untracked = trackers.filter_map(Result::err).map(|error| error.help(help));
        write_if_open(&self.tensorboard, |log| log.complete(listings)).err().into_iter().chain(untracked).collect()
    }
}
