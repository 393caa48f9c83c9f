//! One head of attention on tiles. What every band of queries needs is packed once, and a band's scores stay in the cache.

use std::ops::Range;

use super::block::{TileBlock, TileSource};
use super::factor::Factor;
use super::packing::{FactorSide, Tiles, packed_len};
use super::unit::LANES;
use crate::backend::cpu::kernels::elements::{DisjointElements, convert, for_format};
use crate::backend::cpu::kernels::head_masks::{HeadDropout, KeyMask, masked_softmax};
use crate::backend::cpu::kernels::micro_kernel::SumStart;
use crate::backend::cpu::kernels::vector::odd_lines;
use crate::backend::cpu::kernels::{Disjoint, Matrix, Scratch, Simd, math};
use crate::spec::Attention;

/// This many queries go through all stages together.
pub const BAND: usize = 64;

/// A head's part of a result in either format. Its rows are `width` long, and `stride` apart from the `first` element on.
#[derive(Clone, Copy)]
pub struct StoredHead<'a> {
    pub values: DisjointElements<'a>,
    pub first: usize,
    pub stride: usize,
    pub width: usize,
}

impl StoredHead<'_> {
    /// Writes the `sums` into the rows from this `token` on.
    ///
    /// # Safety
    /// Nothing else may touch those rows meanwhile.
    pub unsafe fn write(self, simd: Simd, token: usize, sums: &[f32]) {
        let Self { values, first, stride, width } = self;
        simd.vectorize(
            #[inline(always)]
            || {
                for (start, row) in (first + token * stride..).step_by(stride).zip(sums.chunks_exact(width)) {
                    // SAFETY: the contract is the same.
                    for_format!(DisjointElements(values) => convert(row, unsafe { values.slice(start..start + width) }));
                }
            },
        )
    }
}

/// Some queries, with a number for each key that any of them sees.
struct QueryBand {
    queries: Range<usize>,
    seen: usize,
    /// The floats from one query's numbers to the next. An odd number of cache lines spreads them over the cache's sets.
    pitch: usize,
}

impl QueryBand {
    fn new(&Attention { tokens, causal, .. }: &Attention, number: usize) -> Self {
        let queries = number * BAND..tokens.min((number + 1) * BAND);
        let seen = if causal { queries.end } else { tokens };
        Self { queries, seen, pitch: odd_lines(seen) }
    }

    /// Its rows of a factor that has one for each token.
    fn rows_of<'a>(&self, all: &Factor<'a>) -> Factor<'a> {
        all.part(self.queries.clone(), 0..all.depth.len())
    }

    fn matrix<'a>(&self, numbers: &'a [f32]) -> Matrix<'a> {
        Matrix::strided(numbers, self.queries.len(), self.seen, self.pitch)
    }

    /// Gives each query with its numbers, which go on to a whole vector so that no loop ends in single elements.
    #[inline(always)]
    fn rows<'a>(&self, numbers: &'a mut [f32]) -> impl Iterator<Item = (usize, &'a mut [f32])> {
        let len = self.seen.next_multiple_of(LANES);
        self.queries.clone().zip(numbers.chunks_exact_mut(self.pitch).map(move |row| &mut row[..len]))
    }

    /// Writes the dot products of the band's rows of `left` with what it sees of `right`.
    fn dot_products(&self, simd: Simd, left: &Factor, right: &TileSource, to: &mut [f32]) {
        let (right, left) = (right.part(0..self.seen, 0..left.depth.len()), self.rows_of(left));
        // SAFETY: the result is borrowed exclusively.
        unsafe { TileBlock::new(left.into(), right, Disjoint::new(to), self.pitch).run(simd) };
    }

    fn softmax(&self, simd: Simd, attention: &Attention, mask: Option<KeyMask>, scores: &mut [f32]) {
        simd.vectorize_with(
            #[inline(always)]
            |fused| {
                for (query, row) in self.rows(scores) {
                    row[if attention.causal { query + 1 } else { self.seen }..].fill(f32::NEG_INFINITY);
                    masked_softmax(fused, mask, query, row, attention.scale());
                }
            },
        )
    }

    /// Turns the `gradients` of the probabilities into those of the scores.
    fn softmax_gradient(&self, simd: Simd, scale: f32, probabilities: &mut [f32], gradients: &mut [f32]) {
        simd.vectorize(
            #[inline(always)]
            || {
                for ((_, gradient), (_, probabilities)) in self.rows(gradients).zip(self.rows(probabilities)) {
                    gradient[self.seen..].fill(0.0);
                    math::softmax_gradient(probabilities, gradient, scale);
                }
            },
        )
    }

    fn drop_out(&self, simd: Simd, dropout: Option<HeadDropout>, numbers: &mut [f32]) {
        let Some(dropout) = dropout else { return };
        simd.vectorize(
            #[inline(always)]
            || {
                for (query, row) in self.rows(numbers) {
                    dropout.apply(query, &mut row[..self.seen]);
                }
            },
        )
    }

    /// Writes the band's rows of `to`, each a sum of the rows of `right` that is weighted by the `numbers`.
    ///
    /// # Safety
    /// Nothing else may touch those rows meanwhile.
    unsafe fn mix(&self, simd: Simd, numbers: &[f32], right: &TileSource, to: StoredHead) {
        let (left, right) = (Factor::left(self.matrix(numbers)), right.part(0..to.width, 0..self.seen));
        let mut sums = Scratch::new(self.queries.len() * to.width);
        // SAFETY: the sums are borrowed exclusively, and the caller vouches for `to`.
        unsafe {
            TileBlock::new(left.into(), right, Disjoint::new(&mut sums), to.width).run(simd);
            to.write(simd, self.queries.start, &sums);
        }
    }

    /// Gives each key that it sees the sum of the band's rows of `right`, weighted by the `numbers`.
    fn send_to_keys(&self, simd: Simd, numbers: &[f32], right: &Factor, start: SumStart, sums: &mut [f32]) {
        let left = Factor::left(self.matrix(numbers).transpose()).into();
        let (width, right) = (right.depth.len(), self.rows_of(right).transpose().into());
        // SAFETY: the sums are borrowed exclusively.
        unsafe { TileBlock { start, ..TileBlock::new(left, right, Disjoint::new(sums), width) }.run(simd) };
    }
}

fn right_tiles<'b>(simd: Simd, factor: &Factor, buffer: &'b mut [f32]) -> TileSource<'b> {
    TileSource::Packed(Tiles::pack(simd, factor, FactorSide::Right, buffer))
}

/// The operands of one head of one sample. The outer axis of each factor counts the tokens.
pub struct TiledHead<'a> {
    pub simd: Simd,
    pub attention: Attention,
    pub queries: Factor<'a>,
    pub keys: Factor<'a>,
    pub values: Factor<'a>,
    pub mask: Option<KeyMask<'a>>,
    pub dropout: Option<HeadDropout>,
}

impl<'a> TiledHead<'a> {
    /// The keys and the values that any band before this `end` sees.
    fn seen_before(&self, end: usize) -> [Factor<'a>; 2] {
        let seen = QueryBand::new(&self.attention, end - 1).seen;
        [&self.keys, &self.values].map(|all| all.part(0..seen, 0..all.depth.len()))
    }

    /// Computes the queries of some `bands`, of which there is at least one.
    ///
    /// # Safety
    /// Nothing else may touch the rows of those bands in `y` meanwhile.
    pub unsafe fn forward(&self, bands: Range<usize>, y: StoredHead) {
        let Self { simd, attention, mask, dropout, .. } = *self;
        let [keys, values] = self.seen_before(bands.end);
        let [mut first, mut second] = [(); 2].map(|()| Scratch::new(packed_len(keys.outer.len(), y.width)));
        let mut probabilities = Scratch::new(BAND * odd_lines(keys.outer.len()));
        let key_columns = right_tiles(simd, &keys, &mut first);
        let value_rows = right_tiles(simd, &values.transpose(), &mut second);
        for band in bands.map(|number| QueryBand::new(&attention, number)) {
            band.dot_products(simd, &self.queries, &key_columns, &mut probabilities);
            band.softmax(simd, &attention, mask, &mut probabilities);
            band.drop_out(simd, dropout, &mut probabilities);
            // SAFETY: the contract is the same.
            unsafe { band.mix(simd, &probabilities, &value_rows, y) };
        }
    }

    /// Writes the gradient of the queries of some `bands`, of which there is at least one. The keys and the values that
    /// they see get the sums of what the bands send them, from the last band to the first.
    ///
    /// # Safety
    /// Nothing else may touch the rows of those bands in `d_queries` meanwhile.
    pub unsafe fn gradient(
        &self,
        bands: Range<usize>,
        dy: &Factor,
        d_queries: StoredHead,
        [key_sums, value_sums]: [&mut [f32]; 2],
    ) {
        let Self { simd, attention, mask, dropout, .. } = *self;
        let [keys, values] = self.seen_before(bands.end);
        let seen = keys.outer.len();
        let [mut first, mut second, mut third] = [(); 3].map(|()| Scratch::new(packed_len(seen, d_queries.width)));
        let [mut probabilities, mut d_scores] = [(); 2].map(|()| Scratch::new(BAND * odd_lines(seen)));
        let key_columns = right_tiles(simd, &keys, &mut first);
        let key_rows = right_tiles(simd, &keys.transpose(), &mut second);
        let value_columns = right_tiles(simd, &values, &mut third);
        // The last band sees the most keys, so it goes first and starts every sum.
        for number in bands.clone().rev() {
            let start = if number + 1 == bands.end { SumStart::Zero } else { SumStart::Output };
            let band = QueryBand::new(&attention, number);
            band.dot_products(simd, &self.queries, &key_columns, &mut probabilities);
            band.softmax(simd, &attention, mask, &mut probabilities);
            band.dot_products(simd, dy, &value_columns, &mut d_scores);
            band.drop_out(simd, dropout, &mut d_scores);
            band.softmax_gradient(simd, attention.scale(), &mut probabilities, &mut d_scores);
            band.drop_out(simd, dropout, &mut probabilities);
            band.send_to_keys(simd, &probabilities, dy, start, value_sums);
            band.send_to_keys(simd, &d_scores, &self.queries, start, key_sums);
            // SAFETY: the contract is the same.
            unsafe { band.mix(simd, &d_scores, &key_rows, d_queries) };
        }
    }
}
