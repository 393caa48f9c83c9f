//! Dataset statistics, as `exp data` reports them.

use indexmap::IndexMap;
use serde::Serialize;

/// Numbers of samples, by the name of the split.
pub type Counts = IndexMap<&'static str, usize>;

/// The sizes, shapes and statistics of a dataset.
#[derive(Debug, Serialize)]
pub struct DataFacts {
    pub name: String,
    pub source: &'static str,
    pub samples: Counts,
    /// The shape as it is read. If images differ in size, it has the least of each axis, and `largest_shape` the most.
    pub shape: Vec<usize>,
    pub largest_shape: Option<Vec<usize>>,
    /// The shape after the transforms, if all samples get the same one.
    pub input: Option<Vec<usize>>,
    /// The shape of each input, if a model gets several.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub inputs: IndexMap<String, Vec<usize>>,
    pub vocabulary: Option<usize>,
    pub targets: Vec<TargetFacts>,
    pub columns: Vec<ColumnFacts>,
    /// The mean of each channel in the training split before normalisation. `std` is taken likewise.
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    pub skipped: usize,
    pub filled: usize,
}

/// One sample of a split.
#[derive(Debug, Serialize)]
pub struct Member {
    /// Its index in its source, from 0.
    pub index: usize,
    /// Its file, or its place in one.
    pub sample: String,
    /// The label of its first target.
    pub label: String,
    /// Its group, if a column names one.
    pub group: Option<String>,
}

/// The classes or the statistics of one target.
#[derive(Debug, Serialize)]
pub struct TargetFacts {
    pub head: Option<String>,
    pub task: &'static str,
    /// What `classes` is in a model.
    pub width: Option<usize>,
    pub classes: Vec<ClassFacts>,
    /// The range of a regression over all splits. Its `mean` and `std` are those of the training split.
    pub range: Option<[f64; 2]>,
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
}

/// One class, with its number of samples in each split.
#[derive(Debug, Serialize)]
pub struct ClassFacts {
    pub name: String,
    pub samples: Counts,
}

/// How one column of a table is encoded. The counts are over all of a dataset's tables.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ColumnFacts {
    pub name: String,
    pub kind: &'static str,
    /// The number of values that it adds to a sample.
    pub width: usize,
    /// The place of the first of those.
    #[serde(skip)]
    pub start: usize,
    pub categories: Vec<String>,
    pub missing: usize,
    /// What a missing number becomes.
    pub fill: Option<f64>,
    /// Whether a sample has one more value, after all columns, that is 1 where this number is missing.
    pub marked: bool,
    /// What is subtracted from a number before it is part of a sample.
    pub offset: f64,
    /// The number of cells whose category is not among `categories`.
    pub unknown: usize,
    /// The number of texts that are longer than the context.
    pub cut: usize,
}
