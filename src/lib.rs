#![doc = include_str!("../docs/api.md")]
#![deny(unsafe_code, missing_docs)]

mod api;
mod check;
mod cli;
mod comm;
#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
mod cuda;
mod data;
mod diagnostic;
mod driver;
mod editor;
mod graph;
mod interchange;
#[allow(unsafe_code)]
mod kernels;
mod lang;
mod lsp;
#[allow(unsafe_code)]
mod mpi;
#[cfg(test)]
#[path = "../tests/numerics/mod.rs"]
mod numerics;
mod plan;
mod program;
mod random;
mod record;
mod report;
mod runtime;
mod search;
mod slurm;
mod spec;
mod store;
mod syntax;
mod yaml;

pub use api::{Checked, Diagnostic, Error, Event, Job, Plan, Spec, Trial};
pub use cli::main;
