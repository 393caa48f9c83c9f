//! Where one head of one sample lies in attention's tensors, and how it is cut into parts for the threads.

use std::ops::Range;

use super::blocks::{AttentionOperands, HeadRows};
use crate::backend::cpu::kernels::head_masks::{HeadDropout, KeyMask};
use crate::backend::cpu::kernels::{Cpu, Disjoint, Matrix, Simd};
use crate::random::Key;
use crate::spec::Attention;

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
pub struct AttentionHead<'a> {
    /// It counts only the real tokens.
    pub attention: Attention,
    pub sample: &'a AttendedSample<'a>,
    index: usize,
    pub mask: Option<KeyMask<'a>>,
    pub dropout: Option<HeadDropout>,
}

impl<'a> AttentionHead<'a> {
    pub fn of_task(attention: &Attention, samples: &'a [AttendedSample<'a>], task: usize) -> Self {
        let (sample, index, tokens) = (&samples[task / attention.heads], task % attention.heads, attention.tokens);
        let dropout = sample.dropout.map(|(p, key)| HeadDropout { p, key, first: index * tokens * tokens, tokens });
        let mask = sample.mask.map(|values| KeyMask { values, tokens });
        Self { attention: Attention { tokens: sample.rows.len(), ..*attention }, sample, index, mask, dropout }
    }

    /// Returns its offset and row stride in a tensor that has `parts` times the width for each token.
    pub fn place(&self, [part, parts]: [usize; 2]) -> (usize, usize) {
        let (width, head_width) = (self.attention.width, self.attention.head_width());
        ((self.sample.rows.start * parts + part) * width + self.index * head_width, parts * width)
    }

    pub fn matrix<'t>(&self, tensor: &'t [f32], part: [usize; 2]) -> Matrix<'t> {
        let (first, stride) = self.place(part);
        Matrix::strided(&tensor[first..], self.attention.tokens, self.attention.head_width(), stride)
    }

    pub fn result<'t>(&self, result: Disjoint<'t>, part: [usize; 2]) -> HeadRows<'t> {
        let (first, stride) = self.place(part);
        HeadRows { values: result.skip(first), stride }
    }

    /// Its offset in `stats`.
    pub fn first_stat(&self) -> usize {
        self.sample.rows.start * self.attention.heads + self.index
    }

    /// Writes zeros to the rows of its padding, which are `width` long.
    ///
    /// # Safety
    /// Nothing else may touch these rows meanwhile.
    pub unsafe fn clear_padding(&self, result: HeadRows, width: usize) {
        for row in self.attention.tokens..self.sample.end - self.sample.rows.start {
            // SAFETY: the contract is the same.
            unsafe { result.row(row, width) }.fill(0.0);
        }
    }

    pub fn operands(&self, simd: Simd, qkv: &'a [f32]) -> AttentionOperands<'a> {
        let [queries, keys, values] = [0, 1, 2].map(|part| self.matrix(qkv, [part, 3]));
        let Self { attention, mask, dropout, .. } = *self;
        let (scale, is_causal) = (attention.scale(), attention.causal);
        AttentionOperands { simd, queries, first_query: 0, keys, values, scale, is_causal, mask, dropout }
    }

    /// One of `parts` ranges of its tokens. If it is causal, later queries take more work, and so get shorter ranges.
    pub fn queries_of(&self, part: usize, parts: usize) -> Range<usize> {
        let edge = |part: usize| {
            let share = part as f64 / parts as f64;
            (self.attention.tokens as f64 * if self.attention.causal { share.sqrt() } else { share }) as usize
        };
        edge(part)..edge(part + 1)
    }

    /// Like [`Self::queries_of`] for keys, of which earlier ones take more work.
    pub fn keys_of(&self, part: usize, parts: usize) -> Range<usize> {
        let mirrored = self.queries_of(part, parts);
        self.attention.tokens - mirrored.end..self.attention.tokens - mirrored.start
    }
}

pub fn cost_of_a_head(attention: &Attention) -> usize {
    attention.tokens.pow(2) * attention.head_width()
}

/// Into how many parts each of so many `heads` is cut, so that each thread has a few.
pub fn parts_of_a_head(cpu: &Cpu, attention: &Attention, heads: usize) -> usize {
    let wanted = if cpu.threads() == 1 { 1 } else { 4 * cpu.threads() };
    wanted.div_ceil(heads).min(attention.tokens / LEAST_TOKENS).max(1)
}
