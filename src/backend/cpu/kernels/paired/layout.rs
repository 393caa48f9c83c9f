//! How paired products lay their operands out, and which of their steps are paired.

use crate::backend::cpu::kernels::Simd;
use crate::spec::Isa;

/// The right operand is packed into panels of this many columns.
pub const PANEL: usize = 16;
/// A staged row has this many steps side by side, and a sum is padded to a multiple of it.
pub const STEPS: usize = 4;
/// The most steps of one sum. The start and the end of a tile cost as much as 15 steps, and the second-level cache delivers
/// both operands fast enough, so a panel need not fit the first-level one.
pub const MOST_STEPS: usize = 1040;

/// The tile of a micro-kernel.
#[derive(Clone, Copy, PartialEq)]
pub enum TileLayout {
    /// Of every [`STEPS`] steps, the left half of a panel pairs the first two, and the right half the last two.
    Avx2,
    /// All columns pair the [first steps](first_paired).
    Avx512,
}

impl TileLayout {
    pub fn of(simd: Simd) -> Self {
        assert!(simd.pairs_products());
        if simd.isa() == Isa::Avx2Fadd { TileLayout::Avx2 } else { TileLayout::Avx512 }
    }

    #[inline(always)]
    pub const fn rows(self) -> usize {
        match self {
            TileLayout::Avx2 => 5,
            TileLayout::Avx512 => 10,
        }
    }

    #[inline(always)]
    pub fn columns(self) -> usize {
        match self {
            TileLayout::Avx2 => PANEL,
            TileLayout::Avx512 => 2 * PANEL,
        }
    }

    /// The floats of a staged tile with this many `steps`. For every [`STEPS`] of them, it has those of each row in turn.
    #[inline(always)]
    pub fn staged_len(self, steps: usize) -> usize {
        self.rows() * steps.next_multiple_of(2 * STEPS)
    }

    /// The place of a `step` in the first row of a staged tile. Each further row lies [`STEPS`] floats on.
    #[inline(always)]
    pub fn place_of(self, step: usize) -> usize {
        step / STEPS * STEPS * self.rows() + step % STEPS
    }

    /// The micro-kernel prefetches one address for this many steps.
    pub fn steps_for_a_prefetch(self) -> usize {
        match self {
            TileLayout::Avx2 => 4,
            TileLayout::Avx512 => 3,
        }
    }
}

/// How many of these `steps` are paired with AVX-512. Its kernel takes eight of those at a time, and four of the others.
#[inline(always)]
pub fn first_paired(steps: usize) -> usize {
    steps / (3 * STEPS) * 2 * STEPS
}

/// Whether both operands have the odd steps negated among the eight that this `step` is one of. That changes no product `a·b`, but it
/// does the sign of `a₀a₁`. If the values are mostly positive, those would otherwise add up to a sum that takes the result's digits.
///
/// The signs follow the Thue–Morse sequence, which has no period that the data could share.
#[inline(always)]
pub fn negates_odd_steps(step: usize) -> bool {
    (step / (2 * STEPS)).count_ones() % 2 == 1
}
