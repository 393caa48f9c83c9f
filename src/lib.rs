#![doc = include_str!("../docs/api.md")]
#![deny(unsafe_code, missing_docs)]

// The modules, from the lowest layer to the highest. `docs/architecture.md` says which may use which.

// What every stage uses.
#[allow(unsafe_code)]
mod affinity;
#[allow(unsafe_code)]
mod allocator;
mod diagnostic;
mod random;
mod record;
mod spec;
mod yaml;

// The compiler: from text to a checked plan. It does no I/O.
mod check;
mod frontend;
mod ir;
mod plan;

// Running one step on one device.
mod backend;
mod data;
mod metrics;
mod runtime;
mod transport;

// The machine, and files.
mod export;
mod host;
mod report;
mod store;
mod weights;

// Training one trial, and then all of a plan.
mod dist;
mod schedule;
mod trackers;
mod train;
mod workspace;

// The commands, and the ways to call them.
mod api;
mod cli;
mod commands;
mod lsp;

#[cfg(test)]
#[path = "../tests/numerics/mod.rs"]
mod numerics;

pub use allocator::Allocator;
pub use api::{Checked, Diagnostic, Error, Event, Job, Plan, Spec, Trial};
pub use cli::main;
