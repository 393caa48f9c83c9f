//! TPE: the two densities of a tree-structured Parzen estimator (Bergstra and others, 2011). Each is a mixture of a
//! uniform density and one kernel for each point, over all axes at once.

use std::f64::consts::{SQRT_2, TAU};

use super::SearchPoint;
use crate::random::Key;
use crate::spec::{AxisQuery, Choices};

/// This share of the points counts as good.
const GOOD_SHARE: f64 = 0.1;
const MOST_GOOD: usize = 25;
/// A kernel's width is this over the square root of the number of results.
const WIDTH: f64 = 0.6;
const LEAST_WIDTH: f64 = 0.02;
/// The ratio of [`Density::doubt`] to the width.
const DOUBT: f64 = 3.0;

/// A density over the search space, fitted to some of its points.
pub struct Density<'a> {
    /// The weights add up to 1. The kernel without a point is the uniform one.
    kernels: Vec<(Option<&'a SearchPoint>, f64)>,
    /// The standard deviation of a kernel along a range.
    width: f64,
    /// The probability that a categorical axis gets any of its values in place of the point's own.
    doubt: f64,
}

/// Returns the density of the good points, in which the better weigh more, and the density of all others.
pub fn fit<'a>(points: &'a [SearchPoint], ranking: &[usize]) -> (Density<'a>, Density<'a>) {
    let good = &ranking[..((ranking.len() as f64 * GOOD_SHARE).ceil() as usize).min(MOST_GOOD)];
    let bad = (0..points.len()).filter(|number| !good.contains(number));
    let by_rank = |(rank, &number): (usize, &usize)| {
        (&points[number], 2.0 * (good.len() - rank) as f64 / (good.len() + 1) as f64)
    };
    // The kernels narrow as the points grow denser.
    let width = (WIDTH / (ranking.len().max(1) as f64).sqrt()).max(LEAST_WIDTH);
    let good_density = Density::new(good.iter().enumerate().map(by_rank), width);
    (good_density, Density::new(bad.map(|number| (&points[number], 1.0)), width))
}

impl<'a> Density<'a> {
    /// The weights of the `points` average 1, which is the weight of the uniform kernel.
    fn new(points: impl Iterator<Item = (&'a SearchPoint, f64)>, width: f64) -> Self {
        let mut kernels: Vec<_> = points.map(|(point, weight)| (Some(point), weight)).chain([(None, 1.0)]).collect();
        let total = kernels.len() as f64;
        kernels.iter_mut().for_each(|(_, weight)| *weight /= total);
        Self { kernels, width, doubt: (DOUBT * width).min(1.0) }
    }

    /// Picks a kernel by its weight, given a uniform `fraction` in [0, 1).
    pub fn pick(&self, mut fraction: f64) -> Option<&'a SearchPoint> {
        for &(kernel, weight) in &self.kernels {
            fraction -= weight;
            if fraction < 0.0 {
                return kernel;
            }
        }
        None
    }

    /// The width along an axis. On an axis of whole numbers, a kernel must be able to reach the neighbours.
    fn width(&self, choices: Choices) -> f64 {
        choices.count().map_or(self.width, |count| self.width.max(0.5 / count as f64))
    }

    pub fn draw(&self, kernel: Option<&SearchPoint>, query: &AxisQuery, key: Key) -> f64 {
        let near = kernel.and_then(|point| point.share(query)).and_then(|centre| match query.choices {
            Choices::List(_) => (key.fraction(1) >= self.doubt).then_some(centre),
            choices => (2..100)
                .map(|index| centre + self.width(choices) * f64::from(key.normal(index)))
                .find(|share| (0.0..1.0).contains(share)),
        });
        near.unwrap_or_else(|| key.fraction(0))
    }

    /// The log density relative to a uniform one. A kernel is uniform along an axis that its point lacks.
    pub fn log_density(&self, at: &SearchPoint) -> f64 {
        let along = |kernel: &SearchPoint, (query, share): &(AxisQuery, f64)| {
            Some(match (kernel.share(query)?, query.choices) {
                (centre, Choices::List(count)) => {
                    self.doubt + f64::from(centre == *share) * (1.0 - self.doubt) * count as f64
                }
                (centre, choices) => {
                    let width = self.width(choices);
                    let inside =
                        (libm::erf(centre / width / SQRT_2) + libm::erf((1.0 - centre) / width / SQRT_2)) / 2.0;
                    let distance = (share - centre) / width;
                    libm::exp(-0.5 * distance * distance) / (width * TAU.sqrt() * inside)
                }
            })
        };
        let of = |&(kernel, weight): &(Option<&SearchPoint>, f64)| {
            weight * at.0.iter().filter_map(|answer| along(kernel?, answer)).product::<f64>()
        };
        libm::log(self.kernels.iter().map(of).sum())
    }
}
