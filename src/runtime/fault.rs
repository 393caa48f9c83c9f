//! What ends a job early. Any call to a device can fail and none can be recovered from, so a fault unwinds to the start of
//! its thread, freeing its memory on the way, and ends the waits of the job's other threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use crate::comm::{Abort, Aborted};

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum Fault {
    OutOfMemory,
    /// With the cause.
    Device(String),
    /// A sample or a checkpoint that could be read before training cannot be any more. With the cause.
    Data(String),
    /// A panic, which has printed its own message.
    Bug,
    /// Another thread or node of the job has had one, or has ended it.
    Elsewhere,
}

pub(super) fn raise(fault: Fault) -> ! {
    std::panic::resume_unwind(Box::new(fault))
}

pub(super) fn or_unreadable(written: Result<(), String>) {
    written.unwrap_or_else(|cause| raise(Fault::Data(cause)))
}

pub(super) fn or_leave<T>(waited: Result<T, Aborted>) -> T {
    waited.unwrap_or_else(|Aborted| raise(Fault::Elsewhere))
}

pub fn catch<T>(job: impl FnOnce() -> T) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(job)).map_err(|payload| payload.downcast().map_or(Fault::Bug, |fault| *fault))
}

/// Keeps the first fault of a job's threads.
#[derive(Default)]
pub struct Alarm {
    pub(super) abort: Abort,
    first: OnceLock<(usize, Fault)>,
}

impl Alarm {
    /// An error has the fault, and the number of its device in the place.
    pub fn over<T>(job: impl FnOnce(&Self) -> T) -> Result<T, (usize, Fault)> {
        let alarm = Self::default();
        let outcome = alarm.guard(0, || job(&alarm));
        outcome.map_err(|Aborted| alarm.first.into_inner().unwrap_or((0, Fault::Elsewhere)))
    }

    pub(super) fn guard<T>(&self, device: usize, work: impl FnOnce() -> T) -> Result<T, Aborted> {
        catch(work).map_err(|fault| {
            if !matches!(fault, Fault::Elsewhere) {
                _ = self.first.set((device, fault));
            }
            self.abort.set();
            Aborted
        })
    }
}
