//! How all convolution algorithms size and address their operands.

use crate::backend::cpu::kernels::{LINE, Matrix};
use crate::spec::Convolution;

/// Returns the size of the batch, and asserts that the lengths of the three tensors fit the convolution.
pub fn samples(conv: &Convolution, [x, weight, y]: [usize; 3]) -> usize {
    let samples = x / (conv.window.input_pixels() * conv.channels);
    assert_eq!(x, samples * conv.window.input_pixels() * conv.channels);
    assert_eq!(y, samples * conv.window.output_pixels() * conv.filters);
    assert_eq!(weight, conv.depth() * conv.filters);
    samples
}

/// Views one group's weights at one tap as a matrix of channels by filters.
pub fn tap_weights<'a>(conv: &Convolution, weight: &'a [f32], group: usize, tap: usize) -> Matrix<'a> {
    let (channels, filters) = (conv.channels / conv.groups, conv.filters / conv.groups);
    Matrix::new(weight, conv.filters)
        .block(tap * channels..(tap + 1) * channels, group * filters..(group + 1) * filters)
}

/// The floats between staged pixels. At a large power of two apart, they would all fall into the same few cache sets.
pub fn pixel_pitch(channels: usize) -> usize {
    if channels.is_multiple_of(64) { channels + LINE } else { channels }
}
