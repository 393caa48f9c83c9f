//! Layers with all their arguments known.

use serde::Serialize;

use super::Shape;

/// Pairs are `[vertical, horizontal]`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::enum_variant_names, reason = "layer-norm is called that")]
pub enum Layer {
    Dense {
        out: usize,
        bias: bool,
        init: Option<Init>,
    },
    Conv(Conv),
    /// Along the tokens, which count as one row of pixels.
    Conv1d(Conv),
    ConvTranspose {
        conv: Conv,
        output_pad: [usize; 2],
    },
    Embedding {
        dim: usize,
        init: Option<Init>,
    },
    Recurrent {
        cell: Cell,
        dim: usize,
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
    ClassToken,
    Position,
    Sinusoids,
    FirstToken,
    MeanTokens,

    BatchNorm {
        eps: f64,
        momentum: f64,
    },
    LayerNorm {
        eps: f64,
    },
    RmsNorm {
        eps: f64,
    },
    GroupNorm {
        groups: usize,
        eps: f64,
    },
    Lrn {
        size: usize,
        alpha: f64,
        beta: f64,
        k: f64,
    },

    Pool {
        kind: PoolKind,
        kernel: [usize; 2],
        stride: [usize; 2],
        pad: [usize; 2],
        ceil: bool,
    },
    GlobalPool(PoolKind),
    Upsample([usize; 2]),
    Flatten,
    /// An axis of 0 takes what the others leave.
    Reshape(Shape),
    Identity,

    Activation(Activation),
    Softmax,
    Dropout(f64),
    DropPath(f64),
}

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
pub enum Cell {
    Lstm,
    Gru,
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
