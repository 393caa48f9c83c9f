//! Where events go besides the terminal.

use super::arguments::Command;
use super::progress::Progress;
use crate::diagnostic::Result;
use crate::driver::{Board, Journal};
use crate::record::Event;

#[derive(Default)]
pub struct Sinks {
    journal: Option<Journal>,
    pub board: Option<Board>,
}

impl Sinks {
    pub fn open(command: &Command) -> Result<Self> {
        let (events, folder) = match command {
            Command::Run { events, tensorboard, .. } => (events.as_deref(), tensorboard.as_deref()),
            Command::Results { tensorboard, .. } => (None, tensorboard.as_deref()),
            _ => (None, None),
        };
        Ok(Self { journal: events.map(Journal::open).transpose()?, board: folder.map(Board::open).transpose()? })
    }

    /// A training goes on without one that fails.
    pub fn show(&self, event: Event, progress: &Progress) {
        let outcomes =
            [self.journal.as_ref().map(|own| own.add(&event)), self.board.as_ref().map(|own| own.add(&event))];
        progress.show(event);
        for error in outcomes.into_iter().filter_map(|outcome| outcome?.err()) {
            progress.diagnostic(&error.into_warning().note("the run goes on without it"));
        }
    }
}
