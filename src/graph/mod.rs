//! A model as operations, with shapes and costs. A graph that exists has passed every shape check.

mod builder;
mod joins;
mod layers;
mod parameter;
mod window;

use std::hash::{Hash, Hasher};
use std::ops::Range;

use serde::Serialize;

pub use builder::Builder;
pub use parameter::{Distribution, Parameter};

use crate::record::Digest;
use crate::spec::{Activation, Attention, Convolution, PoolKind, Shape, Window};

#[derive(Debug)]
pub struct Graph {
    /// The first is the input, and each comes after the nodes that it reads.
    pub nodes: Vec<Node>,
    pub output: usize,
    /// In the order that the spec applies them.
    pub parameters: Vec<Parameter>,
    pub layers: Vec<Layer>,
    /// Of the nodes and the parameters: what the model computes, and how it starts.
    pub digest: Digest,
}

/// A layer as the user wrote it. It may be several nodes, or none.
#[derive(Debug)]
pub struct Layer {
    /// Empty for a join or a scaling.
    pub path: String,
    pub name: &'static str,
    pub shape: Shape,
    pub nodes: Range<usize>,
}

#[derive(Debug, Serialize)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<usize>,
    /// A weight before its bias; batch-norm's running mean and variance after both.
    pub parameters: Range<usize>,
    pub shape: Shape,
    #[serde(skip)]
    pub layer: usize,
}

#[derive(Clone, Debug, Serialize)]
pub enum Op {
    Input,
    Dense,
    Conv(Convolution),
    Pool(PoolKind, Window),
    /// Over pixels or tokens.
    Mean,
    /// A vector, repeated for each pixel or token.
    Spread,
    BatchNorm {
        eps: f64,
        momentum: f64,
    },
    LayerNorm {
        eps: f64,
    },
    Attend(Attention, Option<Dropout>),
    Position,
    Dropout(Dropout),
    Activate(Activation),
    Softmax,
    /// An image to a vector with its channels first.
    ChannelsFirst,
    /// The same values in the same order, under another shape.
    View,
    Add,
    Multiply,
    Scale(f32),
    Concat,
}

impl Op {
    pub fn is_norm(&self) -> bool {
        matches!(self, Op::BatchNorm { .. } | Op::LayerNorm { .. })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Dropout {
    pub p: f32,
    /// Of the layer. It keys the random numbers.
    pub path: String,
}

impl Graph {
    pub fn input(&self) -> Shape {
        self.nodes[0].shape
    }

    pub fn trainable_in(&self, nodes: Range<usize>) -> usize {
        let parameters = self.nodes[nodes].iter().flat_map(|node| &self.parameters[node.parameters.clone()]);
        parameters.filter(|parameter| parameter.trainable).map(Parameter::elements).sum()
    }

    pub fn trainable(&self) -> usize {
        self.trainable_in(0..self.nodes.len())
    }

    /// Of the forward pass on one sample. As in PyTorch's counter, only products count, and a multiply-add is two.
    pub fn flops_in(&self, nodes: Range<usize>) -> u64 {
        let flops = |node: &Node| {
            let depth = match &node.op {
                Op::Dense => self.nodes[node.inputs[0]].shape.channels(),
                Op::Conv(conv) => conv.depth(),
                Op::Attend(attention, _) => 2 * attention.tokens,
                _ => 0,
            };
            (2 * depth as u64).saturating_mul(node.shape.elements() as u64)
        };
        self.nodes[nodes].iter().map(flops).fold(0, u64::saturating_add)
    }

    pub fn flops(&self) -> u64 {
        self.flops_in(0..self.nodes.len())
    }

    /// Whether some batch-norm has nothing to average over but the batch.
    pub fn normalizes_single_values(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::BatchNorm { .. }) && node.shape.positions() == 1)
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Graph {}

impl Hash for Graph {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}
