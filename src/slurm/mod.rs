//! The cluster's own Slurm: what a trial asks of it, the script that says so, and its commands.

mod commands;
mod resources;
mod script;

pub use commands::{Entry, cancel, queue, requeue_if_asked, submit};
pub use resources::{Needs, for_a_decision, place_within};
pub use script::{RESERVED, Script};
