//! Trial segments. A segment is a trial that is trained to its end or to where it is halted, and it has one result.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::diagnostic::{Code, Diagnostic};
use crate::ir::model::Graph;
use crate::record::{RunEntry, TrialId, TrialResult};
use crate::spec::{Data, Digest, Encode, Encoded, Trial};

/// The digests of a dataset's training samples and of its held-out samples.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DataKeys {
    pub training: Digest,
    pub evaluation: Digest,
}

impl DataKeys {
    /// The keys of data that is not on this machine. Equal settings give equal keys, and no stored trial has them.
    pub fn absent(data: &Data) -> Self {
        let digest = Digest::of(&("absent", format!("{:?}", data.dataset.value)));
        Self { training: digest, evaluation: digest }
    }
}

impl Encode for DataKeys {
    fn encode(&self, out: &mut Encoded) {
        out.record(&[("training", &self.training), ("evaluation", &self.evaluation)]);
    }
}

/// All that a result depends on, besides the machine.
#[derive(Clone)]
pub struct TrialKey {
    pub trial: Arc<Trial<Graph>>,
    pub data: DataKeys,
    /// The digest of the weights that the trial starts from.
    pub origin: Option<Digest>,
    /// The update after which the segment ends. `patience` may end it sooner.
    pub end: usize,
}

/// A trial up to some update. Under ASHA a trial has one segment for each rung that it reaches.
#[derive(Clone)]
pub struct Segment {
    pub id: TrialId,
    pub experiment: Arc<str>,
    pub label: String,
    pub key: TrialKey,
    /// The segment whose weights it starts from.
    pub source: Option<Arc<Segment>>,
    pub status: SegmentStatus,
    /// The id of the decision of ASHA or TPE that has called for it.
    pub called_for_by: Option<String>,
    /// The id of the decision that has chosen its `source`.
    pub weights_chosen_by: Option<String>,
}

/// Whether a segment is to be trained.
#[derive(Clone, PartialEq)]
pub enum SegmentStatus {
    Wanted,
    /// `--where` leaves it out.
    LeftOut,
    /// It is a placeholder for whichever segment a decision will call for.
    Guessed,
    /// It has no weights to start from, and the text says why.
    Blocked(String),
}

impl Segment {
    /// How a run lists the trial that ends with this segment.
    pub fn run_entry(&self) -> RunEntry {
        RunEntry { choices: self.key.trial.metric_choices(), ..RunEntry::new(&self.id, &self.key.trial.axes) }
    }

    /// The error to report if the segment is blocked.
    pub fn start_error(&self) -> Option<Diagnostic> {
        let SegmentStatus::Blocked(cause) = &self.status else { return None };
        let error =
            Diagnostic::error(Code::Start, format!("`{}` has no weights to start from: {cause}", self.experiment));
        Some(self.key.trial.training.start_from.iter().fold(error, |error, start| error.at(&start.span)))
    }

    /// Metrics are no part of an id, so a stored `result` may have fewer than are asked for.
    pub fn lacks_metrics(&self, result: &TrialResult) -> bool {
        let Trial { data, training, .. } = &*self.key.trial;
        let splits =
            [("val", &data.dataset.val), ("test", &data.dataset.test)].into_iter().filter(|(_, split)| split.is_some());
        let mut keys =
            splits.flat_map(|(name, _)| training.objectives.iter().flat_map(move |objective| objective.keys(name)));
        result.has_weights() && !keys.all(|key| result.metrics.contains_key(&key))
    }
}

impl TrialKey {
    /// Whether the segment ends before its trial's last update.
    pub fn is_halted(&self) -> bool {
        self.end < self.trial.training.updates
    }

    /// The number of epochs that the segment begins.
    pub fn epochs(&self) -> usize {
        self.end.div_ceil(self.trial.training.updates_per_epoch())
    }
}
