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

    /// Whether there is one window, which has each pixel of the input and nothing else.
    pub fn covers_input(&self) -> bool {
        self.output == [1; 2] && self.kernel == self.input && self.pad == [0; 2] && self.dilation == [1; 2]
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
    /// Returns the number of inputs that one output element sums over.
    pub fn depth(&self) -> usize {
        self.window.taps() * (self.channels / self.groups)
    }

    /// The number of phases of its stride, each of which is the pixels at one offset from the stride's multiples.
    pub fn phases(&self) -> usize {
        self.window.stride[0] * self.window.stride[1]
    }

    /// The convolution at stride 1 that gives the same output, from a padded input that has its phases as channels.
    pub fn unstrided(&self) -> Self {
        let Window { output, kernel, stride, .. } = self.window;
        let kernel = [0, 1].map(|axis| kernel[axis].div_ceil(stride[axis]));
        let input = [0, 1].map(|axis| output[axis] + kernel[axis] - 1);
        let window = Window { input, kernel, stride: [1; 2], pad: [0; 2], ..self.window };
        Self { window, channels: self.channels * self.phases(), ..*self }
    }

    /// Whether each output pixel comes from the input pixel at its place alone.
    pub fn is_pointwise(&self) -> bool {
        let Window { stride, input, output, .. } = self.window;
        self.groups == 1 && self.window.taps() == 1 && stride == [1; 2] && input == output
    }

    /// The convolution whose windows have all the input under those of a `pool` after this one, if the kernels can take that.
    pub fn merged_with(&self, pool: &Window) -> Option<Self> {
        let Window { kernel, stride, pad, dilation, .. } = self.window;
        let window = Window {
            output: pool.output,
            kernel: [0, 1].map(|axis| kernel[axis] + (pool.kernel[axis] - 1) * stride[axis]),
            stride: [0, 1].map(|axis| stride[axis] * pool.stride[axis]),
            pad: [0, 1].map(|axis| pad[axis] + pool.pad[axis] * stride[axis]),
            ..self.window
        };
        (self.groups == 1 && dilation == [1; 2] && pool.kernel[1] <= pool.input[1]).then_some(Self { window, ..*self })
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

    /// Whether a CPU with tiles of bf16 uses them. A small head would leave most of each tile empty.
    pub fn pays_for_tiles(&self) -> bool {
        self.tokens.saturating_mul(self.head_width()) >= 512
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
