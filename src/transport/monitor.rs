//! The one way to wait for another thread, so that no wait outlasts a failure.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub(super) const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

/// Locks a mutex, even one whose holder has panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A flag that ends every wait of a job once it is set.
#[derive(Default)]
pub struct Abort(AtomicBool);

/// The error of a wait that an [`Abort`] or the end of its session has cut short.
#[derive(Debug, PartialEq)]
pub struct Aborted;

impl Abort {
    pub fn set(&self) {
        self.0.store(true, SeqCst);
    }

    pub(super) fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }
}

/// A mutex with a condition variable, whose waits spin at first and end when the job is aborted.
pub struct Monitor<'a, T> {
    value: Mutex<T>,
    changed: Condvar,
    changes: AtomicUsize,
    /// For how long a thread that waits keeps its core. Waking one that sleeps takes longer than many kernels do.
    spin: Duration,
    abort: &'a Abort,
}

impl<'a, T> Monitor<'a, T> {
    pub fn new(value: T, spin: Duration, abort: &'a Abort) -> Self {
        Self { value: Mutex::new(value), changed: Condvar::new(), changes: AtomicUsize::new(0), spin, abort }
    }

    /// Changes the value, and wakes the threads that wait for it.
    pub fn change(&self, change: impl FnOnce(&mut T)) {
        let mut value = lock(&self.value);
        self.changes.fetch_add(1, SeqCst);
        change(&mut value);
        drop(value);
        self.changed.notify_all();
    }

    /// Waits until `take` finds something. What `take` itself changes wakes nobody.
    pub fn wait_for<R>(&self, mut take: impl FnMut(&mut T) -> Option<R>) -> Result<R, Aborted> {
        let (started, mut value) = (Instant::now(), lock(&self.value));
        loop {
            if self.abort.is_set() {
                return Err(Aborted);
            } else if let Some(found) = take(&mut value) {
                return Ok(found);
            } else if started.elapsed() >= self.spin {
                value = self.changed.wait_timeout(value, BETWEEN_LOOKS).unwrap_or_else(PoisonError::into_inner).0;
                continue;
            }
            let seen = self.changes.load(SeqCst);
            drop(value);
            while self.changes.load(SeqCst) == seen && started.elapsed() < self.spin {
                std::thread::yield_now();
            }
            value = lock(&self.value);
        }
    }
}
