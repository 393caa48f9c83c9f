//! Shape inference for each layer, and the nodes and parameters that it becomes. See also `images` and `sequences`.

use super::site::LayerSite;
use super::window::WindowSpec;
use super::{Element, GraphBuilder, InitDistribution, NodeOp, Parameter, TensorType, Wire};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::ir::scalar::Unary;
use crate::spec::{Init, Layer, Power, Shape};

impl LayerSite<'_> {
    pub fn apply(mut self, layer: &Layer) -> Result<Wire> {
        if !matches!(layer, Layer::Embedding { .. } | Layer::Identity) {
            self.builder.refuse_tokens(self.input, self.at.span)?;
            self.go_on(GraphBuilder::as_float);
        }
        match self.builder.is_primitive(self.input) {
            true => self.apply_to_tensor(layer)?,
            false => self.apply_tuned(layer)?,
        }
        Ok(self.input)
    }

    /// Applies a layer to what tensor code has made, which may have any axes.
    fn apply_to_tensor(&mut self, layer: &Layer) -> Result<()> {
        let tensor @ TensorType { dims, lengths, element, .. } = &self.builder.tensor(self.input).clone();
        let has_a_name = matches!(dims.len(), 1 | 2) || tensor.is_image;
        let is_a_norm = matches!(layer, Layer::LayerNorm { .. } | Layer::RmsNorm { .. });
        match *layer {
            Layer::Identity => {}
            Layer::Activation(activation) => self.go_on(|builder, x| builder.unary(Unary::Activate(activation), x)),
            _ if tensor.spans_the_batch() => {
                let message = format!("`{}` works on one sample, but gets the whole batch", self.at.name);
                return Err(self.refuse(Code::LayerInput, message).help("apply it before `whole_batch`"));
            }
            Layer::Dropout(p) | Layer::DropPath(p) => {
                if let Some(dropout) = self.dropout(p, matches!(layer, Layer::DropPath(_))) {
                    self.go_on(|builder, x| builder.dropout(x, dropout));
                }
            }
            Layer::Flatten => self.reshape(Shape::Vector(0))?,
            Layer::Reshape(to) => self.reshape(to)?,
            Layer::Softmax if matches!(dims.len(), 1..=3) => {
                self.go_on(|builder, x| builder.softmax(x, usize::from(dims.len() == 2)))
            }
            Layer::Embedding { .. } if dims.len() != 1 && *element == Element::Int => {
                self.go_on(|builder, x| {
                    builder.retyped(x, |own| (own.dims, own.lengths) = (vec![tensor.elements()], vec![None]))
                });
                self.apply_tuned(layer)?;
                let (dims, lengths) =
                    ([&dims[..], &[self.shape.channels()]].concat(), [&lengths[..], &[None]].concat());
                self.go_on(|builder, x| builder.retyped(x, |own| (own.dims, own.lengths) = (dims, lengths)));
            }
            _ if is_a_norm && dims.len() == 3 && !has_a_name && self.builder.tensor(Wire(0)).is_image => {
                let message = format!("`{}` could go along the first or the last of these axes", self.at.name);
                return Err(self.refuse(Code::Ambiguous, message).help(
                    "for the channels of an image, put `-> reshape(x.shape)` before it; for the last axis, merge the others first",
                ));
            }
            _ if !has_a_name && (is_a_norm || matches!(layer, Layer::Dense { .. })) => {
                let x = self.builder.fill_padding_of_last_axis(self.input);
                self.go_on(|builder, _| builder.as_rows(x));
                self.apply_tuned(layer)?;
                let x = if dims.is_empty() { self.builder.with_new_axis(x, 0) } else { x };
                self.go_on(|builder, rows| builder.rows_like(rows, x));
            }
            _ if !matches!(dims.len(), 1..=3) => {
                let message = format!("`{}` needs one to three axes, but gets {}", self.at.name, dims.len());
                return Err(self.refuse(Code::LayerInput, message));
            }
            _ => {
                match dims.len() {
                    _ if *element == Element::Int => {}
                    2 => self.go_on(GraphBuilder::fill_padding_of_last_axis),
                    1 if matches!(layer, Layer::Dense { .. }) => self.go_on(GraphBuilder::without_padding),
                    _ => self.go_on(GraphBuilder::lose_padding),
                }
                self.apply_tuned(layer)?
            }
        }
        Ok(())
    }

    fn apply_tuned(&mut self, layer: &Layer) -> Result<()> {
        let shape = self.shape;
        match *layer {
            Layer::Dense { out, bias, init } => self.dense(out, bias, init)?,
            Layer::Conv(conv) => self.conv(&conv)?,
            Layer::Conv1d(conv) => self.conv1d(&conv)?,
            Layer::ConvTranspose { conv, output_pad } => self.conv_transpose(&conv, output_pad)?,
            Layer::Embedding { dim, init, vocabulary } => self.embedding(dim, init, vocabulary)?,
            Layer::Recurrent { cell, dim, bidirectional } => self.recurrent(cell, dim, bidirectional)?,

            Layer::Attention { heads, causal, dropout } => self.attention(heads, causal, dropout)?,
            Layer::Patches { size, dim } => self.patches(size, dim)?,
            Layer::ClassToken => self.class_token()?,
            Layer::Position => self.position()?,
            Layer::Sinusoids => self.sinusoids()?,
            Layer::FirstToken => self.pool_tokens(NodeOp::First)?,
            Layer::LastToken => self.tokens().map(|_| self.go_on(|builder, x| builder.take_from_end(x, 0, 1)))?,
            Layer::MeanTokens if self.length().is_some() => self.masked_mean(),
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

            Layer::Activation(activation) => {
                self.push_plain(NodeOp::Activate(activation), shape);
                self.builder.nodes[self.input.0].tensor.range = Unary::Activate(activation).range(TensorType::ANY);
            }
            Layer::Softmax => self.push_plain(NodeOp::Softmax, shape),
            Layer::Dropout(p) | Layer::DropPath(p) => {
                if let Some(dropout) = self.dropout(p, matches!(layer, Layer::DropPath(_))) {
                    self.push_plain(NodeOp::Dropout(dropout), shape);
                }
            }
        }
        Ok(())
    }

    fn dense(&mut self, out: usize, bias: bool, init: Option<Init>) -> Result<()> {
        if let Shape::Image { .. } = self.shape {
            return Err(self.needs("a vector or a sequence").help("put `flatten` or `global_avg_pool` before it"));
        }
        let (dims, shape) = (vec![out, self.shape.channels()], self.shape.with_channels(out));
        let Some((tie, span)) = &self.at.tie else {
            let parameters = self.weight_and_bias(dims, bias.then_some(out), init)?;
            return self.push_adaptable(out, parameters);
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
        match op {
            NodeOp::BatchNorm { eps, momentum } if self.length().is_some() && !self.at.frozen => {
                self.masked_batch_norm(eps, momentum, &parameters)
            }
            NodeOp::GroupNorm { groups, eps } if self.length().is_some() => {
                self.masked_group_norm(groups, eps, &parameters)
            }
            op => self.push(op, self.shape, parameters),
        }
        Ok(())
    }

    /// Local response normalisation: `x · (k + alpha · mean of the neighbours' squares) ^ -beta`.
    fn lrn(&mut self, size: usize, alpha: f64, beta: f64, k: f64) {
        let (x, shape) = (self.input, self.shape);
        self.input = self.builder.push_alike(NodeOp::Multiply, &[x, x], shape);
        self.push_plain(NodeOp::SumNeighbours { before: size / 2, after: (size - 1) / 2 }, shape);
        let power =
            Power { factor: 1.0, offset: k as f32, scale: (alpha / size as f64) as f32, exponent: -beta as f32 };
        self.push_plain(NodeOp::Power(power), shape);
        self.input = self.builder.push_alike(NodeOp::Multiply, &[x, self.input], shape);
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
        if self.builder.is_primitive(self.input) || self.length().is_some() {
            self.go_on(|builder, x| {
                let x = if dims.len() < 3 { x } else { builder.lose_padding(x) };
                let x = builder.reshape(x, dims);
                builder.retyped(x, |own| own.is_image = own.dims.len() == 3)
            });
            return Ok(());
        }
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
