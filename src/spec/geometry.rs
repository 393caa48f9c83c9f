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

    /// Returns the outputs of a tile, down and across. A kernel of one row has tiles of one row.
    pub fn winograd_tile(&self) -> [usize; 2] {
        let Window { kernel, output, .. } = self.unstrided().window;
        let points = |step: usize| output.map(|len| (len.div_ceil(step) * (step + 2)) as f64).iter().product::<f64>();
        match kernel {
            [1, _] => [1, 4],
            // Larger tiles round more and have more weights, so they must overhang the image much less, as at 13 or 14 pixels.
            [3, 3] if points(5) < 0.8 * points(4) => [5, 5],
            _ => [4, 4],
        }
    }

    /// Returns the number of points in an input tile of all phases, if the CPU's Winograd kernels can take this convolution.
    pub fn winograd_points(&self) -> Option<usize> {
        let (kernel, tile) = (self.unstrided().window.kernel, self.winograd_tile());
        let is_plain = self.window.dilation == [1; 2] && self.groups == 1;
        let has_transforms = matches!(kernel, [2, 2] | [3, 3] | [5, 5] | [1, 2 | 3 | 5]);
        (is_plain && has_transforms).then(|| (tile[0] + kernel[0] - 1) * (tile[1] + kernel[1] - 1) * self.phases())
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

    /// The vectors of 8 floats that the rows of a patch take.
    fn patch_vectors(&self) -> usize {
        self.window.kernel[0].saturating_mul((self.window.kernel[1] * self.channels).div_ceil(8))
    }

    /// The cycles for one sample of a gradient from all pixels, if Winograd's method has this `gain` and a `pool` follows.
    fn dense_gradient_cycles(&self, gain: f64, pool: &Window) -> f64 {
        /// The cycles for a multiply-add, and for putting a winner's gradient among zeros.
        const CYCLES: [f64; 2] = [0.085, 5.0];
        let terms = self.filters.next_multiple_of(8) as f64 * self.window.output_pixels() as f64 * self.depth() as f64;
        CYCLES[0] * terms / gain.max(1.0) + CYCLES[1] * pool.output_pixels() as f64 * self.filters as f64
    }

    /// Whether a CPU gets the weight's gradient sooner from the winners of a max pooling after it, than from all pixels.
    pub fn pays_to_follow_winners(&self, pool: &Window, samples: usize) -> bool {
        /// The cycles for adding a vector of a patch to a filter's sums, and for copying it.
        const CYCLES: [f64; 2] = [1.1, 1.7];
        /// A gradient of fewer cycles than this is not worth laying out.
        const LEAST_CYCLES: f64 = 1e5;
        let (pixels, winners) = (self.window.output_pixels() as f64, pool.output_pixels() as f64 * self.filters as f64);
        let sparse = self.patch_vectors().max(5) as f64 * (CYCLES[0] * winners + CYCLES[1] * pixels) + winners;
        let dense = self.dense_gradient_cycles(self.winograd_gain(samples), pool);
        self.groups == 1 && self.window.dilation[1] == 1 && sparse < dense && dense * samples as f64 >= LEAST_CYCLES
    }

    /// The same for the input's gradient, which gives each thread whole samples.
    pub fn pays_to_follow_winners_to_input(&self, pool: &Window, samples: usize) -> bool {
        /// The cycles for adding a vector of a filter to a window's sums, for adding those to the gradient, and for laying it out.
        const CYCLES: [f64; 3] = [0.9, 3.0, 16.0];
        /// The moved filters must stay in the second-level cache.
        const MOST_VECTORS: f64 = 8192.0;
        let Some(merged) = self.merged_with(pool) else { return false };
        let (vectors, filters) = (merged.patch_vectors().next_multiple_of(10) as f64, self.filters as f64);
        let moved = vectors * filters * pool.taps() as f64;
        let of_a_window = vectors * (CYCLES[0] * filters + CYCLES[1]) + 3.0 * filters;
        let sparse = pool.output_pixels() as f64 * of_a_window + CYCLES[2] * moved / samples as f64;
        let dense = self.dense_gradient_cycles(self.winograd_gain_of_input_gradient(samples), pool);
        samples >= 8 && moved <= MOST_VECTORS && sparse < dense
    }

    /// Whether Winograd's method is faster for a batch of `samples`. If it is, it is for any larger batch too.
    pub fn pays_for_winograd(&self, samples: usize) -> bool {
        self.winograd_gain(samples) > 1.0
    }

    /// How many times less arithmetic Winograd's method takes than the direct one, or zero if it does not apply.
    pub fn winograd_gain(&self, samples: usize) -> f64 {
        self.winograd_gain_with(self.channels * self.phases(), samples)
    }

    /// The same for the input's gradient, which takes one phase at a time.
    pub fn winograd_gain_of_input_gradient(&self, samples: usize) -> f64 {
        self.winograd_gain_with(self.channels, samples)
    }

    fn winograd_gain_with(&self, channels: usize, samples: usize) -> f64 {
        /// The cost of transforming, at each point: a weight, counted in tiles, and a tile's channel, in multiplies.
        const TRANSFORMS: [f64; 2] = [48.0, 12.0];
        /// A tile's channels are transformed this many at a time.
        const LANES: usize = 16;
        /// Sorting the pixels by their phases leaves this share of the gain.
        const STRIDED_YIELD: f64 = 0.75;
        let Some(points) = self.winograd_points() else { return 0.0 };
        let tiles = [0, 1].map(|axis| self.window.output[axis].div_ceil(self.winograd_tile()[axis]) as f64);
        let transformed = (channels.next_multiple_of(LANES) + self.filters.next_multiple_of(LANES)) as f64;
        let per_tile = 1.0 + TRANSFORMS[1] * transformed / (channels as f64 * self.filters as f64);
        let per_point = tiles[0] * tiles[1] * per_tile + TRANSFORMS[0] / samples as f64;
        let direct = self.window.output_pixels() as f64 * self.window.taps() as f64;
        direct / (points as f64 * per_point) * if self.phases() > 1 { STRIDED_YIELD } else { 1.0 }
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
