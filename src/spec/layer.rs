//! Layers with all their arguments known, and the trait through which the language applies them.

use serde::Serialize;

use super::Shape;
use crate::diagnostic::{Result, Span};

/// Pairs are `[vertical, horizontal]`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::enum_variant_names, reason = "layer-norm is called that")]
pub enum Layer {
    Dense {
        out: usize,
        bias: bool,
        init: Option<Init>,
    },
    Conv {
        out: usize,
        kernel: [usize; 2],
        stride: [usize; 2],
        pad: Padding,
        dilation: [usize; 2],
        groups: usize,
        bias: bool,
        init: Option<Init>,
    },
    Pool {
        kind: PoolKind,
        kernel: [usize; 2],
        stride: [usize; 2],
        pad: [usize; 2],
        ceil: bool,
    },
    GlobalAvgPool,
    MeanTokens,
    BatchNorm {
        eps: f64,
        momentum: f64,
    },
    LayerNorm {
        eps: f64,
    },
    Attention {
        heads: usize,
        causal: bool,
        dropout: f64,
    },
    Patches {
        size: usize,
        dim: usize,
    },
    Position,
    Dropout(f64),
    Activation(Activation),
    Softmax,
    Flatten,
    Identity,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Padding {
    Fixed([usize; 2]),
    Same,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum PoolKind {
    Max,
    Average,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Activation {
    Relu,
    LeakyRelu(f32),
    Gelu,
    Silu,
    Tanh,
    Sigmoid,
}

impl Activation {
    /// Whether the gradient is worked out from the output, which the next layer keeps anyway, or from the input.
    pub fn gradient_reads_output(self) -> bool {
        matches!(self, Activation::Relu | Activation::Tanh | Activation::Sigmoid)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Init {
    KaimingNormal,
    KaimingUniform,
    XavierNormal,
    XavierUniform,
    Normal(f64),
    Uniform(f64, f64),
    Zeros,
}

/// How a kernel slides over an image of a known size. Pairs are `[vertical, horizontal]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Window {
    pub input: [usize; 2],
    pub output: [usize; 2],
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// Above and to the left. What is needed on the other sides follows from `output`.
    pub pad: [usize; 2],
}

impl Window {
    pub fn input_pixels(&self) -> usize {
        self.input[0] * self.input[1]
    }

    pub fn output_pixels(&self) -> usize {
        self.output[0] * self.output[1]
    }

    pub fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Convolution {
    pub window: Window,
    pub channels: usize,
    pub filters: usize,
    pub groups: usize,
}

impl Convolution {
    /// The inputs that one output element sums over.
    pub fn depth(&self) -> usize {
        self.window.taps() * (self.channels / self.groups)
    }
}

/// Attention between the tokens of a sequence, after the projection to queries, keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Attention {
    pub tokens: usize,
    pub width: usize,
    pub heads: usize,
    pub causal: bool,
}

impl Attention {
    pub fn head_width(&self) -> usize {
        self.width / self.heads
    }

    /// What a score is multiplied by before the softmax.
    pub fn scale(&self) -> f32 {
        1.0 / (self.head_width() as f32).sqrt()
    }

    /// Scores for one sample.
    pub fn scores(&self) -> usize {
        self.heads.saturating_mul(self.tokens).saturating_mul(self.tokens)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Join {
    Add,
    Multiply,
    Concat,
}

/// The output of something that an [`Assembler`] has applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wire(pub usize);

/// Receives a model layer by layer.
///
/// A line of a model may depend on the shape that comes into it, so evaluation and shape inference take turns. This
/// trait lets them do so without knowing of each other.
pub trait Assembler {
    type Network;

    /// A model with no layers yet, and the wire that carries its input.
    fn start(input: Shape) -> (Self, Wire)
    where
        Self: Sized;

    fn shape(&self, wire: Wire) -> Shape;

    /// `name` is the built-in that made the layer, and `path` the prefix of its weights' names.
    fn apply(&mut self, layer: &Layer, name: &'static str, path: String, input: Wire, span: &Span) -> Result<Wire>;

    fn join(&mut self, join: Join, branches: &[(Wire, Span)]) -> Result<Wire>;

    fn scale(&mut self, factor: f64, input: Wire) -> Wire;

    fn finish(self, output: Wire) -> Self::Network;
}
