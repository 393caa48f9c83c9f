//! The layers that work on images: convolutions, pooling and upsampling.

use super::NodeOp;
use super::builder::check_size;
use super::parameter::saturating_product;
use super::site::LayerSite;
use super::window::WindowSpec;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Conv, Convolution, Padding, PoolKind, Shape, Window};

/// Padding may bring any input up to this many elements, and a large input up to four times its size.
const MOST_PADDED: usize = 1 << 24;

fn image(channels: usize, [height, width]: [usize; 2]) -> Shape {
    Shape::Image { channels, height, width }
}

/// A hint for a convolution whose arguments look like those of PyTorch's `Conv2d(in, out, kernel)`.
pub fn pytorch_order_hint(channels: usize, out: usize, kernel: [usize; 2], stride: [usize; 2]) -> Option<String> {
    let ([width, _], [size, _]) = (kernel, stride);
    let is_width = kernel == [width; 2] && width.is_multiple_of(2) && width >= if size == 1 { 16 } else { 6 };
    (out == channels && is_width && stride == [size; 2] && [1, 3, 5, 7, 11].contains(&size)).then(|| {
        format!("here they are `conv(out, kernel, stride)`, because the width that comes in is inferred: write `conv({width}, {size})`")
    })
}

impl LayerSite<'_> {
    fn pixels(&self) -> Result<[usize; 2]> {
        match self.shape {
            Shape::Image { height, width, .. } => Ok([height, width]),
            _ => Err(self.needs("an image")),
        }
    }

    fn window(&self, geometry: &WindowSpec, input: [usize; 2]) -> Result<Window> {
        let (padded, reach) = (geometry.padded(input), geometry.reach());
        // The kernels hold a padded copy, which no estimate of memory counts.
        let elements = |[height, width]: [usize; 2]| saturating_product(&[height, width, self.shape.channels()]);
        if elements(padded) > MOST_PADDED.max(4 * elements(input)) {
            return Err(self.refuse(Code::Limit, format!("padding would make this input {}×{}", padded[0], padded[1])));
        }
        geometry.over(input).ok_or_else(|| {
            let size = |[height, width]: [usize; 2]| match self.shape {
                Shape::Image { .. } => format!("{height}×{width}"),
                _ => format!("{width}-token"),
            };
            let padding = if padded == input { "" } else { "padded " };
            let message = format!("this {} kernel is larger than its {padding}{} input", size(reach), size(padded));
            self.refuse(Code::KernelTooLarge, message)
                .help("use a smaller kernel, more `pad`, or less pooling and stride before it")
        })
    }

    pub fn conv(&mut self, conv: &Conv) -> Result<()> {
        let hint = pytorch_order_hint(self.shape.channels(), conv.out, conv.kernel, conv.stride);
        self.convolve(conv, self.pixels()?, &conv.kernel, |window| image(conv.out, window.output))
            .map_err(|error| hint.into_iter().fold(error, Diagnostic::help))
    }

    pub fn conv1d(&mut self, conv: &Conv) -> Result<()> {
        let (count, length) = (self.tokens()?, self.length());
        // The padding of a text then reads as the convolution's own.
        self.go_on(|builder, x| builder.fill_padding(x, 0, 0.0));
        self.convolve(conv, [1, count], &conv.kernel[1..], |window| tokens(conv.out, window))?;
        let geometry = WindowSpec::of_conv(conv);
        let lost = geometry.reach()[1] as i64 - 1 - geometry.padded([0, 0])[1] as i64;
        let length = length.map(|length| match (lost, conv.stride[1]) {
            (0, 1) => length,
            (_, stride) => self.builder.length_after(length, lost, stride, self.shape.positions()),
        });
        self.set_length(length);
        Ok(())
    }

    /// Patch embedding is a convolution. With channels last, its output pixels already are the tokens.
    pub fn patches(&mut self, size: usize, dim: usize) -> Result<()> {
        let [height, width] = self.pixels()?;
        if size <= height.min(width) && !(height.is_multiple_of(size) && width.is_multiple_of(size)) {
            let message = format!("patches of {size} pixels would leave out the edge of this {height}×{width} image");
            return Err(self.refuse(Code::LayerInput, message).help("choose a size that divides both sides"));
        }
        let (kernel, pad) = ([size; 2], Padding::Fixed([0, 0]));
        let conv = Conv { out: dim, kernel, stride: kernel, pad, dilation: [1, 1], groups: 1, bias: true, init: None };
        self.convolve(&conv, [height, width], &kernel, |window| tokens(dim, window))
    }

    /// `taps` are the axes of the kernel as the weight has them.
    fn convolve(
        &mut self,
        conv: &Conv,
        input: [usize; 2],
        taps: &[usize],
        shape: impl Fn(&Window) -> Shape,
    ) -> Result<()> {
        let (window, channels) = (self.window(&WindowSpec::of_conv(conv), input)?, self.shape.channels());
        self.check_groups(conv.groups)?;
        let dims = [&[conv.out, channels / conv.groups], taps].concat();
        let parameters = self.weight_and_bias(dims, conv.bias.then_some(conv.out), conv.init)?;
        let convolution = Convolution { window, channels, filters: conv.out, groups: conv.groups };
        self.push(NodeOp::Conv(convolution), shape(&window), parameters);
        Ok(())
    }

    /// A transposed convolution is the input gradient of the convolution that leads from its output to its input.
    pub fn conv_transpose(&mut self, conv: &Conv, output_pad: [usize; 2]) -> Result<()> {
        let (input, filters, geometry) = (self.pixels()?, self.shape.channels(), WindowSpec::of_conv(conv));
        self.check_groups(conv.groups)?;
        let side = |axis: usize| {
            let uncut = (input[axis] - 1) * conv.stride[axis] + geometry.reach()[axis] + output_pad[axis];
            uncut.saturating_sub(geometry.padded([0, 0])[axis])
        };
        let output = [side(0), side(1)];
        if output.contains(&0) {
            return Err(self.refuse(Code::LayerInput, "`pad` cuts away all of the output".into()));
        }
        check_size(saturating_product(&[output[0], output[1], conv.out]), self.at.span)?;
        let convolution =
            Convolution { window: self.window(&geometry, output)?, channels: conv.out, filters, groups: conv.groups };
        let dims = vec![filters, conv.out / conv.groups, conv.kernel[0], conv.kernel[1]];
        let mut parameters = self.weight_and_bias(dims, conv.bias.then_some(conv.out), conv.init)?;
        let bias = parameters.split_off(1);
        self.push(NodeOp::TransposedConv(convolution), image(conv.out, output), parameters);
        if conv.bias {
            self.push(NodeOp::Shift, self.shape, bias);
        }
        Ok(())
    }

    pub fn pool(&mut self, kind: PoolKind, geometry: WindowSpec) -> Result<()> {
        let window = self.window(&geometry, self.pixels()?)?;
        self.push_plain(NodeOp::Pool(kind, window), image(self.shape.channels(), window.output));
        Ok(())
    }

    pub fn global_pool(&mut self, kind: PoolKind) -> Result<()> {
        let (pixels, vector) = (self.pixels()?, Shape::Vector(self.shape.channels()));
        match kind {
            PoolKind::Average => self.push_plain(NodeOp::Mean, vector),
            PoolKind::Max => {
                self.pool(kind, WindowSpec::pooling(pixels, pixels, [0, 0], false))?;
                self.push_plain(NodeOp::View, vector);
            }
        }
        Ok(())
    }

    /// Each pixel is repeated, and then each row.
    pub fn upsample(&mut self, scale: [usize; 2]) -> Result<()> {
        let ([height, width], channels) = (self.pixels()?, self.shape.channels());
        let wider = width * scale[1];
        self.push_plain(NodeOp::Repeat { times: scale[1], width: channels }, image(channels, [height, wider]));
        let row = wider.saturating_mul(channels);
        self.push_plain(NodeOp::Repeat { times: scale[0], width: row }, image(channels, [height * scale[0], wider]));
        Ok(())
    }
}

fn tokens(width: usize, window: &Window) -> Shape {
    Shape::Sequence { tokens: window.output_pixels(), width }
}
