//! The gradients of a convolution that max pooling follows. Only the pixels that won a window have a gradient, so the zeros
//! between them are neither written nor multiplied.
//!
//! Here `dy` and `winners` are those of the [pooling](crate::backend::cpu::kernels::pooling::max).

mod input_gradient;
mod weight_gradient;
mod winners;

pub use input_gradient::input_gradient;
pub use weight_gradient::weight_gradient;
