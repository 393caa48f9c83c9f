//! The decision of `best(…)`: finds the best trial of an experiment, for the experiments that start from its weights.

use std::collections::HashMap;
use std::sync::Arc;

use super::state::{Best, BestChoice, ExperimentState, RepeatGroup, Score, ids};
use crate::plan::Segment;
use crate::plan::context::StudyContext;
use crate::record::{Run, Status};
use crate::spec::Digest;

impl ExperimentState {
    /// Chooses the best trial, once. Returns `None` until all trials have their results.
    pub fn decide_best(&mut self, context: &mut StudyContext) -> Option<BestChoice> {
        if self.choice.is_none() && !self.is_open() {
            let is_made = self.has_all_results(context);
            let needs = ids(self.groups.iter().flat_map(RepeatGroup::last));
            let best = match is_made {
                true => self.best(context),
                false if context.guesses => Best::Guessed(Digest::of(&needs)),
                false => return None,
            };
            let what = match &best {
                Best::Found(segment, _) => format!("the best trial is {}", segment.id),
                Best::Guessed(_) => "its best trial".into(),
                Best::None(_) => "no trial is best".into(),
            };
            self.choice = Some(BestChoice { best, decision: Some(self.add_decision(context, what, needs, is_made)) });
        }
        self.choice.clone()
    }

    pub(super) fn has_all_results(&self, context: &mut StudyContext) -> bool {
        self.groups.iter().all(|group| match group.is_refit() {
            true => group
                .last()
                .all(|segment| context.source.result(&segment.id).is_some() || segment.start_error().is_some()),
            false => !matches!(self.score(context, group.last()), Score::Awaited),
        })
    }

    /// Finds the trial that `refit` has added, or else the best one.
    fn best(&self, context: &mut StudyContext) -> Best {
        let (name, segments) = (&self.name, self.last_segments());
        let stored = |segment: &&Arc<Segment>| Some((segment.id.clone(), context.source.result(&segment.id)?.clone()));
        let results: HashMap<_, _> = segments.iter().filter_map(stored).collect();
        let segments = Vec::from_iter(segments.into_iter().filter(|segment| results.contains_key(&segment.id)));
        if let Some(segment) = segments.iter().find(|segment| results[&segment.id].status == Status::Failed) {
            let id = &segment.id;
            return Best::None(format!("the best trial of `{name}` is unknown, because its trial {id} has failed"));
        }
        let trials = segments.iter().map(|segment| segment.run_entry()).collect();
        let run = Run { trials, ..self.run() };
        let best = match self.groups.last().is_some_and(RepeatGroup::is_refit) {
            true => run.refit().map(|_| segments.len() - 1),
            false => run.best(&results).or((segments.len() == 1).then_some(0)),
        };
        let metric = self.select.as_ref().map_or("result", |select| &select.metric);
        let why = match best.map(|at| (segments[at], &results[&segments[at].id].weights_hash)) {
            Some((segment, Some(weights))) => {
                return Best::Found(Arc::clone(segment), Digest::of(&(&segment.id, weights)));
            }
            _ if run.refit().is_some() => "the trial of `refit` has diverged".into(),
            _ if segments.is_empty() => "`--where` leaves none that is stored".into(),
            _ if results.values().all(|result| result.status == Status::Diverged) => "each has diverged".into(),
            _ => format!("none has a `{metric}` with every seed and fold"),
        };
        Best::None(format!("no trial of `{name}` is best, because {why}"))
    }
}
