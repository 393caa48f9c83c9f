//! One sample of a convolution's input with its padding, in which each row of a patch is one run of floats.

use crate::spec::{Convolution, Window};

/// The layout of such a sample. The kernel must not be dilated along its rows.
pub struct PaddedSample {
    window: Window,
    channels: usize,
    /// The floats in a row of a patch, filled up to whole vectors.
    pub run: usize,
    /// The floats from one row of the sample to the next, and the number of rows.
    line: usize,
    height: usize,
    /// For each output pixel, where its patch starts.
    pub corners: Vec<usize>,
}

impl PaddedSample {
    /// Each row of a patch is filled up to a `multiple`.
    pub fn new(&Convolution { window, channels, .. }: &Convolution, multiple: usize) -> Self {
        let Window { input, output, kernel, stride, dilation, pad } = window;
        assert_eq!(dilation[1], 1);
        let run = (kernel[1] * channels).next_multiple_of(multiple);
        let height = ((output[0] - 1) * stride[0] + (kernel[0] - 1) * dilation[0] + 1).max(pad[0] + input[0]);
        let line = ((output[1] - 1) * stride[1] * channels + run).max((pad[1] + input[1]) * channels);
        let mut corners = Vec::with_capacity(window.output_pixels());
        for row in 0..output[0] {
            corners.extend((0..output[1]).map(|column| row * stride[0] * line + column * stride[1] * channels));
        }
        Self { window, channels, run, line, height, corners }
    }

    pub fn len(&self) -> usize {
        self.height * self.line
    }

    pub fn unpadded_len(&self) -> usize {
        self.window.input_pixels() * self.channels
    }

    /// The floats of a patch whose filled-up rows follow each other.
    pub fn patch_len(&self) -> usize {
        self.window.kernel[0] * self.run
    }

    /// Where a `row` of a patch starts, from its corner on.
    #[inline(always)]
    pub fn row_of_patch(&self, row: usize) -> usize {
        row * self.window.dilation[0] * self.line
    }

    /// For each vector of so many `lanes` that a patch needs: where it lies in the sample, and where in a copy of the patch.
    pub fn places_in_patch(&self, lanes: usize) -> impl Iterator<Item = (usize, usize)> {
        let along = move || (0..self.window.kernel[1] * self.channels).step_by(lanes);
        (0..self.window.kernel[0])
            .flat_map(move |row| along().map(move |at| (self.row_of_patch(row) + at, row * self.run + at)))
    }

    /// Copies a `sample` in, and leaves the padding as it is.
    #[inline(always)]
    pub fn pad(&self, sample: &[f32], padded: &mut [f32]) {
        let (Window { input, pad, .. }, channels) = (self.window, self.channels);
        let rows = sample.chunks_exact(input[1] * channels).take(input[0]);
        for (row, to) in rows.zip(padded.chunks_exact_mut(self.line).skip(pad[0])) {
            to[pad[1] * channels..][..row.len()].copy_from_slice(row);
        }
    }

    /// Copies a `sample` out.
    #[inline(always)]
    pub fn crop(&self, padded: &[f32], sample: &mut [f32]) {
        let (Window { input, pad, .. }, channels) = (self.window, self.channels);
        let rows = padded.chunks_exact(self.line).skip(pad[0]);
        for (to, row) in sample.chunks_exact_mut(input[1] * channels).zip(rows) {
            to.copy_from_slice(&row[pad[1] * channels..][..to.len()]);
        }
    }
}
