//! The timings and the profile of a training step.

use indexmap::IndexMap;
use serde::Serialize;

/// A phase of a training step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Pass {
    Forward,
    Backward,
    Update,
}

/// The seconds that one sample takes, from loading it to its result.
#[derive(Clone, Copy)]
pub struct Pace {
    pub training: f64,
    pub evaluation: f64,
}

/// What `exp bench` measures of one training step.
pub struct Timing {
    pub batch: usize,
    /// The median time of a step.
    pub seconds: f64,
    /// The FLOPs of one step.
    pub flops: f64,
    /// The device's measured peak in FLOPs a second. Only a profile of our own kernels has it.
    pub limit: Option<f64>,
    /// The median seconds and the FLOPs of each layer's part in each pass, in the order that they start. The loss has
    /// no layer. Empty unless a profile was asked for.
    pub parts: IndexMap<(Option<usize>, Pass), (f64, f64)>,
    /// If the step was rehearsed for more cores, the seconds of all its tasks together.
    pub work: Option<f64>,
    /// The seconds of the step as it is cut for one core, if that was timed for comparison.
    pub on_one_core: Option<f64>,
}
