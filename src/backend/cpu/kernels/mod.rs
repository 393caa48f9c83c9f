//! The CPU kernels: SIMD code on plain slices, and all of the crate's `unsafe` besides the calls to CUDA and MPI.
//!
//! Tensors are channels-last. No result depends on the number of threads: one task sums each output element from start
//! to end, or else the sum is cut into chunks that follow from the shapes alone and are added in order.

pub mod attention;
pub mod batched_matmul;
pub mod bf16;
mod block;
pub mod conv;
mod cpu;
mod denormals;
pub mod dense;
pub mod dense_layer;
mod detect;
mod disjoint;
pub mod elements;
pub mod elementwise;
pub mod embedding;
mod epilogue;
mod grid;
pub mod head_loss;
mod head_masks;
pub mod huge_pages;
pub mod loops;
pub mod loss;
mod math;
pub mod matmul;
mod micro_kernel;
pub mod norm;
pub mod optimizer;
mod pack;
pub mod packed_rows;
mod packed_weight;
#[cfg(target_arch = "x86_64")]
mod paired;
pub mod peak_flops;
pub mod pooling;
mod prefetch;
#[cfg(test)]
#[path = "../../../../tests/sanitize/race.rs"]
mod race;
pub mod recurrence;
pub mod reduce;
mod rehearsal;
mod scratch;
pub mod sliced_update;
#[cfg(target_arch = "x86_64")]
mod sparse;
mod streaming;
mod thread_pool;
mod tiled;
mod vector;

pub use cpu::Cpu;
pub use detect::best_isa;
pub use disjoint::Disjoint;
pub use elements::{Elements, ElementsMut};
pub use epilogue::{EpilogueArgs, FixedNorm, GemmEpilogue};
pub use pack::Matrix;
pub use vector::LINE;

use cpu::Simd;
use epilogue::ResidualEpilogue;
use scratch::Scratch;
