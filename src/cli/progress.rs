//! Events on standard error: a bar on a terminal, plain lines elsewhere.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::diagnostic::{Diagnostic, bytes, plural};
use crate::record::{Event, Metrics};
use crate::report::clean;

const BETWEEN_REDRAWS: Duration = Duration::from_millis(100);
const BETWEEN_LINES: Duration = Duration::from_secs(30);

pub struct Progress {
    terminal: bool,
    color: bool,
    trial: RefCell<Option<Running>>,
    chore: RefCell<Option<Chore>>,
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

fn describe(metrics: &Metrics) -> String {
    let show = |(name, value): (&String, &Option<f64>)| match value {
        Some(value) if value.abs() < 1e7 => format!("{name} {value:.4}"),
        Some(value) => format!("{name} {value:.2e}"),
        None => format!("{name} not finite"),
    };
    metrics.iter().filter(|(name, _)| *name != "train_accuracy").map(show).collect::<Vec<_>>().join(", ")
}

impl Progress {
    pub fn new() -> Self {
        let terminal = io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let color = terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { terminal, color, trial: RefCell::new(None), chore: RefCell::new(None) }
    }

    /// There is nowhere to report that standard error is closed, and no reason to stop for it.
    pub fn print(&self, text: &str) {
        self.chore.take();
        let write = || _ = writeln!(io::stderr(), "{text}");
        match self.trial.borrow().as_ref().and_then(|running| running.bar.as_ref()) {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    pub fn diagnostic(&self, diagnostic: &Diagnostic) {
        self.print(&diagnostic.render(self.color));
    }

    pub fn show(&self, event: Event) {
        let line = match event {
            Event::Diagnostic(diagnostic) => return self.diagnostic(diagnostic),
            Event::Downloading { url, after: None } => Some(format!("downloading {url}")),
            Event::Downloading { after: Some(cause), .. } => Some(format!("  {cause}; trying again")),
            Event::Working { what, done, total, counts_bytes } => self.work(what, done, total, counts_bytes),
            Event::DataReady { name, summary } => Some(format!("data {name}: {summary}")),
            Event::Planned { trials, stored, to_train } => {
                let equal = trials - stored - to_train;
                let equal = if equal > 0 { format!(", {equal} the same as another") } else { String::new() };
                Some(format!("{}: {stored} stored, {to_train} to train{equal}", plural(trials, "trial")))
            }
            Event::Waiting { trials } => {
                Some(format!("waiting for another run, which has the last {}", plural(trials, "trial")))
            }
            Event::Removing(file) => Some(format!("removing {}: {}", file.path.display(), file.why)),
            Event::Timing { label } => Some(format!("timing {label}")),
            Event::TrialStarted { number, of, label, epochs, samples, after } => {
                let (bar, now) = (self.terminal.then(|| self.bar(samples)), Instant::now());
                self.trial.replace(Some(Running { bar, epochs, done: 0, total: samples, started: now, shown: now }));
                let after = after.map_or(String::new(), |after| match after {
                    [epochs, 0] => format!(", from the end of epoch {epochs}"),
                    [epochs, steps] => format!(", from update {steps} of epoch {}", epochs + 1),
                });
                Some(format!("[{number}/{of}] {label}{after}"))
            }
            Event::Step { epoch, samples, loss } => {
                self.trial.borrow_mut().as_mut().and_then(|running| step(running, epoch, samples, loss))
            }
            Event::EpochFinished(epoch) => {
                self.trial.borrow_mut().as_mut().filter(|running| running.bar.is_none()).map(|running| {
                    running.shown = Instant::now();
                    format!(
                        "  epoch {}/{}: {}; {}",
                        epoch.epoch,
                        running.epochs,
                        describe(&epoch.metrics),
                        running.pace()
                    )
                })
            }
            Event::TrialFinished(result) => {
                self.trial.take().and_then(|running| running.bar).inspect(|bar| bar.finish_and_clear());
                Some(format!("  {} in {:.1} s: {}", result.status.name(), result.seconds, describe(&result.metrics)))
            }
        };
        line.inspect(|line| self.print(&clean(line)));
    }

    /// Moves the bar, or returns a line if there has been none for a while.
    fn work(&self, what: &str, done: u64, total: Option<u64>, counts_bytes: bool) -> Option<String> {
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
        self.chore.replace(Some(chore).filter(|_| Some(done) != total));
        None
    }

    fn bar(&self, samples: usize) -> ProgressBar {
        let template = if self.color { "  {wide_bar:.cyan} {msg}" } else { "  {wide_bar} {msg}" };
        let style = ProgressStyle::with_template(template).expect("the template is well formed").progress_chars("━╸ ");
        ProgressBar::new(samples as u64).with_style(style)
    }
}

/// Moves the bar, or returns a line if a long epoch has been silent for a while.
fn step(running: &mut Running, epoch: usize, samples: usize, loss: Option<f64>) -> Option<String> {
    running.done += samples;
    let loss = loss?;
    if running.shown.elapsed() < if running.bar.is_some() { BETWEEN_REDRAWS } else { BETWEEN_LINES } {
        return None;
    }
    running.shown = Instant::now();
    let status = format!("epoch {epoch}/{}, loss {loss:.4}, {}", running.epochs, running.pace());
    let Some(bar) = &running.bar else { return Some(format!("  {status}")) };
    bar.set_position(running.done as u64);
    bar.set_message(status);
    None
}
