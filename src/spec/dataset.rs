//! Datasets as a spec describes them, and what they turn out to hold.

use std::path::PathBuf;

use super::{Located, Shape};

#[derive(Clone, Debug, PartialEq)]
pub struct Dataset {
    pub train: Located<DataSource>,
    pub val: Option<Located<Holdout>>,
    pub test: Option<Located<Holdout>>,
    pub split_seed: u64,
    pub limit: Option<usize>,
    pub normalize: Located<Normalize>,
    /// `None` leaves it to the shape of the model's output.
    pub task: Option<Task>,
    pub declared: Declared,
}

impl Dataset {
    /// Labels travel as floats, which hold whole numbers exactly up to this.
    pub const MAX_CLASSES: usize = 1 << 24;

    /// The training source, then those of the held-out splits that have their own.
    pub fn sources(&self) -> impl Iterator<Item = &DataSource> {
        let held_out = [&self.val, &self.test].into_iter().flatten().filter_map(|split| match &split.value {
            Holdout::Source(source) => Some(source),
            Holdout::Fraction(_) => None,
        });
        [&self.train.value].into_iter().chain(held_out)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum DataSource {
    Idx { images: Located<DataFile>, labels: Located<DataFile> },
    Shapes { count: usize, size: usize, seed: u64 },
    Noise { shape: Shape, classes: usize, count: usize },
}

#[derive(Clone, Debug, PartialEq)]
pub enum DataFile {
    Local(PathBuf),
    /// `folder` names the folders in which a copy is looked for first.
    Download {
        url: String,
        checksum: Checksum,
        folder: Option<String>,
    },
}

/// In lower-case hexadecimal.
#[derive(Clone, Debug, PartialEq)]
pub enum Checksum {
    Sha256(String),
    Md5(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Holdout {
    Source(DataSource),
    /// Of the training source.
    Fraction(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Normalize {
    None,
    Standardize,
    /// One value for all channels, or one for each.
    Fixed {
        mean: Vec<f64>,
        std: Vec<f64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    /// One label for a sample.
    Classify,
    /// Each token's label is the token after it.
    NextToken,
}

/// What the training source must turn out to be.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declared {
    pub shape: Option<Located<Shape>>,
    pub classes: Option<Located<usize>>,
    pub count: Option<Located<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Description {
    pub shape: Shape,
    pub classes: usize,
    /// Samples in the training split.
    pub train: usize,
    /// What the samples of all sources take in memory.
    pub bytes: u64,
}
