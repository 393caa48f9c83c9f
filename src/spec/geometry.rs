//! Operations with the sizes of their inputs filled in, as the graph, the program and the kernels all see them.

use super::RnnCell;

/// How a kernel slides over an image of a known size. Pairs are `[vertical, horizontal]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub input: [usize; 2],
    pub output: [usize; 2],
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// The padding above and to the left. What is needed on the other sides follows from `output`.
    pub pad: [usize; 2],
}

impl Window {
    /// Returns how far the last window reaches beyond the input, which is negative if it ends within it.
    pub fn overhang(&self, axis: usize) -> isize {
        let end = (self.output[axis] - 1) * self.stride[axis] + (self.kernel[axis] - 1) * self.dilation[axis] + 1;
        end as isize - (self.pad[axis] + self.input[axis]) as isize
    }

    pub fn padding_after(&self, axis: usize) -> usize {
        self.overhang(axis).max(self.pad[axis] as isize) as usize
    }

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

/// The sizes of a 2-D convolution, from `channels` inputs to `filters` outputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Convolution {
    pub window: Window,
    pub channels: usize,
    pub filters: usize,
    pub groups: usize,
}

impl Convolution {
    /// The side of a tile of outputs in Winograd's method.
    pub const WINOGRAD_STEP: usize = 4;

    /// Returns the number of inputs that one output element sums over.
    pub fn depth(&self) -> usize {
        self.window.taps() * (self.channels / self.groups)
    }

    /// Returns the number of points in an input tile, if the CPU's Winograd kernels can take this convolution.
    pub fn winograd_points(&self) -> Option<usize> {
        let Window { kernel, stride, dilation, .. } = self.window;
        let is_plain =
            [stride, dilation] == [[1; 2]; 2] && self.groups == 1 && (self.channels | self.filters).is_multiple_of(16);
        (is_plain && matches!(kernel, [3, 3] | [5, 5])).then(|| (Self::WINOGRAD_STEP + kernel[0] - 1).pow(2))
    }

    /// Whether Winograd's method is faster for a batch of `samples`. If it is, it is for any larger batch too.
    pub fn pays_for_winograd(&self, samples: usize) -> bool {
        self.winograd_gain(samples) > 1.0
    }

    /// How many times less arithmetic Winograd's method takes than the direct one, or zero if it does not apply.
    pub fn winograd_gain(&self, samples: usize) -> f64 {
        /// The cost of transforming, at each point: a weight, counted in tiles, and a tile's channel, in multiplies.
        const TRANSFORMS: [f64; 2] = [48.0, 12.0];
        let tiles = self.window.output.map(|len| len.div_ceil(Self::WINOGRAD_STEP) as f64);
        let per_tile = 1.0 + TRANSFORMS[1] / self.channels as f64 + TRANSFORMS[1] / self.filters as f64;
        let per_point = tiles[0] * tiles[1] * per_tile + TRANSFORMS[0] / samples as f64;
        let direct = self.window.output_pixels() as f64 * self.window.taps() as f64;
        self.winograd_points().map_or(0.0, |points| direct / (points as f64 * per_point))
    }
}

/// Attention between the tokens of a sequence, after the projection to queries, keys and values.
#[derive(Clone, Copy, Debug, PartialEq)]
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

    /// Whether the heads are narrow enough for CUDA's flash attention, which keeps one in registers.
    pub fn suits_flash(&self) -> bool {
        self.head_width() <= 128
    }

    /// Returns the number of attention scores for one sample.
    pub fn scores(&self) -> usize {
        self.heads.saturating_mul(self.tokens).saturating_mul(self.tokens)
    }
}

/// The part of an LSTM or a GRU that goes from token to token, after the projection of the input to the gates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recurrence {
    pub cell: RnnCell,
    pub tokens: usize,
    pub width: usize,
}

impl Recurrence {
    /// Returns the width of all gates together, which lie in PyTorch's order.
    pub fn gate_width(&self) -> usize {
        self.width * if self.cell == RnnCell::Lstm { 4 } else { 3 }
    }

    /// The values per token that backward needs: the gates, then an LSTM's cell or a GRU candidate's hidden part.
    pub fn kept_width(&self) -> usize {
        self.gate_width() + self.width
    }
}

/// The function `factor · (offset + scale · x) ^ exponent`, whose base must be positive.
#[derive(Clone, Copy, Debug, PartialEq)]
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
