//! The event log that `--events` writes, as JSON Lines.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Event, TrainingEvent};

const BETWEEN_STEPS: Duration = Duration::from_secs(1);
/// Every line starts with this, which tells an event log from any other file.
const START: &[u8; 9] = b"{\"time\":\"";

/// An open event log. It takes at most one `step` event a second from each trial.
pub struct EventLog {
    path: PathBuf,
    file: File,
    /// When each trial's last step was written, by the trial's number.
    last_steps: HashMap<usize, Instant>,
}

impl EventLog {
    /// Opens a log for appending, and refuses a file that holds anything else.
    pub fn open(path: &Path) -> Result<Self> {
        // An empty file leaves this as it is.
        let mut first = *START;
        if path.is_file() && File::open(path).and_then(|mut file| file.read(&mut first)).is_ok() && first != *START {
            let message = format!("{} exists, and has no events", path.display());
            return Err(Diagnostic::error(Code::Write, message).help("choose another name"));
        }
        let file = File::options().append(true).create(true).open(path);
        let file = file.map_err(|error| Diagnostic::io(Code::Write, "write", path, error))?;
        Ok(Self { path: path.into(), file, last_steps: HashMap::new() })
    }

    pub fn add(&mut self, event: &Event) -> Result<()> {
        if let Event::Training(subject, TrainingEvent::Step { .. }) = event {
            if self.last_steps.get(&subject.number).is_some_and(|last| last.elapsed() < BETWEEN_STEPS) {
                return Ok(());
            }
            self.last_steps.insert(subject.number, Instant::now());
        }
        let Some(entry) = event.entry() else { return Ok(()) };
        let written = self.file.write_all(format!("{entry}\n").as_bytes());
        written.map_err(|error| Diagnostic::io(Code::Write, "write", &self.path, error))
    }
}
