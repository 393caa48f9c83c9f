//! The real tile units. Both pack with AVX-512, and differ only in how they multiply.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is a few instructions under the trait's contract")]

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::unit::{LANES, LeftStrip, Masked, STRIP, TileUnit};
use super::{amx, dot_products};
use crate::backend::cpu::kernels::vector::x86::Avx512;

/// Runs `body`, and whatever is inlined into it, with the parts of AVX-512 that the tile units need.
#[target_feature(enable = "avx2,fma,avx512f,avx512dq,avx512vl,avx512bw,avx512bf16")]
pub fn enabled<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// The tile unit of a CPU with AVX-512 BF16, which multiplies with AMX or else with dot products of vectors.
pub struct Avx512Tiles<const AMX: bool>;

impl<const AMX: bool> TileUnit for Avx512Tiles<AMX> {
    type Row = __m512i;
    type Floats = Avx512;
    const PAUSES: usize = if AMX { 1 } else { 4 };

    #[inline(always)]
    unsafe fn zeros() -> __m512i {
        _mm512_setzero_si512()
    }

    #[inline(always)]
    unsafe fn round(low: Masked<f32>, high: Masked<f32>) -> __m512i {
        let (low, high) =
            (_mm512_maskz_loadu_ps(low.mask, low.address), _mm512_maskz_loadu_ps(high.mask, high.address));
        Self::narrow([Avx512(low), Avx512(high)])
    }

    #[inline(always)]
    unsafe fn narrow([low, high]: [Avx512; 2]) -> __m512i {
        std::mem::transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(high.0, low.0))
    }

    #[inline(always)]
    unsafe fn join(low: Masked<u16>, high: Masked<u16>) -> __m512i {
        let low = _mm256_maskz_loadu_epi16(low.mask, low.address.cast());
        _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), _mm256_maskz_loadu_epi16(high.mask, high.address.cast()))
    }

    #[inline(always)]
    unsafe fn interleave(row: __m512i) -> __m512i {
        const ORDER: [u16; STRIP] = [
            0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14,
            30, 15, 31,
        ];
        _mm512_permutexvar_epi16(std::mem::transmute::<[u16; STRIP], __m512i>(ORDER), row)
    }

    /// Transposes the 4 × 4 blocks of words in place, and then the 4 × 4 grid of those blocks.
    #[inline(always)]
    unsafe fn transpose(rows: &mut [__m512i; LANES]) {
        for first in [0, 4, 8, 12] {
            let [a, b, c, d] = [rows[first], rows[first + 1], rows[first + 2], rows[first + 3]];
            let (low_ab, high_ab) = (_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
            let (low_cd, high_cd) = (_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
            rows[first] = _mm512_unpacklo_epi64(low_ab, low_cd);
            rows[first + 1] = _mm512_unpackhi_epi64(low_ab, low_cd);
            rows[first + 2] = _mm512_unpacklo_epi64(high_ab, high_cd);
            rows[first + 3] = _mm512_unpackhi_epi64(high_ab, high_cd);
        }
        for first in [0, 1, 2, 3] {
            let [a, b, c, d] = [rows[first], rows[first + 4], rows[first + 8], rows[first + 12]];
            let (even_ab, odd_ab) = (_mm512_shuffle_i32x4::<0x88>(a, b), _mm512_shuffle_i32x4::<0xdd>(a, b));
            let (even_cd, odd_cd) = (_mm512_shuffle_i32x4::<0x88>(c, d), _mm512_shuffle_i32x4::<0xdd>(c, d));
            rows[first] = _mm512_shuffle_i32x4::<0x88>(even_ab, even_cd);
            rows[first + 4] = _mm512_shuffle_i32x4::<0x88>(odd_ab, odd_cd);
            rows[first + 8] = _mm512_shuffle_i32x4::<0xdd>(even_ab, even_cd);
            rows[first + 12] = _mm512_shuffle_i32x4::<0xdd>(odd_ab, odd_cd);
        }
    }

    #[inline(always)]
    unsafe fn store(row: __m512i, to: *mut f32) {
        _mm512_storeu_si512(to.cast(), row);
    }

    #[inline(always)]
    unsafe fn begin() {
        if AMX {
            amx::configure();
        }
    }

    #[inline(always)]
    unsafe fn end() {
        if AMX {
            amx::release();
        }
    }

    #[inline(always)]
    unsafe fn multiply(
        left: LeftStrip,
        right: *const f32,
        sizes: [usize; 3],
        pause: impl FnMut(),
        mut write: impl FnMut(usize, [Avx512; 2]),
    ) {
        if !AMX {
            return dot_products::multiply(left, right, sizes, pause, write);
        }
        let LeftStrip::Packed(left) = left else { unreachable!("AMX reads only packed strips") };
        let mut sums = MaybeUninit::<amx::StripSums>::uninit();
        amx::multiply(left, right, sizes[1].div_ceil(STRIP), sums.as_mut_ptr(), pause);
        for (row, sums) in sums.assume_init_ref().0[..sizes[0]].iter().enumerate() {
            write(row, [Avx512(_mm512_loadu_ps(sums.as_ptr())), Avx512(_mm512_loadu_ps(sums[LANES..].as_ptr()))]);
        }
    }
}
