//! Shows events on standard error: as progress bars on a terminal, and as plain lines elsewhere.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::diagnostic::{Diagnostic, bytes, plural};
use crate::record::{Event, Subject, TrainingEvent};
use crate::report::{clean, describe_metrics, describe_start};

const BETWEEN_REDRAWS: Duration = Duration::from_millis(100);
const BETWEEN_LINES: Duration = Duration::from_secs(30);

/// Standard error, shared by all threads so that their lines and bars do not mix.
pub struct ProgressDisplay(Mutex<Screen>);

struct Screen {
    terminal: bool,
    color: bool,
    bars: MultiProgress,
    /// The progress of each running trial, by the trial's number.
    trials: HashMap<usize, TrialBar>,
    /// Whether trials have run side by side, so that each line must name its trial.
    is_crowded: bool,
    data_task: Option<DataTask>,
}

/// The progress of downloading or reading data. Its bar shows after a while, and is cleared when it is dropped.
struct DataTask {
    bar: Option<ProgressBar>,
    shown: Instant,
}

struct TrialBar {
    bar: Option<ProgressBar>,
    epochs: usize,
    /// How many of the `total` samples of all epochs have been trained on.
    done: usize,
    total: usize,
    started: Instant,
    shown: Instant,
}

impl TrialBar {
    /// Moves the bar, or returns a line if a long epoch has been silent for a while.
    fn step(&mut self, prefix: &str, epoch: usize, samples: usize, loss: Option<f64>) -> Option<String> {
        self.done += samples;
        let loss = loss?;
        if self.shown.elapsed() < if self.bar.is_some() { BETWEEN_REDRAWS } else { BETWEEN_LINES } {
            return None;
        }
        self.shown = Instant::now();
        let status = format!("epoch {epoch}/{}, loss {loss:.4}, {}", self.epochs, self.pace());
        let Some(bar) = &self.bar else { return Some(status) };
        bar.set_prefix(prefix.to_string());
        bar.set_position(self.done as u64);
        bar.set_message(status);
        None
    }

    fn pace(&self) -> String {
        let rate = self.done as f64 / self.started.elapsed().as_secs_f64();
        let left = (self.total.saturating_sub(self.done) as f64 / rate).ceil() as u64;
        format!("{rate:.0} samples/s, {}:{:02}:{:02} left", left / 3600, left / 60 % 60, left % 60)
    }
}

impl ProgressDisplay {
    pub fn new() -> Self {
        let terminal = io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let color = terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let (bars, trials) = Default::default();
        Self(Mutex::new(Screen { terminal, color, bars, trials, is_crowded: false, data_task: None }))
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
        self.data_task = None;
        let write = || _ = writeln!(io::stderr(), "{text}");
        if self.terminal && !self.trials.is_empty() { self.bars.suspend(write) } else { write() }
    }

    fn show(&mut self, event: Event) {
        let line = match event {
            Event::Diagnostic(diagnostic) | Event::Training(_, TrainingEvent::Diagnostic(diagnostic)) => {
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
            Event::Training(subject, TrainingEvent::Started { of, label, epochs, samples, after, .. }) => {
                let number = subject.number;
                let (bar, now) = (self.terminal.then(|| self.bar(samples)), Instant::now());
                self.trials.insert(number, TrialBar { bar, epochs, done: 0, total: samples, started: now, shown: now });
                self.is_crowded |= self.trials.len() > 1;
                let after = describe_start(after.unwrap_or_default());
                Some(format!("[{number}/{of}] {label}{after}"))
            }
            Event::Training(Subject { number, .. }, event) => {
                let prefix = if self.is_crowded { format!("[{number}]") } else { String::new() };
                self.training(number, &prefix, event).map(|line| format!("{prefix}  {line}"))
            }
        };
        line.inspect(|line| self.print(&clean(line)));
    }

    /// Returns the line for a training event, if it has one. `prefix` tells the trial's bar from those of others.
    fn training(&mut self, number: usize, prefix: &str, event: TrainingEvent) -> Option<String> {
        match event {
            TrainingEvent::Step { epoch, samples, loss, .. } => {
                self.trials.get_mut(&number)?.step(prefix, epoch, samples, loss)
            }
            TrainingEvent::EpochFinished(epoch) => {
                let running = self.trials.get_mut(&number).filter(|running| running.bar.is_none())?;
                running.shown = Instant::now();
                let metrics = describe_metrics(&epoch.metrics);
                Some(format!("epoch {}/{}: {metrics}; {}", epoch.epoch, running.epochs, running.pace()))
            }
            TrainingEvent::Finished(result) => {
                self.trials.remove(&number).and_then(|running| running.bar).inspect(|bar| bar.finish_and_clear());
                let outcome = format!("{} in {:.1} s", result.status.name(), result.seconds);
                let metrics = describe_metrics(&result.metrics);
                Some(if result.metrics.is_empty() { outcome } else { format!("{outcome}: {metrics}") })
            }
            TrainingEvent::Started { .. } | TrainingEvent::Diagnostic(_) => None,
        }
    }

    /// Moves the bar, or returns a line if there has been none for a while.
    fn work(&mut self, what: &str, done: u64, total: Option<u64>, counts_bytes: bool) -> Option<String> {
        let is_finished = Some(done) == total;
        let unfinished = self.data_task.take().filter(|_| !is_finished);
        let mut task = unfinished.unwrap_or_else(|| DataTask { bar: None, shown: Instant::now() });
        let count = |count: u64| if counts_bytes { bytes(count) } else { count.to_string() };
        let status = || match total {
            Some(total) => format!("{what}: {} of {}", count(done), count(total)),
            None => format!("{what}: {}", count(done)),
        };
        if !self.terminal && task.shown.elapsed() > BETWEEN_LINES {
            return Some(status());
        } else if self.terminal && task.shown.elapsed() > BETWEEN_REDRAWS {
            let bar = task.bar.get_or_insert_with(|| self.bar(0));
            bar.set_length(total.unwrap_or(u64::MAX));
            bar.set_position(done);
            bar.set_message(status());
            task.shown = Instant::now();
        }
        self.data_task = (!is_finished).then_some(task);
        None
    }

    fn bar(&self, samples: usize) -> ProgressBar {
        let template = if self.color { "{prefix}  {wide_bar:.cyan} {msg}" } else { "{prefix}  {wide_bar} {msg}" };
        let style = ProgressStyle::with_template(template).expect("the template is well formed").progress_chars("━╸ ");
        self.bars.add(ProgressBar::new(samples as u64).with_style(style))
    }
}
