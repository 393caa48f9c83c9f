//! Ids, events and results: what the stages tell each other, and what the store keeps.

mod answer;
mod checkpoint;
mod cluster;
mod effort;
mod event;
mod facts;
mod id;
mod result;
mod run;
mod timing;
mod topic;

pub use answer::{
    Answer, Answers, Comparison, Comparisons, Evaluation, Head, Mistake, Mistakes, Shown, have_a_winner, likeliest,
};
pub use checkpoint::{
    Checkpoint, CheckpointId, CheckpointIndex, CheckpointReason, PatienceState, Plateau, PrefixKey, Progress, Resumed,
    TensorReader, TensorSource,
};
pub use cluster::{Prediction, Resources, Rival, Speed, Submission, Submitted, TaskKind, TaskStatus};
pub use effort::{BusyTime, Gain, PlacementSize, Staleness, TimeBreakdown};
pub use event::{Event, Garbage, Observer, Subject, TrainingEvent};
pub use facts::{ClassFacts, ColumnFacts, DataFacts, Member, TargetFacts};
pub use id::TrialId;
pub use result::{
    Baseline, Epoch, Metrics, Provenance, Status, StoredWeights, TargetScaling, Tensor, TrialResult, Warning, Weights,
    shown_metrics,
};
pub use run::{BASE, Listing, REFIT, REPEATS, Row, Run, RunEntry, RunStamp, VARIANT, is_refit, without_repeats};
pub use timing::{Pace, Pass, Timing};
pub use topic::ReferenceTopic;
