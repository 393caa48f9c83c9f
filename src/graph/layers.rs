//! What each layer needs of its input, and the nodes and parameters that it becomes.

use super::builder::check_size;
use super::parameter::product;
use super::window::Slide;
use super::{Builder, Distribution, Dropout, Op, Parameter};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Attention, Convolution, Init, Layer, Padding, Shape, Window, Wire};

/// One layer in the act of being applied.
pub struct Site<'a> {
    pub builder: &'a mut Builder,
    pub name: &'static str,
    pub path: &'a str,
    pub input: Wire,
    pub shape: Shape,
    pub span: &'a Span,
}

impl Site<'_> {
    pub fn apply(mut self, layer: &Layer) -> Result<Wire> {
        let shape = self.shape;
        match *layer {
            Layer::Dense { out, bias, init } => {
                if let Shape::Image { .. } = shape {
                    return Err(self
                        .needs("a vector or a sequence")
                        .help("put `flatten` or `global_avg_pool` before it"));
                }
                let weights = self.weight_and_bias(vec![out, shape.channels()], bias, init);
                self.push(Op::Dense, shape.with_channels(out), weights);
            }
            Layer::Conv { out, kernel, stride, pad, dilation, groups, bias, init } => {
                self.conv(&Slide { kernel, stride, dilation, pad, ceil: false }, out, groups, bias, init)?;
            }
            Layer::Pool { kind, kernel, stride, pad, ceil } => {
                let window =
                    self.window(&Slide { kernel, stride, dilation: [1, 1], pad: Padding::Fixed(pad), ceil })?;
                self.push(Op::Pool(kind, window), image(shape.channels(), &window), Vec::new());
            }
            Layer::GlobalAvgPool => {
                self.image()?;
                self.push(Op::Mean, Shape::Vector(shape.channels()), Vec::new());
            }
            Layer::MeanTokens => {
                self.tokens()?;
                self.push(Op::Mean, Shape::Vector(shape.channels()), Vec::new());
            }
            Layer::BatchNorm { eps, momentum } => {
                let mut parameters = self.scale_and_shift();
                for (name, start) in [("running_mean", 0.0), ("running_var", 1.0)] {
                    parameters.push(Parameter { trainable: false, ..self.constant(name, shape.channels(), start) });
                }
                self.push(Op::BatchNorm { eps, momentum }, shape, parameters);
            }
            Layer::LayerNorm { eps } => self.push(Op::LayerNorm { eps }, shape, self.scale_and_shift()),
            Layer::Attention { heads, causal, dropout } => self.attention(heads, causal, dropout)?,
            Layer::Patches { size, dim } => self.patches(size, dim)?,
            Layer::Position => {
                let dims = vec![self.tokens()?, shape.channels()];
                self.push(
                    Op::Position,
                    shape,
                    vec![Parameter::new(self.named("weight"), dims, Distribution::Normal { std: 0.02 })],
                );
            }
            Layer::Dropout(p) => {
                self.dropout(p).into_iter().for_each(|dropout| self.push(Op::Dropout(dropout), shape, Vec::new()))
            }
            Layer::Activation(activation) => self.push(Op::Activate(activation), shape, Vec::new()),
            Layer::Softmax => self.push(Op::Softmax, shape, Vec::new()),
            Layer::Flatten => {
                let reorders = matches!(shape, Shape::Image { .. }) && shape.channels() > 1 && shape.positions() > 1;
                self.push(
                    if reorders { Op::ChannelsFirst } else { Op::View },
                    Shape::Vector(shape.elements()),
                    Vec::new(),
                );
            }
            Layer::Identity => {}
        }
        Ok(self.input)
    }

    /// Adds a node, which is then the input of the next.
    fn push(&mut self, op: Op, shape: Shape, parameters: Vec<Parameter>) {
        self.input = self.builder.push(op, &[self.input], shape, parameters);
        self.shape = shape;
    }

    fn named(&self, name: &str) -> String {
        format!("{}.{name}", self.path)
    }

    fn constant(&self, name: &str, width: usize, value: f32) -> Parameter {
        Parameter::new(self.named(name), vec![width], Distribution::Constant(value))
    }

    fn scale_and_shift(&self) -> Vec<Parameter> {
        vec![self.constant("weight", self.shape.channels(), 1.0), self.constant("bias", self.shape.channels(), 0.0)]
    }

    fn weight_and_bias(&self, dims: Vec<usize>, bias: bool, init: Option<Init>) -> Vec<Parameter> {
        let bias = bias
            .then(|| Parameter::new(self.named("bias"), vec![dims[0]], Distribution::by_fan_in(product(&dims[1..]))));
        [Parameter::matrix(self.named("weight"), dims, init)].into_iter().chain(bias).collect()
    }

    fn dropout(&self, p: f64) -> Option<Dropout> {
        (p > 0.0).then(|| Dropout { p: p as f32, path: self.path.to_string() })
    }

    fn refuse(&self, code: Code, message: String) -> Diagnostic {
        Diagnostic::error(code, message).label(self.span, format!("gets {}", self.shape))
    }

    fn needs(&self, expected: &str) -> Diagnostic {
        self.refuse(Code::LayerInput, format!("`{}` needs {expected}, but gets {}", self.name, self.shape.kind()))
    }

    fn image(&self) -> Result<[usize; 2]> {
        match self.shape {
            Shape::Image { height, width, .. } => Ok([height, width]),
            _ => Err(self.needs("an image")),
        }
    }

    fn tokens(&self) -> Result<usize> {
        match self.shape {
            Shape::Sequence { tokens, .. } => Ok(tokens),
            Shape::Image { .. } => Err(self.needs("a sequence").help("`patches(size, dim)` makes one of an image")),
            Shape::Vector(_) => Err(self.needs("a sequence")),
        }
    }

    fn window(&self, slide: &Slide) -> Result<Window> {
        let input = self.image()?;
        let (padded, [height, width]) = (slide.padded(input), slide.reach());
        check_size(product(&[padded[0], padded[1], self.shape.channels()]), self.span)?;
        slide.over(input).ok_or_else(|| {
            let padding = if padded == input { "" } else { "padded " };
            let message =
                format!("this {height}×{width} kernel is larger than its {padding}{}×{} input", padded[0], padded[1]);
            self.refuse(Code::KernelTooLarge, message)
                .help("use a smaller kernel, more `pad`, or less pooling and stride before it")
        })
    }

    fn conv(&mut self, slide: &Slide, filters: usize, groups: usize, bias: bool, init: Option<Init>) -> Result<()> {
        let (window, channels) = (self.window(slide)?, self.shape.channels());
        if !channels.is_multiple_of(groups) {
            return Err(
                self.refuse(Code::LayerInput, format!("{channels} channels cannot be split into {groups} groups"))
            );
        }
        let weights =
            self.weight_and_bias(vec![filters, channels / groups, slide.kernel[0], slide.kernel[1]], bias, init);
        self.push(Op::Conv(Convolution { window, channels, filters, groups }), image(filters, &window), weights);
        Ok(())
    }

    /// A convolution. With channels last, its pixels already are the tokens.
    fn patches(&mut self, size: usize, dim: usize) -> Result<()> {
        let [height, width] = self.image()?;
        if size <= height.min(width) && !(height.is_multiple_of(size) && width.is_multiple_of(size)) {
            let message = format!("patches of {size} pixels would leave out the edge of this {height}×{width} image");
            return Err(self.refuse(Code::LayerInput, message).help("choose a size that divides both sides"));
        }
        let slide =
            Slide { kernel: [size; 2], stride: [size; 2], dilation: [1, 1], pad: Padding::Fixed([0, 0]), ceil: false };
        self.conv(&slide, dim, 1, true, None)?;
        self.push(Op::View, Shape::Sequence { tokens: self.shape.positions(), width: dim }, Vec::new());
        Ok(())
    }

    fn attention(&mut self, heads: usize, causal: bool, dropout: f64) -> Result<()> {
        let (shape, width) = (self.shape, self.shape.channels());
        let attention = Attention { tokens: self.tokens()?, width, heads, causal };
        if !width.is_multiple_of(heads) {
            return Err(self.refuse(Code::LayerInput, format!("a width of {width} cannot be split into {heads} heads")));
        }
        check_size(attention.scores(), self.span)?;
        let inward = Parameter::matrix(self.named("in_proj_weight"), vec![3 * width, width], Some(Init::XavierUniform));
        self.push(
            Op::Dense,
            shape.with_channels(3 * width),
            vec![inward, self.constant("in_proj_bias", 3 * width, 0.0)],
        );
        self.push(Op::Attend(attention, self.dropout(dropout)), shape, Vec::new());
        let outward = Parameter::matrix(self.named("out_proj.weight"), vec![width, width], None);
        self.push(Op::Dense, shape, vec![outward, self.constant("out_proj.bias", width, 0.0)]);
        Ok(())
    }
}

fn image(channels: usize, window: &Window) -> Shape {
    Shape::Image { channels, height: window.output[0], width: window.output[1] }
}
