//! 95% confidence intervals: Student's for paired differences, and Wilson's for an accuracy.

use std::f64::consts::FRAC_PI_2;

use indexmap::IndexMap;

use super::summary::{Spread, metric};
use super::table::Cell;
use crate::record::{REPEATS, Row, TrialResult};
use crate::spec::describe_value;

const LEVEL: f64 = 0.95;
/// The quantile of the normal distribution for that level.
const Z: f64 = 1.959_963_984_540_054;

/// The probability that Student's t lies within `± sqrt(freedom) · tan(angle)`, which is a finite sum.
fn probability_within(angle: f64, freedom: usize) -> f64 {
    let (sin, cos) = angle.sin_cos();
    let is_odd = freedom % 2 == 1;
    let (mut term, mut sum) = (if is_odd { cos } else { 1.0 }, 0.0);
    for power in (freedom % 2..freedom - 1).step_by(2) {
        sum += term;
        term *= cos * cos * (power + 1) as f64 / (power + 2) as f64;
    }
    if is_odd { (angle + sin * sum) / FRAC_PI_2 } else { sin * sum }
}

fn t_quantile(freedom: usize) -> f64 {
    let (mut low, mut high) = (0.0, FRAC_PI_2);
    for _ in 0..60 {
        let middle = f64::midpoint(low, high);
        *if probability_within(middle, freedom) < LEVEL { &mut low } else { &mut high } = middle;
    }
    (freedom as f64).sqrt() * low.tan()
}

/// The mean of some differences, and its interval if there are several.
#[derive(Clone, Copy)]
pub struct Difference {
    pub mean: f64,
    pub interval: Option<[f64; 2]>,
    pub pairs: usize,
}

impl Difference {
    fn of(differences: Vec<f64>) -> Option<Self> {
        let (pairs, Spread { mean, std }) = (differences.len(), Spread::of(differences)?);
        let half = std.map(|std| t_quantile(pairs - 1) * std / (pairs as f64).sqrt());
        Some(Self { mean, interval: half.map(|half| [mean - half, mean + half]), pairs })
    }

    /// Subtracts from a metric of each of one's `own` trials that of the `other` trial with the same seed and fold.
    /// A pair counts only if both have finished.
    pub fn paired(own: &[&Row], other: &[&Row], key: &str) -> Option<Self> {
        let scored = |row: &&Row| {
            let repeat = REPEATS.map(|name| row.axes.get(name).map(describe_value));
            Some((repeat, metric(row, key).filter(|_| row.result.has_weights())?))
        };
        let theirs = IndexMap::<_, _>::from_iter(other.iter().filter_map(scored));
        Self::of(own.iter().filter_map(scored).filter_map(|(repeat, own)| Some(own - theirs.get(&repeat)?)).collect())
    }
}

fn wilson(share: f64, samples: usize) -> [f64; 2] {
    let (count, squared) = (samples as f64, Z * Z);
    let centre = (share * count + squared / 2.0) / (count + squared);
    let half = Z * (share * (1.0 - share) * count + squared / 4.0).sqrt() / (count + squared);
    [(centre - half).max(0.0), (centre + half).min(1.0)]
}

/// Returns the interval of an accuracy that the choice of its samples leaves, and their number.
pub fn sampling_interval(result: &TrialResult, key: &str) -> Option<([f64; 2], usize)> {
    let samples = *result.sample_sizes.get(key).filter(|&&count| count > 0)?;
    Some((wilson((*result.metrics.get(key)?)?, samples), samples))
}

pub fn describe(ends: [f64; 2]) -> String {
    ends.map(|end| Cell::rounded(end, 4).shown.unwrap_or_default()).join(" to ")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers are those of `scipy.stats.t.ppf(0.975, n)` and of `binomtest(k, n).proportion_ci(method="wilson")`.
    #[test]
    fn they_are_those_of_scipy() {
        for (freedom, expected) in [
            (1, 12.7062047362),
            (2, 4.3026527297),
            (3, 3.1824463053),
            (4, 2.7764451052),
            (29, 2.0452296421),
            (1000, 1.9623390808),
        ] {
            assert!((t_quantile(freedom) - expected).abs() < 1e-9, "{freedom}");
        }
        for (right, samples, expected) in [
            (0, 5, [0.0000000000, 0.4344824648]),
            (8893, 10000, [0.8830002848, 0.8953007341]),
            (20, 20, [0.8388748419, 1.0000000000]),
        ] {
            let found = wilson(f64::from(right) / samples as f64, samples);
            assert!((found[0] - expected[0]).abs().max((found[1] - expected[1]).abs()) < 1e-9, "{found:?}");
        }
    }
}
