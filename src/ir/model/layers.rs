//! Shape inference for each layer, and the nodes and parameters that it becomes. See also `images` and `sequences`.

use super::site::LayerSite;
use super::window::WindowSpec;
use super::{InitDistribution, NodeOp, Parameter};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Init, Layer, Power, Shape, Wire};

impl LayerSite<'_> {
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
            Layer::FirstToken => self.pool_tokens(NodeOp::First)?,
            Layer::MeanTokens => self.pool_tokens(NodeOp::Mean)?,

            Layer::BatchNorm { eps, momentum } => self.norm(NodeOp::BatchNorm { eps, momentum })?,
            Layer::LayerNorm { eps } => self.norm(NodeOp::LayerNorm { eps, centered: true })?,
            Layer::RmsNorm { eps } => self.norm(NodeOp::LayerNorm { eps, centered: false })?,
            Layer::GroupNorm { groups, eps } => {
                self.check_groups(groups).and_then(|()| self.norm(NodeOp::GroupNorm { groups, eps }))?
            }
            Layer::Lrn { size, alpha, beta, k } => self.lrn(size, alpha, beta, k),

            Layer::Pool { kind, kernel, stride, pad, ceil } => {
                self.pool(kind, WindowSpec::pooling(kernel, stride, pad, ceil))?
            }
            Layer::GlobalPool(kind) => self.global_pool(kind)?,
            Layer::Upsample(scale) => self.upsample(scale)?,
            Layer::Flatten => self.reshape(Shape::Vector(0))?,
            Layer::Reshape(to) => self.reshape(to)?,
            Layer::Identity => {}

            Layer::Activation(activation) => self.push_plain(NodeOp::Activate(activation), shape),
            Layer::Softmax => self.push_plain(NodeOp::Softmax, shape),
            Layer::Dropout(p) | Layer::DropPath(p) => {
                if let Some(dropout) = self.dropout(p, matches!(layer, Layer::DropPath(_))) {
                    self.push_plain(NodeOp::Dropout(dropout), shape);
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
            self.push(NodeOp::Dense, shape, parameters);
            return Ok(());
        };

        let embedding = &self.builder.nodes[tie.0];
        let NodeOp::Embed = embedding.op else {
            return Err(Diagnostic::error(Code::Type, "`tie` must name an embedding")
                .at(span)
                .help("name one: `embedding(dim) as words`"));
        };
        let table = embedding.parameters[0];
        let table_dims = &self.builder.parameters[table].dims;
        if *table_dims != dims {
            let message = format!("the embedding's table is {table_dims:?}, but this layer's weight is {dims:?}");
            return Err(self.refuse(Code::Mismatch, message));
        }
        self.push(NodeOp::TransposedDense, shape, vec![table]);
        if bias {
            let bias = Parameter::new("bias", vec![out], InitDistribution::by_fan_in(dims[1]));
            self.push_with(NodeOp::Shift, shape, bias)?;
        }
        Ok(())
    }

    fn norm(&mut self, op: NodeOp) -> Result<()> {
        let width = self.shape.channels();
        let mut parameters = vec![self.constant("weight", width, 1.0)?];
        if !matches!(op, NodeOp::LayerNorm { centered: false, .. }) {
            parameters.push(self.constant("bias", width, 0.0)?);
        }
        if let NodeOp::BatchNorm { .. } = op {
            for (name, start) in [("running_mean", 0.0), ("running_var", 1.0)] {
                let statistic = Parameter::buffer(name, vec![width], InitDistribution::Constant(start));
                parameters.push(self.declare(statistic)?);
            }
        }
        self.push(op, self.shape, parameters);
        Ok(())
    }

    /// Local response normalisation: `x · (k + alpha · mean of the neighbours' squares) ^ -beta`.
    fn lrn(&mut self, size: usize, alpha: f64, beta: f64, k: f64) {
        let (x, shape) = (self.input, self.shape);
        self.input = self.builder.push(NodeOp::Multiply, &[x, x], shape);
        self.push_plain(NodeOp::SumNeighbours { before: size / 2, after: (size - 1) / 2 }, shape);
        let power =
            Power { factor: 1.0, offset: k as f32, scale: (alpha / size as f64) as f32, exponent: -beta as f32 };
        self.push_plain(NodeOp::Power(power), shape);
        self.input = self.builder.push(NodeOp::Multiply, &[x, self.input], shape);
    }

    /// Reshapes in PyTorch's element order, so an image is transposed to channels first before, and back afterwards.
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
            let flat = Shape::Vector(from.elements());
            self.push_plain(NodeOp::Transpose { rows: from.positions(), columns: from.channels() }, flat);
        }
        if reorders(to) {
            self.push_plain(NodeOp::Transpose { rows: to.channels(), columns: to.positions() }, to);
        } else if self.shape != to {
            self.push_plain(NodeOp::View, to);
        }
        Ok(())
    }
}
