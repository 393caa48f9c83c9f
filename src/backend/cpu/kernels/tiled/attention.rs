//! One head of attention on tiles. What every band of queries needs is packed once, and a band's scores stay in the cache.

use std::ops::Range;

use super::block::{TileBlock, TileSource};
use super::factor::Factor;
use super::packing::{FactorSide, Tiles, packed_len};
use super::unit::LANES;
use crate::backend::cpu::kernels::head_masks::{HeadDropout, KeyMask, masked_softmax};
use crate::backend::cpu::kernels::micro_kernel::SumStart;
use crate::backend::cpu::kernels::vector::odd_lines;
use crate::backend::cpu::kernels::{Disjoint, Matrix, Scratch, Simd, math};
use crate::spec::Attention;

/// This many queries go through all stages together.
const BAND: usize = 64;

/// A head's part of a result, whose rows are `stride` apart.
#[derive(Clone, Copy)]
pub struct HeadRows<'a> {
    pub values: Disjoint<'a>,
    pub stride: usize,
}

impl<'a> HeadRows<'a> {
    pub fn skip(self, rows: usize) -> Self {
        Self { values: self.values.skip(rows * self.stride), ..self }
    }

    /// # Safety
    /// Nothing else may touch the row while the slice lives.
    #[inline(always)]
    pub unsafe fn row(self, row: usize, width: usize) -> &'a mut [f32] {
        // SAFETY: the contract is the same.
        unsafe { self.values.slice(row * self.stride..row * self.stride + width) }
    }
}

/// Some queries, with a number for each key that any of them sees.
struct QueryBand {
    queries: Range<usize>,
    seen: usize,
    /// The floats from one query's numbers to the next. An odd number of cache lines spreads them over the cache's sets.
    pitch: usize,
}

/// A small head would leave most of each tile empty.
pub fn applies(simd: Simd, attention: &Attention) -> bool {
    simd.has_tiles() && attention.tokens * attention.head_width() >= 512
}

fn bands(&Attention { tokens, causal, .. }: &Attention) -> impl DoubleEndedIterator<Item = QueryBand> {
    (0..tokens).step_by(BAND).map(move |first| {
        let queries = first..tokens.min(first + BAND);
        let seen = if causal { queries.end } else { tokens };
        QueryBand { queries, seen, pitch: odd_lines(seen) }
    })
}

impl QueryBand {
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
    fn dot_products(&self, simd: Simd, left: Matrix, right: &TileSource, to: &mut [f32]) {
        let (right, left) =
            (right.part(0..self.seen, 0..left.columns), Factor::left(left.rows_in(self.queries.clone())));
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
    unsafe fn mix(&self, simd: Simd, numbers: &[f32], right: &TileSource, to: HeadRows) {
        let (left, right) = (Factor::left(self.matrix(numbers)), right.part(0..right.sizes()[0], 0..self.seen));
        // SAFETY: the contract is the same.
        unsafe {
            TileBlock::new(left.into(), right, to.values.skip(self.queries.start * to.stride), to.stride).run(simd)
        };
    }

    /// Gives each key that it sees the sum of the band's rows of `right`, weighted by the `numbers`.
    fn send_to_keys(&self, simd: Simd, numbers: &[f32], right: Matrix, start: SumStart, sums: &mut [f32]) {
        let left = Factor::left(self.matrix(numbers).transpose()).into();
        let (width, right) = (right.columns, Factor::right(right.rows_in(self.queries.clone())).into());
        // SAFETY: the sums are borrowed exclusively.
        unsafe { TileBlock { start, ..TileBlock::new(left, right, Disjoint::new(sums), width) }.run(simd) };
    }
}

fn right_tiles<'b>(simd: Simd, matrix: Matrix, buffer: &'b mut [f32]) -> TileSource<'b> {
    TileSource::Packed(Tiles::pack(simd, &Factor::right(matrix), FactorSide::Right, buffer))
}

/// Computes the bands that begin among the `own` queries.
///
/// # Safety
/// Nothing else may touch the rows of those bands in `y` meanwhile.
pub unsafe fn forward(
    simd: Simd,
    attention: &Attention,
    [queries, keys, values]: [Matrix; 3],
    (mask, dropout): (Option<KeyMask>, Option<HeadDropout>),
    own: Range<usize>,
    y: HeadRows,
) {
    let own = Vec::from_iter(bands(attention).filter(|band| own.contains(&band.queries.start)));
    let Some(&QueryBand { seen: tokens, .. }) = own.last() else { return };
    let [keys, values] = [keys, values].map(|all| all.rows_in(0..tokens));
    let [mut key_buffer, mut value_buffer] = [(); 2].map(|()| Scratch::new(packed_len(tokens, keys.columns)));
    let mut probabilities = Scratch::new(BAND * odd_lines(tokens));
    let keys = right_tiles(simd, keys.transpose(), &mut key_buffer);
    let values = right_tiles(simd, values, &mut value_buffer);
    for band in own {
        band.dot_products(simd, queries, &keys, &mut probabilities);
        band.softmax(simd, attention, mask, &mut probabilities);
        band.drop_out(simd, dropout, &mut probabilities);
        // SAFETY: the contract is the same.
        unsafe { band.mix(simd, &probabilities, &values, y) };
    }
}

/// Writes the gradients of the head's queries, keys and values.
///
/// # Safety
/// Nothing else may touch the head's rows of those three meanwhile.
pub unsafe fn gradient(
    simd: Simd,
    attention: &Attention,
    [queries, keys, values, dy]: [Matrix; 4],
    (mask, dropout): (Option<KeyMask>, Option<HeadDropout>),
    [d_queries, d_keys, d_values]: [HeadRows; 3],
) {
    let (tokens, width) = (attention.tokens, attention.head_width());
    let [mut first, mut second, mut third] = [(); 3].map(|()| Scratch::new(packed_len(tokens, width)));
    let [mut probabilities, mut d_scores] = [(); 2].map(|()| Scratch::new(BAND * odd_lines(tokens)));
    // The sums over the bands stay together in the cache, which the rows of a wide result would not.
    let [mut key_sums, mut value_sums] = [(); 2].map(|()| Scratch::new(tokens * width));
    let key_columns = right_tiles(simd, keys.transpose(), &mut first);
    let key_rows = right_tiles(simd, keys, &mut second);
    let value_columns = right_tiles(simd, values.transpose(), &mut third);
    // The last band sees all keys, so it goes first and starts every sum.
    for band in bands(attention).rev() {
        let start = if band.queries.end == tokens { SumStart::Zero } else { SumStart::Output };
        band.dot_products(simd, queries, &key_columns, &mut probabilities);
        band.softmax(simd, attention, mask, &mut probabilities);
        band.dot_products(simd, dy, &value_columns, &mut d_scores);
        band.drop_out(simd, dropout, &mut d_scores);
        band.softmax_gradient(simd, attention.scale(), &mut probabilities, &mut d_scores);
        band.drop_out(simd, dropout, &mut probabilities);
        band.send_to_keys(simd, &probabilities, dy, start, &mut value_sums);
        band.send_to_keys(simd, &d_scores, queries, start, &mut key_sums);
        // SAFETY: the contract is the same.
        unsafe { band.mix(simd, &d_scores, &key_rows, d_queries) };
    }
    for (sums, to) in [(&key_sums, d_keys), (&value_sums, d_values)] {
        for (token, sums) in sums.chunks_exact(width).enumerate() {
            // SAFETY: the contract is the same.
            unsafe { to.values.slice(token * to.stride..token * to.stride + width) }.copy_from_slice(sums);
        }
    }
}
