//! One file for each command that does more than print. The command line and the Rust library are thin hosts of these.

pub mod bench;
pub mod cancel;
pub mod check;
mod comparisons;
pub mod data;
pub mod devices;
pub mod diff;
pub mod doc;
pub mod eval;
mod examination;
mod example_data;
pub mod explain;
pub mod export;
pub mod export_folder;
pub mod fmt;
pub mod gc;
pub mod job;
pub mod logs;
pub mod new;
pub mod plan;
pub mod predict;
mod predicted_files;
pub mod report;
pub mod results;
pub mod run;
pub mod status;
pub mod submit;
