//! The operations of tensor code, built from primitives. The front end has checked their operands, so none can fail.
//!
//! An axis that ends in padding behaves as if it had only its real entries: whatever looks along it leaves the rest out.

mod attention;
mod elementwise;
mod indexing;
mod padding;
mod products;
mod rearranging;
mod reductions;
mod sources;

pub use attention::AttendOptions;
pub use rearranging::surviving_axis;
