//! Readers, splits and batches.
//!
//! Describing a dataset reads headers and labels, and is quick. Preparing it reads everything, and holds it in memory.

mod download;
mod files;
mod idx;
mod library;
mod normalize;
mod samples;
mod split;
mod survey;
mod synthetic;

pub use files::cache;
pub use library::Library;
pub use normalize::Normalizer;
#[cfg(feature = "cuda")]
pub use samples::Values;
pub use split::Split;

use crate::record::Digest;

pub struct Prepared {
    pub train: Split,
    pub val: Option<Split>,
    pub test: Option<Split>,
    pub normalizer: Normalizer,
    pub is_synthetic: bool,
}

impl Prepared {
    /// Of all that training sees: the samples, their order and how they are normalised.
    pub fn training_digest(&self) -> Digest {
        Digest::of(&(self.train.digest(), &self.normalizer.mean, &self.normalizer.std))
    }

    pub fn evaluation_digest(&self) -> Digest {
        Digest::of(&[&self.val, &self.test].map(|split| split.as_ref().map(Split::digest)))
    }
}
