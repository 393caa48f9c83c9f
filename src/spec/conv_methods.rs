//! The rules by which a CPU chooses how to compute a convolution. The kernels, the shortcuts and the memory estimate share them.

use super::{Convolution, Isa, Window};

impl Convolution {
    /// Whether the weight's gradient is a dense matmul for each tap. The implicit GEMM stages all channels again for each block
    /// of the gradient, which only a small weight can afford.
    pub fn goes_tap_by_tap(&self) -> bool {
        const LEAST_WEIGHTS: usize = 16 * 1024;
        self.groups == 1 && self.channels.saturating_mul(self.filters) >= LEAST_WEIGHTS
    }

    /// The taps that one of those matmuls takes. Narrow ones go by rows, because each matmul packs the output's gradient again.
    pub fn joined_taps(&self) -> usize {
        const MOST_CHANNELS: usize = 768;
        if self.window.kernel[1].saturating_mul(self.channels) <= MOST_CHANNELS { self.window.kernel[1] } else { 1 }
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

    /// Whether the tiles of bf16 of this `isa` are faster than vectors of f32, for the forward pass and for the weight's gradient.
    pub fn pays_for_tiles(&self, isa: Isa, samples: usize) -> bool {
        let joined = if self.groups == 1 && self.window.dilation[1] == 1 { self.window.kernel[1] } else { 1 };
        let run_len = joined.saturating_mul(self.channels) / self.groups;
        tiles_are_faster(isa, self.winograd_gain(samples), run_len, self.filters / self.groups)
    }

    /// The same for the input's gradient.
    pub fn pays_for_tiles_to_input(&self, isa: Isa, samples: usize) -> bool {
        let gain = self.winograd_gain_of_input_gradient(samples);
        tiles_are_faster(isa, gain, self.filters / self.groups, self.channels / self.groups)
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

/// Compares the costs of one element of a patch, in multiply-adds of f32. Tiles multiply faster, but they pack each
/// element first, and fill each run of `run_len` up with zeros. That does not pay for a result of few `columns`.
fn tiles_are_faster(isa: Isa, winograd_gain: f64, run_len: usize, columns: usize) -> bool {
    const PACKING: f64 = 9.0;
    /// Winograd's method waits for memory, and so gains only this share of what it saves in arithmetic.
    const WINOGRAD_YIELD: f64 = 0.8;
    let in_vectors = |len: usize| 16.0 * len.div_ceil(16) as f64;
    let (columns, speed) = (in_vectors(columns), if isa == Isa::Amx { 8.0 } else { 2.0 });
    let on_tiles = (columns / speed + PACKING) * in_vectors(run_len) / run_len as f64;
    on_tiles < columns / (WINOGRAD_YIELD * winograd_gain).max(1.0)
}
