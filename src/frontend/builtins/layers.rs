//! The built-in layers, containers and weight initializers, with the meaning that `torch.nn` gives them.

use super::entry::{Arguments, BuiltinEntry, builtins};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::eval::{LayerValue, Setting, SingleLayer, Term, Value, kind};
use crate::frontend::hints;
use crate::frontend::syntax::Name;
use crate::ir::model::LARGEST_INTEGER;
use crate::spec::{Activation, Conv, Init, Join, Layer, Located, Padding, PoolKind, RnnCell, Shape};

pub const LAYERS: &[BuiltinEntry] = builtins! {
    /// `nn.Linear`, on a vector or on each token. `tie` names an embedding, whose table is then the weight.
    "dense(out, bias = true, init = none, tie = none)" => dense,
    /// `nn.Conv2d`. Sizes may be pairs, and `pad` may be `same` at stride 1.
    "conv(out, kernel, stride = 1, pad = 0, dilation = 1, groups = 1, bias = true, init = none)" => |args| {
        args.layer(Layer::Conv(conv(args, |size, least| size.pair(least))?))
    },
    /// `nn.Conv1d` along the tokens of a sequence, whose features are its channels.
    "conv1d(out, kernel, stride = 1, pad = 0, dilation = 1, groups = 1, bias = true, init = none)" => |args| {
        args.layer(Layer::Conv1d(conv(args, |size, least| Ok([least, size.at_least(least)?]))?))
    },
    /// `nn.ConvTranspose2d`.
    "conv_transpose(out, kernel, stride = 1, pad = 0, dilation = 1, groups = 1, bias = true, init = none, output_pad = 0)" =>
        conv_transpose,
    /// `nn.Embedding`: `[T]` token ids to `[T, dim]`. Without `vocabulary`, it has a row for each id that can come in.
    "embedding(dim, init = none, vocabulary = none)" => |args| {
        let vocabulary = args.get("vocabulary").optional(|rows| rows.between(1, LARGEST_INTEGER))?;
        args.layer(Layer::Embedding { dim: args.get("dim").count()?, init: args.init()?, vocabulary })
    },
    /// `nn.LSTM` with one layer and a zero initial state. It gives the output at every token, which is `2 * dim` wide if
    /// it is `bidirectional`.
    "lstm(dim, bidirectional = false)" => |args| recurrent(args, RnnCell::Lstm),
    /// `nn.GRU`, in the same way as `lstm`.
    "gru(dim, bidirectional = false)" => |args| recurrent(args, RnnCell::Gru),
    /// `nn.MaxPool2d`. `stride` is `kernel` unless given.
    "max_pool(kernel, stride = none, pad = 0, ceil = false)" => |args| pool(args, PoolKind::Max),
    /// `nn.AvgPool2d`. Padding counts as zeros.
    "avg_pool(kernel, stride = none, pad = 0, ceil = false)" => |args| pool(args, PoolKind::Average),
    /// Global average pooling, the mean of each channel: `[C, H, W]` to `[C]`.
    "global_avg_pool" => |args| args.layer(Layer::GlobalPool(PoolKind::Average)),
    /// Global max pooling, the largest value of each channel: `[C, H, W]` to `[C]`.
    "global_max_pool" => |args| args.layer(Layer::GlobalPool(PoolKind::Max)),
    /// `nn.Upsample` in `nearest` mode, by a whole number or a pair.
    "upsample(scale)" => |args| args.layer(Layer::Upsample(args.get("scale").pair(1)?)),
    /// `nn.BatchNorm2d` or `nn.BatchNorm1d`, for each channel or feature.
    "batch_norm(eps = 1e-5, momentum = 0.1)" => |args| {
        args.layer(Layer::BatchNorm { eps: eps(args.get("eps"))?, momentum: args.get("momentum").probability()? })
    },
    /// `nn.LayerNorm` over the features, or over each pixel's channels.
    "layer_norm(eps = 1e-5)" => |args| args.layer(Layer::LayerNorm { eps: eps(args.get("eps"))? }),
    /// `nn.RMSNorm`. `eps` is 2⁻²³ unless given.
    "rms_norm(eps = none)" => |args| {
        args.layer(Layer::RmsNorm { eps: args.get("eps").optional(eps)?.unwrap_or(f32::EPSILON.into()) })
    },
    /// `nn.GroupNorm`.
    "group_norm(groups, eps = 1e-5)" => |args| {
        args.layer(Layer::GroupNorm { groups: args.get("groups").count()?, eps: eps(args.get("eps"))? })
    },
    /// `nn.LocalResponseNorm`.
    "lrn(size, alpha = 1e-4, beta = 0.75, k = 1)" => |args| {
        let (alpha, beta) = (args.get("alpha").not_negative()?, args.get("beta").number()?);
        args.layer(Layer::Lrn { size: args.get("size").count()?, alpha, beta, k: args.get("k").positive()? })
    },
    /// Self-attention, as `nn.MultiheadAttention` computes it.
    "attention(heads, causal = false, dropout = 0)" => |args| {
        let (heads, causal) = (args.get("heads").count()?, args.get("causal").boolean()?);
        args.layer(Layer::Attention { heads, causal, dropout: args.get("dropout").probability()? })
    },
    /// A ViT's patch embedding: cuts an image into squares, row by row, and projects each to a token of width `dim`.
    "patches(size, dim)" => |args| {
        args.layer(Layer::Patches { size: args.get("size").count()?, dim: args.get("dim").count()? })
    },
    /// Adds a learned position embedding to each token, initialized from `normal(0.02)`.
    "position" => |args| args.layer(Layer::Position),
    /// Adds the fixed sinusoidal position encoding of Vaswani and others (2017) to each token.
    "sinusoids" => |args| args.layer(Layer::Sinusoids),
    /// Prepends a learned class token, initialized from `normal(0.02)`.
    "class_token" => |args| args.layer(Layer::ClassToken),
    /// The first of the tokens: `[T, D]` to `[D]`.
    "first_token" => |args| args.layer(Layer::FirstToken),
    /// The last token that is not padding: `[T, D]` to `[D]`.
    "last_token" => |args| args.layer(Layer::LastToken),
    /// The mean of the tokens that are not padding: `[T, D]` to `[D]`.
    "mean_tokens" => |args| args.layer(Layer::MeanTokens),
    /// `nn.Dropout`.
    "dropout(p = 0.5)" => |args| args.layer(Layer::Dropout(args.get("p").probability()?)),
    /// Dropout of whole samples, for a residual branch; torchvision's `StochasticDepth`.
    "drop_path(p)" => |args| args.layer(Layer::DropPath(args.get("p").probability()?)),
    /// `nn.ReLU`.
    "relu" => |args| args.activation(Activation::Relu),
    /// `nn.LeakyReLU`.
    "leaky_relu(slope = 0.01)" => |args| args.activation(Activation::LeakyRelu(args.get("slope").number()? as f32)),
    /// `nn.GELU`, in its exact form.
    "gelu" => |args| args.activation(Activation::Gelu),
    /// `nn.SiLU`.
    "silu" => |args| args.activation(Activation::Silu),
    /// `nn.Tanh`.
    "tanh" => |args| args.activation(Activation::Tanh),
    /// `nn.Sigmoid`.
    "sigmoid" => |args| args.activation(Activation::Sigmoid),
    /// Softmax over the channels or features. The loss takes logits, so a model does not end with it.
    "softmax" => |args| args.layer(Layer::Softmax),
    /// `nn.Flatten`: to a vector, in PyTorch's order of elements.
    "flatten" => |args| args.layer(Layer::Flatten),
    /// `torch.reshape` of each sample, in PyTorch's order of elements. One dimension may be -1.
    "reshape(shape)" => reshape,
    /// `nn.Identity`.
    "identity" => |args| args.layer(Layer::Identity),
};

pub const CONTAINERS: &[BuiltinEntry] = builtins! {
    /// Applies `layer` `times` times in a row, each time with its own weights.
    "repeat(times, layer)" => |args| {
        Ok(LayerValue::Repeat(args.get("times").at_least(0)?, args.get("layer").layer()?).into())
    },
    /// Gives each branch the input, and concatenates their outputs along channels or features, as `torch.cat` does.
    "concat(branches…)" => |args| {
        let parts = args.get("branches").each(Setting::layer)?;
        if parts.is_empty() {
            return Err(Diagnostic::error(Code::Argument, "`concat` needs at least one branch").at(args.span));
        }
        Ok(LayerValue::Join(Join::Concat, parts).into())
    },
    /// Ends a model with named outputs, each with its own target, `classes` and loss.
    "heads(name = layer, …)" => |args| {
        let head = |(name, term): &(String, Term)| {
            Ok((Name { text: name.as_str().into(), span: term.span.clone() }, Setting::new(name, term).layer()?))
        };
        Ok(LayerValue::Heads(args.named().iter().map(head).collect::<Result<_>>()?).into())
    },
    /// Weight sharing: every use of this value has the same weights. Each call of `shared` makes a new set.
    "shared(layer)" => |args| Ok(LayerValue::Shared(args.get("layer").layer()?).into()),
    /// Freezes the weights of `layer`. Batch norm in it uses its running statistics, and does not update them.
    "frozen(layer)" => |args| Ok(LayerValue::Frozen(args.get("layer").layer()?).into()),
    /// Like `layer as name`, for a name that is computed. It is a text, which may have full stops, or a number.
    "named(name, layer)" => |args| {
        let name = Name { text: args.get("name").weight_name()?.into(), span: args.get("name").term.span.clone() };
        Ok(LayerValue::Named(name.into(), args.get("layer").layer()?).into())
    },
    /// The model that the `config.json` of `hub(name)` or of a folder describes, with its weights. A language model gives
    /// logits, or with `head = false` its tokens. `ignore` lists unknown keys of the configuration that change nothing.
    "pretrained(source, head = none, ignore = [])" => super::published::pretrained,
    /// The model and the weights of an earlier experiment's best trial, frozen and as in an evaluation.
    "trained(experiment)" => |args| {
        let experiment = args.get("experiment");
        let name = Located::new(super::search::experiment_name(&experiment)?, &experiment.term.span);
        Ok(LayerValue::Trained(name).into())
    },
};

pub const RESULTS: &[BuiltinEntry] = builtins! {
    /// Ends a model with several tensors, which its loss reads as `out.name`. The first is the prediction.
    "outputs(name = tensor, …)" => |args| {
        for (name, term) in args.named() {
            Setting::new(name, term).take("a tensor", |value| value.holds_tensors().then_some(()))?;
        }
        Setting::unnamed("the first output", &args.named()[0].1).take("one tensor", Value::wire)?;
        Ok(Value::Outputs(args.named().into()))
    },
    /// Ends an optimizer. It gives the parameter its new value as `w`, and each `state` its new value by its name.
    "update(w = tensor, …)" => |args| {
        Err(Diagnostic::error(Code::Argument, "`update` cannot be changed afterwards").at(args.span))
    },
};

pub const INITIALIZERS: &[BuiltinEntry] = builtins! {
    /// Normal, with variance 2 / fan-in.
    "kaiming_normal" => |_| Ok(Value::Init(Init::KaimingNormal)),
    /// Uniform, with variance 2 / fan-in.
    "kaiming_uniform" => |_| Ok(Value::Init(Init::KaimingUniform)),
    /// Normal, with variance 2 / (fan-in + fan-out).
    "xavier_normal" => |_| Ok(Value::Init(Init::XavierNormal)),
    /// Uniform, with variance 2 / (fan-in + fan-out).
    "xavier_uniform" => |_| Ok(Value::Init(Init::XavierUniform)),
    /// Normal, with mean 0.
    "normal(std = 1)" => |args| Ok(Value::Init(Init::Normal(args.get("std").not_negative()?))),
    /// Uniform between the bounds. Under `search` it may be an axis.
    "uniform(low = 0, high = 1)" => |args| {
        let low = args.get("low").number()?;
        Ok(Value::Init(Init::Uniform(low, args.get("high").number_that("at least `low`", |high| high >= low)?)))
    },
    /// All zero.
    "zeros" => |_| Ok(Value::Init(Init::Zeros)),
};

impl Arguments<'_> {
    fn layer(&self, layer: Layer) -> Result<Value> {
        Ok(LayerValue::Single(SingleLayer { layer, name: self.builtin.name, span: self.span.clone(), tie: None })
            .into())
    }

    fn activation(&self, activation: Activation) -> Result<Value> {
        self.layer(Layer::Activation(activation))
    }

    fn bias(&self) -> Result<bool> {
        let bias = self.get("bias");
        bias.boolean().map_err(|error| if bias.number().is_ok() { error.help(hints::INFERRED) } else { error })
    }

    fn init(&self) -> Result<Option<Init>> {
        self.get("init").optional(kind!(Init, "an initializer, such as `kaiming_normal`"))
    }
}

/// Reads a norm's `eps`. PyTorch's `BatchNorm2d(64)`, written as `batch_norm(64)`, must not pass as an `eps` of 64.
fn eps(eps: Setting) -> Result<f64> {
    eps.positive()?;
    eps.number_that("below 1", |eps| eps < 1.0)
        .map_err(|error| error.help("a norm takes no width, because that is inferred"))
}

fn dense(args: &Arguments) -> Result<Value> {
    let (init, tie) = (args.init()?, args.get("tie").optional(Setting::layer)?);
    match tie.as_ref().map(|tie| &*tie.layer) {
        Some(LayerValue::Output(_)) if init.is_some() => {
            return Err(args.get("init").must_be(Code::Range, "left out with `tie`"));
        }
        Some(LayerValue::Output(_)) | None => {}
        Some(_) => {
            return Err(args.get("tie").must_be(Code::Type, "a name given with `as`, as in `embedding(dim) as words`"));
        }
    }
    let layer = Layer::Dense { out: args.get("out").count()?, bias: args.bias()?, init };
    Ok(LayerValue::Single(SingleLayer { layer, name: args.builtin.name, span: args.span.clone(), tie }).into())
}

/// Reads a convolution's arguments. `size` reads a setting that has a height and a width, given its minimum.
fn conv(args: &Arguments, size: fn(Setting, usize) -> Result<[usize; 2]>) -> Result<Conv> {
    let (out, stride, groups) = (args.get("out").count()?, size(args.get("stride"), 1)?, args.get("groups").count()?);
    let pad = match args.get("pad") {
        pad if pad.is_word("same") && stride != [1, 1] => {
            let error = pad.must_be(Code::Range, "a number where the stride is not 1");
            return Err(error.help("`kernel // 2` is the usual one"));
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

fn recurrent(args: &Arguments, cell: RnnCell) -> Result<Value> {
    let setting = args.get("bidirectional");
    let hinted = |error: Diagnostic| if setting.number().is_ok() { error.help(hints::INFERRED) } else { error };
    args.layer(Layer::Recurrent {
        cell,
        dim: args.get("dim").count()?,
        bidirectional: setting.boolean().map_err(hinted)?,
    })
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
