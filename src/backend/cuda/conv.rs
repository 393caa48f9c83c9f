//! Convolutions: as matmuls whose operands are read in place, or directly where each filter reads one channel.

use super::driver::Arg::{self, In, Out};
use super::driver::KernelFile::Images;
use super::driver::{DeviceSlice, Gemm};
use super::recorder::{Recorder, axes};
use crate::spec::Convolution;

fn is_depthwise(conv: &Convolution) -> bool {
    conv.groups > 1 && conv.groups == conv.channels && conv.window.kernel[1] <= 32
}

fn template(conv: &Convolution) -> String {
    format!("{}, {}, {}", axes(&conv.window), conv.channels, conv.filters)
}

/// `pass` is a problem of `Convolution` in `gemm.cu`.
fn problem(conv: &Convolution, pass: &str) -> (String, Vec<Arg>) {
    (format!("Convolution<{}, {}>::{pass}", template(conv), conv.groups), Vec::new())
}

/// The numbers of channels and of filters in one group.
fn channels_and_filters(conv: &Convolution) -> [usize; 2] {
    [conv.channels / conv.groups, conv.filters / conv.groups]
}

impl Recorder {
    pub fn conv(
        &mut self,
        conv: &Convolution,
        [x, weight, y]: [DeviceSlice; 3],
        bias: Option<DeviceSlice>,
        relu: bool,
        epilogue: Arg,
    ) {
        if is_depthwise(conv) {
            let args = vec![In(x), In(weight), Arg::optional(bias.as_ref()), Out(y), epilogue];
            return self.queue.each(Images, &format!("depthwise<{}, {relu}>", template(conv)), args, y.len);
        }
        let [channels, filters] = channels_and_filters(conv);
        let operands = [(x, channels), (weight, filters), (y, filters)];
        let size = [y.len / conv.filters, filters, conv.depth()];
        let gemm = Gemm::new(problem(conv, "Forward"), [true, false], operands, conv.groups, size);
        self.queue.gemm(Gemm { bias, relu, epilogue, ..gemm });
    }

    /// With a stride, the input's pixels fall into phases that are each read by only some of the taps.
    pub fn conv_input_gradient(&mut self, conv: &Convolution, [dy, weight, dx]: [DeviceSlice; 3], epilogue: Arg) {
        if is_depthwise(conv) {
            let function = format!("depthwise_input_gradient<{}>", template(conv));
            return self.queue.each(Images, &function, vec![In(dy), In(weight), Out(dx), epilogue], dx.len);
        }
        let (window, [channels, filters]) = (conv.window, channels_and_filters(conv));
        let phases = [0, 1].map(|axis| if window.dilation[axis] == 1 { window.stride[axis] } else { 1 });
        let of_a_phase = |all: [usize; 2]| all[0].div_ceil(phases[0]) * all[1].div_ceil(phases[1]);
        let size = [self.sizes.own * of_a_phase(window.input), channels, of_a_phase(window.kernel) * filters];
        let operands = [(dy, filters), (weight, filters), (dx, channels)];
        let batches = conv.groups * phases[0] * phases[1];
        let gemm = Gemm::new(problem(conv, "InputGradient"), [true, true], operands, batches, size);
        self.queue.gemm(Gemm { epilogue, ..gemm });
    }

    pub fn conv_weight_gradient(&mut self, conv: &Convolution, [x, dy, dw]: [DeviceSlice; 3]) {
        let (pixels, [down, across]) = (dy.len / conv.filters, conv.window.kernel);
        if is_depthwise(conv) {
            let (args, shape) = (vec![In(x), In(dy), Out(dw)], [down, pixels, conv.filters]);
            return self.queue.columns(Images, "depthwise_weight_gradient", &template(conv), args, shape, across);
        }
        let [channels, filters] = channels_and_filters(conv);
        let operands = [(x, channels), (dy, filters), (dw, filters)];
        let size = [conv.depth(), filters, pixels];
        self.queue.gemm(Gemm::new(problem(conv, "WeightGradient"), [false, false], operands, conv.groups, size));
    }
}
