//! Planning: which trials exist, what their ids are, what they share, and what they need.
//!
//! A [`Study`] makes the decisions that the stored results allow, and a [`Plan`] is its work as one petgraph. Both are
//! pure: the same trials, data, results and checkpoints give the same plan. It is made again after new decisions.

mod context;
mod cuts;
mod dag;
mod experiment;
mod identity;
mod memory;
mod scaling;
pub mod search;
mod segment;
mod shared_prefix;
mod study;

pub use context::{StudySource, StudyStep};
pub use dag::{Edge, Job, Plan, PlanEstimates, PlanNode, Work};
pub use identity::unplaced_id;
pub use memory::{Footprint, MemoryEstimator};
pub use scaling::{Measured, ScalingModel};
pub use segment::{DataKeys, Segment, SegmentStatus, TrialKey};
pub use study::Study;
