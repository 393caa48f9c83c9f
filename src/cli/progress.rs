//! Events on standard error: a bar on a terminal, plain lines elsewhere.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::diagnostic::{Diagnostic, bytes, plural};
use crate::record::{Event, Subject, Training};
use crate::report::{clean, describe_metrics, describe_start};

const BETWEEN_REDRAWS: Duration = Duration::from_millis(100);
const BETWEEN_LINES: Duration = Duration::from_secs(30);

pub struct Progress(Mutex<Screen>);

struct Screen {
    terminal: bool,
    color: bool,
    bars: MultiProgress,
    /// By their numbers.
    trials: HashMap<usize, Running>,
    /// Whether trials have run side by side, so that a line must say which it is of.
    is_crowded: bool,
    chore: Option<Chore>,
}

/// Work on data. It shows only once it has lasted a while.
struct Chore {
    bar: Option<ProgressBar>,
    shown: Instant,
}

impl Drop for Chore {
    fn drop(&mut self) {
        self.bar.take().inspect(|bar| bar.finish_and_clear());
    }
}

struct Running {
    bar: Option<ProgressBar>,
    epochs: usize,
    /// Samples, over all epochs.
    done: usize,
    total: usize,
    started: Instant,
    shown: Instant,
}

impl Running {
    fn pace(&self) -> String {
        let rate = self.done as f64 / self.started.elapsed().as_secs_f64();
        let left = (self.total.saturating_sub(self.done) as f64 / rate).ceil() as u64;
        format!("{rate:.0} samples/s, {}:{:02}:{:02} left", left / 3600, left / 60 % 60, left % 60)
    }
}

impl Progress {
    pub fn new() -> Self {
        let terminal = io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let color = terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let (bars, trials) = Default::default();
        Self(Mutex::new(Screen { terminal, color, bars, trials, is_crowded: false, chore: None }))
    }

    fn screen(&self) -> MutexGuard<'_, Screen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn print(&self, text: &str) {
        self.screen().print(text);
    }

    pub fn diagnostic(&self, diagnostic: &Diagnostic) {
        self.show(Event::Diagnostic(diagnostic));
    }

    pub fn show(&self, event: Event) {
        self.screen().show(event);
    }
}

impl Screen {
    /// There is nowhere to report that standard error is closed, and no reason to stop for it.
    fn print(&mut self, text: &str) {
        self.chore = None;
        let write = || _ = writeln!(io::stderr(), "{text}");
        if self.terminal && !self.trials.is_empty() { self.bars.suspend(write) } else { write() }
    }

    fn show(&mut self, event: Event) {
        let line = match event {
            Event::Diagnostic(diagnostic) | Event::Training(_, Training::Diagnostic(diagnostic)) => {
                return self.print(&diagnostic.render(self.color));
            }
            Event::Decided(what) => Some(what.into()),
            Event::Downloading { url, after: None } => Some(format!("downloading {url}")),
            Event::Downloading { after: Some(cause), .. } => Some(format!("  {cause}; trying again")),
            Event::Working { what, done, total, counts_bytes } => self.work(what, done, total, counts_bytes),
            Event::DataReady { name, summary } => Some(format!("data {name}: {summary}")),
            Event::Planned { trials, stored, to_train } => {
                let equal = trials.saturating_sub(stored + to_train);
                let equal = if equal > 0 { format!(", {equal} the same as another") } else { String::new() };
                Some(format!("{}: {stored} stored, {to_train} to train{equal}", plural(trials, "trial")))
            }
            Event::Waiting { trials } => {
                Some(format!("waiting for another run, which has the last {}", plural(trials, "trial")))
            }
            Event::Launching { ranks, launcher } => Some(format!("starting {ranks} ranks with {launcher}")),
            Event::Removing(file) => Some(format!("removing {}: {}", file.path.display(), file.why)),
            Event::Timing { label } => Some(format!("timing {label}")),
            Event::Training(Subject { number, .. }, Training::Started { of, label, epochs, samples, after, .. }) => {
                let (bar, now) = (self.terminal.then(|| self.bar(samples)), Instant::now());
                self.trials.insert(number, Running { bar, epochs, done: 0, total: samples, started: now, shown: now });
                self.is_crowded |= self.trials.len() > 1;
                let after = describe_start(after.unwrap_or_default());
                Some(format!("[{number}/{of}] {label}{after}"))
            }
            Event::Training(Subject { number, .. }, event) => {
                let own = if self.is_crowded { format!("[{number}]") } else { String::new() };
                self.training(number, &own, event).map(|line| format!("{own}  {line}"))
            }
        };
        line.inspect(|line| self.print(&clean(line)));
    }

    /// `own` tells its bar from those of other trials.
    fn training(&mut self, number: usize, own: &str, event: Training) -> Option<String> {
        match event {
            Training::Step { epoch, samples, loss, .. } => {
                step(self.trials.get_mut(&number)?, own, epoch, samples, loss)
            }
            Training::EpochFinished(epoch) => {
                let running = self.trials.get_mut(&number).filter(|running| running.bar.is_none())?;
                running.shown = Instant::now();
                Some(format!(
                    "epoch {}/{}: {}; {}",
                    epoch.epoch,
                    running.epochs,
                    describe_metrics(&epoch.metrics),
                    running.pace()
                ))
            }
            Training::Finished(result) => {
                self.trials.remove(&number).and_then(|running| running.bar).inspect(|bar| bar.finish_and_clear());
                let outcome = format!("{} in {:.1} s", result.status.name(), result.seconds);
                Some(if result.metrics.is_empty() {
                    outcome
                } else {
                    format!("{outcome}: {}", describe_metrics(&result.metrics))
                })
            }
            Training::Started { .. } | Training::Diagnostic(_) => None,
        }
    }

    /// Moves the bar, or returns a line if there has been none for a while.
    fn work(&mut self, what: &str, done: u64, total: Option<u64>, counts_bytes: bool) -> Option<String> {
        let mut chore = self
            .chore
            .take()
            .filter(|_| Some(done) != total)
            .unwrap_or_else(|| Chore { bar: None, shown: Instant::now() });
        let count = |count: u64| if counts_bytes { bytes(count) } else { count.to_string() };
        let status = || {
            total
                .iter()
                .fold(format!("{what}: {}", count(done)), |status, &total| format!("{status} of {}", count(total)))
        };
        if !self.terminal && chore.shown.elapsed() > BETWEEN_LINES {
            return Some(status());
        } else if self.terminal && chore.shown.elapsed() > BETWEEN_REDRAWS {
            let bar = chore.bar.get_or_insert_with(|| self.bar(0));
            bar.set_length(total.unwrap_or(u64::MAX));
            bar.set_position(done);
            bar.set_message(status());
            chore.shown = Instant::now();
        }
        self.chore = Some(chore).filter(|_| Some(done) != total);
        None
    }

    fn bar(&self, samples: usize) -> ProgressBar {
        let template = if self.color { "{prefix}  {wide_bar:.cyan} {msg}" } else { "{prefix}  {wide_bar} {msg}" };
        let style = ProgressStyle::with_template(template).expect("the template is well formed").progress_chars("━╸ ");
        self.bars.add(ProgressBar::new(samples as u64).with_style(style))
    }
}

/// Moves the bar, or returns a line if a long epoch has been silent for a while.
fn step(running: &mut Running, own: &str, epoch: usize, samples: usize, loss: Option<f64>) -> Option<String> {
    running.done += samples;
    let loss = loss?;
    if running.shown.elapsed() < if running.bar.is_some() { BETWEEN_REDRAWS } else { BETWEEN_LINES } {
        return None;
    }
    running.shown = Instant::now();
    let status = format!("epoch {epoch}/{}, loss {loss:.4}, {}", running.epochs, running.pace());
    let Some(bar) = &running.bar else { return Some(status) };
    bar.set_prefix(own.to_string());
    bar.set_position(running.done as u64);
    bar.set_message(status);
    None
}
