//! Counts equal samples, and estimates whether chance explains them.

use crate::data::fingerprints;
use crate::random::Key;

/// Columns are correlated, so chance gives up to this many times as many equal rows as independent columns would.
const CHANCE_MARGIN: f64 = 10.0;
/// A column's equal values are estimated from so many samples, or from `LEAST_POLLED_SHARE` of them if that is more.
const POLLED_SAMPLES: f64 = 16_384.0;
const LEAST_POLLED_SHARE: f64 = 1.0 / 64.0;

/// These counts say how often some keys repeat.
pub struct RepeatCounts {
    pub samples: usize,
    pub distinct: usize,
    /// This share of all pairs of samples are equal.
    equal_share: f64,
}

impl RepeatCounts {
    pub fn of(keys: &[u64]) -> Self {
        let (samples, mut repeats) = (keys.len(), fingerprints::repeats(keys, 0..keys.len() as u32));
        repeats.sort_unstable();
        let pairs = |count: usize| count as f64 * (count as f64 - 1.0);
        let equal: f64 = repeats.chunk_by(|a, b| a[0] == b[0]).map(|later| pairs(1 + later.len())).sum();
        Self { samples, distinct: samples - repeats.len(), equal_share: equal / pairs(samples).max(1.0) }
    }

    /// Tells whether chance would make about as many samples equal. Each of the `columns` gives a sample's key in it.
    pub fn is_chance(&self, columns: impl Iterator<Item = impl Fn(usize) -> u64>) -> bool {
        if self.distinct == self.samples {
            return false;
        }
        // A random part of many samples has the same share of equal pairs.
        let (rate, draw) = ((POLLED_SAMPLES / self.samples as f64).max(LEAST_POLLED_SHARE), Key::new(0, "census"));
        let polled = Vec::from_iter((0..self.samples).filter(|&sample| draw.fraction(sample as u64) < rate));
        let shares = columns.map(|key| Self::of(&Vec::from_iter(polled.iter().copied().map(key))).equal_share);
        CHANCE_MARGIN * shares.product::<f64>() >= self.equal_share
    }

    pub fn mostly_repeats(&self) -> bool {
        2 * self.distinct < self.samples
    }
}
