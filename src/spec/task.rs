//! Tasks and targets: what kind of prediction an output makes, and what it has to predict.

use serde::{Deserialize, Serialize};

/// The names of a dataset's splits. The key of every metric starts with one of them.
pub const SPLITS: [&str; 3] = ["train", "val", "test"];

/// The kind of prediction that an output makes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    /// Each sample has one class.
    Classify,
    /// Each sample has one target number, or several.
    Regress,
    /// Each token's label is the token after it.
    NextToken,
    /// The target is the input, as the model gets it.
    Reconstruct,
    /// Each pixel has a class.
    Segment,
    /// Each token has a class.
    Tag,
    /// Each sample has any number of the classes.
    Multilabel,
}

impl Task {
    pub const ALL: [Task; 7] =
        [Task::Classify, Task::Regress, Task::NextToken, Task::Reconstruct, Task::Segment, Task::Tag, Task::Multilabel];

    pub fn name(self) -> &'static str {
        match self {
            Task::Classify => "classify",
            Task::Regress => "regress",
            Task::NextToken => "next_token",
            Task::Reconstruct => "reconstruct",
            Task::Segment => "segment",
            Task::Tag => "tag",
            Task::Multilabel => "multilabel",
        }
    }

    /// Whether each prediction is of one class among several.
    pub fn has_classes(self) -> bool {
        matches!(self, Task::Classify | Task::NextToken | Task::Segment | Task::Tag)
    }

    /// Whether the labels have a class for each pixel or token.
    pub fn is_dense(self) -> bool {
        matches!(self, Task::Segment | Task::Tag)
    }
}

/// What one output of a model has to predict.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub task: Task,
    /// The width that an output needs.
    pub classes: usize,
    /// The least and the greatest target of a regression, where they are known.
    pub range: Option<[f64; 2]>,
    /// A forecast has so many steps, each with all its columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<usize>,
    /// A target that is an image has `classes` channels, and sides so many times those of the input. 0 is not yet known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<usize>,
    /// Whether some pixels or tokens of the data have no label, other than padding.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_ignored: bool,
}

impl Target {
    pub fn new(task: Task, classes: usize) -> Self {
        Self { task, classes, range: None, steps: None, scale: None, has_ignored: false }
    }

    /// The number of a regression's columns, each of which a forecast has for all its steps.
    pub fn columns(&self) -> usize {
        self.classes / self.steps.unwrap_or(1)
    }

    pub fn may_lie_within(&self, [least, most]: [f64; 2]) -> bool {
        self.range.is_none_or(|[low, high]| low >= least && high <= most)
    }
}
