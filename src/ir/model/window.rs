//! The output size of a convolution or a pooling, by PyTorch's formulas.

use crate::spec::{Conv, Padding, Window};

/// A sliding window as a layer describes it, before the input's size is known.
pub struct WindowSpec {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub pad: Padding,
    /// Whether a last window may hang over the edge.
    pub ceil: bool,
}

impl WindowSpec {
    pub fn of_conv(conv: &Conv) -> Self {
        Self { kernel: conv.kernel, stride: conv.stride, dilation: conv.dilation, pad: conv.pad, ceil: false }
    }

    pub fn pooling(kernel: [usize; 2], stride: [usize; 2], pad: [usize; 2], ceil: bool) -> Self {
        Self { kernel, stride, dilation: [1, 1], pad: Padding::Fixed(pad), ceil }
    }

    /// The pixels from a window's first tap to its last.
    pub fn reach(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.dilation[axis] * (self.kernel[axis] - 1) + 1)
    }

    pub fn padded(&self, input: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| match self.pad {
            Padding::Fixed(pad) => input[axis] + 2 * pad[axis],
            Padding::Same => input[axis] + self.reach()[axis] - 1,
        })
    }

    /// Places the window on an input of this size. Returns `None` if not even one window fits.
    pub fn over(&self, input: [usize; 2]) -> Option<Window> {
        let padded = self.padded(input);
        // An odd amount of `same` padding has its extra pixel below and to the right.
        let pad = [0, 1].map(|axis| (padded[axis] - input[axis]) / 2);
        let output = |axis: usize| {
            let stride = self.stride[axis];
            let overhang = if self.ceil { stride - 1 } else { 0 };
            let windows = (padded[axis] + overhang).checked_sub(self.reach()[axis])? / stride + 1;
            let starts_in_the_padding = self.ceil && (windows - 1) * stride >= input[axis] + pad[axis];
            Some(windows - usize::from(starts_in_the_padding))
        };
        let Self { kernel, stride, dilation, .. } = *self;
        Some(Window { input, output: [output(0)?, output(1)?], kernel, stride, dilation, pad })
    }
}
