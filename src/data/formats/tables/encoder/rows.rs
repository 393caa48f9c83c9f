//! The encoded rows of a table. A category is kept as its code and a text as its tokens, and each is spread out only
//! when its sample is asked for. All that grows with the rows is shared with the table's other folds.

use std::sync::Arc;

use crate::data::formats::Imputer;
use crate::data::formats::tables::Numbers;
use crate::data::formats::text::Padded;
use crate::spec::Digest;

/// Rows are the samples of a table, in a compact form.
pub struct Rows {
    pub(super) len: usize,
    pub width: usize,
    /// The matrix has the numbers of each row in turn. NaN is a missing one.
    pub(super) matrix: Arc<[f32]>,
    /// Each part comes with the place in a sample where it starts.
    pub(super) parts: Vec<(usize, RowPart)>,
}

/// A part writes one feature, or one missing-value indicator, into a sample.
pub(super) enum RowPart {
    /// A number is known by its place in a row of the matrix.
    Number(usize, Imputer),
    /// This is 1 where the number at that place is missing.
    IsMissing(usize),
    /// This number loses its offset while it is still `f64`.
    Shifted {
        numbers: Arc<Numbers>,
        offset: f64,
        imputer: Imputer,
    },
    Category {
        codes: Arc<[u32]>,
        places: Vec<Option<u32>>,
    },
    Id {
        codes: Arc<[u32]>,
        ids: Vec<u32>,
    },
    Text(Padded),
}

impl Rows {
    pub fn of_texts(texts: Padded, len: usize, context: usize) -> Self {
        Self { len, width: context, matrix: Arc::default(), parts: vec![(0, RowPart::Text(texts))] }
    }

    pub fn write(&self, row: usize, to: &mut [f32]) {
        let count = self.matrix.len() / self.len;
        let numbers = &self.matrix[row * count..][..count];
        to.fill(0.0);
        for (start, part) in &self.parts {
            match part {
                &RowPart::Number(at, imputer) => to[*start] = imputer.apply(numbers[at]),
                &RowPart::IsMissing(at) => to[*start] = f32::from(numbers[at].is_nan()),
                RowPart::Shifted { numbers, offset, imputer } => {
                    to[*start] = imputer.apply((numbers.values[row] - offset) as f32)
                }
                RowPart::Category { codes, places } => {
                    if let Some(place) = places[codes[row] as usize] {
                        to[start + place as usize] = 1.0;
                    }
                }
                RowPart::Id { codes, ids } => to[*start] = ids[codes[row] as usize] as f32,
                RowPart::Text(texts) => texts.write(row, &mut to[*start..]),
            }
        }
    }

    /// Returns the digest that an array of the same samples has.
    pub fn digest(&self) -> Digest {
        /// BLAKE3 is fastest on long inputs.
        const VALUES_AT_ONCE: usize = 1 << 16;
        let at_once = VALUES_AT_ONCE.div_ceil(self.width.max(1));
        let (mut hasher, mut values) = (blake3::Hasher::new(), Vec::new());
        for first in (0..self.len).step_by(at_once) {
            values.resize(at_once.min(self.len - first) * self.width, 0.0f32);
            values.chunks_exact_mut(self.width.max(1)).zip(first..).for_each(|(to, row)| self.write(row, to));
            hasher.update(bytemuck::cast_slice(&values));
        }
        hasher.finalize().into()
    }
}
