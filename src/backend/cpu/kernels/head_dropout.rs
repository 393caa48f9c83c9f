//! Dropout on the probabilities of one head of attention, a row at a time.

use crate::random::Key;

/// The factors of one sample's `[heads, T, T]` probabilities.
#[derive(Clone, Copy)]
pub enum DropoutFactors<'a> {
    Mask(&'a [f32]),
    /// They are drawn where they are used, at this rate. They are those that a mask would have.
    Drawn(f32, Key),
}

/// The dropout of one head, whose factors start at `first` and have `tokens` in each row.
#[derive(Clone, Copy)]
pub struct HeadDropout<'a> {
    pub factors: DropoutFactors<'a>,
    pub first: usize,
    pub tokens: usize,
}

impl HeadDropout<'_> {
    /// Multiplies the first numbers of a query by their factors.
    #[inline(always)]
    pub fn apply(self, query: usize, row: &mut [f32]) {
        let first = self.first + query * self.tokens;
        match self.factors {
            DropoutFactors::Mask(mask) => row.iter_mut().zip(&mask[first..]).for_each(|(own, factor)| *own *= factor),
            DropoutFactors::Drawn(p, key) => {
                for (index, own) in row.iter_mut().enumerate() {
                    *own *= key.dropout_factor(p, (first + index) as u64);
                }
            }
        }
    }
}
