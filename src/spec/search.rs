//! Trying some points of a grid, and ending trials early.

use super::Select;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Search {
    pub points: usize,
    /// Under `tpe`: how many points are proposed from the same results.
    pub round: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Asha {
        min_epochs: usize,
        factor: usize,
    },
    /// In epochs.
    Patience(usize),
    /// In epochs. The schedule is that of the whole length.
    After(usize),
}

/// `patience`, as a training applies it.
#[derive(Clone, Debug, PartialEq)]
pub struct Patience {
    pub updates: usize,
    pub select: Select,
}

/// What a grid asks a search about one axis. The answer is a share of the axis's range, from 0 to 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub axis: String,
    /// Names the axis by its values, so that renaming and reordering axes changes no draw.
    pub stream: String,
    pub choices: Choices,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choices {
    Range,
    /// So many whole numbers in a row.
    Steps(u64),
    /// So many values in no order.
    List(u64),
}

impl Choices {
    /// Of the value that a share stands for. A range has none.
    pub fn index(self, share: f64) -> Option<u64> {
        self.count().map(|count| ((share * count as f64) as u64).min(count.saturating_sub(1)))
    }

    pub fn count(self) -> Option<u64> {
        if let Self::Steps(count) | Self::List(count) = self { Some(count) } else { None }
    }

    /// The share in the middle of those that stand for the same value.
    pub fn centre(self, share: f64) -> f64 {
        self.index(share).zip(self.count()).map_or(share, |(index, count)| (index as f64 + 0.5) / count as f64)
    }
}

pub type Chooser<'a> = &'a mut dyn FnMut(&Question) -> f64;
