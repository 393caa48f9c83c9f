//! Hyperparameter search (random and TPE), early stopping (ASHA and patience), and the choice of the best result.

use serde::{Deserialize, Serialize};

/// What "best" means among the trials of an experiment, or among the evaluations of a trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Select {
    pub metric: String,
    pub highest: bool,
}

impl Select {
    /// Turns a value of the metric into a score for which higher is better.
    pub fn score(&self, value: f64) -> f64 {
        if self.highest { value } else { -value }
    }
}

/// A hyperparameter search, which tries only some `points` of a grid.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Search {
    pub points: usize,
    /// How many points TPE proposes from the same results. It is `None` for a random search.
    pub round: Option<usize>,
}

/// A rule that ends trials early.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// Asynchronous successive halving: one in `factor` trials goes on from each rung, the first at `min_epochs`.
    Asha { min_epochs: usize, factor: usize },
    /// Stops after this many epochs without an improvement.
    Patience(usize),
    /// Stops after this many epochs. The learning-rate schedule is still that of the whole length.
    After(usize),
}

/// Early stopping in the training loop: it ends after so many `updates` in which the metric has not improved.
#[derive(Clone, Debug, PartialEq)]
pub struct Patience {
    pub updates: usize,
    pub select: Select,
}

/// What a grid asks a search about one axis. The answer is a fraction of the axis's range, from 0 to 1.
#[derive(Clone, Debug, PartialEq)]
pub struct AxisQuery {
    pub axis: String,
    /// Names the axis by its values, so that renaming and reordering axes changes no draw.
    pub stream: String,
    pub choices: Choices,
}

/// The kind of values that a searched axis has: a continuous range, or a finite number of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choices {
    Range,
    /// This many consecutive whole numbers.
    Steps(u64),
    /// This many unordered values.
    List(u64),
}

impl Choices {
    /// Returns the index of the value that the fraction `share` stands for. A continuous range has no indices.
    pub fn index(self, share: f64) -> Option<u64> {
        self.count().map(|count| ((share * count as f64) as u64).min(count.saturating_sub(1)))
    }

    pub fn count(self) -> Option<u64> {
        if let Self::Steps(count) | Self::List(count) = self { Some(count) } else { None }
    }

    /// Returns the middle of the fractions that stand for the same value as `share`.
    pub fn centre(self, share: f64) -> f64 {
        self.index(share).zip(self.count()).map_or(share, |(index, count)| (index as f64 + 0.5) / count as f64)
    }
}

/// A function that picks a point of a grid, axis by axis.
pub type Chooser<'a> = &'a mut dyn FnMut(&AxisQuery) -> f64;
