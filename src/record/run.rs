//! The record of a run: an experiment's trials by their axes, in grid order, and the choice of the best.

use std::collections::HashMap;
use std::time::SystemTime;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Gain, PlacementSize, TrialId, TrialResult};
use crate::spec::{Axes, MetricChoices, Select, describe_axes};

/// The axes along which trials repeat each other.
pub const REPEATS: [&str; 2] = ["seed", "fold"];
/// The axis that `vary` adds, and its value for the experiment as it stands.
pub const VARIANT: &str = "variant";
pub const BASE: &str = "base";
/// The axis that only the trial of `refit` has, and its value. No axis of a grid can have this name.
pub const REFIT: [&str; 2] = ["trained on", "train + val"];

/// Whether these are the axes of the trial that `refit` has added.
pub fn is_refit(axes: &Axes) -> bool {
    axes.contains_key(REFIT[0])
}

/// Returns a key that is the same for trials which differ in [`REPEATS`] alone.
pub fn without_repeats(axes: &Axes) -> String {
    describe_axes(&axes.clone().into_iter().filter(|(name, _)| !REPEATS.contains(&name.as_str())).collect())
}

/// One experiment, as one `exp run` asked for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub file: String,
    pub experiment: String,
    /// The flags that changed the file, as they would be typed.
    pub flags: Vec<String>,
    /// How the best trial is chosen. It is `None` if there is no validation split.
    pub select: Option<Select>,
    pub trials: Vec<RunEntry>,
    /// The run's own id, which names it in place of its trials if decisions change those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<TrialId>,
    /// Whether decisions are still to add trials, or to let some go on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_open: bool,
    #[serde(flatten)]
    pub stamp: RunStamp,
}

/// What tells a run from another of the same trials.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunStamp {
    /// When it last started. The store keeps that beside the run, so that repeating a run adds no file.
    #[serde(skip)]
    pub started: Option<SystemTime>,
    /// The git commit of its spec, with `-dirty` if the spec was not as committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
}

impl RunStamp {
    /// Returns the start in UTC, as RFC 3339 writes it.
    pub fn date(&self) -> Option<String> {
        Some(chrono::DateTime::<chrono::Utc>::from(self.started?).to_rfc3339_opts(chrono::SecondsFormat::Secs, true))
    }
}

/// One trial of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunEntry {
    pub trial: TrialId,
    pub axes: Axes,
    /// The ids of its results at the ASHA rungs that it was promoted from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passed: Vec<TrialId>,
    #[serde(flatten)]
    pub choices: MetricChoices,
}

impl RunEntry {
    pub fn new(trial: &TrialId, axes: &Axes) -> Self {
        Self { trial: trial.clone(), axes: axes.clone(), passed: Vec::new(), choices: MetricChoices::default() }
    }
}

/// A run, and results of its trials.
#[derive(Clone, Debug)]
pub struct Listing {
    pub run: Run,
    pub rows: Vec<Row>,
}

/// One row of a table of results.
#[derive(Clone, Debug)]
pub struct Row {
    pub axes: Axes,
    pub cached: bool,
    pub best: bool,
    /// Its speed-up, if another trial of the run differs from it in its placement alone.
    pub gain: Option<Gain>,
    pub result: TrialResult,
}

impl Listing {
    /// Adds a row for each of its trials that has none yet and is `running`.
    pub fn with_running(mut self, running: &HashMap<TrialId, TrialResult>) -> Self {
        let mut stored = std::mem::take(&mut self.rows).into_iter().peekable();
        for RunEntry { trial, axes, .. } in &self.run.trials {
            let row = |result: &TrialResult| Row {
                axes: axes.clone(),
                cached: false,
                best: false,
                gain: None,
                result: result.clone(),
            };
            self.rows.extend(stored.next_if(|row| row.result.trial == *trial).or_else(|| running.get(trial).map(row)));
        }
        self
    }
}

fn compare_places(rows: &mut [Row]) {
    let mut groups: HashMap<TrialId, Vec<(usize, PlacementSize, f64)>> = HashMap::new();
    for (index, Row { result, .. }) in rows.iter().enumerate() {
        if let Some((scale, speed)) = result.scale.clone().zip(result.samples_per_s) {
            groups.entry(scale.work.clone()).or_default().push((index, scale, speed));
        }
    }
    for group in groups.values() {
        let Some((first, base, base_speed)) = group.iter().min_by_key(|(_, scale, _)| scale.size()) else { continue };
        if group.iter().any(|&(index, ..)| rows[index].result.trial != rows[*first].result.trial) {
            for (index, scale, speed) in group {
                let speed_up = speed / base_speed;
                rows[*index].gain =
                    Some(Gain { speed_up, efficiency: scale.times(base).map(|times| speed_up / times) });
            }
        }
    }
}

impl Run {
    /// Makes a run for a trial whose own run is no longer on record.
    pub fn of_one(trial: &TrialId) -> Self {
        Self { trials: vec![RunEntry::new(trial, &Axes::new())], ..Self::default() }
    }

    /// The trial that `refit` has added.
    pub fn refit(&self) -> Option<&RunEntry> {
        self.trials.iter().find(|entry| is_refit(&entry.axes))
    }

    /// Lists the trials that have a result.
    pub fn list(mut self, results: &HashMap<TrialId, TrialResult>, was_stored: impl Fn(&TrialId) -> bool) -> Listing {
        let best = self.best(results);
        let row = |(index, entry): (usize, &RunEntry)| {
            let result = results.get(&entry.trial)?.shown(&entry.choices);
            let (axes, cached) = (entry.axes.clone(), was_stored(&entry.trial));
            Some(Row { axes, cached, best: Some(index) == best, gain: None, result })
        };
        let mut rows = Vec::from_iter(self.trials.iter().enumerate().filter_map(row));
        compare_places(&mut rows);
        if let Some(select) = &mut self.select {
            select.metric = MetricChoices::name_of(&select.metric).into();
        }
        Listing { rows, run: self }
    }

    /// Finds the best trial. Trials that differ in [`REPEATS`] alone are judged by their mean, and the best of the
    /// winning group stands for it. A group with a trial that did not finish cannot win. Ties go to the earlier trial.
    pub fn best(&self, results: &HashMap<TrialId, TrialResult>) -> Option<usize> {
        let select = self.select.as_ref()?;
        let score = |index: usize| {
            let result = results.get(&self.trials[index].trial).filter(|result| result.has_weights())?;
            let value = result.metrics.get(&self.trials[index].choices.stored(&select.metric)).copied().flatten()?;
            Some((select.score(value), index))
        };
        let mut groups: IndexMap<String, Vec<usize>> = IndexMap::new();
        for (index, entry) in self.trials.iter().enumerate().filter(|(_, entry)| !is_refit(&entry.axes)) {
            groups.entry(without_repeats(&entry.axes)).or_default().push(index);
        }
        let higher = |a: (f64, usize), b: (f64, usize)| if b.0 > a.0 { b } else { a };
        let judge = |members: &Vec<usize>| {
            let scores = members.iter().copied().map(score).collect::<Option<Vec<_>>>()?;
            let mean = scores.iter().map(|(score, _)| score).sum::<f64>() / scores.len() as f64;
            Some((mean, scores.into_iter().reduce(higher)?.1))
        };
        groups.values().filter_map(judge).reduce(higher).map(|(_, index)| index)
    }
}
