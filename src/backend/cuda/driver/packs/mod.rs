//! Packs: the steps of small trials of one shape, carried out by one launch whose grid has a row for each trial.
//!
//! Each trial keeps its own thread, memory and training loop. As a [`PackMember`], it hands the uploads, graphs and
//! downloads of a step to its GPU's launcher, which packs whatever equal steps are waiting. No trial waits for another.
//! A kernel has the same machine code in a pack as alone, so which trials meet in a pack changes no bit.

mod lane;
mod launcher;
mod member;
mod step;

pub use member::{PackMember, PackedRead};
pub use step::{GraphShape, ShapeNode};
