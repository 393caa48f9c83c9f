//! Gets a job back into the queue when its time runs out or it is pre-empted, whatever it is doing then.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::SlurmClient;
use super::own_job::{OwnJob, Sentinel, WARNED};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::host::signals::{SIGTERM, Signals, WARNING};
use crate::record::{Event, Observer};
use crate::store::Store;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Slurm is asked once after this time, because the sentinel misses a pre-emption that began before it ran.
const FIRST_QUESTION: Duration = Duration::from_secs(5);
/// A job is requeued this many times in a row at most without having got to its work.
const MOST_WARNINGS: usize = 3;

/// Watches one task of a job for the time limit and for pre-emption, in the process that its script has started.
pub struct RequeueWatch<'a> {
    pub store: &'a Path,
    pub job: &'a str,
    pub task: usize,
    pub signals: &'a Signals,
    pub observer: Observer<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The task is still reading its inputs. It has nothing to save, and does not look at signals.
    Opening,
    Training,
    Over,
}

impl RequeueWatch<'_> {
    /// Does the `work`. A signal ends the process at once until the work calls its argument, and then it must heed it.
    pub fn over<T>(&self, work: impl FnOnce(&dyn Fn()) -> T) -> T {
        let phase = Mutex::new(Phase::Opening);
        let enter = |next| *phase.lock().unwrap_or_else(PoisonError::into_inner) = next;
        if std::env::var_os(WARNED).is_some() {
            self.signals.simulate(WARNING);
        }
        thread::scope(|scope| {
            let watcher = scope.spawn(|| self.watch(&phase));
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&|| enter(Phase::Training))));
            enter(Phase::Over);
            watcher.thread().unpark();
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn watch(&self, phase: &Mutex<Phase>) {
        let (own, started) = (OwnJob::find(SlurmClient::brief(self.observer)), Instant::now());
        let (mut sentinel, mut has_asked) = (own.as_ref().and_then(|_| Sentinel::start()), false);
        loop {
            let now = phase.lock().unwrap_or_else(PoisonError::into_inner);
            match (*now, self.signals.received()) {
                (Phase::Over, _) => return,
                (Phase::Opening, Some(signal)) => {
                    (self.observer)(Event::Decided(&format!("left on signal {signal}, with nothing to save")));
                    self.requeue_if_due();
                    std::process::exit(128 + i32::from(signal));
                }
                _ => drop(now),
            }
            let has_ended = sentinel.take_if(Sentinel::has_ended).is_some();
            if has_ended || (!has_asked && started.elapsed() >= FIRST_QUESTION) {
                has_asked |= !has_ended;
                // A failure to ask has been reported with each try.
                if let Some(Ok(true)) = own.as_ref().map(OwnJob::is_preempted) {
                    self.signals.simulate(SIGTERM);
                }
            }
            thread::park_timeout(POLL_INTERVAL);
        }
    }

    /// Requeues a task that leaves work undone, if it has been warned of its time limit or is being pre-empted. Any
    /// other signal means that somebody wants it to end.
    pub fn requeue_if_due(&self) {
        let requeue = |own: OwnJob| if self.is_due(&own)? { own.requeue() } else { Ok(()) };
        if let Some(Err(error)) = OwnJob::find(SlurmClient::patient(self.observer)).map(requeue) {
            (self.observer)(Event::Diagnostic(&error));
        }
    }

    fn is_due(&self, own: &OwnJob) -> Result<bool> {
        if !self.signals.is_warned() {
            return own.is_preempted();
        }
        let warnings = Store::open(self.store).map_or(0, |store| store.count_warning(self.job, self.task));
        if warnings > MOST_WARNINGS {
            let message = format!("the job's time has run out {MOST_WARNINGS} times before it got to its work");
            return Err(Diagnostic::error(Code::Slurm, message)
                .note("its set-up lines, or reading its data, take longer than expected, so it is not requeued again")
                .help("ask for more in the machine's file, as in `slurm: { options: [--time=4:00:00] }`, and submit again"));
        }
        Ok(true)
    }
}
