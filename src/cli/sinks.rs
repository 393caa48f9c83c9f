//! Sends each event to the terminal, and to the files of `--events` and `--tensorboard`.

use std::sync::{Mutex, PoisonError};

use super::arguments::Command;
use super::progress::ProgressDisplay;
use crate::diagnostic::Result;
use crate::export::event_log::EventLog;
use crate::export::tensorboard::TensorBoardLog;
use crate::record::{Event, Listing};

/// The logs that a command writes. One that fails is closed, so that only its first failure is reported.
#[derive(Default)]
pub struct Sinks {
    events: Mutex<Option<EventLog>>,
    tensorboard: Mutex<Option<TensorBoardLog>>,
}

fn write_if_open<T>(log: &Mutex<Option<T>>, write: impl FnOnce(&mut T) -> Result<()>) -> Result<()> {
    let mut log = log.lock().unwrap_or_else(PoisonError::into_inner);
    log.as_mut().map_or(Ok(()), write).inspect_err(|_| *log = None)
}

impl Sinks {
    pub fn open(command: &Command) -> Result<Self> {
        let (events, folder) = match command {
            Command::Run { events, tensorboard, .. } => (events.as_deref(), tensorboard.as_deref()),
            Command::Results { tensorboard, .. } => (None, tensorboard.as_deref()),
            _ => (None, None),
        };
        Ok(Self {
            events: Mutex::new(events.map(EventLog::open).transpose()?),
            tensorboard: Mutex::new(folder.map(TensorBoardLog::open).transpose()?),
        })
    }

    /// Shows and logs an event. A log that fails is only a warning, so that the training goes on.
    pub fn show(&self, event: Event, progress: &ProgressDisplay) {
        let logged = write_if_open(&self.events, |log| log.add(&event));
        let plotted = write_if_open(&self.tensorboard, |log| log.add(&event));
        progress.show(event);
        for error in [logged, plotted].into_iter().filter_map(Result::err) {
            progress.diagnostic(&error.into_warning().note("the run goes on without it"));
        }
    }

    pub fn complete_tensorboard(&self, listings: &[Listing]) -> Result<()> {
        write_if_open(&self.tensorboard, |log| log.complete(listings))
    }
}
