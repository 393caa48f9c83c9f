//! Intel's Advanced Matrix Extensions (AMX). Stable Rust has no intrinsics for them, so they are inline assembly.
//!
//! The compiler never uses the tile registers, so they keep their values from one `asm!` to the next.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is a few instructions under the contract of `TileUnit`")]

use std::arch::asm;

use super::unit::{STEP, STRIP};

/// The result of the micro-kernel.
#[repr(align(64))]
pub struct StripSums(pub [[f32; STRIP]; STRIP]);

/// The operand of `ldtilecfg`.
#[repr(C, align(64))]
struct TileConfig {
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// All eight tile registers have their full size.
static CONFIG: TileConfig = TileConfig {
    palette: 1,
    reserved: [0; 15],
    row_bytes: [64, 64, 64, 64, 64, 64, 64, 64, 0, 0, 0, 0, 0, 0, 0, 0],
    rows: [16, 16, 16, 16, 16, 16, 16, 16, 0, 0, 0, 0, 0, 0, 0, 0],
};

#[inline(always)]
pub unsafe fn configure() {
    asm!("ldtilecfg [{}]", in(reg) &raw const CONFIG, options(nostack, readonly, preserves_flags));
}

#[inline(always)]
pub unsafe fn release() {
    asm!("tilerelease", options(nostack, nomem, preserves_flags));
}

/// Registers 0 to 3 hold the sums, 4 and 5 the left tiles, and 6 and 7 the right ones. Long strips do not fit the
/// first-level cache, and `tileloaddt1` streams them from the second faster than `tileloadd` does.
#[inline(always)]
pub unsafe fn multiply(
    left: *const f32,
    right: *const f32,
    steps: usize,
    sums: *mut StripSums,
    mut pause: impl FnMut(),
) {
    asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nostack, preserves_flags));
    for step in 0..steps {
        asm!(
            "tileloaddt1 tmm6, [{right} + {row}]",
            "tileloaddt1 tmm4, [{left} + {row}]",
            "tdpbf16ps tmm0, tmm4, tmm6",
            "tileloaddt1 tmm5, [{left} + {row} + 1024]",
            "tdpbf16ps tmm2, tmm5, tmm6",
            "tileloaddt1 tmm7, [{right} + {row} + 1024]",
            "tdpbf16ps tmm1, tmm4, tmm7",
            "tdpbf16ps tmm3, tmm5, tmm7",
            left = in(reg) left.add(step * STEP),
            right = in(reg) right.add(step * STEP),
            row = in(reg) 64usize,
            options(nostack, readonly, preserves_flags),
        );
        pause();
    }
    asm!(
        "tilestored [{sums} + {row}], tmm0",
        "tilestored [{sums} + {row} + 64], tmm1",
        "tilestored [{sums} + {row} + 2048], tmm2",
        "tilestored [{sums} + {row} + 2112], tmm3",
        sums = in(reg) sums,
        row = in(reg) 128usize,
        options(nostack, preserves_flags),
    );
}
