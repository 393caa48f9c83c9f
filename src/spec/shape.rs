//! Tensor shapes, without the batch axis.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The most elements in one weight, or in a layer's output for one sample.
pub const MAX_ELEMENTS: usize = 1 << 31;

/// The most elements in a whole batch on CUDA, whose kernels index with `int` and may step one block past the end.
pub const MAX_CUDA_ELEMENTS: usize = (1 << 31) - (1 << 16);

/// The shape of one sample. Users see PyTorch's order of axes; in memory it is `positions` rows of `channels` values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// A vector of features.
    Vector(usize),
    /// One vector for each token.
    Sequence { tokens: usize, width: usize },
    /// An image, or a feature map.
    Image { channels: usize, height: usize, width: usize },
    /// Token ids below `vocabulary`, which only an embedding can take.
    Tokens { count: usize, vocabulary: usize },
}

impl Shape {
    pub fn from_dims(dims: &[usize]) -> Option<Self> {
        match *dims {
            [width] => Some(Self::Vector(width)),
            [tokens, width] => Some(Self::Sequence { tokens, width }),
            [channels, height, width] => Some(Self::Image { channels, height, width }),
            _ => None,
        }
    }

    pub fn dims(self) -> Vec<usize> {
        match self {
            Self::Vector(width) => vec![width],
            Self::Tokens { count, .. } => vec![count],
            Self::Sequence { tokens, width } => vec![tokens, width],
            Self::Image { channels, height, width } => vec![channels, height, width],
        }
    }

    /// Returns an image's channels, or the features of anything else.
    pub fn channels(self) -> usize {
        match self {
            Self::Vector(width) | Self::Sequence { width, .. } => width,
            Self::Image { channels, .. } => channels,
            Self::Tokens { .. } => 1,
        }
    }

    pub fn with_channels(self, channels: usize) -> Self {
        match self {
            Self::Vector(_) => Self::Vector(channels),
            Self::Tokens { count, .. } => Self::Sequence { tokens: count, width: channels },
            Self::Sequence { tokens, .. } => Self::Sequence { tokens, width: channels },
            Self::Image { height, width, .. } => Self::Image { channels, height, width },
        }
    }

    pub fn vocabulary(self) -> Option<usize> {
        if let Self::Tokens { vocabulary, .. } = self { Some(vocabulary) } else { None }
    }

    /// Returns the number of pixels or tokens.
    pub fn positions(self) -> usize {
        match self {
            Self::Vector(_) => 1,
            Self::Sequence { tokens, .. } | Self::Tokens { count: tokens, .. } => tokens,
            Self::Image { height, width, .. } => height.saturating_mul(width),
        }
    }

    pub fn elements(self) -> usize {
        self.positions().saturating_mul(self.channels())
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Vector(_) => "a vector",
            Self::Sequence { .. } => "a sequence",
            Self::Image { .. } => "an image",
            Self::Tokens { .. } => "token ids",
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.dims())
    }
}
