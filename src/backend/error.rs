//! The errors that end a job early: those of a device, of the data, and of the job's other threads and nodes.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Why a job could not go on. None can be recovered from, so whatever returned one may only be dropped.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum RunError {
    OutOfMemory,
    /// The device has failed for the given cause.
    Device(String),
    /// A sample or a checkpoint that was readable before training no longer is, for the given cause.
    Data(String),
    /// Tensor code has met an index that is out of range. The message says where.
    Index(String),
    /// A thread has panicked, and has printed its own message.
    Bug,
    /// The job was ended elsewhere: by another node, or by an error that its alarm has already recorded.
    Aborted,
}

/// The result of anything that uses a device, reads samples or waits for another worker.
pub type RunResult<T> = Result<T, RunError>;

/// Turns a panic, whether ours or burn's, into [`RunError::Bug`], so that it ends only one job.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> RunResult<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| RunError::Bug)
}
