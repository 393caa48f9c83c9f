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
pub use dataset::inputs::{Input, InputArguments, InputReader};
pub use dataset::inspect::facts;
#[cfg(feature = "cuda")]
pub use dataset::normalize::Normalizer;
pub use dataset::output_files::{image_file, mask_file};
pub use dataset::prepared::PreparedData;
pub use dataset::probe::Probe;
pub use dataset::registry::{DatasetRegistry, ReadDepth};
pub use dataset::sheet::{comparison, sheet, thumbnail};
pub use files::cache::{folder as cache, recall, remember};
pub use files::text::decode as decode_text;
pub use files::{http, hub, stamp};
pub use fingerprints::TrainedOn;
pub use formats::text::vocabulary_digest;
pub use loader::batch::{Batch, Preprocessing};
pub use loader::{MicroBatch, with_data_loader};
pub use split::Split;
#[cfg(feature = "cuda")]
pub use transform::{GpuStep, GpuStepKind};
