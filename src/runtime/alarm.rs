//! Error handling across the threads of a job: the first error is recorded, and aborts the waits of all other threads.

use std::sync::OnceLock;
use std::thread::{self, Scope};

use crate::backend::error::{RunError, RunResult, catch_panic};
use crate::transport::{Abort, Aborted};

impl From<Aborted> for RunError {
    fn from(Aborted: Aborted) -> Self {
        Self::Aborted
    }
}

/// Keeps the first error of a job's threads. Each of them works under [`Self::guard`].
#[derive(Default)]
pub struct Alarm {
    pub abort: Abort,
    first: OnceLock<(usize, RunError)>,
}

impl Alarm {
    /// Runs a `job` with a new alarm. If it fails, this returns its first error and the number of that error's device.
    pub fn supervise<T>(job: impl FnOnce(&Self) -> RunResult<T>) -> Result<T, (usize, RunError)> {
        let alarm = Self::default();
        let outcome = alarm.guard(0, || job(&alarm));
        outcome.map_err(|error| alarm.first.into_inner().unwrap_or((0, error)))
    }

    /// If the `work` fails or panics, this records the error for the `device`, aborts the job and returns `Aborted`.
    pub fn guard<T>(&self, device: usize, work: impl FnOnce() -> RunResult<T>) -> RunResult<T> {
        catch_panic(work).flatten().map_err(|error| {
            if !matches!(error, RunError::Aborted) {
                _ = self.first.set((device, error));
            }
            self.abort.set();
            RunError::Aborted
        })
    }

    /// Like [`thread::scope`], but a failure aborts the job before the threads are joined, since they may be waiting.
    pub fn scope<'env, T>(&self, work: impl for<'a> FnOnce(&'a Scope<'a, 'env>) -> RunResult<T>) -> RunResult<T> {
        thread::scope(|scope| self.guard(0, || work(scope)))
    }
}
