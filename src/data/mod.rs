//! Everything from data files to the batches that a model gets. Each layer uses only those before it:
//!
//! [`files`] finds and downloads, [`formats`] reads, [`split`] draws the splits, [`dataset`] puts them together, and
//! [`loader`] is the data loader. [`transform`] and [`fingerprints`] serve all of them.
//!
//! All that can be wrong with a file is found before the first batch.

mod dataset;
mod errors;
mod files;
mod fingerprints;
mod formats;
mod loader;
mod split;
mod transform;

pub use dataset::expected::Expected;
pub use dataset::inputs::{InputArguments, InputReader};
pub use dataset::inspect::{facts, sheet, thumbnail};
#[cfg(feature = "cuda")]
pub use dataset::normalize::Normalizer;
pub use dataset::prepared::PreparedData;
pub use dataset::probe::Probe;
pub use dataset::registry::{DatasetRegistry, ReadDepth};
pub use files::cache::{folder as cache, recall, remember};
pub use files::text::decode as decode_text;
pub use files::{hub, stamp};
pub use fingerprints::TrainedOn;
#[cfg(feature = "cuda")]
pub use formats::Values;
pub use loader::batch::{Batch, Preprocessing};
pub use loader::{MicroBatch, with_data_loader};
pub use split::Split;
