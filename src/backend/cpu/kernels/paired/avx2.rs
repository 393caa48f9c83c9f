//! Paired products with AVX2: five rows by the two halves of one panel, with half of all terms paired.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is a few instructions under the contract of `PairingVector`")]

use std::arch::asm;
use std::arch::x86_64::*;

use super::layout::{PANEL, TileLayout};
use super::scaling::magnitude;
use super::tile::{PairedSums, PairingVector, PrefetchStream};
use crate::backend::cpu::kernels::vector::x86::{Avx2, avx2};

impl PairingVector for Avx2 {
    const LAYOUT: TileLayout = TileLayout::Avx2;

    #[inline(always)]
    unsafe fn compiled<R>(body: impl FnOnce() -> R) -> R {
        avx2(body)
    }

    #[inline(always)]
    unsafe fn least_magnitude(self, other: Self) -> Self {
        Self(_mm256_min_ps(self.0, magnitude(other.0)))
    }

    #[inline(always)]
    unsafe fn at_least(self, floor: Self) -> Self {
        Self(_mm256_max_ps(floor.0, self.0))
    }

    #[inline(always)]
    unsafe fn has_smaller(self, size: f32) -> bool {
        _mm256_movemask_ps(is_smaller(self.0, size)) != 0
    }

    #[inline(always)]
    unsafe fn replace_smaller(self, size: f32, other: Self) -> Self {
        Self(_mm256_blendv_ps(self.0, other.0, is_smaller(self.0, size)))
    }

    #[inline(always)]
    unsafe fn are_panels_smaller(row: [Self; 2], size: f32) -> [bool; 2] {
        let largest = _mm256_max_ps(magnitude(row[0].0), magnitude(row[1].0));
        [_mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GE_OQ>(largest, _mm256_set1_ps(size))) == 0; 2]
    }

    /// This is assembly because the order of the instructions decides a seventh of the speed, and the compiler changes it.
    /// The CPU picks an instruction's unit by its place, so a search on Zen 3 chose each row's order, and where to wait.
    #[inline]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn add_pairs(
        sums: &mut PairedSums<Self>,
        a: *const f32,
        [b, _]: [*const f32; 2],
        steps: usize,
        ahead: &mut PrefetchStream,
    ) -> usize {
        // One instruction for the first or the second of two steps of a row.
        macro_rules! instruction {
            (load $which:literal, $row:literal, $step:literal, $plain:literal) => {
                concat!(
                    "vbroadcastss {a",
                    $which,
                    "}, dword ptr [{a} + ",
                    $row,
                    " * 16 + 4 * (",
                    $step,
                    " + ",
                    $which,
                    ")]\n"
                )
            };
            (multiply $which:literal, $row:literal, $step:literal, $plain:literal) => {
                concat!("vfmadd231ps {sum", $row, $plain, "}, {a", $which, "}, {plain", $which, "}\n")
            };
            (add $which:literal, $row:literal, $step:literal, $plain:literal) => {
                concat!("vaddps {a", $which, "}, {a", $which, "}, {partner", $which, "}\n")
            };
        }
        // Two steps of one row. One half of the panel is multiplied plainly, and then the other takes the pair.
        macro_rules! row {
            ($row:literal, $step:literal, $plain:literal, $paired:literal: $($kind:ident $which:literal),*) => {
                concat!(
                    $(instruction!($kind $which, $row, $step, $plain),)*
                    concat!("vfmadd231ps {sum", $row, $paired, "}, {a0}, {a1}\n"),
                )
            };
        }
        macro_rules! pair {
            ($step:literal, $plain:literal, $paired:literal, $after_two_rows:literal, $after_three_rows:literal) => {
                concat!(
                    concat!("vmovups {plain1}, [{b} + 64 * ", $step, " + 32 * ", $plain, " + 64]\n"),
                    concat!("vmovups {partner1}, [{b} + 64 * ", $step, " + 32 * ", $paired, "]\n"),
                    concat!("vmovups {plain0}, [{b} + 64 * ", $step, " + 32 * ", $plain, "]\n"),
                    concat!("vmovups {partner0}, [{b} + 64 * ", $step, " + 32 * ", $paired, " + 64]\n"),
                    row!(0, $step, $plain, $paired: load 0, multiply 0, load 1, multiply 1, add 0, add 1),
                    row!(1, $step, $plain, $paired: load 0, multiply 0, add 0, load 1, multiply 1, add 1),
                    $after_two_rows,
                    row!(2, $step, $plain, $paired: load 0, multiply 0, load 1, multiply 1, add 0, add 1),
                    $after_three_rows,
                    row!(3, $step, $plain, $paired: load 0, multiply 0, add 0, load 1, multiply 1, add 1),
                    row!(4, $step, $plain, $paired: load 0, load 1, multiply 0, add 0, multiply 1, add 1),
                )
            };
        }
        // SAFETY: it reads `steps`, a positive multiple of `STEPS`, of the rows and of the panel. A prefetch never faults.
        unsafe {
            asm!(
                ".p2align 6",
                "2:",
                pair!(0, 1, 0, "prefetcht1 [{ahead}]\n add {ahead}, {stride}\n", "nop\n nop\n"),
                pair!(2, 0, 1, "", ""),
                "add {a}, 80",
                "add {b}, 256",
                "cmp {b}, {end}",
                "jne 2b",
                a = inout(reg) a => _,
                b = inout(reg) b => _,
                end = in(reg) b.add(steps * PANEL),
                ahead = inout(reg) ahead.next,
                stride = in(reg) ahead.stride,
                sum00 = inout(ymm_reg) sums[0][0].0,
                sum01 = inout(ymm_reg) sums[0][1].0,
                sum10 = inout(ymm_reg) sums[1][0].0,
                sum11 = inout(ymm_reg) sums[1][1].0,
                sum20 = inout(ymm_reg) sums[2][0].0,
                sum21 = inout(ymm_reg) sums[2][1].0,
                sum30 = inout(ymm_reg) sums[3][0].0,
                sum31 = inout(ymm_reg) sums[3][1].0,
                sum40 = inout(ymm_reg) sums[4][0].0,
                sum41 = inout(ymm_reg) sums[4][1].0,
                plain0 = out(ymm_reg) _,
                plain1 = out(ymm_reg) _,
                partner0 = out(ymm_reg) _,
                partner1 = out(ymm_reg) _,
                a0 = out(ymm_reg) _,
                a1 = out(ymm_reg) _,
                options(nostack, readonly),
            );
        }
        steps
    }
}

#[inline(always)]
unsafe fn is_smaller(values: __m256, size: f32) -> __m256 {
    _mm256_cmp_ps::<_CMP_LT_OQ>(magnitude(values), _mm256_set1_ps(size))
}
