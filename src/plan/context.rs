//! The interface between a study and the outside: what its decisions read, and the steps that they add.

use std::sync::Arc;

use super::search::{SearchPoint, Searcher};
use super::{DataKeys, Segment, SegmentStatus, TrialKey, identity};
use crate::ir::model::Graph;
use crate::record::{TrialId, TrialResult};
use crate::spec::{Data, Digest, Machine, Trial};

/// Gives a study the digests of its data, the results so far, and the trials that a search proposes.
pub trait StudySource {
    fn keys(&mut self, data: &Arc<Data>) -> DataKeys;

    /// The result of a trial that is stored, or that has failed in this run.
    fn result(&mut self, id: &TrialId) -> Option<&TrialResult>;

    /// Proposes the next point of a search: by TPE if there is a `ranking`, else at random. A used-up grid has none.
    fn propose(&mut self, experiment: &str, searcher: &mut Searcher, ranking: Option<&[usize]>) -> Option<SearchPoint>;

    /// The valid trials at a point, numbered from `number`, each with whether `--where` lets it through.
    fn draw(&mut self, experiment: &str, number: usize, point: &SearchPoint) -> Vec<(Trial<Graph>, bool)>;
}

/// A choice of ASHA, TPE or `best`, which reads results and decides which trials follow.
pub struct Decision {
    pub id: String,
    pub experiment: Arc<str>,
    /// What is decided, in words.
    pub outcome: String,
    /// The trials whose results it reads.
    pub needs: Vec<TrialId>,
    /// It is false while results are missing, so that its outcome is only guessed.
    pub is_made: bool,
}

impl Decision {
    pub fn label(&self) -> String {
        format!("{}: {}", self.experiment, self.outcome)
    }
}

/// One step of a study, which becomes one node of the plan.
pub enum StudyStep {
    Train(Arc<Segment>),
    Decide(Decision),
}

/// What the experiments of a study need while they advance.
pub struct StudyContext<'a> {
    pub machine: &'a Machine,
    pub source: &'a mut dyn StudySource,
    pub steps: &'a mut Vec<StudyStep>,
    /// Whether to guess the outcome of a decision that lacks results, as `exp plan` does.
    pub guesses: bool,
}

impl StudyContext<'_> {
    /// The id of a segment. A guess, and a trial that cannot run, get an id that no stored result has.
    pub fn segment_id(&mut self, key: &TrialKey, status: &SegmentStatus) -> TrialId {
        let id = identity::trial_id(key, self.machine);
        match status {
            SegmentStatus::Guessed => Digest::of(&("no trial", id)).into(),
            SegmentStatus::Blocked(cause) => Digest::of(&(cause, id)).into(),
            SegmentStatus::Wanted | SegmentStatus::LeftOut => {
                // The plan asks which results are stored, so each is looked for now.
                self.source.result(&id);
                id
            }
        }
    }

    pub fn add_segment(&mut self, segment: Segment) -> Arc<Segment> {
        let segment = Arc::new(segment);
        self.steps.push(StudyStep::Train(Arc::clone(&segment)));
        segment
    }
}
