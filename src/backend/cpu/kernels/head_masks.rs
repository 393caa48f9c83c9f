//! The mask and the dropout of one head of attention, which are applied a row at a time.

use super::math;
use crate::random::Key;

/// The dropout of one head. Its factors are those of a mask for the sample's `[heads, T, T]` probabilities, from `first`
/// on, and are drawn where they are used.
#[derive(Clone, Copy)]
pub struct HeadDropout {
    pub p: f32,
    pub key: Key,
    pub first: usize,
    pub tokens: usize,
}

impl HeadDropout {
    /// Multiplies the first numbers of a query by their factors.
    #[inline(always)]
    pub fn apply(self, query: usize, row: &mut [f32]) {
        let first = self.first + query * self.tokens;
        for (index, own) in row.iter_mut().enumerate() {
            *own *= self.key.dropout_factor(self.p, (first + index) as u64);
        }
    }
}

/// Which keys each query sees: those that are not 0 in its row, of which each has `tokens`.
#[derive(Clone, Copy)]
pub struct KeyMask<'a> {
    pub values: &'a [f32],
    pub tokens: usize,
}

/// Replaces a query's scores by their softmax over the keys that it sees. As in PyTorch, one that sees none gets zeros.
#[inline(always)]
pub fn masked_softmax(fused: bool, mask: Option<KeyMask>, query: usize, row: &mut [f32], scale: f32) {
    if let Some(KeyMask { values, tokens }) = mask {
        for (score, &is_seen) in row.iter_mut().zip(&values[query * tokens..][..tokens]) {
            *score = if is_seen == 0.0 { f32::NEG_INFINITY } else { *score };
        }
        if row.iter().fold(true, |all, &score| all & (score == f32::NEG_INFINITY)) {
            return row.fill(0.0);
        }
    }
    math::softmax(fused, row, scale);
}
