//! The ASHA decision (successive halving): which trials are promoted at a rung, and so get a further segment.

use super::state::{ExperimentState, RepeatGroup, Score, ids, segment_end};
use crate::diagnostic::plural;
use crate::plan::context::StudyContext;
use crate::plan::{Segment, SegmentStatus, search};
use crate::spec::Stop;

impl ExperimentState {
    /// Decides at each rung whose results are there. Returns whether no trial is left waiting at a rung.
    pub(super) fn decide_asha(&mut self, context: &mut StudyContext) -> bool {
        let mut rules = Vec::new();
        for rule in self.groups.iter().filter_map(RepeatGroup::stop) {
            if matches!(rule, Stop::Asha { .. }) && !rules.contains(&rule) {
                rules.push(rule);
            }
        }
        let mut is_settled = true;
        for rule in rules {
            is_settled &= (0..).map_while(|rung| self.decide_rung(context, rule, rung)).all(|is_judged| is_judged);
        }
        is_settled
    }

    /// Promotes the best groups at a rung. Returns `Some(false)` if results are missing, and `None` if no group is there.
    fn decide_rung(&mut self, context: &mut StudyContext, rule: Stop, rung: usize) -> Option<bool> {
        let Stop::Asha { min_epochs, factor } = rule else { return None };
        let has_arrived =
            |&at: &usize| self.groups[at].stop() == Some(rule) && self.groups[at].halted_at(rung).next().is_some();
        let arrived = Some(Vec::from_iter((0..self.groups.len()).filter(has_arrived))).filter(|all| !all.is_empty())?;
        if arrived.iter().all(|&at| self.groups[at].judged > rung) {
            return Some(true);
        }
        let (mut ranked, mut scores, mut left_out, mut has_all_scores) = (Vec::new(), Vec::new(), Vec::new(), true);
        for at in arrived {
            match self.score(context, self.groups[at].halted_at(rung)) {
                Score::Is(score) => scores.push(score),
                Score::Awaited if !context.guesses => return Some(false),
                Score::Awaited => {
                    has_all_scores = false;
                    scores.push(None);
                }
                Score::Absent => {
                    left_out.push(at);
                    continue;
                }
            }
            ranked.push(at);
        }
        left_out.into_iter().for_each(|at| self.groups[at].judged = rung + 1);
        let is_promoted = |&(position, _): &(usize, usize)| match (has_all_scores, self.is_searched) {
            // A guess promotes as many groups as the decision will, evenly spread.
            (false, _) => position % factor == 0 && position / factor < (scores.len() / factor).max(1),
            // In a search only earlier trials count, so that adding trials changes no earlier decision.
            (true, true) => search::is_promoted(&scores[..=position], position, factor),
            (true, false) => search::is_promoted(&scores, position, factor),
        };
        let undecided =
            Vec::from_iter(ranked.into_iter().enumerate().filter(|&(_, at)| self.groups[at].judged <= rung));
        let promoted = Vec::from_iter(undecided.iter().copied().filter(is_promoted).map(|(_, at)| at));
        let epochs = plural(search::rung_epochs(min_epochs, factor, rung), "epoch");
        let what = format!("asha lets {} of {} go on after {epochs}", promoted.len(), undecided.len());
        let needs = ids(undecided.iter().flat_map(|&(_, at)| self.groups[at].halted_at(rung)));
        let decision = (!undecided.is_empty()).then(|| self.add_decision(context, what, needs, has_all_scores));
        undecided.iter().for_each(|&(_, at)| self.groups[at].judged = rung + 1);
        for at in promoted {
            for segments in &mut self.groups[at].segments {
                if segments.len() != rung + 1 || !segments[rung].key.is_halted() {
                    continue;
                }
                let mut segment = Segment::clone(&segments[rung]);
                (segment.called_for_by, segment.weights_chosen_by) = (decision.clone(), None);
                segment.key.end = segment_end(&segment.key.trial, rung + 1);
                if !has_all_scores && segment.status != SegmentStatus::LeftOut {
                    (segment.status, segment.label) =
                        (SegmentStatus::Guessed, format!("{} (one that goes on after {epochs})", self.name));
                }
                segment.id = context.segment_id(&segment.key, &segment.status);
                segments.push(context.add_segment(segment));
            }
        }
        Some(true)
    }
}
