//! The TPE decision: ranks the points so far by their results, and proposes the next round of points.

use std::sync::Arc;

use super::state::{BestChoices, Candidate, ExperimentState, RepeatGroup, Score, Tpe, ids};
use crate::plan::context::StudyContext;
use crate::plan::search::STARTUP;

impl ExperimentState {
    /// Proposes the next round, if one is left and the results allow it. Returns whether it has.
    pub(super) fn decide_tpe(&mut self, context: &mut StudyContext, choices: &BestChoices) -> bool {
        let Some(&Tpe { proposed, total, round, .. }) = self.tpe.as_ref().filter(|tpe| tpe.proposed < tpe.total) else {
            self.is_decided = true;
            return false;
        };
        let label = format!("tpe proposes points {} to {}", proposed + 1, total.min(proposed.saturating_add(round)));
        let ranking = self.ranking(context);
        if ranking.is_none() && !context.guesses {
            return false;
        }
        // Each round also reads the earlier ones, through the decision before it.
        let latest = self.groups.iter().filter(|group| proposed <= STARTUP || group.point + round >= proposed);
        let needs = ids(latest.flat_map(RepeatGroup::last));
        let decision = self.add_decision(context, label, needs, ranking.is_some());
        self.propose(context, choices, ranking.as_deref(), Some(&decision));
        true
    }

    /// Adds the first round, or the one that comes `after` a decision. Without a `ranking`, the latter is guessed.
    pub(super) fn propose(
        &mut self,
        context: &mut StudyContext,
        choices: &BestChoices,
        ranking: Option<&[usize]>,
        after: Option<&str>,
    ) {
        let Some(mut tpe) = self.tpe.take() else { return };
        let is_guessed = ranking.is_none() && after.is_some();
        let round = if after.is_none() { STARTUP } else { tpe.round };
        for _ in 0..round.min(tpe.total - tpe.proposed) {
            let candidates: Vec<Candidate> = if is_guessed {
                let each = self.candidates.len().div_ceil(tpe.total);
                self.candidates.iter().skip(tpe.proposed * each).take(each).cloned().collect()
            } else if let Some(point) = context.source.propose(&self.name, &mut tpe.searcher, ranking) {
                let drawn = context.source.draw(&self.name, tpe.trials, &point);
                drawn.into_iter().map(|(trial, is_wanted)| (Arc::new(trial), is_wanted)).collect()
            } else {
                tpe.total = tpe.proposed;
                break;
            };
            let guess = is_guessed.then(|| format!("point {} of the search", tpe.proposed + 1));
            let known = self.groups.len();
            self.add_trials(context, choices, &candidates, guess.as_deref(), after, None);
            self.groups[known..].iter_mut().for_each(|group| group.point = tpe.proposed);
            (tpe.proposed, tpe.trials) = (tpe.proposed + 1, tpe.trials + candidates.len());
        }
        self.tpe = Some(tpe);
    }

    /// Ranks the points by how far ASHA has let them get, then by score. Returns `None` while a result is awaited.
    fn ranking(&self, context: &mut StudyContext) -> Option<Vec<usize>> {
        let mut rated = Vec::new();
        for group in &self.groups {
            let keys = group.last().map(|segment| &segment.key);
            let halt = keys.map(|key| if key.is_halted() { key.epochs() } else { usize::MAX }).min();
            match self.score(context, group.last()) {
                Score::Awaited => return None,
                Score::Is(Some(score)) => rated.push((halt, score, group.point)),
                Score::Is(None) | Score::Absent => {}
            }
        }
        rated.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
        Some(rated.into_iter().map(|(.., point)| point).collect())
    }
}
