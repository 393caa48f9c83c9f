//! `--watch`: does a command again whenever the store has changed.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::diagnostic::Diagnostic;
use crate::host::signals::Signals;
use crate::store::Store;
use crate::workspace::Workspace;

const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// The pause is so many times as long as the work, so that watching takes little from the training.
const PAUSE_PER_WORK: u32 = 10;
const CLEAR_THE_SCREEN: &str = "\x1b[2J\x1b[H";

/// Prints what `work` gives, until a signal comes or the reader closes its pipe.
pub fn watch(
    workspace: &Workspace,
    signals: &Signals,
    work: impl Fn() -> Result<String, Vec<Diagnostic>>,
) -> Result<(), Vec<Diagnostic>> {
    signals.catch();
    let (mut shown, clear) = (None, if io::stdout().is_terminal() { CLEAR_THE_SCREEN } else { "" });
    while signals.received().is_none() {
        let (started, version) = (Instant::now(), Store::open(&workspace.store)?.version());
        if shown.as_ref() != Some(&version) {
            let print = |text: &str| io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
            // The screen is cleared first, so that the notes of the work stay on it.
            if print(clear).is_err() || print(&work()?).is_err() {
                break;
            }
            shown = Some(version);
        }
        let until = Instant::now() + LEAST_PAUSE.max(started.elapsed() * PAUSE_PER_WORK);
        while Instant::now() < until && signals.received().is_none() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    Ok(())
}
