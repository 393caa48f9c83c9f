//! The readers of file formats. Each turns one source into [contents](Contents).

pub mod arrays;
mod contents;
mod context;
mod guard;
pub mod images;
mod labels;
pub mod spelling;
mod strings;
pub mod synthetic;
pub mod tables;
pub mod text;
mod values;

pub use contents::{Array, Contents, Inputs, SourceSummary};
pub use context::{ReadContext, ReadOptions, Tasks, draws_from_train};
pub use labels::{LabelForm, Labels, RawLabels};
pub use strings::Strings;
pub use values::{LoadedValues, Values, is_within_one, scale};
