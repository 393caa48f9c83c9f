//! The Slurm scheduler, which carries out a plan as cluster jobs.
//!
//! Each job evaluates the spec as it was submitted, and either trains a few trials or submits what follows a decision.
//! Whatever is neither stored nor in the queue is missing, so there is no other state to keep.

mod client;
mod commands;
pub mod ledger;
pub(super) mod order;
mod own_job;
pub mod requeue;
mod resources;
mod script;
pub mod submit;
mod submitter;

pub use client::{SlurmClient, pause_between_polls};
pub use commands::{QueueEntry, SlurmQueue};
