//! Runs compiled programs on one device. It reads no files and writes none.

pub mod alarm;
pub mod comparison;
pub mod continuation;
pub mod executor;
pub mod feed;
pub mod inference;
pub mod initialize;
mod loans;
pub mod non_finite;
pub mod setup;
