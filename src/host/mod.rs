//! What this process learns from its machine: CPUs, GPUs and memory, signals, and the text files that users write.

pub mod git;
pub mod machine_file;
pub mod probe;
pub mod signals;
pub mod text;
