//! Scaled dot-product attention in blocks. Each task takes one head of one sample, and a band of its queries at a time.
//!
//! `qkv` is `[N, T, 3D]` and the output `[N, T, D]`. As in FlashAttention, a band's scores never leave the cache: the
//! gradient computes them again. Keys that a band cannot see, because they are padding or lie ahead, are skipped.

use std::ops::Range;

use super::block::Block;
use super::head_masks::{HeadDropout, KeyMask, masked_softmax};
use super::tiled::attention::{self as tiled, HeadRows};
use super::{Cpu, Disjoint, LINE, Matrix, Scratch, math};
use crate::random::Key;
use crate::spec::Attention;

/// A sequence of up to this many tokens is one band, unless it is causal.
const SHORT: usize = 288;
const BAND: usize = 96;

/// One sample among the rows of a batch.
pub struct AttendedSample<'a> {
    /// The rows of its real tokens, and the end of the padding that follows them.
    pub rows: Range<usize>,
    pub end: usize,
    /// It is `[T, T]`, and 0 where a query does not see a key.
    pub mask: Option<&'a [f32]>,
    /// The rate and the key of its dropout.
    pub dropout: Option<(f32, Key)>,
}

/// One head of one sample.
struct AttentionHead<'a> {
    /// It counts only the real tokens.
    attention: Attention,
    sample: &'a AttendedSample<'a>,
    index: usize,
    mask: Option<KeyMask<'a>>,
    dropout: Option<HeadDropout>,
}

impl<'a> AttentionHead<'a> {
    fn of_task(attention: &Attention, samples: &'a [AttendedSample<'a>], task: usize) -> Self {
        let (sample, index, tokens) = (&samples[task / attention.heads], task % attention.heads, attention.tokens);
        let dropout = sample.dropout.map(|(p, key)| HeadDropout { p, key, first: index * tokens * tokens, tokens });
        let mask = sample.mask.map(|values| KeyMask { values, tokens });
        Self { attention: Attention { tokens: sample.rows.len(), ..*attention }, sample, index, mask, dropout }
    }

    /// Returns its offset and row stride in a tensor that has `parts` times the width for each token.
    fn place(&self, [part, parts]: [usize; 2]) -> (usize, usize) {
        let (width, head_width) = (self.attention.width, self.attention.head_width());
        ((self.sample.rows.start * parts + part) * width + self.index * head_width, parts * width)
    }

    fn matrix<'t>(&self, tensor: &'t [f32], part: [usize; 2]) -> Matrix<'t> {
        let (first, stride) = self.place(part);
        Matrix::strided(&tensor[first..], self.attention.tokens, self.attention.head_width(), stride)
    }

    /// Returns its rows of a `result`, in which those from `zeros_from` on are zeros.
    ///
    /// # Safety
    /// Nothing else may touch these rows meanwhile.
    unsafe fn result<'t>(&self, result: Disjoint<'t>, part: [usize; 2], zeros_from: usize) -> HeadRows<'t> {
        let (first, stride) = self.place(part);
        for start in (zeros_from..self.sample.end - self.sample.rows.start).map(|row| first + row * stride) {
            // SAFETY: the contract is the same.
            unsafe { result.slice(start..start + self.attention.head_width()) }.fill(0.0);
        }
        HeadRows { values: result.skip(first), stride }
    }
}

/// Some queries by their positions, with a number for each key that any of them sees.
struct ScoreBand {
    queries: Range<usize>,
    seen: usize,
    pitch: usize,
}

/// An odd number of cache lines from one query's numbers to the next spreads them over the cache's sets.
fn pitch(seen: usize) -> usize {
    (seen.div_ceil(LINE) | 1) * LINE
}

fn band_height(&Attention { tokens, causal, .. }: &Attention) -> usize {
    match causal {
        true => (tokens / 8).next_multiple_of(BAND / 2).clamp(BAND / 2, BAND).min(tokens),
        false if tokens <= SHORT => tokens,
        false => BAND,
    }
}

fn bands(attention: &Attention) -> impl Iterator<Item = ScoreBand> {
    let (Attention { tokens, causal, .. }, height) = (*attention, band_height(attention));
    (0..tokens).step_by(height).map(move |first| {
        let queries = first..tokens.min(first + height);
        let seen = if causal { queries.end } else { tokens };
        ScoreBand { queries, seen, pitch: pitch(seen) }
    })
}

impl ScoreBand {
    fn matrix<'a>(&self, numbers: &'a [f32]) -> Matrix<'a> {
        Matrix::strided(numbers, self.queries.len(), self.seen, self.pitch)
    }

    #[inline(always)]
    fn rows<'a>(&self, numbers: &'a mut [f32]) -> impl Iterator<Item = (usize, &'a mut [f32])> {
        let seen = self.seen;
        self.queries.clone().zip(numbers.chunks_exact_mut(self.pitch).map(move |row| &mut row[..seen]))
    }

    /// Writes the dot products of the band's own rows, `left`, with what it sees of `right`.
    fn dot_products(&self, cpu: &Cpu, left: Matrix, right: Matrix, to: &mut [f32]) {
        let operands = [left, right.rows_in(0..self.seen).transpose()];
        // SAFETY: the result is borrowed exclusively.
        unsafe { Block::new(operands, Disjoint::new(to), self.pitch).run(cpu.simd) };
    }

    #[inline(always)]
    fn probabilities(
        &self,
        cpu: &Cpu,
        (attention, mask): (&Attention, Option<KeyMask>),
        [queries, keys]: [Matrix; 2],
        to: &mut [f32],
    ) {
        self.dot_products(cpu, queries, keys, to);
        for (query, row) in self.rows(to) {
            let (seen, future) = row.split_at_mut(if attention.causal { query + 1 } else { self.seen });
            cpu.simd.vectorize_with(
                #[inline(always)]
                |fused| masked_softmax(fused, mask, query, seen, attention.scale()),
            );
            future.fill(0.0);
        }
    }

    #[inline(always)]
    fn drop_out(&self, dropout: Option<HeadDropout>, numbers: &mut [f32]) {
        if let Some(dropout) = dropout {
            for (query, row) in self.rows(numbers) {
                dropout.apply(query, row);
            }
        }
    }

    /// Writes rows of `to` from `first` on, each a sum of the rows of `right` that is weighted by the `numbers`.
    ///
    /// # Safety
    /// Nothing else may touch those rows meanwhile.
    unsafe fn mix(&self, cpu: &Cpu, numbers: &[f32], right: Matrix, to: HeadRows, first: usize) {
        let operands = [self.matrix(numbers), right.rows_in(0..self.seen)];
        // SAFETY: the contract is the same.
        unsafe { Block::new(operands, to.values.skip(first * to.stride), to.stride).run(cpu.simd) };
    }

    /// Adds to each key that it sees the sum of the band's own rows, `right`, weighted by the `numbers`.
    ///
    /// # Safety
    /// As for [`Self::mix`].
    unsafe fn send_to_keys(&self, cpu: &Cpu, numbers: &[f32], right: Matrix, to: HeadRows) {
        let mut block = Block::new([self.matrix(numbers).transpose(), right], to.values, to.stride);
        block.accumulates = self.queries.start > 0;
        // SAFETY: the contract is the same.
        unsafe { block.run(cpu.simd) };
    }
}

fn cost_of_a_head(attention: &Attention) -> usize {
    attention.tokens.pow(2) * attention.head_width()
}

pub fn forward(cpu: &Cpu, attention: &Attention, samples: &[AttendedSample], qkv: &[f32], y: &mut [f32]) {
    let y = Disjoint::new(y);
    cpu.split(
        samples.len() * attention.heads,
        cost_of_a_head(attention),
        [],
        #[inline(always)]
        |tasks, []| {
            for task in tasks {
                let head = AttentionHead::of_task(attention, samples, task);
                let (own, operands) = (&head.attention, [0, 1, 2].map(|part| head.matrix(qkv, [part, 3])));
                // SAFETY: each task has a head of its own.
                let y = unsafe { head.result(y, [0, 1], own.tokens) };
                if tiled::applies(cpu.simd, own) {
                    // SAFETY: as above.
                    unsafe { tiled::forward(cpu.simd, own, operands, (head.mask, head.dropout), y) };
                    continue;
                }
                let ([queries, keys, values], mut numbers) =
                    (operands, Scratch::new(band_height(own) * pitch(own.tokens)));
                for band in bands(own) {
                    band.probabilities(
                        cpu,
                        (own, head.mask),
                        [queries.rows_in(band.queries.clone()), keys],
                        &mut numbers,
                    );
                    band.drop_out(head.dropout, &mut numbers);
                    // SAFETY: as above.
                    unsafe { band.mix(cpu, &numbers, values, y, band.queries.start) };
                }
            }
        },
    );
}

pub fn gradient(
    cpu: &Cpu,
    attention: &Attention,
    samples: &[AttendedSample],
    [qkv, dy]: [&[f32]; 2],
    d_qkv: &mut [f32],
) {
    let d_qkv = Disjoint::new(d_qkv);
    cpu.split(
        samples.len() * attention.heads,
        cost_of_a_head(attention),
        [],
        #[inline(always)]
        |tasks, []| {
            for task in tasks {
                let head = AttentionHead::of_task(attention, samples, task);
                let (own, [queries, keys, values]) =
                    (&head.attention, [0, 1, 2].map(|part| head.matrix(qkv, [part, 3])));
                let (dy, is_tiled) = (head.matrix(dy, [0, 1]), tiled::applies(cpu.simd, own));
                // Later bands add to keys and values that the first has not seen.
                let written = |part| if part > 0 && own.causal && !is_tiled { band_height(own) } else { own.tokens };
                // SAFETY: each task has a head of its own.
                let results = [0, 1, 2].map(|part| unsafe { head.result(d_qkv, [part, 3], written(part)) });
                if is_tiled {
                    // SAFETY: as above.
                    unsafe {
                        tiled::gradient(cpu.simd, own, [queries, keys, values, dy], (head.mask, head.dropout), results)
                    };
                    continue;
                }
                let [mut probabilities, mut d_scores] =
                    [(); 2].map(|()| Scratch::new(band_height(own) * pitch(own.tokens)));
                for band in bands(own) {
                    let [queries, dy] = [queries, dy].map(|all| all.rows_in(band.queries.clone()));
                    band.probabilities(cpu, (own, head.mask), [queries, keys], &mut probabilities);
                    band.dot_products(cpu, dy, values, &mut d_scores);
                    band.drop_out(head.dropout, &mut d_scores);
                    for ((_, gradient), (_, row)) in band.rows(&mut d_scores).zip(band.rows(&mut probabilities)) {
                        math::softmax_gradient(row, gradient, own.scale());
                    }
                    band.drop_out(head.dropout, &mut probabilities);
                    // SAFETY: as above.
                    unsafe {
                        band.mix(cpu, &d_scores, keys, results[0], band.queries.start);
                        band.send_to_keys(cpu, &d_scores, queries, results[1]);
                        band.send_to_keys(cpu, &probabilities, dy, results[2]);
                    }
                }
            }
        },
    );
}

/// Causal attention for the tokens of one text from the position `first` on. The `cache`, `[T, 2D]`, has the keys and
/// the values of those before, and gets theirs.
pub fn continued(cpu: &Cpu, attention: &Attention, first: usize, qkv: &[f32], cache: &mut [f32], y: &mut [f32]) {
    let (width, head_width) = (attention.width, attention.head_width());
    for (kept, row) in cache[first * 2 * width..].chunks_exact_mut(2 * width).zip(qkv.chunks_exact(3 * width)) {
        kept.copy_from_slice(&row[width..]);
    }
    let (count, cache, y) = (y.len() / width, &*cache, Disjoint::new(y));
    let band = ScoreBand { queries: first..first + count, seen: first + count, pitch: pitch(first + count) };
    cpu.split(
        attention.heads,
        count * band.seen * head_width,
        [],
        #[inline(always)]
        |heads, []| {
            let mut numbers = Scratch::new(count * band.pitch);
            for start in heads.map(|head| head * head_width) {
                let queries = Matrix::strided(&qkv[start..], count, head_width, 3 * width);
                let [keys, values] = [start, width + start]
                    .map(|start| Matrix::strided(&cache[start..], band.seen, head_width, 2 * width));
                band.probabilities(cpu, (attention, None), [queries, keys], &mut numbers);
                // SAFETY: each task has heads of its own.
                unsafe { band.mix(cpu, &numbers, values, HeadRows { values: y.skip(start), stride: width }, 0) };
            }
        },
    );
}
