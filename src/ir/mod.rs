//! The intermediate representations. [`model`] is a network as a graph of operations with shapes, and [`program`] is
//! one training step as a list of instructions. Nothing here does I/O or knows a backend.

pub mod model;
pub mod program;
pub mod scalar;
