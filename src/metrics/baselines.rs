//! What a model that has learned nothing would score: the commonest class, the mean, or a series' last value.

use indexmap::IndexMap;

use super::formulas::Errors;
use crate::data::{PreparedData, Split};
use crate::record::Baseline;
use crate::spec::{Metric, Objective, Task, Trial};

/// Scores the guesses for each of the `objectives` on the held-out splits.
pub fn baselines(objectives: &[Objective], data: &PreparedData) -> Vec<Baseline> {
    let mut all = Vec::new();
    for objective in objectives.iter().filter(|objective| objective.predicts) {
        let (head, target) = (objective.head.as_deref(), objective.target);
        let mut add = |guess: &str, metric: &str, score: &dyn Fn(&Split) -> f64| {
            let scores = data.splits().skip(1).map(|(name, split)| (objective.key(name, metric), score(split)));
            let metrics = IndexMap::from_iter(scores.filter(|(_, score)| score.is_finite()));
            all.extend((!metrics.is_empty()).then(|| Baseline { guess: guess.into(), metrics }));
        };
        match objective.task {
            Task::Classify | Task::Segment | Task::Tag => {
                let counts = data.train.class_counts(head, target.classes);
                let commonest = (0..counts.len()).rev().max_by_key(|&class| counts[class]).unwrap_or(0);
                add("the commonest class", "accuracy", &|split| {
                    let counts = split.class_counts_after(head, target.classes, &data.eval_transform);
                    counts[commonest] as f64 / counts.iter().sum::<usize>() as f64
                });
            }
            Task::Regress if target.scale.is_none() => {
                let is_absolute =
                    objective.metrics.contains(&Metric::Mae) && !objective.metrics.contains(&Metric::Rmse);
                let (metric, columns) = (if is_absolute { "mae" } else { "rmse" }, target.columns());
                let score = |split: &Split, guess: &dyn Fn(usize, usize) -> f64| {
                    let mut errors = Errors::default();
                    for position in 0..split.len() {
                        for (at, &value) in split.numbers(head, position).iter().enumerate() {
                            errors.add(at, guess(position, at), value);
                        }
                    }
                    if is_absolute { errors.mae() } else { errors.rmse() }
                };
                let mean = data.train.target_scaling(head).mean;
                add("the mean", metric, &|split| score(split, &|_, at| mean[at]));
                if target.steps.is_some() {
                    let last =
                        |split: &Split, position, at: usize| split.numbers_before(head, position, 1)[at % columns];
                    add("the last value", metric, &|split| score(split, &|position, at| last(split, position, at)));
                }
            }
            _ => {}
        }
    }
    all
}

/// Counts the samples that each held-out accuracy is of. Samples of a group or of a series are not independent, and the
/// tokens or pixels of one sample even less, so their number says little of the accuracy's error.
pub fn sample_sizes<M>(trial: &Trial<M>, data: &PreparedData) -> IndexMap<String, usize> {
    let (dataset, mut sizes) = (&trial.data.dataset, IndexMap::new());
    let are_independent = dataset.group.is_none() && dataset.time.is_none();
    for objective in trial
        .training
        .objectives
        .iter()
        .filter(|own| are_independent && own.has_accuracy() && own.task == Task::Classify)
    {
        for (name, split) in data.splits().skip(1) {
            let counts = split.class_counts(objective.head.as_deref(), objective.target.classes);
            sizes.insert(objective.key(name, "accuracy"), counts.iter().sum());
        }
    }
    sizes
}
