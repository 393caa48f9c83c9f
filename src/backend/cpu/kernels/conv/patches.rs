//! A convolution's input as the matrix of im2col, of which only the parts that are asked for are ever written out.

use std::ops::Range;

use crate::spec::{Convolution, Window};

/// It has a row for each window of each sample, and a column for each channel of each tap.
#[derive(Clone, Copy)]
pub struct Patches<'a> {
    pub conv: &'a Convolution,
    pub x: &'a [f32],
}

impl<'a> Patches<'a> {
    /// Calls `visit` for each tap's part of these `columns` of a `row`. It gets the part's place among those columns, and its
    /// values unless it is padding.
    #[inline(always)]
    pub fn for_each_tap(
        self,
        row: usize,
        columns: Range<usize>,
        mut visit: impl FnMut(Range<usize>, Option<&'a [f32]>),
    ) {
        let Convolution { window: Window { input, output, kernel, stride, dilation, pad }, channels, .. } = *self.conv;
        let under = |axis: usize, window: usize, tap: usize| {
            (window * stride[axis] + tap * dilation[axis]).checked_sub(pad[axis]).filter(|&at| at < input[axis])
        };
        let (line, across) = (row / output[1], row % output[1]);
        let (sample, down) = (line / output[0], line % output[0]);
        for tap in columns.start / channels..columns.end.div_ceil(channels) {
            let own = columns.start.max(tap * channels)..columns.end.min((tap + 1) * channels);
            let pixel = under(0, down, tap / kernel[1]).zip(under(1, across, tap % kernel[1]));
            let values = pixel.map(|(down, across)| {
                let first = ((sample * input[0] + down) * input[1] + across) * channels + own.start - tap * channels;
                &self.x[first..][..own.len()]
            });
            visit(own.start - columns.start..own.end - columns.start, values);
        }
    }

    /// Writes a block into rows that are `pitch` apart.
    #[inline(always)]
    pub fn copy(self, [rows, columns]: [Range<usize>; 2], to: &mut [f32], pitch: usize) {
        for (row, to) in rows.zip(to.chunks_mut(pitch)) {
            self.for_each_tap(row, columns.clone(), |place, values| match values {
                Some(values) => to[place].copy_from_slice(values),
                None => to[place].fill(0.0),
            });
        }
    }
}
