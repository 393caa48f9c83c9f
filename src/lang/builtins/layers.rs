//! Layers and initializers.

use super::{Arguments, Entry};
use crate::diagnostic::{Code, Result};
use crate::lang::habits;
use crate::lang::layers::{Recipe, Single};
use crate::lang::setting::{Setting, kind};
use crate::lang::value::Value;
use crate::spec::{Activation, Cell, Conv, Init, Layer, Padding, PoolKind, Shape};

pub const LAYERS: &[Entry] = &[
    Entry(
        "dense(out, bias = true, init = none, tie = none)",
        "`nn.Linear`, on a vector or on each token. `tie` names an embedding, whose table is then the weight.",
        dense,
    ),
    Entry(
        "conv(out, kernel, stride = 1, pad = 0, dilation = 1, groups = 1, bias = true, init = none)",
        "`nn.Conv2d`. Sizes may be pairs, and `pad` may be `same` at stride 1.",
        |args| args.layer(Layer::Conv(conv(args, |size, least| size.pair(least))?)),
    ),
    Entry(
        "conv1d(out, kernel, stride = 1, pad = 0, dilation = 1, groups = 1, bias = true, init = none)",
        "`nn.Conv1d` along the tokens of a sequence, whose features are its channels.",
        |args| args.layer(Layer::Conv1d(conv(args, |size, least| Ok([least, size.at_least(least)?]))?)),
    ),
    Entry(
        "conv_transpose(out, kernel, stride = 1, pad = 0, dilation = 1, groups = 1, bias = true, init = none, output_pad = 0)",
        "`nn.ConvTranspose2d`.",
        conv_transpose,
    ),
    Entry("embedding(dim, init = none)", "`nn.Embedding`: `[T]` token ids to `[T, dim]`.", |args| {
        args.layer(Layer::Embedding { dim: args.get("dim").count()?, init: args.init()? })
    }),
    Entry(
        "lstm(dim)",
        "`nn.LSTM` with one layer, from a state of zeros. It gives the output at every token.",
        |args| args.layer(Layer::Recurrent { cell: Cell::Lstm, dim: args.get("dim").count()? }),
    ),
    Entry("gru(dim)", "`nn.GRU` with one layer, from a state of zeros. It gives the output at every token.", |args| {
        args.layer(Layer::Recurrent { cell: Cell::Gru, dim: args.get("dim").count()? })
    }),
    Entry(
        "max_pool(kernel, stride = none, pad = 0, ceil = false)",
        "`nn.MaxPool2d`. `stride` is `kernel` unless given.",
        |args| pool(args, PoolKind::Max),
    ),
    Entry(
        "avg_pool(kernel, stride = none, pad = 0, ceil = false)",
        "`nn.AvgPool2d`. Padding counts as zeros.",
        |args| pool(args, PoolKind::Average),
    ),
    Entry("global_avg_pool", "The mean of each channel: `[C, H, W]` to `[C]`.", |args| {
        args.layer(Layer::GlobalPool(PoolKind::Average))
    }),
    Entry("global_max_pool", "The largest value of each channel.", |args| args.layer(Layer::GlobalPool(PoolKind::Max))),
    Entry("upsample(scale)", "`nn.Upsample` to the nearest pixel, by a whole number or a pair.", |args| {
        args.layer(Layer::Upsample(args.get("scale").pair(1)?))
    }),
    Entry(
        "batch_norm(eps = 1e-5, momentum = 0.1)",
        "`nn.BatchNorm2d` or `nn.BatchNorm1d`, for each channel or feature.",
        |args| {
            args.layer(Layer::BatchNorm { eps: eps(args.get("eps"))?, momentum: args.get("momentum").probability()? })
        },
    ),
    Entry("layer_norm(eps = 1e-5)", "`nn.LayerNorm` over the features, or over each pixel's channels.", |args| {
        args.layer(Layer::LayerNorm { eps: eps(args.get("eps"))? })
    }),
    Entry("rms_norm(eps = none)", "`nn.RMSNorm`. `eps` is 2⁻²³ unless given.", |args| {
        args.layer(Layer::RmsNorm { eps: args.get("eps").optional(eps)?.unwrap_or(f32::EPSILON.into()) })
    }),
    Entry("group_norm(groups, eps = 1e-5)", "`nn.GroupNorm`.", |args| {
        args.layer(Layer::GroupNorm { groups: args.get("groups").count()?, eps: eps(args.get("eps"))? })
    }),
    Entry("lrn(size, alpha = 1e-4, beta = 0.75, k = 1)", "`nn.LocalResponseNorm`.", |args| {
        let (alpha, beta) = (args.get("alpha").not_negative()?, args.get("beta").number()?);
        args.layer(Layer::Lrn { size: args.get("size").count()?, alpha, beta, k: args.get("k").positive()? })
    }),
    Entry(
        "attention(heads, causal = false, dropout = 0)",
        "`nn.MultiheadAttention` of a sequence to itself.",
        |args| {
            let (heads, causal) = (args.get("heads").count()?, args.get("causal").boolean()?);
            args.layer(Layer::Attention { heads, causal, dropout: args.get("dropout").probability()? })
        },
    ),
    Entry(
        "patches(size, dim)",
        "Cuts an image into squares, row by row, and projects each to a token of width `dim`.",
        |args| args.layer(Layer::Patches { size: args.get("size").count()?, dim: args.get("dim").count()? }),
    ),
    Entry("position", "Adds a learned vector to each token, from `normal(0.02)`.", |args| args.layer(Layer::Position)),
    Entry("sinusoids", "Adds the fixed encoding of Vaswani and others (2017) to each token.", |args| {
        args.layer(Layer::Sinusoids)
    }),
    Entry("class_token", "Puts a learned token, from `normal(0.02)`, before the others.", |args| {
        args.layer(Layer::ClassToken)
    }),
    Entry("first_token", "The first of the tokens: `[T, D]` to `[D]`.", |args| args.layer(Layer::FirstToken)),
    Entry("mean_tokens", "The mean of the tokens: `[T, D]` to `[D]`.", |args| args.layer(Layer::MeanTokens)),
    Entry("dropout(p = 0.5)", "`nn.Dropout`.", |args| args.layer(Layer::Dropout(args.get("p").probability()?))),
    Entry(
        "drop_path(p)",
        "Dropout of whole samples, for a residual branch; torchvision's `StochasticDepth`.",
        |args| args.layer(Layer::DropPath(args.get("p").probability()?)),
    ),
    Entry("relu", "`nn.ReLU`.", |args| args.activation(Activation::Relu)),
    Entry("leaky_relu(slope = 0.01)", "`nn.LeakyReLU`.", |args| {
        args.activation(Activation::LeakyRelu(args.get("slope").number()? as f32))
    }),
    Entry("gelu", "`nn.GELU`, in its exact form.", |args| args.activation(Activation::Gelu)),
    Entry("silu", "`nn.SiLU`.", |args| args.activation(Activation::Silu)),
    Entry("tanh", "`nn.Tanh`.", |args| args.activation(Activation::Tanh)),
    Entry("sigmoid", "`nn.Sigmoid`.", |args| args.activation(Activation::Sigmoid)),
    Entry(
        "softmax",
        "Over the channels or features. The loss takes logits, so a model does not end with it.",
        |args| args.layer(Layer::Softmax),
    ),
    Entry("flatten", "To a vector, in PyTorch's order.", |args| args.layer(Layer::Flatten)),
    Entry("reshape(shape)", "To another shape, in PyTorch's order. One axis may be -1.", reshape),
    Entry("identity", "Passes its input on.", |args| args.layer(Layer::Identity)),
];

pub const INITIALIZERS: &[Entry] = &[
    Entry("kaiming_normal", "Normal, with variance 2 / fan-in.", |_| Ok(Value::Init(Init::KaimingNormal))),
    Entry("kaiming_uniform", "Uniform, with variance 2 / fan-in.", |_| Ok(Value::Init(Init::KaimingUniform))),
    Entry("xavier_normal", "Normal, with variance 2 / (fan-in + fan-out).", |_| Ok(Value::Init(Init::XavierNormal))),
    Entry("xavier_uniform", "Uniform, with variance 2 / (fan-in + fan-out).", |_| Ok(Value::Init(Init::XavierUniform))),
    Entry("normal(std = 1)", "Normal around 0.", |args| Ok(Value::Init(Init::Normal(args.get("std").not_negative()?)))),
    Entry("uniform(low = 0, high = 1)", "Uniform between the bounds. Under `search` it may be an axis.", |args| {
        let low = args.get("low").number()?;
        Ok(Value::Init(Init::Uniform(low, args.get("high").number_that("at least `low`", |high| high >= low)?)))
    }),
    Entry("zeros", "All zero.", |_| Ok(Value::Init(Init::Zeros))),
];

impl Arguments<'_> {
    fn layer(&self, layer: Layer) -> Result<Value> {
        Ok(Recipe::Single(Single { layer, name: self.builtin.name, span: self.span.clone(), tie: None }).into())
    }

    fn activation(&self, activation: Activation) -> Result<Value> {
        self.layer(Layer::Activation(activation))
    }

    fn bias(&self) -> Result<bool> {
        let bias = self.get("bias");
        bias.boolean().map_err(|error| if bias.number().is_ok() { error.help(habits::for_a_width()) } else { error })
    }

    fn init(&self) -> Result<Option<Init>> {
        self.get("init").optional(kind!(Init, "an initializer, such as `kaiming_normal`"))
    }
}

/// `batch_norm(64)` must not pass for an `eps` of 64.
fn eps(eps: Setting) -> Result<f64> {
    eps.positive()?;
    eps.number_that("below 1", |eps| eps < 1.0)
        .map_err(|error| error.help("a norm takes no width, because that is inferred"))
}

fn dense(args: &Arguments) -> Result<Value> {
    let (init, tie) = (args.init()?, args.get("tie").optional(Setting::layer)?);
    match tie.as_ref().map(|tie| &*tie.recipe) {
        Some(Recipe::Output(_)) if init.is_some() => {
            return Err(args.get("init").must_be(Code::Range, "left out with `tie`"));
        }
        Some(Recipe::Output(_)) | None => {}
        Some(_) => {
            return Err(args.get("tie").must_be(Code::Type, "a name given with `as`, as in `embedding(dim) as words`"));
        }
    }
    let layer = Layer::Dense { out: args.get("out").count()?, bias: args.bias()?, init };
    Ok(Recipe::Single(Single { layer, name: args.builtin.name, span: args.span.clone(), tie }).into())
}

/// `size` reads a setting that has a value for each direction, given the least that it may be.
fn conv(args: &Arguments, size: fn(Setting, usize) -> Result<[usize; 2]>) -> Result<Conv> {
    let (out, stride, groups) = (args.get("out").count()?, size(args.get("stride"), 1)?, args.get("groups").count()?);
    let pad = match args.get("pad") {
        pad if pad.is_word("same") && stride != [1, 1] => {
            return Err(pad
                .must_be(Code::Range, "a number where the stride is not 1")
                .help("`kernel // 2` is the usual one"));
        }
        pad if pad.is_word("same") => Padding::Same,
        pad if pad.text().is_ok() => return Err(pad.must_be(Code::Type, "a number, a pair, or `same` without quotes")),
        pad => Padding::Fixed(size(pad, 0)?),
    };
    if !out.is_multiple_of(groups) {
        return Err(args.get("out").must_be(Code::Range, &format!("a multiple of `groups`, which is {groups}")));
    }
    let (kernel, dilation) = (size(args.get("kernel"), 1)?, size(args.get("dilation"), 1)?);
    Ok(Conv { out, kernel, stride, pad, dilation, groups, bias: args.bias()?, init: args.init()? })
}

fn conv_transpose(args: &Arguments) -> Result<Value> {
    let (conv, output_pad) = (conv(args, |size, least| size.pair(least))?, args.get("output_pad").pair(0)?);
    if conv.pad == Padding::Same {
        return Err(args.get("pad").must_be(Code::Type, "a whole number or a pair of them"));
    }
    if output_pad[0] >= conv.stride[0] || output_pad[1] >= conv.stride[1] {
        return Err(args.get("output_pad").must_be(Code::Range, "less than `stride`"));
    }
    args.layer(Layer::ConvTranspose { conv, output_pad })
}

fn reshape(args: &Arguments) -> Result<Value> {
    let shape = args.get("shape");
    let dims = shape.each(|dim| if dim.integer()? == -1 { Ok(0) } else { dim.count() })?;
    match Shape::from_dims(&dims).filter(|_| dims.iter().filter(|&&dim| dim == 0).count() <= 1) {
        Some(shape) => args.layer(Layer::Reshape(shape)),
        None => Err(shape.must_be(Code::Type, "one to three axes, of which at most one is -1")),
    }
}

fn pool(args: &Arguments, kind: PoolKind) -> Result<Value> {
    let (kernel, pad) = (args.get("kernel").pair(1)?, args.get("pad").pair(0)?);
    if pad[0] > kernel[0] / 2 || pad[1] > kernel[1] / 2 {
        return Err(args.get("pad").must_be(Code::Range, "at most half of `kernel`"));
    }
    let stride = args.get("stride").optional(|stride| stride.pair(1))?.unwrap_or(kernel);
    args.layer(Layer::Pool { kind, kernel, stride, pad, ceil: args.get("ceil").boolean()? })
}
