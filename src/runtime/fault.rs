//! What ends a job early. Any call to a device can fail and none can be recovered from, so a fault unwinds to the job's
//! start, freeing its memory on the way.

use std::panic::{AssertUnwindSafe, catch_unwind};

#[derive(Debug)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only CUDA tells why it failed"))]
pub enum Fault {
    OutOfMemory,
    /// With the cause.
    Device(String),
    /// A sample or a checkpoint that could be read before training cannot be any more. With the cause.
    Data(String),
    /// A panic, which has printed its own message.
    Bug,
}

pub(super) fn raise(fault: Fault) -> ! {
    std::panic::resume_unwind(Box::new(fault))
}

pub(super) fn or_unreadable(written: Result<(), String>) {
    written.unwrap_or_else(|cause| raise(Fault::Data(cause)))
}

pub fn catch<T>(job: impl FnOnce() -> T) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(job)).map_err(|payload| payload.downcast().map_or(Fault::Bug, |fault| *fault))
}
