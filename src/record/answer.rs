//! The predictions and evaluations of a trained model.

use super::{Metrics, TrialId};
use crate::spec::Positive;

/// A model's predictions for some inputs.
pub struct Answers<'a> {
    pub outputs: &'a [Head],
    /// The name of each input, with one answer for each output.
    pub all: Vec<(String, Vec<Answer>)>,
}

/// One output of a trained model.
#[derive(Clone)]
pub struct Head {
    pub name: Option<String>,
    /// The names of its classes, or of the columns of a regression.
    pub labels: Vec<String>,
}

/// What one output predicts for one input.
pub enum Answer {
    /// The probability of each class.
    Classes(Vec<f32>),
    /// The values of a regression, in the data's own units.
    Values(Vec<f64>),
    /// The mean squared error of a reconstruction against its normalised input.
    Error(f64),
    /// The text that a language model generates after the input.
    Text(String),
    /// The probability of each class, of which a sample may have any number.
    Labels(Vec<f32>),
    /// The likeliest class of each pixel or token, with its probability.
    Grid(Vec<(usize, f32)>),
    /// Each word with its tag, if the tokenizer has kept it.
    Tags(Vec<(String, Option<usize>)>),
    /// The file that a mask or an image has been written to.
    File(String),
}

/// Whether one of the classes with these `logits` is the likeliest. Minus infinity only rules a class out.
pub fn have_a_winner(logits: &[f32]) -> bool {
    logits.iter().all(|&logit| logit < f32::INFINITY) && logits.iter().any(|logit| logit.is_finite())
}

/// Returns the top `count` classes, the most likely first. Ties go to the lower index.
pub fn likeliest(probabilities: &[f32], count: usize) -> Vec<usize> {
    let order = |a: &usize, b: &usize| probabilities[*b].total_cmp(&probabilities[*a]).then(a.cmp(b));
    if count == 1 {
        return Vec::from_iter((0..probabilities.len()).min_by(order));
    }
    let mut classes = Vec::from_iter(0..probabilities.len());
    if count < classes.len() {
        classes.select_nth_unstable_by(count, order);
        classes.truncate(count);
    }
    classes.sort_unstable_by(order);
    classes
}

/// The metrics of a stored model on one split, as `exp eval` reports them.
pub struct Evaluation {
    pub trial: TrialId,
    pub dataset: String,
    pub split: &'static str,
    pub samples: usize,
    /// The number of further samples that were left out because the model was trained on them.
    pub left_out: usize,
    pub metrics: Metrics,
    pub positives: Vec<Positive>,
}

/// Where one output goes wrong on a split.
pub struct Mistakes {
    pub head: Head,
    pub split: &'static str,
    /// For each sample, its target and the prediction: classes by their numbers, or the first column of a regression.
    pub pairs: Vec<[f64; 2]>,
    pub has_classes: bool,
    /// The worst mistakes, in descending order.
    pub worst: Vec<Mistake>,
}

/// Some samples of a split, with what one output predicts beside the truth.
pub struct Comparisons {
    pub head: Option<String>,
    pub split: &'static str,
    /// They go evenly from the worst prediction to the best.
    pub samples: Vec<Comparison>,
}

/// One sample's name, a score of its prediction in words, and how both look.
pub struct Comparison {
    pub sample: String,
    pub score: String,
    pub shown: Shown,
}

/// A prediction beside the truth.
pub enum Shown {
    /// A PNG of the image, its target and the prediction.
    Picture(Vec<u8>),
    /// The first label of a window: its past, what has happened since, and the forecast of that.
    Forecast([Vec<f64>; 3]),
}

/// One sample that a model gets wrong.
pub struct Mistake {
    pub position: usize,
    pub sample: String,
    /// The probability of the class that was predicted.
    pub probability: Option<f32>,
    pub png: Option<Vec<u8>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_minus_infinity_leaves_a_winner() {
        assert!(have_a_winner(&[f32::NEG_INFINITY, -3.0]));
        for logits in [[f32::NEG_INFINITY; 2], [f32::INFINITY, 0.0], [0.0, f32::NAN], [0.0, -f32::NAN]] {
            assert!(!have_a_winner(&logits), "{logits:?}");
        }
    }
}
