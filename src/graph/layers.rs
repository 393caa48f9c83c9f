//! What each layer needs of its input, and the nodes and parameters that it becomes. Those for images and for sequences
//! have files of their own.

use super::site::Site;
use super::{Distribution, Op, Parameter};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Init, Layer, Power, Shape, Wire};

impl Site<'_> {
    pub fn apply(mut self, layer: &Layer) -> Result<Wire> {
        let shape = self.shape;
        if !matches!(layer, Layer::Embedding { .. } | Layer::Identity) {
            self.builder.refuse_tokens(self.input, self.at.span)?;
        }
        match *layer {
            Layer::Dense { out, bias, init } => self.dense(out, bias, init)?,
            Layer::Conv(conv) => self.conv(&conv)?,
            Layer::Conv1d(conv) => self.conv1d(&conv)?,
            Layer::ConvTranspose { conv, output_pad } => self.conv_transpose(&conv, output_pad)?,
            Layer::Embedding { dim, init } => self.embedding(dim, init)?,
            Layer::Recurrent { cell, dim } => self.recurrent(cell, dim)?,

            Layer::Attention { heads, causal, dropout } => self.attention(heads, causal, dropout)?,
            Layer::Patches { size, dim } => self.patches(size, dim)?,
            Layer::ClassToken => self.class_token()?,
            Layer::Position => self.position()?,
            Layer::Sinusoids => self.sinusoids()?,
            Layer::FirstToken => {
                self.tokens().map(|_| self.push(Op::First, Shape::Vector(shape.channels()), Vec::new()))?
            }
            Layer::MeanTokens => {
                self.tokens().map(|_| self.push(Op::Mean, Shape::Vector(shape.channels()), Vec::new()))?
            }

            Layer::BatchNorm { eps, momentum } => self.norm(Op::BatchNorm { eps, momentum })?,
            Layer::LayerNorm { eps } => self.norm(Op::LayerNorm { eps, centered: true })?,
            Layer::RmsNorm { eps } => self.norm(Op::LayerNorm { eps, centered: false })?,
            Layer::GroupNorm { groups, eps } => {
                self.check_groups(groups).and_then(|()| self.norm(Op::GroupNorm { groups, eps }))?
            }
            Layer::Lrn { size, alpha, beta, k } => self.lrn(size, alpha, beta, k),

            Layer::Pool { kind, kernel, stride, pad, ceil } => self.pool(kind, kernel, stride, pad, ceil)?,
            Layer::GlobalPool(kind) => self.global_pool(kind)?,
            Layer::Upsample(scale) => self.upsample(scale)?,
            Layer::Flatten => self.reshape(Shape::Vector(0))?,
            Layer::Reshape(to) => self.reshape(to)?,
            Layer::Identity => {}

            Layer::Activation(activation) => self.push(Op::Activate(activation), shape, Vec::new()),
            Layer::Softmax => self.push(Op::Softmax, shape, Vec::new()),
            Layer::Dropout(p) | Layer::DropPath(p) => {
                if let Some(dropout) = self.dropout(p, matches!(layer, Layer::DropPath(_))) {
                    self.push(Op::Dropout(dropout), shape, Vec::new());
                }
            }
        }
        Ok(self.input)
    }

    fn dense(&mut self, out: usize, bias: bool, init: Option<Init>) -> Result<()> {
        if let Shape::Image { .. } = self.shape {
            return Err(self.needs("a vector or a sequence").help("put `flatten` or `global_avg_pool` before it"));
        }
        let (dims, shape) = (vec![out, self.shape.channels()], self.shape.with_channels(out));
        let Some((tie, span)) = &self.at.tie else {
            let parameters = self.weight_and_bias(dims, bias.then_some(out), init)?;
            self.push(Op::Dense, shape, parameters);
            return Ok(());
        };

        let embedding = &self.builder.nodes[tie.0];
        let Op::Embed = embedding.op else {
            return Err(Diagnostic::error(Code::Type, "`tie` must name an embedding")
                .at(span)
                .help("name one: `embedding(dim) as words`"));
        };
        let table = embedding.parameters[0];
        if self.builder.parameters[table].dims != dims {
            let message = format!(
                "the embedding's table is {:?}, but this layer's weight is {dims:?}",
                self.builder.parameters[table].dims
            );
            return Err(self.refuse(Code::Mismatch, message));
        }
        self.push(Op::TransposedDense, shape, vec![table]);
        if bias {
            let bias = self.declare(Parameter::new("bias", vec![out], Distribution::by_fan_in(dims[1])))?;
            self.push(Op::Shift, shape, vec![bias]);
        }
        Ok(())
    }

    fn norm(&mut self, op: Op) -> Result<()> {
        let width = self.shape.channels();
        let mut parameters = vec![self.constant("weight", width, 1.0)?];
        if !matches!(op, Op::LayerNorm { centered: false, .. }) {
            parameters.push(self.constant("bias", width, 0.0)?);
        }
        if let Op::BatchNorm { .. } = op {
            for (name, start) in [("running_mean", 0.0), ("running_var", 1.0)] {
                parameters.push(self.declare(Parameter::buffer(name, vec![width], Distribution::Constant(start)))?);
            }
        }
        self.push(op, self.shape, parameters);
        Ok(())
    }

    /// `x · (k + alpha · mean of the neighbours' squares) ^ -beta`
    fn lrn(&mut self, size: usize, alpha: f64, beta: f64, k: f64) {
        let (x, shape) = (self.input, self.shape);
        self.input = self.builder.push(Op::Multiply, &[x, x], shape);
        self.push(Op::SumNeighbours { before: size / 2, after: (size - 1) / 2 }, shape, Vec::new());
        let power =
            Power { factor: 1.0, offset: k as f32, scale: (alpha / size as f64) as f32, exponent: -beta as f32 };
        self.push(Op::Power(power), shape, Vec::new());
        self.input = self.builder.push(Op::Multiply, &[x, self.input], shape);
    }

    /// In PyTorch's order, so an image is turned channels first on the way out, and back on the way in.
    fn reshape(&mut self, wanted: Shape) -> Result<()> {
        let (from, mut dims) = (self.shape, wanted.dims());
        let known = dims.iter().filter(|&&dim| dim > 0).fold(1, |known: usize, &dim| known.saturating_mul(dim));
        dims.iter_mut().filter(|dim| **dim == 0).for_each(|dim| *dim = from.elements() / known);
        let Some(to) = Shape::from_dims(&dims).filter(|to| to.elements() == from.elements()) else {
            let how = if wanted.elements() == 0 { "a multiple of " } else { "" };
            let message = format!("this shape has {how}{known} elements, but the input has {}", from.elements());
            return Err(self.refuse(Code::LayerInput, message));
        };
        let reorders =
            |shape: Shape| matches!(shape, Shape::Image { .. }) && shape.channels() > 1 && shape.positions() > 1;
        if reorders(from) {
            self.push(
                Op::Transpose { rows: from.positions(), columns: from.channels() },
                Shape::Vector(from.elements()),
                Vec::new(),
            );
        }
        if reorders(to) {
            self.push(Op::Transpose { rows: to.channels(), columns: to.positions() }, to, Vec::new());
        } else if self.shape != to {
            self.view(to);
        }
        Ok(())
    }
}
