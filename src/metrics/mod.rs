//! Losses and metrics over a whole split, accumulated from what each step leaves.

pub mod accumulator;
mod formulas;
pub mod supervision;
