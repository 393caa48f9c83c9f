//! What is known of pretrained weights from their file's header, and from the configuration files beside it.

use std::path::PathBuf;

use super::{Digest, Legend};

/// A safetensors file that a training starts from.
#[derive(Debug, PartialEq)]
pub struct Pretrained {
    /// The name that messages use.
    pub name: String,
    pub file: PathBuf,
    /// The hash of the file's bytes. It is `None` if only the header has been read.
    pub digest: Option<Digest>,
    pub tensors: Vec<PretrainedTensor>,
    /// It is set for another library's model, whose tensors are matched in order. Any others are matched by name.
    pub family: Option<Family>,
    /// The mean and the deviation of each input channel.
    pub normalizer: Option<[Vec<f32>; 2]>,
    /// The `eps` of its layer-norms.
    pub eps: Option<f64>,
    /// The legend, if `exp export` has written the file.
    pub legend: Option<Legend>,
    /// The fingerprint records of its training samples, if the store has the trial that it comes from.
    pub trained_on: Vec<Digest>,
}

/// One pretrained tensor, in the shape that a model needs.
#[derive(Debug, PartialEq)]
pub struct PretrainedTensor {
    /// The names of the one or more tensors in the file that are concatenated to make it.
    pub names: Vec<String>,
    pub dims: Vec<usize>,
    /// Whether it belongs to a head, which a model may go without.
    pub is_spare: bool,
}

/// A known architecture of another library, such as a ResNet or a ViT.
#[derive(Debug, PartialEq)]
pub struct Family {
    /// The model of the standard library that takes these weights, in words.
    pub model: String,
    /// The number of heads of its attention layers.
    pub heads: Option<usize>,
    /// Whether `heads` and the normalizer are stated, and not merely the usual ones.
    pub states_heads: bool,
    pub states_normalizer: bool,
    /// The names of the file's tensors that no layer of the family has.
    pub unknown_tensors: Vec<String>,
}
