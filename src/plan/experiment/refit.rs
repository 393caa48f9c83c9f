//! The decision of `refit`: trains the winning setting again, on the training and the validation split together.

use std::collections::HashMap;
use std::sync::Arc;

use super::state::{BestChoices, ExperimentState, RepeatGroup, ids};
use crate::plan::Segment;
use crate::plan::context::StudyContext;
use crate::record::{REFIT, RunEntry, Status};

impl ExperimentState {
    /// Adds the trial of `refit`, once all others have their results.
    pub(super) fn decide_refit(&mut self, context: &mut StudyContext, choices: &BestChoices) {
        let is_made = self.has_all_results(context);
        if !is_made && !context.guesses {
            return;
        }
        self.awaits_refit = false;
        let Some(winner) = (if is_made { self.winner(context) } else { self.groups.first() }) else { return };
        // The first seed is taken, and not the luckiest.
        let first = &winner.segments[0][0].key.trial;
        let mut axes = first.axes.clone();
        axes.shift_remove("fold");
        axes.insert(REFIT[0].into(), REFIT[1].into());
        let number = self.last_segments().last().map_or(0, |last| last.key.trial.number + 1);
        let Some(trial) = first.refitted(axes, number) else { return };
        let end = trial.training.end_after(kept_epochs(context, winner).unwrap_or(usize::MAX));

        let needs = ids(self.groups.iter().flat_map(RepeatGroup::last));
        let decision = self.add_decision(context, "the winning setting is refitted".into(), needs, is_made);
        let guess = (!is_made).then_some("refit");
        self.add_trials(context, choices, &[(Arc::new(trial), true)], guess, Some(&decision), Some(end));
    }

    /// Finds the group that the table marks as best. There is none while a trial has failed, since that one might win.
    fn winner(&self, context: &mut StudyContext) -> Option<&RepeatGroup> {
        let run = self.run();
        let stored = |entry: &RunEntry| Some((entry.trial.clone(), context.source.result(&entry.trial)?.clone()));
        let results = HashMap::from_iter(run.trials.iter().filter_map(stored));
        let best = run.best(&results).filter(|_| results.values().all(|result| result.status != Status::Failed))?;
        self.groups.iter().find(|group| group.last().any(|segment| segment.id == run.trials[best].trial))
    }
}

/// The mean number of epochs that the group's weights are from, unless all of them are from the last update.
fn kept_epochs(context: &mut StudyContext, group: &RepeatGroup) -> Option<usize> {
    let kept = |segment: &Arc<Segment>| {
        let (step, training) = (context.source.result(&segment.id)?.kept_step, &segment.key.trial.training);
        Some((step as f64 / training.updates_per_epoch() as f64, step < training.updates))
    };
    let all = Vec::from_iter(group.last().filter_map(kept));
    let mean = all.iter().map(|(epochs, _)| epochs).sum::<f64>() / all.len() as f64;
    all.iter().any(|&(_, is_early)| is_early).then(|| (mean.round() as usize).max(1))
}
