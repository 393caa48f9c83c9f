//! The primitives that all tensor code is made of. Each has one gradient rule, and every backend runs them all.

use std::sync::Arc;

use crate::ir::scalar::{Binary, Reduction, Unary};
use crate::random::Key;

/// What a node of tensor code computes. The node's type has the shape of the result.
#[derive(Clone, Debug)]
pub enum Primitive {
    Number(f64),
    Literal(Arc<[f32]>),
    Arange,
    Variable(StepVariable),
    /// The node's one parameter.
    Weight,
    Fed(Fed),
    /// Random numbers, which are keyed by the path.
    Draw(Draw, String),

    /// The inputs of these three are broadcast.
    Unary(Unary),
    Binary(Binary),
    Where,
    /// The reduced axes stay, with one entry.
    Reduce(Reduction, Vec<usize>),
    /// The `einsum` of two tensors. Each list has a label for each axis: of the first, the second and the result.
    Contract([Vec<usize>; 3]),

    Reshape,
    /// Axis `i` of the result is axis `order[i]` of the input.
    Permute(Vec<usize>),
    Slice(Slice),
    /// Repeats the axes that have one entry, and gives each sample a copy if the node varies by sample.
    Expand,
    Concat(usize),
    /// `table, ids`: takes entries along the table's first axis. All ids are in range.
    Gather,

    Detach,
    /// `a, b`: the first in training, and the second in evaluation. The other is not computed.
    IfTraining,
    WholeBatch,
    /// `x, is_bad`: gives `x`, and fails the trial with this message if any element of `is_bad` is true.
    Check(Arc<str>),
    /// Moves the node's one parameter towards its input by this share, as batch-norm does with its statistics.
    Track(f64),
}

/// Every `step`th entry of an axis, from `start` on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slice {
    pub axis: usize,
    pub start: usize,
    pub step: isize,
}

/// A distribution of random numbers: the uniform one from 0 to 1, or the standard normal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Draw {
    Uniform,
    Normal,
}

impl Draw {
    #[inline(always)]
    pub fn fill(self, key: Key, values: &mut [f32]) {
        match self {
            Draw::Uniform => (0..).zip(values).for_each(|(index, value)| *value = key.uniform(index)),
            Draw::Normal => (0..).zip(values).for_each(|(index, value)| *value = key.normal(index)),
        }
    }
}

/// A number that only a step knows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepVariable {
    /// Whether the step is one of training, or with `false` whether it is not.
    Training(bool),
    BatchSize,
    SampleIndex,
    LearningRate,
    Updates,
}

/// A tensor, other than the samples, that comes from outside the graph.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fed {
    /// A further draw of the augmentation. The graph's input is the first.
    View(usize),
    /// Something that the output with this index is compared with.
    Target(usize, TargetPart),
    /// The position of a sample that is one token of a text.
    Position,
    /// These three are what an optimizer's graph reads: a parameter, its gradient, and the state with this index.
    Parameter,
    Gradient,
    State(usize),
}

/// One of the things that a loss or a metric is told about a sample's target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetPart {
    /// The labels of one of the samples that this one is mixed from, and the share of that sample.
    Labels(usize),
    Share(usize),
    /// The numbers of a regression, as they are learned, or the sample that is to be reconstructed.
    Values,
    /// What takes a regression's numbers back to the data's units.
    Mean,
    Std,
    /// Whether each pixel or token lacks a label.
    Ignored,
    /// The factor on the gradient of a loss, for each prediction, each of its elements, or each of a sample's scores.
    Weights,
}
