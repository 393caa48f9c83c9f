//! Operations with the sizes of their inputs filled in, as the graph, the program and the kernels all see them.

use serde::Serialize;

use super::Cell;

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
    /// The side of a tile of outputs in Winograd's method.
    pub const WINOGRAD_STEP: usize = 4;

    /// The inputs that one output element sums over.
    pub fn depth(&self) -> usize {
        self.window.taps() * (self.channels / self.groups)
    }

    /// The places in a tile of the input, if the processor's Winograd kernels can take this convolution.
    pub fn winograd_points(&self) -> Option<usize> {
        let Window { kernel, stride, dilation, .. } = self.window;
        let is_plain =
            [stride, dilation] == [[1; 2]; 2] && self.groups == 1 && (self.channels | self.filters).is_multiple_of(16);
        (is_plain && matches!(kernel, [3, 3] | [5, 5])).then(|| (Self::WINOGRAD_STEP + kernel[0] - 1).pow(2))
    }

    /// Whether they are the quicker ones for a batch of `samples`. It is never false for more samples if true for fewer.
    pub fn pays_for_winograd(&self, samples: usize) -> bool {
        /// What transforming costs at each point: for a weight in tiles, and for a tile's channel in products.
        const TRANSFORMS: [f64; 2] = [48.0, 12.0];
        let tiles = self.window.output.map(|len| len.div_ceil(Self::WINOGRAD_STEP) as f64);
        let per_tile = 1.0 + TRANSFORMS[1] / self.channels as f64 + TRANSFORMS[1] / self.filters as f64;
        let per_point = tiles[0] * tiles[1] * per_tile + TRANSFORMS[0] / samples as f64;
        let direct = self.window.output_pixels() as f64 * self.window.taps() as f64;
        self.winograd_points().is_some_and(|points| points as f64 * per_point < direct)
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

/// The part of an LSTM or a GRU that goes from token to token, after the projection of the input to the gates.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Recurrence {
    pub cell: Cell,
    pub tokens: usize,
    pub width: usize,
}

impl Recurrence {
    /// Of all gates together, in PyTorch's order.
    pub fn gate_width(&self) -> usize {
        self.width * if self.cell == Cell::Lstm { 4 } else { 3 }
    }

    /// What the gradient needs of each token: the gates, then an LSTM's cell or the hidden part of a GRU's candidate.
    pub fn kept_width(&self) -> usize {
        self.gate_width() + self.width
    }
}

/// `factor · (offset + scale · x) ^ exponent`, of a base that is positive.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Power {
    pub factor: f32,
    pub offset: f32,
    pub scale: f32,
    pub exponent: f32,
}

impl Power {
    pub fn derivative(self) -> Self {
        Self { factor: self.factor * self.exponent * self.scale, exponent: self.exponent - 1.0, ..self }
    }
}
