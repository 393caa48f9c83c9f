//! What both gradients need to sum over the winners.

/// The most vectors of a patch whose sums are in registers at once.
pub const MOST_VECTORS: usize = 10;

/// Finds the pixel of a winner, which is stored as that pixel times the filters.
#[derive(Clone, Copy)]
pub struct WinnerDecoder {
    reciprocal: u64,
}

impl WinnerDecoder {
    pub fn new(filters: usize) -> Self {
        Self { reciprocal: (1_u64 << 32).div_ceil(filters as u64) }
    }

    /// This is exact for any multiple of the filters that has 32 bits.
    #[inline(always)]
    pub fn pixel(self, winner: f32) -> usize {
        ((u64::from(winner.to_bits()) * self.reciprocal) >> 32) as usize
    }
}
