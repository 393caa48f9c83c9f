//! Scales values by a power of two, which rounds nothing, so that the largest lies between 1 and 2.

use std::arch::x86_64::*;

/// The size of each lane. As bits, sizes compare like integers, with NaN above all others.
#[inline]
#[target_feature(enable = "avx2")]
pub fn magnitude(values: __m256) -> __m256 {
    _mm256_andnot_ps(_mm256_set1_ps(-0.0), values)
}

/// The larger of two magnitudes, or NaN if either is.
#[inline]
#[target_feature(enable = "avx2")]
pub fn larger(one: __m256, other: __m256) -> __m256 {
    _mm256_castsi256_ps(_mm256_max_epu32(_mm256_castps_si256(one), _mm256_castps_si256(other)))
}

/// Puts the largest magnitude of all lanes into each.
#[inline]
#[target_feature(enable = "avx2")]
pub fn largest_lane(sizes: __m256) -> __m256 {
    let sizes = larger(sizes, _mm256_permute2f128_ps::<1>(sizes, sizes));
    let sizes = larger(sizes, _mm256_permute_ps::<0b01_00_11_10>(sizes));
    larger(sizes, _mm256_permute_ps::<0b10_11_00_01>(sizes))
}

/// The factors that scale values, and those that undo it.
#[derive(Clone, Copy)]
pub struct Scaling {
    pub factor: __m256,
    /// It is zero if all values are, so that their sums come out as zero.
    pub unit: __m256,
}

impl Scaling {
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn for_largest(largest: __m256) -> Self {
        const EXPONENT: i32 = 255 << 23;
        /// The exponents of a power of two and of its reciprocal add up to this.
        const RECIPROCAL: i32 = 254 << 23;
        /// The reciprocal of a higher power would be denormal.
        const HIGHEST: i32 = 253 << 23;
        let power = _mm256_and_si256(_mm256_castps_si256(largest), _mm256_set1_epi32(EXPONENT));
        let power = _mm256_min_epi32(power, _mm256_set1_epi32(HIGHEST));
        let factor = _mm256_sub_epi32(_mm256_set1_epi32(RECIPROCAL), power);
        Self { factor: _mm256_castsi256_ps(factor), unit: _mm256_castsi256_ps(power) }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn load(from: &[f32; 8]) -> __m256 {
    bytemuck::cast(*from)
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn lanes(vector: __m256) -> [f32; 8] {
    bytemuck::cast(vector)
}
