//! The built-in layers, with all their arguments evaluated.

use super::Shape;

/// A built-in layer. Pairs are `[vertical, horizontal]`. `Conv1d` runs along the tokens, which count as one row of
/// pixels. In `Reshape`, an axis of 0 takes what the others leave.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::enum_variant_names, reason = "layer-norm is called that")]
pub enum Layer {
    Dense { out: usize, bias: bool, init: Option<Init> },
    Conv(Conv),
    Conv1d(Conv),
    ConvTranspose { conv: Conv, output_pad: [usize; 2] },
    Embedding { dim: usize, init: Option<Init>, vocabulary: Option<usize> },
    Recurrent { cell: RnnCell, dim: usize, bidirectional: bool },

    Attention { heads: usize, causal: bool, dropout: f64 },
    Patches { size: usize, dim: usize },
    ClassToken,
    Position,
    Sinusoids,
    FirstToken,
    LastToken,
    MeanTokens,

    BatchNorm { eps: f64, momentum: f64 },
    LayerNorm { eps: f64 },
    RmsNorm { eps: f64 },
    GroupNorm { groups: usize, eps: f64 },
    Lrn { size: usize, alpha: f64, beta: f64, k: f64 },

    Pool { kind: PoolKind, kernel: [usize; 2], stride: [usize; 2], pad: [usize; 2], ceil: bool },
    GlobalPool(PoolKind),
    Upsample([usize; 2]),
    Flatten,
    Reshape(Shape),
    Identity,

    Activation(Activation),
    Softmax,
    Dropout(f64),
    DropPath(f64),
}

/// How the outputs of parallel branches are combined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Join {
    Add,
    Multiply,
    Concat,
}

/// The arguments of a convolution layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conv {
    pub out: usize,
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub pad: Padding,
    pub dilation: [usize; 2],
    pub groups: usize,
    pub bias: bool,
    pub init: Option<Init>,
}

/// The padding of a convolution: a fixed amount, or as much as keeps the size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Padding {
    Fixed([usize; 2]),
    Same,
}

/// How a pooling layer reduces its window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolKind {
    Max,
    Average,
}

/// The cell of a recurrent layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RnnCell {
    Lstm,
    Gru,
}

/// An elementwise activation function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Relu,
    LeakyRelu(f32),
    Gelu,
    Silu,
    Tanh,
    Sigmoid,
}

impl Activation {
    /// Whether the gradient is computed from the output, which the next layer keeps anyway, and not from the input.
    pub fn gradient_reads_output(self) -> bool {
        matches!(self, Activation::Relu | Activation::Tanh | Activation::Sigmoid)
    }
}

/// A weight initializer, as in `torch.nn.init`.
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
