//! `exp` is a compiler and runtime for deep-learning experiments. `docs/architecture.md` explains its modules.
//!
//! The library's one public item is the command line itself.

#![deny(unsafe_code)]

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

pub use cli::main;
