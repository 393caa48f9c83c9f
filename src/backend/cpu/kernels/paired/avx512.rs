//! Paired products with AVX-512 on Zen 4: ten rows by two panels, with two thirds of all terms paired.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is a few instructions under the contract of `PairingVector`")]

use std::arch::asm;
use std::arch::x86_64::*;

use super::layout::{PANEL, TileLayout, first_paired};
use super::tile::{PairedSums, PairingVector, PrefetchStream};
use crate::backend::cpu::kernels::vector::x86::{Avx512, avx512};

impl PairingVector for Avx512 {
    const LAYOUT: TileLayout = TileLayout::Avx512;

    #[inline(always)]
    unsafe fn compiled<R>(body: impl FnOnce() -> R) -> R {
        avx512(body)
    }

    #[inline(always)]
    unsafe fn least_magnitude(self, other: Self) -> Self {
        /// Picks the smaller magnitude, and clears its sign.
        const LEAST: i32 = 0b1010;
        Self(_mm512_range_ps::<LEAST>(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn at_least(self, floor: Self) -> Self {
        Self(_mm512_max_ps(floor.0, self.0))
    }

    #[inline(always)]
    unsafe fn has_smaller(self, size: f32) -> bool {
        smaller_lanes(self, size) != 0
    }

    #[inline(always)]
    unsafe fn replace_smaller(self, size: f32, other: Self) -> Self {
        Self(_mm512_mask_blend_ps(smaller_lanes(self, size), self.0, other.0))
    }

    #[inline(always)]
    unsafe fn are_panels_smaller(row: [Self; 2], size: f32) -> [bool; 2] {
        [smaller_lanes(row[0], size) == u16::MAX, smaller_lanes(row[1], size) == u16::MAX]
    }

    /// Each instruction must broadcast its value of `a` from memory by itself, which the compiler does not do. A broadcast of its
    /// own would take a turn from an adder or a multiplier, and with it all of the gain.
    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn add_pairs(
        sums: &mut PairedSums<Self>,
        a: *const f32,
        [b, next_b]: [*const f32; 2],
        steps: usize,
        ahead: &mut PrefetchStream,
    ) -> usize {
        // A step of a row of `a`. Each row has 16 bytes for four steps, and all ten rows have 160.
        macro_rules! left {
            ($base:literal, $row:literal, $step:expr) => {
                concat!(
                    concat!("dword ptr [{", $base, "} + 160 * ((", stringify!($step), ") / 4)"),
                    concat!(" + 16 * ", $row, " + 4 * ((", stringify!($step), ") & 3)]{{1to16}}\n"),
                )
            };
        }
        // Some rows take one pair and one plain step. A panel has those three steps in the `first`, `second` and `plain` register.
        macro_rules! rows {
            ($pair:literal: $($row:literal)*) => {
                concat!($(
                    rows!($pair, $row, 0, "zmm20", "zmm21", "zmm22"),
                    rows!($pair, $row, 1, "zmm23", "zmm24", "zmm25"),
                )*)
            };
            ($pair:literal, $row:literal, $panel:literal, $first:literal, $second:literal, $plain:literal) => {
                concat!(
                    concat!("vaddps zmm26, ", $second, ", ", left!("a", $row, 2 * $pair)),
                    concat!("vaddps zmm27, ", $first, ", ", left!("a", $row, 2 * $pair + 1)),
                    concat!("vfmadd231ps {sum", $row, $panel, "}, ", $plain, ", ", left!("plain_a", $row, $pair)),
                    concat!("vfmadd231ps {sum", $row, $panel, "}, zmm26, zmm27\n"),
                )
            };
        }
        macro_rules! three_steps {
            ($pair:literal) => {
                concat!(
                    concat!("vmovups zmm20, [{b} + 128 * ", $pair, "]\n"),
                    concat!("vmovups zmm21, [{b} + 128 * ", $pair, " + 64]\n"),
                    concat!("vmovups zmm22, [{plain_b} + 64 * ", $pair, "]\n"),
                    concat!("vmovups zmm23, [{b} + {apart} + 128 * ", $pair, "]\n"),
                    concat!("vmovups zmm24, [{b} + {apart} + 128 * ", $pair, " + 64]\n"),
                    concat!("vmovups zmm25, [{plain_b} + {apart} + 64 * ", $pair, "]\n"),
                    rows!($pair: 0 1 2 3 4),
                    "prefetcht1 [{ahead}]\n add {ahead}, {stride}\n",
                    rows!($pair: 5 6 7 8 9),
                )
            };
        }
        let paired = first_paired(steps);
        if paired == 0 {
            return 0;
        }
        asm!(
            ".p2align 6",
            "2:",
            three_steps!(0),
            three_steps!(1),
            three_steps!(2),
            three_steps!(3),
            "add {a}, 320",
            "add {plain_a}, 160",
            "add {b}, 512",
            "add {plain_b}, 256",
            "cmp {b}, {end}",
            "jne 2b",
            a = inout(reg) a => _,
            plain_a = inout(reg) a.add(paired * Self::LAYOUT.rows()) => _,
            b = inout(reg) b => _,
            plain_b = inout(reg) b.add(paired * PANEL) => _,
            apart = in(reg) next_b.byte_offset_from(b),
            end = in(reg) b.add(paired * PANEL),
            ahead = inout(reg) ahead.next,
            stride = in(reg) ahead.stride,
            sum00 = inout(zmm_reg) sums[0][0].0,
            sum01 = inout(zmm_reg) sums[0][1].0,
            sum10 = inout(zmm_reg) sums[1][0].0,
            sum11 = inout(zmm_reg) sums[1][1].0,
            sum20 = inout(zmm_reg) sums[2][0].0,
            sum21 = inout(zmm_reg) sums[2][1].0,
            sum30 = inout(zmm_reg) sums[3][0].0,
            sum31 = inout(zmm_reg) sums[3][1].0,
            sum40 = inout(zmm_reg) sums[4][0].0,
            sum41 = inout(zmm_reg) sums[4][1].0,
            sum50 = inout(zmm_reg) sums[5][0].0,
            sum51 = inout(zmm_reg) sums[5][1].0,
            sum60 = inout(zmm_reg) sums[6][0].0,
            sum61 = inout(zmm_reg) sums[6][1].0,
            sum70 = inout(zmm_reg) sums[7][0].0,
            sum71 = inout(zmm_reg) sums[7][1].0,
            sum80 = inout(zmm_reg) sums[8][0].0,
            sum81 = inout(zmm_reg) sums[8][1].0,
            sum90 = inout(zmm_reg) sums[9][0].0,
            sum91 = inout(zmm_reg) sums[9][1].0,
            out("zmm20") _,
            out("zmm21") _,
            out("zmm22") _,
            out("zmm23") _,
            out("zmm24") _,
            out("zmm25") _,
            out("zmm26") _,
            out("zmm27") _,
            options(nostack, readonly),
        );
        paired / 2 * 3
    }
}

#[inline(always)]
unsafe fn smaller_lanes(values: Avx512, size: f32) -> __mmask16 {
    _mm512_cmp_ps_mask::<_CMP_LT_OQ>(_mm512_abs_ps(values.0), _mm512_set1_ps(size))
}
