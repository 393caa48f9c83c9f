//! Losses and metrics over a whole split, accumulated from what each step leaves.

pub mod accumulator;
pub mod baselines;
mod code_mean;
mod entities;
mod formulas;
pub mod supervision;
