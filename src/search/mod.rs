//! Proposals and stopping, as pure functions. A point depends on the seed and on the points before it, and never on how
//! many follow, so a search can be extended.

mod halving;
mod parzen;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

pub use halving::{goes_on, rung};

use crate::random::Key;
use crate::spec::{Chooser, Question};

/// The points that `tpe` draws at random before it has results to go by.
pub const STARTUP: usize = 10;
/// Of which `tpe` proposes the most promising.
const CANDIDATES: usize = 24;
/// Before the grid counts as used up. A search gets more with each point that it has, because fewer new ones are left.
const ATTEMPTS: (usize, usize) = (10_000, 40);

/// Goes through a grid's axes, and asks for a value of each. It returns a name for the point, unless `where` refuses it.
pub type Walk<'a> = &'a mut dyn FnMut(Chooser) -> Option<String>;

/// The answers of one walk.
#[derive(Clone, Default)]
pub struct Point(Vec<(Question, f64)>);

impl Point {
    /// `None` where this point has not been asked the same.
    pub fn share(&self, question: &Question) -> Option<f64> {
        let is_same = |own: &Question| own.axis == question.axis && own.choices == question.choices;
        self.0.iter().find(|(own, _)| is_same(own)).map(|&(_, share)| share)
    }

    /// For the same walk once more.
    pub fn answer(&self, question: &Question) -> f64 {
        self.share(question).unwrap_or(0.0)
    }
}

pub struct Searcher {
    key: Key,
    points: Vec<Point>,
    names: HashSet<String>,
}

impl Searcher {
    pub fn new(seed: u64) -> Self {
        Self { key: Key::new(seed, "search"), points: Vec::new(), names: HashSet::new() }
    }

    /// A new point, evenly drawn. `None` once the grid has no more.
    pub fn random(&mut self, walk: Walk) -> Option<&Point> {
        let key = self.key.with(self.points.len() as u64);
        let attempt = |attempt: usize| self.visit(walk, key.with(attempt as u64), |_, key| key.fraction(0));
        let found = (0..ATTEMPTS.0 + ATTEMPTS.1 * self.points.len()).find_map(attempt)?;
        Some(self.take(found))
    }

    /// A new point that is like the good ones and unlike the others. `ranking` has the numbers of the points that have a
    /// result, the best first. The others count as bad, which spreads a round out.
    pub fn tpe(&mut self, ranking: &[usize], walk: Walk) -> Option<&Point> {
        let key = self.key.with(self.points.len() as u64).with_text("tpe");
        let (good, bad) = parzen::fit(&self.points, ranking);
        let candidate = |attempt: usize| {
            let key = key.with(attempt as u64);
            let kernel = good.pick(key.fraction(0));
            self.visit(walk, key, |question, key| good.draw(kernel, question, key))
        };
        let candidates = (0..20 * CANDIDATES).filter_map(candidate).take(CANDIDATES);
        let rated = candidates.map(|found| (good.log_density(&found.0) - bad.log_density(&found.0), found));
        match rated.reduce(|best, next| if next.0 > best.0 { next } else { best }) {
            Some((_, found)) => Some(self.take(found)),
            None => self.random(walk),
        }
    }

    /// `None` if the point is refused, or is not new.
    fn visit(&self, walk: Walk, key: Key, draw: impl Fn(&Question, Key) -> f64) -> Option<(Point, String)> {
        let mut point = Point::default();
        let name = walk(&mut |question| {
            point.share(question).unwrap_or_else(|| {
                let share = question.choices.centre(draw(question, key.with_text(&question.stream)));
                point.0.push_mut((question.clone(), share)).1
            })
        })?;
        (!self.names.contains(&name)).then_some((point, name))
    }

    fn take(&mut self, (point, name): (Point, String)) -> &Point {
        self.names.insert(name);
        self.points.push_mut(point)
    }
}
