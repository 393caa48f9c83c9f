//! How long a training step takes.

use indexmap::IndexMap;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Pass {
    Forward,
    Backward,
    Update,
}

/// Seconds for each sample, from making it to its result.
#[derive(Clone, Copy)]
pub struct Pace {
    pub training: f64,
    pub evaluation: f64,
}

pub struct Timing {
    pub batch: usize,
    /// The median.
    pub seconds: f64,
    /// Of one step.
    pub flops: f64,
    /// The most FLOPs a second that the device was measured to do. Only a profile of the tuned kernels has it.
    pub limit: Option<f64>,
    /// The median seconds and the FLOPs of each layer's part in each pass, in the order that they start. The loss has
    /// no layer. Empty unless a profile was asked for.
    pub parts: IndexMap<(Option<usize>, Pass), (f64, f64)>,
}
