//! What a tracker is told of a trial.

use indexmap::IndexMap;
use serde::Serialize;

use crate::record::{Epoch, Metrics, RunStamp, Status, TrialId, TrialResult};
use crate::spec::{Axes, describe_axes};

/// All that is known of one trial of an experiment.
#[derive(Clone, Serialize)]
pub struct TrackedTrial {
    pub experiment: String,
    pub trial: TrialId,
    pub name: String,
    pub axes: Axes,
    pub status: Status,
    /// Its tag, commit, device and the like, as far as it has them.
    pub facts: IndexMap<&'static str, String>,
    pub history: Vec<Epoch>,
    /// The metrics of the result, which are from the update `kept_step`. A trial in training has none.
    pub metrics: Metrics,
    pub kept_step: usize,
    /// Its results at the rungs of ASHA that it has gone on from.
    pub replaces: Vec<TrialId>,
}

impl TrackedTrial {
    pub fn of(experiment: &str, axes: &Axes, stamp: &RunStamp, result: &TrialResult) -> Self {
        let TrialResult { trial, status, kept_step, history, .. } = result.clone();
        let facts = [
            ("trial", Some(trial.to_string())),
            ("status", Some(status.name().into())),
            ("tag", stamp.tag.clone()),
            ("commit", stamp.commit.clone()),
            ("device", Some(result.device.clone()).filter(|device| !device.is_empty())),
            ("weights_hash", result.weights_hash.clone()),
        ];
        let facts = facts.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        let mut metrics = Metrics::new();
        if !matches!(status, Status::Running | Status::Interrupted | Status::Failed) {
            metrics.extend(result.metrics.clone().into_iter().chain([("seconds".into(), Some(result.seconds))]));
        }
        let name = if axes.is_empty() { trial.to_string() } else { describe_axes(axes) };
        let (experiment, axes, replaces) = (experiment.into(), axes.clone(), Vec::new());
        Self { experiment, trial, name, axes, status, facts, history, metrics, kept_step, replaces }
    }
}

/// A service that keeps trials. An error is the cause in words, and has no credentials.
pub trait Tracker {
    fn name(&self) -> String;

    /// Adds what the tracker lacks of a `trial`.
    fn send(&mut self, trial: &TrackedTrial) -> Result<(), String>;

    /// Waits until all that was sent has arrived.
    fn close(&mut self) -> Result<(), String>;
}
