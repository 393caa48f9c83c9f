//! One experiment of a study: the trials that it has so far, and the decisions of ASHA, TPE, `refit` and `best`.

mod asha;
mod best;
mod refit;
mod state;
mod tpe;

pub use state::ExperimentState;
use state::{BestChoices, RepeatGroup, ids};

use super::context::StudyContext;
use super::identity;
use crate::spec::{Digest, Stop};

impl ExperimentState {
    /// Adds the first trials on the first call, and then makes each decision whose results are there.
    pub fn advance(&mut self, context: &mut StudyContext, choices: &BestChoices) {
        if !std::mem::replace(&mut self.has_begun, true) {
            match self.tpe {
                Some(_) => self.propose(context, choices, None, None),
                None => self.add_trials(context, choices, &self.candidates.clone(), None, None, None),
            }
            let first = self.groups.first().map(|group| &group.segments[0][0].key.trial.training);
            let decides = self.awaits_refit
                || self.tpe.is_some()
                || self.groups.iter().any(|group| matches!(group.stop(), Some(Stop::Asha { .. })));
            let rules = first.map(identity::search_rules);
            self.key = decides.then(|| Digest::of(&(rules, ids(self.groups.iter().flat_map(RepeatGroup::last)))));
        }
        while !self.is_decided && self.decide_asha(context) && self.decide_tpe(context, choices) {}
        if self.is_decided && self.awaits_refit {
            self.decide_refit(context, choices);
        }
    }
}
