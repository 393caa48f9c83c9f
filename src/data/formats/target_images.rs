//! Targets that are images, as those of denoising and super-resolution are.

use std::sync::Arc;

use crate::data::transform::Picture;
use crate::spec::{Digest, Target, Task};

/// Gives a sample's target as it is saved. An error is a whole sentence.
type ReadTarget = Arc<dyn Fn(usize) -> Result<Picture, String> + Send + Sync>;

/// An image for each sample, whose sides are `scale` times those of its input.
#[derive(Clone)]
pub struct TargetImages {
    pub read: ReadTarget,
    pub len: usize,
    pub channels: usize,
    pub scale: usize,
    pub range: [f32; 2],
    pub digest: Digest,
}

impl TargetImages {
    /// Returns the one whole factor between the sides of an input and those of its target, if there is one.
    pub fn scale_between(input: [usize; 2], target: [usize; 2]) -> Option<usize> {
        Some(target[0] / input[0]).filter(|scale| input.map(|side| side * scale) == target)
    }

    pub fn target(&self) -> Target {
        Target {
            range: Some(self.range.map(f64::from)),
            scale: Some(self.scale),
            ..Target::new(Task::Regress, self.channels)
        }
    }
}
