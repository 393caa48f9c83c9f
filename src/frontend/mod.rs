//! The compiler's front end, which turns the text of a spec into trials.
//!
//! The stages are `syntax` (parsing), `resolve` (imports, flags and names), `eval` (values and models, with `builtins`)
//! and `lower` (grid points to trials, with `lints`). `standalone` writes a trial back as a spec.
//! Nothing here touches a file or the environment; it asks a [`World`]. Evaluation is bounded, so it always ends.

mod builtins;
mod datasets;
mod errors;
mod eval;
mod evaluate;
mod hints;
mod lints;
mod lower;
mod published;
mod request;
mod resolve;
pub mod secrets;
mod standalone;
mod stdlib;
pub mod syntax;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod world;

pub use builtins::manual::{DATASET_FIELDS, EXPERIMENT_FIELDS, is_field, topics};
pub use builtins::{exists as is_builtin, is_word};
pub use datasets::{DataUse, datasets};
pub use errors::{TrialErrors, remove_repeats};
pub use eval::filter;
pub use evaluate::{Evaluated, evaluate};
pub use hints::name_hint;
pub use lints::data::data_lints;
pub use lower::input_shape::input_shape;
pub use lower::search_space::SearchSpaces;
pub use request::{Assignment, Request};
pub use standalone::PipelineStage;
pub use world::{Insight, World};
