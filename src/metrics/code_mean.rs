//! The mean of a declared loss or metric over a split, from what its [`ScoreNode`](crate::ir::model::ScoreNode) gives.

/// What has a value for each label is averaged over all labels, and the rest over the samples.
#[derive(Clone, Copy, Default)]
pub struct CodeMean {
    of_labels: f64,
    labels: f64,
    of_samples: f64,
    samples: f64,
}

impl CodeMean {
    pub fn add(&mut self, scores: &[f32], samples: usize) {
        for own in scores.chunks_exact((scores.len() / samples.max(1)).max(1)) {
            if let &[of_labels, labels, _] = own {
                self.of_labels += f64::from(of_labels);
                self.labels += f64::from(labels);
            }
            self.of_samples += f64::from(own[own.len() - 1]);
            self.samples += 1.0;
        }
    }

    pub fn value(self) -> f64 {
        self.of_labels / if self.labels > 0.0 { self.labels } else { 1.0 } + self.of_samples / self.samples.max(1.0)
    }

    /// Its state, as a checkpoint holds it.
    pub fn sums(self) -> [f64; 5] {
        [self.of_labels, self.labels, self.of_samples, self.samples, 0.0]
    }

    pub fn from_sums([of_labels, labels, of_samples, samples, _]: [f64; 5]) -> Self {
        Self { of_labels, labels, of_samples, samples }
    }
}
