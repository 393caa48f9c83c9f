//! bf16 matmuls on tiles of 16 rows, which Intel's AMX multiplies in one instruction, and AVX-512 BF16 row by row.
//!
//! Operands are rounded to bf16 as they are packed into tiles, and sums are f32. A sum is cut into depth blocks that
//! follow from its length alone, so how the rows and columns are shared out changes no bit.

#[cfg(target_arch = "x86_64")]
mod amx;
pub mod attention;
mod block;
#[cfg(target_arch = "x86_64")]
mod dot_products;
mod factor;
pub mod gemm;
mod packing;
mod scalar;
mod sums;
mod unit;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use factor::{Factor, Lines};
pub use packing::{FactorSide, PackedFactor};
pub use unit::{LANES, peak_loop};
