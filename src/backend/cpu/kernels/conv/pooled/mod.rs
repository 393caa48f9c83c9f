//! The gradients of a convolution that max pooling follows. Only the pixels that won a window have a gradient, so the zeros
//! between them are neither written nor multiplied.
//!
//! Here `dy` and `winners` are those of the [pooling](crate::backend::cpu::kernels::pooling::max).

mod input_gradient;
mod weight_gradient;

pub use input_gradient::input_gradient;
pub use weight_gradient::weight_gradient;

/// The most vectors of a patch whose sums are in registers at once.
const MOST_VECTORS: usize = 10;

/// Finds the pixel of a winner, which is stored as that pixel times the filters.
#[derive(Clone, Copy)]
struct WinnerDecoder {
    reciprocal: u64,
}

impl WinnerDecoder {
    fn new(filters: usize) -> Self {
        Self { reciprocal: (1_u64 << 32).div_ceil(filters as u64) }
    }

    /// This is exact for any multiple of the filters that has 32 bits.
    #[inline(always)]
    fn pixel(self, winner: f32) -> usize {
        ((u64::from(winner.to_bits()) * self.reciprocal) >> 32) as usize
    }
}
