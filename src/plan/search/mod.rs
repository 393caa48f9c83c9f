//! Hyperparameter search as pure functions: random search, TPE and ASHA's successive halving. A point depends on the
//! seed and on the points before it, and never on how many follow, so a search can be extended.

mod parzen;
mod point;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

pub use point::SearchPoint;

use crate::random::Key;
use crate::spec::{AxisQuery, Chooser};

/// The number of points that TPE draws at random before it has results to go by.
pub const STARTUP: usize = 10;
/// TPE draws this many points, and proposes the most promising one.
const CANDIDATES: usize = 24;
/// The grid counts as used up after this many draws, and some more for each point, as fewer new ones are left.
const ATTEMPTS: usize = 10_000;
const ATTEMPTS_PER_POINT: usize = 40;

/// Walks through a grid's axes and asks for a value of each. Returns a name for the point, unless `where` refuses it.
pub type Walk<'a> = &'a mut dyn FnMut(Chooser) -> Option<String>;

/// Proposes the points of one search, and never the same one twice.
pub struct Searcher {
    key: Key,
    points: Vec<SearchPoint>,
    names: HashSet<String>,
}

impl Searcher {
    pub fn new(seed: u64) -> Self {
        Self { key: Key::new(seed, "search"), points: Vec::new(), names: HashSet::new() }
    }

    /// Draws a new point uniformly. Returns `None` once the grid is used up.
    pub fn random(&mut self, walk: Walk) -> Option<&SearchPoint> {
        let key = self.key.with(self.points.len() as u64);
        let attempt = |attempt: usize| self.visit(walk, key.with(attempt as u64), |_, key| key.fraction(0));
        let found = (0..ATTEMPTS + ATTEMPTS_PER_POINT * self.points.len()).find_map(attempt)?;
        Some(self.take(found))
    }

    /// Proposes a new point that is like the good ones and unlike the others. `ranking` has the numbers of the points
    /// that have a result, the best first. Points without one count as bad, which spreads a round out.
    pub fn tpe(&mut self, ranking: &[usize], walk: Walk) -> Option<&SearchPoint> {
        let key = self.key.with(self.points.len() as u64).with_text("tpe");
        let (good, bad) = parzen::fit(&self.points, ranking);
        let candidate = |attempt: usize| {
            let key = key.with(attempt as u64);
            let kernel = good.pick(key.fraction(0));
            self.visit(walk, key, |query, key| good.draw(kernel, query, key))
        };
        let candidates = (0..20 * CANDIDATES).filter_map(candidate).take(CANDIDATES);
        let rated = candidates.map(|found| (good.log_density(&found.0) - bad.log_density(&found.0), found));
        match rated.reduce(|best, next| if next.0 > best.0 { next } else { best }) {
            Some((_, found)) => Some(self.take(found)),
            None => self.random(walk),
        }
    }

    /// Draws a point and its name. Returns `None` if the point is refused, or is not new.
    fn visit(&self, walk: Walk, key: Key, draw: impl Fn(&AxisQuery, Key) -> f64) -> Option<(SearchPoint, String)> {
        let mut point = SearchPoint::default();
        let name = walk(&mut |query| {
            point.share(query).unwrap_or_else(|| {
                let share = query.choices.centre(draw(query, key.with_text(&query.stream)));
                point.0.push_mut((query.clone(), share)).1
            })
        })?;
        (!self.names.contains(&name)).then_some((point, name))
    }

    fn take(&mut self, (point, name): (SearchPoint, String)) -> &SearchPoint {
        self.names.insert(name);
        self.points.push_mut(point)
    }
}

/// The number of epochs after which a rung of ASHA is judged. Rungs count from 0.
pub fn rung_epochs(min_epochs: usize, factor: usize, number: usize) -> usize {
    min_epochs.saturating_mul(factor.saturating_pow(number as u32))
}

/// Whether `scores[own]` is the best, or in the best `1 / factor`. The earlier score wins a tie, and `None` loses.
pub fn is_promoted(scores: &[Option<f64>], own: usize, factor: usize) -> bool {
    let is_ahead =
        |&(other, score): &(usize, &Option<f64>)| *score > scores[own] || (*score == scores[own] && other < own);
    scores[own].is_some() && scores.iter().enumerate().filter(is_ahead).count() < (scores.len() / factor).max(1)
}
