//! Convolution as an implicit GEMM, whose left operand is read straight from a zero-padded copy of a few rows.
//! Kernels for narrow groups, sparse products and Winograd's method take over where they are quicker, and so do tiles of bf16.
//!
//! Images are `[N, H, W, C]` and weights `[KH, KW, C / groups, O]`.

mod lanewise;
mod narrow_groups;
mod operands;
mod padded;
mod patches;
pub mod pooled;
mod scatter;
mod slide;
#[cfg(target_arch = "x86_64")]
mod sparse;
mod sweep;
mod tap_by_tap;
mod tiled;
mod weight_gradient;
pub mod winograd;

pub use slide::{forward, input_gradient};
pub use weight_gradient::weight_gradient;
