//! The named inputs of a model that takes several. A sample holds them one after another, as one vector.

use serde::{Deserialize, Serialize};

use super::{Pipeline, Shape, SourceFile};

/// The columns of a table that make one named input.
#[derive(Clone, Debug, PartialEq)]
pub enum InputColumns {
    /// One integer, with a vocabulary of its own.
    Ids(String),
    /// A text, as so many word ids.
    Words { column: String, context: Option<usize> },
    /// Numbers and categories, as a vector.
    Columns(Vec<String>),
    /// The image that the column names in this folder. It takes the dataset's `transform` over.
    Pictures { column: String, folder: SourceFile, transform: Pipeline },
}

impl InputColumns {
    pub fn names(&self) -> &[String] {
        match self {
            Self::Ids(column) | Self::Words { column, .. } | Self::Pictures { column, .. } => {
                std::slice::from_ref(column)
            }
            Self::Columns(names) => names,
        }
    }
}

/// One input of a model that takes several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedInput {
    pub name: String,
    /// Token ids are padded with 0.
    pub shape: Shape,
    /// Whether it is one id, without any axis.
    pub is_one_id: bool,
}

impl NamedInput {
    pub fn dims(&self) -> Vec<usize> {
        if self.is_one_id { Vec::new() } else { self.shape.dims() }
    }

    /// Yields each input with the range that it has in a sample.
    pub fn placed(all: &[Self]) -> impl Iterator<Item = (std::ops::Range<usize>, &Self)> {
        all.iter().scan(0, |end, input| {
            let start = std::mem::replace(end, *end + input.shape.elements());
            Some((start..*end, input))
        })
    }
}
