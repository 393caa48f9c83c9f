//! Convolution as a matrix product whose left side is read straight from a zero-padded copy of a few rows; or, where
//! that is quicker, channel by channel or by Winograd's method.
//!
//! Images are `[N, H, W, C]` and weights `[KH, KW, C / groups, O]`.

mod depthwise;
mod lanewise;
mod scatter;
mod slide;
mod sweep;
mod weight_gradient;
mod winograd;

pub use slide::{forward, input_gradient};
pub use weight_gradient::weight_gradient;
