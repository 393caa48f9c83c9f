//! One head of attention in f32, as in FlashAttention: a block of keys is packed once, and bands of queries pass by it.
//!
//! The forward pass keeps a running maximum and sum for each query, and leaves the logarithm of its softmax's denominator
//! for the gradient. Each sum runs over the keys or the queries in order, so how the queries are cut changes no bit.

use std::ops::Range;

use crate::backend::cpu::kernels::head_masks::{HeadDropout, KeyMask};
use crate::backend::cpu::kernels::micro_kernel::{MicroKernel, Offsets, Prefetch, SumStart, even_part};
use crate::backend::cpu::kernels::pack::{Packing, pack};
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::vector::odd_lines;
use crate::backend::cpu::kernels::{Disjoint, LINE, Matrix, Scratch, Simd, bf16, math};

/// The most keys in a block. With these, all that a block needs stays in the second-level cache.
const FORWARD_KEYS: usize = 384;
const GRADIENT_KEYS: usize = 208;
/// The most queries in a band.
const BAND: usize = 102;

/// A head's part of a result, whose rows are `stride` apart.
#[derive(Clone, Copy)]
pub struct HeadRows<'a> {
    pub values: Disjoint<'a>,
    pub stride: usize,
}

impl<'a> HeadRows<'a> {
    fn skip(self, rows: usize) -> Self {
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

/// The operands of one head. Queries and keys are counted by their positions in the sequence.
#[derive(Clone, Copy)]
pub struct AttentionOperands<'a> {
    pub simd: Simd,
    /// Its rows are the queries from `first_query` on.
    pub queries: Matrix<'a>,
    pub first_query: usize,
    pub keys: Matrix<'a>,
    pub values: Matrix<'a>,
    pub scale: f32,
    pub is_causal: bool,
    pub mask: Option<KeyMask<'a>>,
    pub dropout: Option<HeadDropout>,
}

/// What the gradient of a head reads besides its operands. `log_sums` has one column.
#[derive(Clone, Copy)]
pub struct AttentionResults<'a> {
    pub y: Matrix<'a>,
    pub log_sums: Matrix<'a>,
    pub dy: Matrix<'a>,
}

/// The part of a head's gradient that one task computes.
#[derive(Clone)]
pub enum GradientPart {
    All,
    /// The gradient of these queries.
    Queries(Range<usize>),
    /// The gradients of these keys and of their values.
    Keys(Range<usize>),
}

/// The right operand of a matmul, packed and rounded to the precision.
struct PackedMatrix {
    simd: Simd,
    floats: Scratch,
    packing: Packing,
}

impl PackedMatrix {
    fn new(simd: Simd, matrix: Matrix) -> Self {
        let packing = Packing::new(simd, matrix.rows, matrix.columns);
        let mut floats = Scratch::new(packing.len());
        pack(simd, matrix, &mut floats, packing, 0);
        bf16::round_all(simd, &mut floats);
        Self { simd, floats, packing }
    }

    /// Writes `start + left · self`, and works through the `queue` meanwhile. It reads `left` where that lies.
    ///
    /// # Safety
    /// Nothing else may touch the rows of the result meanwhile.
    unsafe fn multiply(&self, left: Matrix, (to, start): (HeadRows, SumStart), queue: &mut PrefetchQueue) {
        let [down, across] = if left.transposed { [1, left.stride] } else { [left.stride, 1] };
        let [a_rows, a_depth, c_rows] = [(left.rows, down), (left.columns, across), (left.rows, to.stride)]
            .map(|(len, step)| Offsets::strided(len, step));
        let gemm = MicroKernel {
            a: left.data,
            a_rows: a_rows.all(),
            a_depth: a_depth.all(),
            b: &self.floats,
            packing: self.packing,
            c: to.values,
            c_rows: c_rows.all(),
            start,
            relu: false,
            upcoming: Prefetch::default(),
        };
        // SAFETY: the contract is the same.
        unsafe { gemm.run_and_prefetch(self.simd, queue) };
        queue.clear();
    }
}

/// The left operand of a matmul. In bf16 it is a rounded copy.
struct RoundedMatrix<'a> {
    original: Matrix<'a>,
    copy: Option<Scratch>,
}

impl<'a> RoundedMatrix<'a> {
    fn new(simd: Simd, original: Matrix<'a>) -> Self {
        let mut copy = simd.bf16.then(|| Scratch::new(original.rows * original.columns));
        if let Some(copy) = &mut copy {
            original.copy_rows(copy, original.columns);
            bf16::round_all(simd, copy);
        }
        Self { original, copy }
    }

    fn matrix(&self) -> Matrix<'_> {
        self.copy.as_ref().map_or(self.original, |copy| Matrix::new(copy, self.original.columns))
    }
}

/// A number for each of some queries and each of some keys.
struct ScoreBlock {
    queries: Range<usize>,
    keys: Range<usize>,
    numbers: Scratch,
    /// The floats from one query's numbers to the next.
    pitch: usize,
}

impl ScoreBlock {
    /// Computes the dot products of each row of `left`, a query's, with each column of `right`, a key's.
    fn dot_products(
        [queries, keys]: [Range<usize>; 2],
        left: Matrix,
        right: &PackedMatrix,
        queue: &mut PrefetchQueue,
    ) -> Self {
        let pitch = odd_lines(keys.len());
        let mut numbers = Scratch::new(queries.len() * pitch);
        let to = HeadRows { values: Disjoint::new(&mut numbers), stride: pitch };
        // SAFETY: the result is borrowed exclusively.
        unsafe { right.multiply(left, (to, SumStart::Zero), queue) };
        Self { queries, keys, numbers, pitch }
    }

    /// Views the numbers as the left operand of a matmul, for which it rounds them.
    fn rounded(&mut self, simd: Simd) -> Matrix<'_> {
        bf16::round_all(simd, &mut self.numbers);
        Matrix::strided(&self.numbers, self.queries.len(), self.keys.len(), self.pitch)
    }

    /// How many of the keys do not lie ahead of a `query`.
    #[inline(always)]
    fn seen_by(&self, query: usize, is_causal: bool) -> usize {
        if is_causal { (query + 1 - self.keys.start).min(self.keys.len()) } else { self.keys.len() }
    }

    /// Returns a query's numbers, without those of the keys that lie ahead of it.
    #[inline(always)]
    fn row(&mut self, query: usize, is_causal: bool) -> &mut [f32] {
        let seen = self.seen_by(query, is_causal);
        &mut self.numbers[(query - self.queries.start) * self.pitch..][..seen]
    }

    /// Writes zeros for the keys that lie ahead of each query.
    fn clear_ahead(&mut self, is_causal: bool) {
        for query in self.queries.start..self.queries.end.min(if is_causal { self.keys.end } else { 0 }) {
            let (start, seen) = ((query - self.queries.start) * self.pitch, self.seen_by(query, true));
            self.numbers[start + seen..start + self.keys.len()].fill(0.0);
        }
    }
}

impl AttentionOperands<'_> {
    /// Cuts the `queries` that see any of the `keys` into bands. Each comes with those of the keys that it sees.
    fn bands(&self, queries: &Range<usize>, keys: &Range<usize>) -> Vec<[Range<usize>; 2]> {
        let first = if self.is_causal { queries.start.max(keys.start) } else { queries.start };
        // A band computes a square of scores on the diagonal, of which half are not used.
        let height = match self.is_causal {
            true => (self.keys.rows / 8).next_multiple_of(48).clamp(48, 96),
            false => even_part(queries.len(), BAND, 6),
        };
        let band = |first: usize| {
            let end = queries.end.min(first + height);
            [first..end, keys.start..if self.is_causal { keys.end.min(end) } else { keys.end }]
        };
        (first..queries.end).step_by(height).map(band).collect()
    }

    /// The rows of the queries at these positions.
    fn queries_at(&self, queries: &Range<usize>) -> Matrix<'_> {
        self.queries.rows_in(queries.start - self.first_query..queries.end - self.first_query)
    }

    #[inline(always)]
    fn hide(&self, query: usize, first_key: usize, scores: &mut [f32]) {
        if let Some(mask) = self.mask {
            mask.hide(query, first_key, scores);
        }
    }

    #[inline(always)]
    fn drop_out(&self, query: usize, first_key: usize, numbers: &mut [f32]) {
        if let Some(dropout) = self.dropout {
            dropout.skip_keys(first_key).apply(query, numbers);
        }
    }
}

/// The softmax of one query over the keys so far.
#[derive(Clone, Copy)]
struct RunningSoftmax {
    highest: f32,
    sum: f32,
}

impl RunningSoftmax {
    /// What is subtracted from each score. A query that has seen no key has no highest score.
    #[inline(always)]
    fn shift(self) -> f32 {
        if self.highest == f32::NEG_INFINITY { 0.0 } else { self.highest }
    }

    /// Takes note of the highest of further `scores`, and returns the factor by which all earlier terms shrink.
    #[inline(always)]
    fn raise(&mut self, fused: bool, scores: &[f32], scale: f32) -> f32 {
        let (before, highest) = (self.highest, math::max(scores));
        self.highest = if highest > before { highest } else { before };
        if before == f32::NEG_INFINITY {
            return 1.0;
        }
        let factor = math::exp_with(fused, (before - self.highest) * scale);
        self.sum *= factor;
        factor
    }
}

/// Replaces the scores by their terms in the `softmaxes` of their queries, after dropout. It scales each query's row of `y`
/// to match, so that the block's values can be added to it.
///
/// # Safety
/// Nothing else may touch those rows of `y` meanwhile.
unsafe fn extend_softmaxes(
    head: &AttentionOperands,
    block: &mut ScoreBlock,
    softmaxes: &mut [RunningSoftmax],
    y: HeadRows,
) {
    let (queries, first, scale) = (block.queries.clone(), block.keys.start, head.scale);
    // Each loop is short enough for the CPU to overlap several rows.
    head.simd.vectorize_with(
        #[inline(always)]
        |fused| {
            for (query, softmax) in queries.clone().zip(&mut *softmaxes) {
                let scores = block.row(query, head.is_causal);
                head.hide(query, first, scores);
                let factor = softmax.raise(fused, scores, scale);
                if factor != 1.0 {
                    // SAFETY: the contract is the same.
                    unsafe { y.row(query - queries.start, head.values.columns) }.iter_mut().for_each(|y| *y *= factor);
                }
            }
            for (query, softmax) in queries.clone().zip(&*softmaxes) {
                let shift = softmax.shift();
                for score in block.row(query, head.is_causal) {
                    *score = math::exp_with(fused, (*score - shift) * scale);
                }
            }
            for (query, softmax) in queries.clone().zip(softmaxes) {
                let terms = block.row(query, head.is_causal);
                softmax.sum += math::sum([terms], |[term]| term);
                head.drop_out(query, first, terms);
            }
        },
    );
    block.clear_ahead(head.is_causal);
}

/// Writes the rows of these `queries` in `y` and in `log_sums`, each of which has a row for each of the head's queries.
///
/// # Safety
/// Nothing else may touch those rows meanwhile.
pub unsafe fn forward(head: &AttentionOperands, queries: Range<usize>, y: HeadRows, log_sums: Option<HeadRows>) {
    let (simd, width, mut queue) = (head.simd, head.values.columns, PrefetchQueue::default());
    let mut softmaxes = vec![RunningSoftmax { highest: f32::NEG_INFINITY, sum: 0.0 }; queries.len()];
    // SAFETY: the caller vouches for the rows of these queries.
    let y_of = |query: usize| unsafe { y.row(query - head.first_query, width) };
    for first in (0..head.keys.rows).step_by(FORWARD_KEYS) {
        let bands = head.bands(&queries, &(first..head.keys.rows.min(first + FORWARD_KEYS)));
        for alike in bands.chunk_by(|[_, a], [_, b]| a == b) {
            let [keys, values] = [head.keys, head.values].map(|all| all.rows_in(alike[0][1].clone()));
            let [keys, values] = [keys.transpose(), values].map(|matrix| PackedMatrix::new(simd, matrix));
            for (index, band) in alike.iter().enumerate() {
                let own = RoundedMatrix::new(simd, head.queries_at(&band[0]));
                let to = y.skip(band[0].start - head.first_query);
                (0..band[0].len()).for_each(|row| queue.push_floats(to.skip(row).values.as_ptr(), width));
                let mut block = ScoreBlock::dot_products(band.clone(), own.matrix(), &keys, &mut queue);
                // SAFETY: these are rows of the queries.
                unsafe { extend_softmaxes(head, &mut block, &mut softmaxes[band[0].start - queries.start..], to) };
                if let Some([next, _]) = alike.get(index + 1) {
                    queue.push_matrix(head.queries_at(next));
                }
                let start = if first == 0 { SumStart::Zero } else { SumStart::Output };
                // SAFETY: these are rows of the queries.
                unsafe { values.multiply(block.rounded(simd), (to, start), &mut queue) };
            }
        }
    }
    simd.vectorize(
        #[inline(always)]
        || {
            for (query, softmax) in queries.zip(softmaxes) {
                // As in PyTorch, a query that sees no key gets zeros.
                let sum = if softmax.sum == 0.0 { 1.0 } else { softmax.sum };
                let share = 1.0 / sum;
                y_of(query).iter_mut().for_each(|y| *y *= share);
                if let Some(log_sums) = log_sums {
                    // SAFETY: this is a row of the queries.
                    let log_sum = unsafe { log_sums.row(query - head.first_query, 1) };
                    log_sum[0] = softmax.shift() * head.scale + math::ln(sum);
                }
            }
        },
    );
}

/// Writes a `part` of the gradients of the queries, the keys and the values.
///
/// # Safety
/// Nothing else may touch that part meanwhile.
pub unsafe fn gradient(
    head: &AttentionOperands,
    results: AttentionResults,
    part: GradientPart,
    gradients: [HeadRows; 3],
) {
    let (simd, width, all) = (head.simd, head.values.columns, 0..head.keys.rows);
    let (queries, keys, [of_queries, of_keys]) = match part {
        GradientPart::All => (all.clone(), all, [true, true]),
        GradientPart::Queries(queries) => (queries, all, [true, false]),
        GradientPart::Keys(keys) => (all, keys, [false, true]),
    };
    let (means, mut queue) = (mean_gradients(simd, results, &queries), PrefetchQueue::default());
    let most = even_part(keys.len(), GRADIENT_KEYS, LINE);
    for block in keys.clone().step_by(most).map(|first| first..keys.end.min(first + most)) {
        let mut sums = [(); 2].map(|()| Scratch::new(if of_keys { block.len() * width } else { 0 }));
        sums.iter_mut().for_each(|sums| sums.fill(0.0));
        let bands = head.bands(&queries, &block);
        for alike in bands.chunk_by(|[_, a], [_, b]| a == b) {
            let [keys, values] = [head.keys, head.values].map(|all| all.rows_in(alike[0][1].clone()));
            let [turned_keys, turned_values] = [keys, values].map(|matrix| PackedMatrix::new(simd, matrix.transpose()));
            let keys = of_queries.then(|| PackedMatrix::new(simd, keys));
            for (index, band) in alike.iter().enumerate() {
                let rounded =
                    [head.queries, results.dy].map(|all| RoundedMatrix::new(simd, all.rows_in(band[0].clone())));
                let ([own, dy], to) = (rounded.each_ref().map(RoundedMatrix::matrix), gradients[0].skip(band[0].start));
                let mut scores = ScoreBlock::dot_products(band.clone(), own, &turned_keys, &mut queue);
                for row in (0..band[0].len()).filter(|_| of_queries) {
                    queue.push_floats(to.skip(row).values.as_ptr(), width);
                }
                let mut d_scores = ScoreBlock::dot_products(band.clone(), dy, &turned_values, &mut queue);
                through_softmax(
                    head,
                    (results.log_sums, &means[band[0].start - queries.start..]),
                    [&mut scores, &mut d_scores],
                );
                let [probabilities, d_scores] = [scores.rounded(simd), d_scores.rounded(simd)];
                if let Some(keys) = &keys {
                    let start = if block.start == 0 { SumStart::Zero } else { SumStart::Output };
                    // SAFETY: these are rows of the part's queries.
                    unsafe { keys.multiply(d_scores, (to, start), &mut queue) };
                }
                let products = [(d_scores, own, head.queries), (probabilities, dy, results.dy)];
                for ((left, right, all), sums) in products.into_iter().zip(&mut sums).filter(|_| of_keys) {
                    if let Some([next, _]) = alike.get(index + 1) {
                        queue.push_matrix(all.rows_in(next.clone()));
                    }
                    let to = HeadRows { values: Disjoint::new(sums), stride: width };
                    // SAFETY: the sums are borrowed exclusively.
                    unsafe {
                        PackedMatrix::new(simd, right).multiply(left.transpose(), (to, SumStart::Output), &mut queue)
                    };
                }
            }
        }
        for (sums, to) in sums.iter().zip(&gradients[1..]) {
            for (key, sums) in block.clone().zip(sums.chunks_exact(width)) {
                // SAFETY: these are rows of the part's keys.
                unsafe { to.row(key, width) }.copy_from_slice(sums);
            }
        }
    }
}

/// For each of the `queries`, the mean of its probabilities' gradients, weighted by the probabilities. That is `y · dy`.
fn mean_gradients(simd: Simd, AttentionResults { y, dy, .. }: AttentionResults, queries: &Range<usize>) -> Vec<f32> {
    let mut means = vec![0.0; queries.len()];
    simd.vectorize(
        #[inline(always)]
        || {
            for (mean, query) in means.iter_mut().zip(queries.clone()) {
                let rows = [&y.data[query * y.stride..][..y.columns], &dy.data[query * dy.stride..][..dy.columns]];
                *mean = math::sum(rows, |[y, dy]| y * dy);
            }
        },
    );
    means
}

/// Turns the scores into probabilities after dropout, and the gradients of those into the gradients of the scores. The
/// `means` start with that of the blocks' first query.
fn through_softmax(
    head: &AttentionOperands,
    (log_sums, means): (Matrix, &[f32]),
    [scores, gradients]: [&mut ScoreBlock; 2],
) {
    let (first, scale) = (scores.keys.start, head.scale);
    head.simd.vectorize_with(
        #[inline(always)]
        |fused| {
            for (query, &mean) in scores.queries.clone().zip(means) {
                let (row, gradients) = (scores.row(query, head.is_causal), gradients.row(query, head.is_causal));
                head.hide(query, first, row);
                head.drop_out(query, first, gradients);
                let log_sum = log_sums.data[query * log_sums.stride];
                for (score, gradient) in row.iter_mut().zip(gradients) {
                    *score = math::exp_with(fused, *score * scale - log_sum);
                    *gradient = scale * *score * (*gradient - mean);
                }
                head.drop_out(query, first, row);
            }
        },
    );
    scores.clear_ahead(head.is_causal);
    gradients.clear_ahead(head.is_causal);
}
