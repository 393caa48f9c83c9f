//! Convolutions: as matmuls whose operands are read in place, or directly where each filter reads one channel.

use super::driver::Arg::{self, In, Out};
use super::driver::KernelFile::Images;
use super::driver::{DeviceEpilogue, DeviceSlice, Gemm, GemmProblem, pack_len};
use super::recorder::{Recorder, axes};
use crate::spec::Convolution;

pub fn is_depthwise(conv: &Convolution) -> bool {
    conv.groups > 1 && conv.groups == conv.channels && conv.window.kernel[1] <= 32
}

/// Whether it is a dense layer on each pixel.
fn is_pointwise(conv: &Convolution) -> bool {
    let window = conv.window;
    (conv.groups, window.taps(), conv.phases(), window.pad) == (1, 1, 1, [0; 2]) && window.input == window.output
}

fn template(conv: &Convolution) -> String {
    format!("{}, {}, {}", axes(&conv.window), conv.channels, conv.filters)
}

/// `pass` is a problem of `Convolution` in `problems.cu`.
fn problem(conv: &Convolution, pass: &str, along_k: [bool; 2], operands: [(DeviceSlice, usize); 3]) -> GemmProblem {
    let name = format!("Convolution<{}, {}>::{pass}", template(conv), conv.groups);
    GemmProblem::Named { name, along_k, operands }
}

/// The numbers of channels and of filters in one group.
fn channels_and_filters(conv: &Convolution) -> [usize; 2] {
    [conv.channels / conv.groups, conv.filters / conv.groups]
}

/// The run of neighbours in the input's patches. Where nothing is padded across, it goes on through a row of the kernel.
fn run_of_patches(conv: &Convolution) -> usize {
    let window = conv.window;
    match (conv.groups, window.dilation[1], window.pad[1]) == (1, 1, 0) && window.overhang(1) <= 0 {
        true => {
            [window.kernel, window.stride, window.input].iter().fold(0, |bits, own| bits | (own[1] * conv.channels))
        }
        false => conv.channels / conv.groups,
    }
}

pub fn forward(conv: &Convolution, [x, weight, y]: [DeviceSlice; 3]) -> Gemm {
    if is_pointwise(conv) {
        return Gemm::dense([conv.channels, conv.filters], [x, weight, y]);
    }
    let filters = conv.filters / conv.groups;
    let problem = problem(conv, "Forward", [true, false], [(x, run_of_patches(conv)), (weight, filters), (y, filters)]);
    Gemm::new(problem, conv.groups, [y.len / conv.filters, filters, conv.depth()])
}

/// With a stride, the input's pixels fall into phases that are each read by only some of the taps.
pub fn input_gradient(conv: &Convolution, [dy, weight, dx]: [DeviceSlice; 3]) -> Gemm {
    if is_pointwise(conv) {
        return Gemm::dense_input_gradient([conv.channels, conv.filters], [dy, weight, dx]);
    }
    let (window, [channels, filters]) = (conv.window, channels_and_filters(conv));
    let phases = [0, 1].map(|axis| if window.dilation[axis] == 1 { window.stride[axis] } else { 1 });
    let of_a_phase = |all: [usize; 2]| all[0].div_ceil(phases[0]) * all[1].div_ceil(phases[1]);
    let samples = dx.len / conv.channels / window.input_pixels();
    let size = [samples * of_a_phase(window.input), channels, of_a_phase(window.kernel) * filters];
    let problem = problem(conv, "InputGradient", [true, true], [(dy, filters), (weight, filters), (dx, channels)]);
    Gemm::new(problem, conv.groups * phases[0] * phases[1], size)
}

pub fn weight_gradient(conv: &Convolution, [x, dy, dw]: [DeviceSlice; 3]) -> Gemm {
    if is_pointwise(conv) {
        return Gemm::dense_weight_gradient([conv.channels, conv.filters], [x, dy, dw]);
    }
    let filters = conv.filters / conv.groups;
    let operands = [(x, run_of_patches(conv)), (dy, filters), (dw, filters)];
    let size = [conv.depth(), filters, dy.len / conv.filters];
    Gemm::new(problem(conv, "WeightGradient", [false, false], operands), conv.groups, size)
}

fn depthwise_pack(conv: &Convolution, tensors: [DeviceSlice; 3]) -> usize {
    if conv.filters == conv.channels { pack_len(conv.channels, tensors) } else { 1 }
}

impl Recorder {
    pub fn depthwise(
        &mut self,
        conv: &Convolution,
        tensors @ [x, weight, y]: [DeviceSlice; 3],
        bias: Option<DeviceSlice>,
        relu: bool,
        epilogue: DeviceEpilogue,
    ) {
        let pack = depthwise_pack(conv, tensors);
        let args = vec![In(x), In(weight), Arg::optional(bias.as_ref()), Out(y), epilogue.arg()];
        self.queue.each_of(1, Images, &format!("depthwise<{pack}, {}, {relu}>", template(conv)), args, y.len / pack);
    }

    pub fn depthwise_input_gradient(
        &mut self,
        conv: &Convolution,
        tensors: [DeviceSlice; 3],
        epilogue: DeviceEpilogue,
    ) {
        let (pack, [dy, weight, dx]) = (depthwise_pack(conv, tensors), tensors);
        let function = format!("depthwise_input_gradient<{pack}, {}>", template(conv));
        self.queue.each_of(1, Images, &function, vec![In(dy), In(weight), Out(dx), epilogue.arg()], dx.len / pack);
    }

    pub fn depthwise_weight_gradient(&mut self, conv: &Convolution, tensors @ [x, dy, dw]: [DeviceSlice; 3]) {
        let [down, across] = conv.window.kernel;
        // A thread keeps at most 32 sums.
        let pack = depthwise_pack(conv, tensors).min(32 / across.next_power_of_two());
        let (args, shape) = (vec![In(x), In(dy), Out(dw)], [down, dy.len / conv.filters, conv.filters / pack]);
        let template = format!("{pack}, {}", template(conv));
        self.queue.columns(Images, "depthwise_weight_gradient", &template, args, shape, across * pack);
    }
}
