//! Convolutions: as matrix products whose operands are read in place, or directly where each filter reads one channel.

use super::ops::{Recorder, axes};
use crate::cuda::Arg::{self, In, Out};
use crate::cuda::{File, Product, Span};
use crate::spec::Convolution;

fn is_depthwise(conv: &Convolution) -> bool {
    conv.groups > 1 && conv.groups == conv.channels && conv.window.kernel[1] <= 32
}

fn template(conv: &Convolution) -> String {
    format!("{}, {}, {}", axes(&conv.window), conv.channels, conv.filters)
}

/// `pass` is a problem of `Convolution` in `product.cu`.
fn product(
    conv: &Convolution,
    pass: &str,
    along_k: [bool; 2],
    operands: [(Span, usize); 3],
    size: [usize; 3],
) -> Product {
    let (problem, [m, n, k]) = (format!("Convolution<{}, {}>::{pass}", template(conv), conv.groups), size);
    Product {
        problem: (problem, Vec::new()),
        along_k,
        operands,
        bias: None,
        relu: false,
        tail: Arg::no_tail(),
        batches: conv.groups,
        m,
        n,
        k,
    }
}

/// Of one group.
fn channels_and_filters(conv: &Convolution) -> [usize; 2] {
    [conv.channels / conv.groups, conv.filters / conv.groups]
}

impl Recorder {
    pub(super) fn conv(
        &mut self,
        conv: &Convolution,
        [x, weight, y]: [Span; 3],
        bias: Option<Span>,
        relu: bool,
        tail: Arg,
    ) {
        if is_depthwise(conv) {
            let args = vec![In(x), In(weight), Arg::optional(bias.as_ref()), Out(y), tail];
            return self.queue.each(File::Images, &format!("depthwise<{}, {relu}>", template(conv)), args, y.len);
        }
        let [channels, filters] = channels_and_filters(conv);
        let (operands, size) =
            ([(x, channels), (weight, filters), (y, filters)], [y.len / conv.filters, filters, conv.depth()]);
        self.queue.product(Product { bias, relu, tail, ..product(conv, "Forward", [true, false], operands, size) });
    }

    /// With a stride, the input's pixels fall into phases that are each read by only some of the taps.
    pub(super) fn conv_input_gradient(&mut self, conv: &Convolution, [dy, weight, dx]: [Span; 3], tail: Arg) {
        if is_depthwise(conv) {
            let function = format!("depthwise_input_gradient<{}>", template(conv));
            return self.queue.each(File::Images, &function, vec![In(dy), In(weight), Out(dx), tail], dx.len);
        }
        let (window, [channels, filters]) = (conv.window, channels_and_filters(conv));
        let phases = [0, 1].map(|axis| if window.dilation[axis] == 1 { window.stride[axis] } else { 1 });
        let of_a_phase = |all: [usize; 2]| all[0].div_ceil(phases[0]) * all[1].div_ceil(phases[1]);
        let size = [self.samples * of_a_phase(window.input), channels, of_a_phase(window.kernel) * filters];
        let product =
            product(conv, "InputGradient", [true, true], [(dy, filters), (weight, filters), (dx, channels)], size);
        self.queue.product(Product { batches: conv.groups * phases[0] * phases[1], tail, ..product });
    }

    pub(super) fn conv_weight_gradient(&mut self, conv: &Convolution, [x, dy, dw]: [Span; 3]) {
        let (pixels, [down, across]) = (dy.len / conv.filters, conv.window.kernel);
        if is_depthwise(conv) {
            let (args, shape) = (vec![In(x), In(dy), Out(dw)], [down, pixels, conv.filters]);
            return self.queue.columns(File::Images, "depthwise_weight_gradient", &template(conv), args, shape, across);
        }
        let [channels, filters] = channels_and_filters(conv);
        let operands = [(x, channels), (dy, filters), (dw, filters)];
        self.queue.product(product(conv, "WeightGradient", [false, false], operands, [conv.depth(), filters, pixels]));
    }
}
