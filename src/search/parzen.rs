//! The two densities of a tree-structured Parzen estimator (Bergstra and others, 2011). Each is a mixture of an even
//! density and one kernel for each point, over all axes at once.

use std::f64::consts::{SQRT_2, TAU};

use super::Point;
use crate::random::Key;
use crate::spec::{Choices, Question};

/// The share of the points that count as good, and how many at most.
const GOOD: (f64, usize) = (0.1, 25);
/// A kernel's width is the first over the root of the number of results, and at least the second.
const WIDTH: (f64, f64) = (0.6, 0.02);
/// `Density::doubt` for each unit of width.
const DOUBT: f64 = 3.0;

pub struct Density<'a> {
    /// The weights add up to 1. The kernel without a point is the even one.
    kernels: Vec<(Option<&'a Point>, f64)>,
    /// The standard deviation along a range.
    width: f64,
    /// How likely a list is to get any of its values in place of the point's own.
    doubt: f64,
}

/// That of the good points, in which the better weigh more, and that of all others.
pub fn fit<'a>(points: &'a [Point], ranking: &[usize]) -> (Density<'a>, Density<'a>) {
    let good = &ranking[..((ranking.len() as f64 * GOOD.0).ceil() as usize).min(GOOD.1)];
    let bad = (0..points.len()).filter(|number| !good.contains(number));
    let by_rank = |(rank, &number): (usize, &usize)| {
        (&points[number], 2.0 * (good.len() - rank) as f64 / (good.len() + 1) as f64)
    };
    // The kernels narrow as the points grow denser.
    let width = (WIDTH.0 / (ranking.len().max(1) as f64).sqrt()).max(WIDTH.1);
    (
        Density::new(good.iter().enumerate().map(by_rank), width),
        Density::new(bad.map(|number| (&points[number], 1.0)), width),
    )
}

impl<'a> Density<'a> {
    /// The weights of the `points` average 1, which is that of the even kernel.
    fn new(points: impl Iterator<Item = (&'a Point, f64)>, width: f64) -> Self {
        let mut kernels: Vec<_> = points.map(|(point, weight)| (Some(point), weight)).chain([(None, 1.0)]).collect();
        let total = kernels.len() as f64;
        kernels.iter_mut().for_each(|(_, weight)| *weight /= total);
        Self { kernels, width, doubt: (DOUBT * width).min(1.0) }
    }

    /// A kernel by its weight, for a `fraction` that is evenly drawn.
    pub fn pick(&self, mut fraction: f64) -> Option<&'a Point> {
        let is_reached = |&&(_, weight): &&(_, f64)| {
            fraction -= weight;
            fraction < 0.0
        };
        self.kernels.iter().find(is_reached)?.0
    }

    /// A whole number must be able to reach its neighbours.
    fn width(&self, choices: Choices) -> f64 {
        choices.count().map_or(self.width, |count| self.width.max(0.5 / count as f64))
    }

    pub fn draw(&self, kernel: Option<&Point>, question: &Question, key: Key) -> f64 {
        let near = kernel.and_then(|point| point.share(question)).and_then(|centre| match question.choices {
            Choices::List(_) => (key.fraction(1) >= self.doubt).then_some(centre),
            choices => (2..100)
                .map(|index| centre + self.width(choices) * f64::from(key.normal(index)))
                .find(|share| (0.0..1.0).contains(share)),
        });
        near.unwrap_or_else(|| key.fraction(0))
    }

    /// Against an even density, which is also what a kernel has along an axis that its point lacks.
    pub fn log_density(&self, at: &Point) -> f64 {
        let along = |kernel: &Point, (question, share): &(Question, f64)| {
            Some(match (kernel.share(question)?, question.choices) {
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
        let of = |&(kernel, weight): &(Option<&Point>, f64)| {
            weight * at.0.iter().filter_map(|answer| along(kernel?, answer)).product::<f64>()
        };
        libm::log(self.kernels.iter().map(of).sum())
    }
}
