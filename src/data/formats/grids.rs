//! Labels for each pixel or token. They are run-length encoded, which makes masks small enough to keep in memory.

use crate::spec::Digest;

/// A grid of labels for each sample, row after row. A label is a number, or `None` where it is ignored.
#[derive(Default)]
pub struct LabelGrids {
    sizes: Vec<[u32; 2]>,
    /// Each run has its label plus one, or 0, and its length.
    runs: Vec<[u32; 2]>,
    ends: Vec<usize>,
}

impl LabelGrids {
    /// Adds a sample of this height and width.
    pub fn push(&mut self, size: [usize; 2], runs: impl IntoIterator<Item = (Option<u32>, usize)>) {
        let start = self.runs.len();
        for (label, len) in runs.into_iter().filter(|&(_, len)| len > 0) {
            let code = label.map_or(0, |label| label + 1);
            match self.runs[start..].last_mut() {
                Some([last, so_far]) if *last == code => *so_far += len as u32,
                _ => self.runs.push([code, len as u32]),
            }
        }
        self.sizes.push(size.map(|side| side as u32));
        self.ends.push(self.runs.len());
    }

    /// Adds a sample that is one column, as the labels of a sequence are.
    pub fn push_sequence(&mut self, labels: &[Option<u32>]) {
        self.push([labels.len(), 1], labels.iter().map(|&label| (label, 1)));
    }

    pub fn len(&self) -> usize {
        self.sizes.len()
    }

    pub fn size(&self, sample: usize) -> [usize; 2] {
        self.sizes[sample].map(|side| side as usize)
    }

    pub fn runs(&self, sample: usize) -> impl Iterator<Item = (Option<u32>, usize)> {
        let start = sample.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.runs[start..self.ends[sample]].iter().map(|&[code, len]| (code.checked_sub(1), len as usize))
    }

    pub fn labels(&self, sample: usize) -> impl Iterator<Item = Option<u32>> {
        self.runs(sample).flat_map(|(label, len)| std::iter::repeat_n(label, len))
    }

    /// Returns these `samples`, with each label changed.
    pub fn select(&self, samples: impl Iterator<Item = usize>, change: impl Fn(u32) -> u32) -> Self {
        let mut new = Self::default();
        samples.for_each(|sample| {
            new.push(self.size(sample), self.runs(sample).map(|(label, len)| (label.map(&change), len)))
        });
        new
    }

    /// Returns one more than the largest label.
    pub fn classes(&self) -> usize {
        self.runs.iter().map(|&[code, _]| code as usize).max().unwrap_or(0)
    }

    pub fn has_ignored(&self) -> bool {
        self.runs.iter().any(|&[code, _]| code == 0)
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&[&self.sizes, &self.runs].map(|pairs| Digest::of_bytes(bytemuck::cast_slice(pairs))))
    }
}
