//! Decides whether a row or a column may be paired, and scales it by a power of two, which rounds nothing.

use std::arch::x86_64::*;

/// The errors of paired sums go with the largest value. If that is over this many times the mean size, as with an outlier or
/// with mostly zeros, many sums are much smaller than it, and all are computed plainly.
const MOST_PEAK: f32 = 48.0;

#[inline]
#[target_feature(enable = "avx2")]
pub fn magnitude(values: __m256) -> __m256 {
    _mm256_andnot_ps(_mm256_set1_ps(-0.0), values)
}

/// For each lane, the largest size of some values and the sum of their sizes.
#[derive(Clone, Copy)]
pub struct Magnitudes {
    largest: __m256,
    sum: __m256,
}

/// The factors that bring the largest value between 1 and 2, and those that undo it.
#[derive(Clone, Copy)]
pub struct Scaling {
    pub factor: __m256,
    /// It is zero if all values are, so that their sums come out as zero.
    pub unit: __m256,
    /// It is 1 if all values are zero, and otherwise 0. It is added to the scaled sums, so that they are not taken for too small.
    pub offset: __m256,
}

impl Magnitudes {
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn new() -> Self {
        Self { largest: _mm256_setzero_ps(), sum: _mm256_setzero_ps() }
    }

    /// Takes several vectors at a time, so that each waits less for the one before.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn include<const N: usize>(&mut self, vectors: [__m256; N]) {
        let mut own = Self { largest: magnitude(vectors[0]), sum: magnitude(vectors[0]) };
        for &vector in &vectors[1..] {
            own = own.merged(Self { largest: magnitude(vector), sum: magnitude(vector) });
        }
        *self = self.merged(own);
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn merged(self, other: Self) -> Self {
        Self { largest: _mm256_max_ps(self.largest, other.largest), sum: _mm256_add_ps(self.sum, other.sum) }
    }

    /// Puts the sizes of all lanes together into each.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn across_lanes(mut self) -> Self {
        for distance in [4, 2, 1] {
            let partners = _mm256_xor_si256(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(distance));
            let largest = _mm256_permutevar8x32_ps(self.largest, partners);
            self = self.merged(Self { largest, sum: _mm256_permutevar8x32_ps(self.sum, partners) });
        }
        self
    }

    /// Whether all values are finite. A larger sum than this could have a value whose scaling is denormal.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn is_finite(self) -> bool {
        _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(self.sum, _mm256_set1_ps(1e37))) == 0xff
    }

    /// Whether in each lane this `count` of values is finite, and without a peak.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn is_flat(self, count: usize) -> bool {
        let most = _mm256_mul_ps(self.sum, _mm256_set1_ps(MOST_PEAK / count as f32));
        self.is_finite() && _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LE_OQ>(self.largest, most)) == 0xff
    }

    /// For this `count` of values, the size above which one is an outlier. It leaves room for the mean to fall without them.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn outlier_bound(self, count: usize) -> __m256 {
        _mm256_mul_ps(self.sum, _mm256_set1_ps(MOST_PEAK / 3.0 / count as f32))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn scaling(self) -> Scaling {
        const EXPONENT: i32 = 255 << 23;
        /// The exponents of a power of two and of its reciprocal add up to this.
        const RECIPROCAL: i32 = 254 << 23;
        let power = _mm256_and_si256(_mm256_castps_si256(self.largest), _mm256_set1_epi32(EXPONENT));
        let (factor, unit) = (_mm256_sub_epi32(_mm256_set1_epi32(RECIPROCAL), power), _mm256_castsi256_ps(power));
        let offset = _mm256_and_ps(_mm256_cmp_ps::<_CMP_EQ_OQ>(unit, _mm256_setzero_ps()), _mm256_set1_ps(1.0));
        Scaling { factor: _mm256_castsi256_ps(factor), unit, offset }
    }

    /// For values that are multiplied plainly. The other operand may have been scaled up, so huge ones shrink to keep the sum finite.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn plain_scaling(self) -> Scaling {
        const HUGE: f32 = 1e30;
        const SHRINK: f32 = 65536.0;
        let (one, is_huge) = (_mm256_set1_ps(1.0), _mm256_cmp_ps::<_CMP_GT_OQ>(self.largest, _mm256_set1_ps(HUGE)));
        let unit = _mm256_blendv_ps(one, _mm256_set1_ps(SHRINK), is_huge);
        Scaling { factor: _mm256_div_ps(one, unit), unit, offset: _mm256_setzero_ps() }
    }
}

#[inline]
pub fn load(from: &[f32; 8]) -> __m256 {
    bytemuck::cast(*from)
}

#[inline]
pub fn lanes(vector: __m256) -> [f32; 8] {
    bytemuck::cast(vector)
}
