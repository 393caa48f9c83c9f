//! Trials as an experiment knows them: by their axes, in grid order.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Status, TrialId, TrialResult};
use crate::spec::{Axes, Select, describe_axes};

/// One experiment, as one `exp run` asked for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub file: String,
    pub experiment: String,
    /// `None` where there is no validation split to judge by.
    pub select: Option<Select>,
    pub trials: Vec<RunEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunEntry {
    pub trial: TrialId,
    pub axes: Axes,
}

/// A result under the name by which an experiment knows it.
#[derive(Clone, Debug)]
pub struct Row {
    pub experiment: String,
    pub axes: Axes,
    pub cached: bool,
    /// What this trial is the best by, if it is.
    pub best: Option<Select>,
    pub result: TrialResult,
}

impl Run {
    /// The trials that have a result, with the best one marked.
    pub fn rows(&self, results: &HashMap<TrialId, TrialResult>, was_stored: impl Fn(&TrialId) -> bool) -> Vec<Row> {
        let row = |entry: &RunEntry| {
            let (experiment, result) = (self.experiment.clone(), results.get(&entry.trial)?.clone());
            Some(Row { experiment, axes: entry.axes.clone(), cached: was_stored(&entry.trial), best: None, result })
        };
        let mut rows: Vec<_> = self.trials.iter().filter_map(row).collect();
        if let Some(index) = self.select.as_ref().and_then(|select| best(&rows, select)) {
            rows[index].best = self.select.clone();
        }
        rows
    }
}

/// The position of the best trial. Trials that differ in `seed` alone are judged by their mean, and the best of the
/// winning group stands for it. A group with a trial that did not finish cannot win. Ties go to the earlier trial.
fn best(rows: &[Row], select: &Select) -> Option<usize> {
    let score = |row: &Row| {
        let value = row.result.metrics.get(&select.metric).copied().flatten()?;
        (row.result.status == Status::Done).then_some(if select.highest { value } else { -value })
    };
    let mut groups: IndexMap<String, Vec<usize>> = IndexMap::new();
    for (index, row) in rows.iter().enumerate() {
        let mut axes = row.axes.clone();
        axes.shift_remove("seed");
        groups.entry(describe_axes(&axes)).or_default().push(index);
    }
    let higher = |a: (f64, usize), b: (f64, usize)| if b.0 > a.0 { b } else { a };
    let judge = |members: &Vec<usize>| {
        let scores = members.iter().map(|&index| Some((score(&rows[index])?, index))).collect::<Option<Vec<_>>>()?;
        let mean = scores.iter().map(|(score, _)| score).sum::<f64>() / scores.len() as f64;
        Some((mean, scores.into_iter().reduce(higher)?.1))
    };
    groups.values().filter_map(judge).reduce(higher).map(|(_, index)| index)
}
