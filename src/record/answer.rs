//! What a trained model makes of samples.

use super::{Metrics, TrialId};

pub struct Answers {
    pub outputs: Vec<Head>,
    /// Each input, with one for each output.
    pub all: Vec<(String, Vec<Answer>)>,
    /// The inputs that could not be read.
    pub unread: usize,
}

#[derive(Clone)]
pub struct Head {
    pub name: Option<String>,
    /// Its classes, or the columns of a regression.
    pub labels: Vec<String>,
}

pub enum Answer {
    /// The probability of each.
    Classes(Vec<f32>),
    /// In the data's own units.
    Values(Vec<f64>),
    /// The mean square by which a reconstruction misses its normalised input.
    Error(f64),
    /// It goes on from the input.
    Text(String),
}

/// The classes from the most likely to the least. Ties go to the first.
pub fn ranked(probabilities: &[f32]) -> Vec<usize> {
    let mut classes = Vec::from_iter(0..probabilities.len());
    classes.sort_by(|&a, &b| probabilities[b].total_cmp(&probabilities[a]));
    classes
}

pub struct Evaluation {
    pub trial: TrialId,
    pub dataset: String,
    pub split: &'static str,
    pub samples: usize,
    pub metrics: Metrics,
}

/// Where one output goes wrong on a split.
pub struct Mistakes {
    pub head: Head,
    pub split: &'static str,
    /// For each sample, its target and the prediction: classes by their numbers, or the first column of a regression.
    pub pairs: Vec<[f64; 2]>,
    pub has_classes: bool,
    /// The worst first.
    pub worst: Vec<Mistake>,
}

pub struct Mistake {
    pub position: usize,
    pub sample: String,
    /// Of the class that was predicted.
    pub probability: Option<f32>,
    pub png: Option<Vec<u8>>,
}
