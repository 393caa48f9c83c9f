//! The readers of file formats. Each turns one source into [contents](Contents).

pub mod arrays;
pub mod audio;
mod chat;
mod contents;
mod context;
mod element;
mod grids;
mod guard;
pub mod images;
mod imputer;
mod json;
mod labels;
mod mapped;
pub mod spelling;
mod strings;
pub mod synthetic;
pub mod tables;
mod target_images;
pub mod text;
mod values;

pub use chat::ChatFormat;
pub use contents::{Array, Contents, Inputs, SourceSummary};
pub use context::{ReadContext, ReadOptions, SeriesColumns, Tasks, draws_from_train};
pub use element::ArrayElement;
pub use grids::LabelGrids;
pub use imputer::{ColumnTotals, Imputer};
pub use labels::{LabelForm, Labels, RawLabels};
pub use mapped::MappedValues;
pub use strings::Strings;
pub use target_images::TargetImages;
pub use values::{LoadedValues, Values, is_within_one, scale};
