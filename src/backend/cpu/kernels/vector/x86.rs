//! The SIMD vectors of x86-64: AVX2 and AVX-512.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is a few intrinsics under the trait's contract")]

use std::arch::x86_64::*;

use super::Vector;

/// Runs `body`, and whatever is inlined into it, with AVX2 and FMA.
#[target_feature(enable = "avx2,fma")]
pub fn avx2<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Runs `body`, and whatever is inlined into it, with AVX-512.
#[target_feature(enable = "avx2,fma,avx512f,avx512dq,avx512vl")]
pub fn avx512<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Eight floats in an AVX2 register.
#[derive(Clone, Copy)]
pub struct Avx2(pub __m256);

impl Avx2 {
    #[inline(always)]
    unsafe fn first(count: usize) -> __m256i {
        _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
    }
}

impl Vector for Avx2 {
    const LANES: usize = 8;
    const PANEL: usize = 2;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self(_mm256_set1_ps(value))
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        Self(_mm256_loadu_ps(from))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())))))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        _mm256_storeu_ps(to, self.0);
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        Self(_mm256_maskload_ps(from, Self::first(count)))
    }

    /// Stores four, two and one lanes at a time, because the masked store is microcoded on AMD.
    #[inline(always)]
    unsafe fn store_first(self, mut to: *mut f32, count: usize) {
        if count == 8 {
            return self.store(to);
        }
        let mut rest = _mm256_castps256_ps128(self.0);
        if count & 4 != 0 {
            _mm_storeu_ps(to, rest);
            (rest, to) = (_mm256_extractf128_ps::<1>(self.0), to.add(4));
        }
        if count & 2 != 0 {
            to.cast::<f64>().write_unaligned(_mm_cvtsd_f64(_mm_castps_pd(rest)));
            (rest, to) = (_mm_movehl_ps(rest, rest), to.add(2));
        }
        if count & 1 != 0 {
            _mm_store_ss(to, rest);
        }
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(_mm256_add_ps(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn subtract(self, other: Self) -> Self {
        Self(_mm256_sub_ps(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn multiply(self, other: Self) -> Self {
        Self(_mm256_mul_ps(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        Self(_mm256_fmadd_ps(a.0, b.0, self.0))
    }

    #[inline(always)]
    unsafe fn relu(self) -> Self {
        // Of a pair with a NaN, this instruction gives the second.
        Self(_mm256_max_ps(_mm256_setzero_ps(), self.0))
    }

    #[inline(always)]
    unsafe fn if_higher(self, other: Self, then: Self, otherwise: Self) -> Self {
        let (above, nan) =
            (_mm256_cmp_ps::<_CMP_GT_OQ>(self.0, other.0), _mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0));
        Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_or_ps(above, nan)))
    }

    #[inline(always)]
    unsafe fn transpose_8x8(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        // Rows r and r + 4 share a register, which leaves two 4 by 4 transposes in each half.
        for column in [0, 4] {
            let mut rows = [_mm256_setzero_ps(); 4];
            for (row, pair) in rows.iter_mut().enumerate() {
                *pair = _mm256_loadu2_m128(
                    from.add((row + 4) * from_stride + column),
                    from.add(row * from_stride + column),
                );
            }
            let (low_01, high_01) = (_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[0], rows[1]));
            let (low_23, high_23) = (_mm256_unpacklo_ps(rows[2], rows[3]), _mm256_unpackhi_ps(rows[2], rows[3]));
            _mm256_storeu_ps(to.add(column * to_stride), _mm256_shuffle_ps::<0x44>(low_01, low_23));
            _mm256_storeu_ps(to.add((column + 1) * to_stride), _mm256_shuffle_ps::<0xee>(low_01, low_23));
            _mm256_storeu_ps(to.add((column + 2) * to_stride), _mm256_shuffle_ps::<0x44>(high_01, high_23));
            _mm256_storeu_ps(to.add((column + 3) * to_stride), _mm256_shuffle_ps::<0xee>(high_01, high_23));
        }
    }
}

/// Sixteen floats in an AVX-512 register.
#[derive(Clone, Copy)]
pub struct Avx512(pub __m512);

impl Avx512 {
    #[inline(always)]
    fn first(count: usize) -> __mmask16 {
        ((1u32 << count) - 1) as __mmask16
    }
}

impl Vector for Avx512 {
    const LANES: usize = 16;
    const PANEL: usize = 4;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self(_mm512_set1_ps(value))
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        Self(_mm512_loadu_ps(from))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())))))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        _mm512_storeu_ps(to, self.0);
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        Self(_mm512_maskz_loadu_ps(Self::first(count), from))
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        _mm512_mask_storeu_ps(to, Self::first(count), self.0);
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(_mm512_add_ps(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn subtract(self, other: Self) -> Self {
        Self(_mm512_sub_ps(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn multiply(self, other: Self) -> Self {
        Self(_mm512_mul_ps(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        Self(_mm512_fmadd_ps(a.0, b.0, self.0))
    }

    #[inline(always)]
    unsafe fn relu(self) -> Self {
        Self(_mm512_max_ps(_mm512_setzero_ps(), self.0))
    }

    #[inline(always)]
    unsafe fn if_higher(self, other: Self, then: Self, otherwise: Self) -> Self {
        let above = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(self.0, other.0);
        let nan = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, self.0);
        Self(_mm512_mask_blend_ps(above | nan, otherwise.0, then.0))
    }

    #[inline(always)]
    unsafe fn transpose_8x8(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        Avx2::transpose_8x8(from, from_stride, to, to_stride);
    }
}
