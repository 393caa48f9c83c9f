//! Lowers the primitives of tensor code to loops and matmuls, forwards and backwards.

mod contraction;
mod emit;
mod forward;
mod gradient;
mod view;
mod whole_values;

pub use gradient::PartialGradient;
pub use view::{View, channels_last, parameter_order};
