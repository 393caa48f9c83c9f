//! Convolution and pooling. burn wants channels first, so each operand is turned on the way in and out.

use burn::backend::Dispatch;
use burn::backend::ops::ModuleOps;
use burn::tensor::ops::{AvgPoolOptions, ConvOptions, MaxPoolOptions};
use burn::tensor::{Tensor, module};

use super::flat_tensor::{Flat, flat};
use crate::spec::{Convolution, Window};

fn channels_first(x: &Flat, [height, width]: [usize; 2], channels: usize) -> Tensor<4> {
    x.clone().reshape([x.dims()[0] / (height * width * channels), height, width, channels]).permute([0, 3, 1, 2])
}

fn channels_last(x: Tensor<4>) -> Flat {
    flat(x.permute([0, 2, 3, 1]))
}

/// Zeros in the shape of the input, for operators that only want to know that shape.
fn blank_input(dy: &Tensor<4>, [height, width]: [usize; 2], channels: usize) -> Tensor<4> {
    Tensor::zeros([dy.dims()[0], channels, height, width], &dy.device())
}

fn filters(conv: &Convolution, weight: &Flat) -> Tensor<4> {
    let [height, width] = conv.window.kernel;
    weight.clone().reshape([height, width, conv.channels / conv.groups, conv.filters]).permute([3, 2, 0, 1])
}

/// The input's size with its padding, which for `same` may be one more below and to the right.
fn padded_size(window: &Window) -> [usize; 2] {
    [0, 1].map(|axis| {
        let covered =
            (window.output[axis] - 1) * window.stride[axis] + window.dilation[axis] * (window.kernel[axis] - 1) + 1;
        covered.max(window.pad[axis] + window.input[axis])
    })
}

fn inside(window: &Window, [samples, channels, ..]: [usize; 4]) -> [std::ops::Range<usize>; 4] {
    let along = |axis: usize| window.pad[axis]..window.pad[axis] + window.input[axis];
    [0..samples, 0..channels, along(0), along(1)]
}

fn padded(conv: &Convolution, x: &Flat) -> Tensor<4> {
    let x = channels_first(x, conv.window.input, conv.channels);
    blank_input(&x, padded_size(&conv.window), conv.channels).slice_assign(inside(&conv.window, x.dims()), x)
}

fn options(conv: &Convolution) -> ConvOptions<2> {
    ConvOptions::new(conv.window.stride, [0, 0], conv.window.dilation, conv.groups)
}

pub fn conv(conv: &Convolution, x: &Flat, weight: &Flat) -> Flat {
    channels_last(module::conv2d(padded(conv, x), filters(conv, weight), None, options(conv)))
}

pub fn conv_input_gradient(conv: &Convolution, dy: &Flat, weight: &Flat) -> Flat {
    let dy = channels_first(dy, conv.window.output, conv.filters);
    let x = blank_input(&dy, padded_size(&conv.window), conv.channels);
    let inside = inside(&conv.window, x.dims());
    let [x, weight, dy] = [x, filters(conv, weight), dy].map(Tensor::into_dispatch);
    let dx = Dispatch::conv2d_x_backward(x, weight, dy, options(conv));
    channels_last(Tensor::<4>::from_dispatch(dx).slice(inside))
}

pub fn conv_weight_gradient(conv: &Convolution, x: &Flat, dy: &Flat) -> Flat {
    let weight = filters(conv, &Tensor::zeros([conv.depth() * conv.filters], &x.device()));
    let dy = channels_first(dy, conv.window.output, conv.filters);
    flat(module::conv2d_weight_backward(padded(conv, x), weight, dy, options(conv)).permute([2, 3, 1, 0]))
}

/// Whether the last window hangs over the edge.
fn is_ceil(window: &Window) -> bool {
    (0..2).any(|axis| {
        (window.output[axis] - 1) * window.stride[axis] + window.kernel[axis]
            > window.input[axis] + 2 * window.pad[axis]
    })
}

pub fn max_pool(window: &Window, channels: usize, x: &Flat) -> Vec<Flat> {
    let options = MaxPoolOptions {
        kernel_size: window.kernel,
        stride: window.stride,
        padding: window.pad.map(|pad| (pad, pad)),
        dilation: window.dilation,
        ceil_mode: is_ceil(window),
    };
    let (y, winners) = module::max_pool2d_with_indices(channels_first(x, window.input, channels), options);
    vec![channels_last(y), channels_last(winners.float())]
}

pub fn max_pool_gradient(window: &Window, channels: usize, dy: &Flat, winners: &Flat) -> Flat {
    let [dy, winners] = [dy, winners].map(|tensor| channels_first(tensor, window.output, channels));
    let Window { kernel, stride, pad, dilation, .. } = *window;
    let x = blank_input(&dy, window.input, channels);
    let (ceil, winners) = (is_ceil(window), winners.int());
    channels_last(module::max_pool2d_with_indices_backward(x, kernel, stride, pad, dilation, ceil, dy, winners))
}

pub fn average_pool(window: &Window, channels: usize, x: &Flat) -> Flat {
    let options = AvgPoolOptions {
        kernel_size: window.kernel,
        stride: window.stride,
        padding: window.pad.map(|pad| (pad, pad)),
        count_include_pad: true,
        ceil_mode: is_ceil(window),
    };
    channels_last(module::avg_pool2d(channels_first(x, window.input, channels), options))
}

pub fn average_pool_gradient(window: &Window, channels: usize, dy: &Flat) -> Flat {
    let dy = channels_first(dy, window.output, channels);
    let x = blank_input(&dy, window.input, channels);
    channels_last(module::avg_pool2d_backward(x, dy, window.kernel, window.stride, window.pad, true, is_ceil(window)))
}
