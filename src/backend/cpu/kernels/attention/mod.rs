//! Scaled dot-product attention. A task takes one head of one sample, or a part of one if there are too few for the threads.
//!
//! `qkv` is `[N, T, 3D]`, the output `[N, T, D]`, and `stats` `[N, T, heads]`. Scores never leave the cache: the gradient
//! computes them again. Keys that a band of queries cannot see, because they are padding or lie ahead, are skipped.

mod blocks;

use std::ops::Range;

use super::head_masks::{HeadDropout, KeyMask};
use super::tiled::attention::{self as tiled, HeadRows};
use super::{Cpu, Disjoint, Matrix, Simd};
use crate::random::Key;
use crate::spec::Attention;
use blocks::{AttentionOperands, AttentionResults, GradientPart};

/// A head is not cut into parts of fewer tokens than this.
const LEAST_TOKENS: usize = 48;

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

    fn result<'t>(&self, result: Disjoint<'t>, part: [usize; 2]) -> HeadRows<'t> {
        let (first, stride) = self.place(part);
        HeadRows { values: result.skip(first), stride }
    }

    /// Its offset in `stats`.
    fn first_stat(&self) -> usize {
        self.sample.rows.start * self.attention.heads + self.index
    }

    /// Writes zeros to the rows of its padding, which are `width` long.
    ///
    /// # Safety
    /// Nothing else may touch these rows meanwhile.
    unsafe fn clear_padding(&self, result: HeadRows, width: usize) {
        for row in self.attention.tokens..self.sample.end - self.sample.rows.start {
            // SAFETY: the contract is the same.
            unsafe { result.row(row, width) }.fill(0.0);
        }
    }

    fn operands(&self, simd: Simd, qkv: &'a [f32]) -> AttentionOperands<'a> {
        let [queries, keys, values] = [0, 1, 2].map(|part| self.matrix(qkv, [part, 3]));
        let Self { attention, mask, dropout, .. } = *self;
        let (scale, is_causal) = (attention.scale(), attention.causal);
        AttentionOperands { simd, queries, first_query: 0, keys, values, scale, is_causal, mask, dropout }
    }

    /// One of `parts` ranges of its tokens. If it is causal, later queries take more work, and so get shorter ranges.
    fn queries_of(&self, part: usize, parts: usize) -> Range<usize> {
        let edge = |part: usize| {
            let share = part as f64 / parts as f64;
            (self.attention.tokens as f64 * if self.attention.causal { share.sqrt() } else { share }) as usize
        };
        edge(part)..edge(part + 1)
    }

    /// Like [`Self::queries_of`] for keys, of which earlier ones take more work.
    fn keys_of(&self, part: usize, parts: usize) -> Range<usize> {
        let mirrored = self.queries_of(part, parts);
        self.attention.tokens - mirrored.end..self.attention.tokens - mirrored.start
    }
}

fn cost_of_a_head(attention: &Attention) -> usize {
    attention.tokens.pow(2) * attention.head_width()
}

/// Into how many parts each of so many `heads` is cut, so that each thread has a few.
fn parts_of_a_head(cpu: &Cpu, attention: &Attention, heads: usize) -> usize {
    let wanted = if cpu.threads() == 1 { 1 } else { 4 * cpu.threads() };
    wanted.div_ceil(heads).min(attention.tokens / LEAST_TOKENS).max(1)
}

pub fn forward(cpu: &Cpu, attention: &Attention, samples: &[AttendedSample], qkv: &[f32], [y, stats]: [&mut [f32]; 2]) {
    let (heads, [y, stats]) = (samples.len() * attention.heads, [y, stats].map(Disjoint::new));
    let parts = parts_of_a_head(cpu, attention, heads);
    cpu.split(heads * parts, cost_of_a_head(attention) / parts, [], |tasks, []| {
        for task in tasks {
            let (head, part) = (AttentionHead::of_task(attention, samples, task / parts), task % parts);
            let (own, operands, y) = (&head.attention, head.operands(cpu.simd, qkv), head.result(y, [0, 1]));
            let log_sums = HeadRows { values: stats.skip(head.first_stat()), stride: own.heads };
            // SAFETY: each task has queries of its own. The first of a head also has its padding.
            unsafe {
                if part == 0 {
                    head.clear_padding(y, own.head_width());
                    head.clear_padding(log_sums, 1);
                }
                if tiled::applies(cpu.simd, own) {
                    let AttentionOperands { queries, keys, values, mask, dropout, .. } = operands;
                    tiled::forward(
                        cpu.simd,
                        own,
                        [queries, keys, values],
                        (mask, dropout),
                        head.queries_of(part, parts),
                        y,
                    );
                } else {
                    blocks::forward(&operands, head.queries_of(part, parts), y, Some(log_sums));
                }
            }
        }
    });
}

pub fn gradient(
    cpu: &Cpu,
    attention: &Attention,
    samples: &[AttendedSample],
    [qkv, y, stats, dy]: [&[f32]; 4],
    d_qkv: &mut [f32],
) {
    let (heads, d_qkv) = (samples.len() * attention.heads, Disjoint::new(d_qkv));
    // Parts of a head take seven matmuls where the whole takes five, which pays only if threads would be idle.
    let is_cut = 7 * heads < 5 * heads.next_multiple_of(cpu.threads()) && !cpu.simd.has_tiles();
    let parts = if is_cut { parts_of_a_head(cpu, attention, 2 * heads) } else { 1 };
    let each = if is_cut { 2 * parts } else { 1 };
    cpu.split(heads * each, cost_of_a_head(attention) / each, [], |tasks, []| {
        for task in tasks {
            let (head, part) = (AttentionHead::of_task(attention, samples, task / each), task % each);
            let (own, operands) = (&head.attention, head.operands(cpu.simd, qkv));
            let ([y, dy], gradients) =
                ([y, dy].map(|all| head.matrix(all, [0, 1])), [0, 1, 2].map(|which| head.result(d_qkv, [which, 3])));
            let log_sums = Matrix::strided(&stats[head.first_stat()..], own.tokens, 1, own.heads);
            let wanted = match part {
                _ if !is_cut => GradientPart::All,
                _ if part < parts => GradientPart::Keys(head.keys_of(part, parts)),
                _ => GradientPart::Queries(head.queries_of(part - parts, parts)),
            };
            // SAFETY: each task has a part of its own. The first of a head also has its padding.
            unsafe {
                for gradient in gradients.into_iter().filter(|_| part == 0) {
                    head.clear_padding(gradient, own.head_width());
                }
                if tiled::applies(cpu.simd, own) {
                    let AttentionOperands { queries, keys, values, mask, dropout, .. } = operands;
                    tiled::gradient(cpu.simd, own, [queries, keys, values, dy], (mask, dropout), gradients);
                } else {
                    blocks::gradient(&operands, AttentionResults { y, log_sums, dy }, wanted, gradients);
                }
            }
        }
    });
}

/// Causal attention for the tokens of one text from the position `first` on. The `cache`, `[T, 2D]`, has the keys and
/// the values of those before, and gets theirs.
pub fn continued(cpu: &Cpu, attention: &Attention, first: usize, qkv: &[f32], cache: &mut [f32], y: &mut [f32]) {
    let (width, head_width) = (attention.width, attention.head_width());
    for (kept, row) in cache[first * 2 * width..].chunks_exact_mut(2 * width).zip(qkv.chunks_exact(3 * width)) {
        kept.copy_from_slice(&row[width..]);
    }
    let (count, cache, y) = (y.len() / width, &*cache, Disjoint::new(y));
    cpu.split(attention.heads, count * (first + count) * head_width, [], |heads, []| {
        for start in heads.map(|head| head * head_width) {
            let [keys, values] = [start, width + start]
                .map(|start| Matrix::strided(&cache[start..], first + count, head_width, 2 * width));
            let operands = AttentionOperands {
                simd: cpu.simd,
                queries: Matrix::strided(&qkv[start..], count, head_width, 3 * width),
                first_query: first,
                keys,
                values,
                scale: attention.scale(),
                is_causal: true,
                mask: None,
                dropout: None,
            };
            let y = HeadRows { values: y.skip(start), stride: width };
            // SAFETY: each task has heads of its own.
            unsafe { blocks::forward(&operands, first..first + count, y, None) };
        }
    });
}
