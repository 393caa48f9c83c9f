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
    /// The dropout of the keys from `first` on.
    pub fn skip_keys(self, first: usize) -> Self {
        Self { first: self.first + first, ..self }
    }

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

impl KeyMask<'_> {
    /// Takes a query's scores for the keys from `first` on, and makes those of the keys that it does not see −∞.
    #[inline(always)]
    pub fn hide(self, query: usize, first: usize, scores: &mut [f32]) {
        for (score, &is_seen) in scores.iter_mut().zip(&self.values[query * self.tokens..][first..self.tokens]) {
            *score = if is_seen == 0.0 { f32::NEG_INFINITY } else { *score };
        }
    }
}

/// Replaces a query's scores by their softmax over the keys that it sees. As in PyTorch, one that sees none gets zeros.
#[inline(always)]
pub fn masked_softmax(fused: bool, mask: Option<KeyMask>, query: usize, row: &mut [f32], scale: f32) {
    if let Some(mask) = mask {
        mask.hide(query, 0, row);
        if row.iter().fold(true, |all, &score| all & (score == f32::NEG_INFINITY)) {
            return row.fill(0.0);
        }
    }
    math::softmax(fused, row, scale);
}
