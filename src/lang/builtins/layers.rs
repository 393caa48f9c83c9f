//! Layers and initializers.

use super::{Arguments, Entry};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::lang::layers::Recipe;
use crate::lang::value::Value;
use crate::spec::{Activation, Init, Join, Layer, Padding, PoolKind};

pub const LAYERS: &[Entry] = &[
    Entry("dense(out, bias = true, init = none, tie = none)", "`nn.Linear`, on a vector or on each token.", |args| {
        args.planned("tie")?;
        args.layer(Layer::Dense {
            out: args.get("out").count()?,
            bias: args.get("bias").boolean()?,
            init: args.init()?,
        })
    }),
    Entry(
        "conv(out, kernel, stride = 1, pad = 0, dilation = 1, groups = 1, bias = true, init = none)",
        "`nn.Conv2d`. Sizes may be pairs, and `pad` may be `same` at stride 1.",
        conv,
    ),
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
        args.layer(Layer::GlobalAvgPool)
    }),
    Entry(
        "batch_norm(eps = 1e-5, momentum = 0.1)",
        "`nn.BatchNorm2d` or `nn.BatchNorm1d`, for each channel or feature.",
        |args| {
            args.layer(Layer::BatchNorm {
                eps: args.get("eps").positive()?,
                momentum: args.get("momentum").probability()?,
            })
        },
    ),
    Entry("layer_norm(eps = 1e-5)", "`nn.LayerNorm` over the features, or over each pixel's channels.", |args| {
        args.layer(Layer::LayerNorm { eps: args.get("eps").positive()? })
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
    Entry("mean_tokens", "The mean of the tokens: `[T, D]` to `[D]`.", |args| args.layer(Layer::MeanTokens)),
    Entry("dropout(p = 0.5)", "`nn.Dropout`.", |args| args.layer(Layer::Dropout(args.get("p").probability()?))),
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
    Entry("identity", "Passes its input on.", |args| args.layer(Layer::Identity)),
    Entry("repeat(times, layer)", "`layer`, `times` in a row, each with its own weights.", |args| {
        Ok(Recipe::Repeat(args.get("times").at_least(0)?, args.get("layer").layer()?).into())
    }),
    Entry(
        "concat(branches…)",
        "Gives each branch the input, and joins their outputs along channels or features.",
        |args| {
            let branches = args.get("branches");
            let parts =
                branches.list()?.iter().map(|branch| branches.item(branch).layer()).collect::<Result<Vec<_>>>()?;
            if parts.is_empty() {
                return Err(Diagnostic::error(Code::Argument, "`concat` needs at least one branch").at(args.span));
            }
            Ok(Recipe::Join(Join::Concat, parts).into())
        },
    ),
];

pub const INITIALIZERS: &[Entry] = &[
    Entry("kaiming_normal", "Normal, with variance 2 / fan-in.", |_| Ok(Value::Init(Init::KaimingNormal))),
    Entry("kaiming_uniform", "Uniform, with variance 2 / fan-in.", |_| Ok(Value::Init(Init::KaimingUniform))),
    Entry("xavier_normal", "Normal, with variance 2 / (fan-in + fan-out).", |_| Ok(Value::Init(Init::XavierNormal))),
    Entry("xavier_uniform", "Uniform, with variance 2 / (fan-in + fan-out).", |_| Ok(Value::Init(Init::XavierUniform))),
    Entry("normal(std = 1)", "Normal around 0.", |args| Ok(Value::Init(Init::Normal(args.get("std").not_negative()?)))),
    Entry("uniform(low = 0, high = 1)", "Uniform between the bounds.", |args| {
        let low = args.get("low").number()?;
        Ok(Value::Init(Init::Uniform(low, args.get("high").number_that("at least `low`", |high| high >= low)?)))
    }),
    Entry("zeros", "All zero.", |_| Ok(Value::Init(Init::Zeros))),
];

impl Arguments<'_> {
    fn layer(&self, layer: Layer) -> Result<Value> {
        Ok(Recipe::Single(layer, self.builtin.name, self.span.clone()).into())
    }

    fn activation(&self, activation: Activation) -> Result<Value> {
        self.layer(Layer::Activation(activation))
    }

    fn init(&self) -> Result<Option<Init>> {
        let expected = "an initializer, such as `kaiming_normal`";
        self.get("init").optional(|init| {
            init.take(expected, |value| if let Value::Init(init) = value { Some(*init) } else { None })
        })
    }
}

fn conv(args: &Arguments) -> Result<Value> {
    let (out, stride, groups) = (args.get("out").count()?, args.get("stride").pair(1)?, args.get("groups").count()?);
    let pad = match args.get("pad") {
        pad if pad.is_word("same") && stride != [1, 1] => {
            return Err(pad
                .must_be(Code::Range, "a number where the stride is not 1")
                .help("`kernel // 2` is the usual one"));
        }
        pad if pad.is_word("same") => Padding::Same,
        pad => Padding::Fixed(pad.pair(0)?),
    };
    if !out.is_multiple_of(groups) {
        return Err(args.get("out").must_be(Code::Range, &format!("a multiple of `groups`, which is {groups}")));
    }
    let (kernel, dilation) = (args.get("kernel").pair(1)?, args.get("dilation").pair(1)?);
    args.layer(Layer::Conv {
        out,
        kernel,
        stride,
        pad,
        dilation,
        groups,
        bias: args.get("bias").boolean()?,
        init: args.init()?,
    })
}

fn pool(args: &Arguments, kind: PoolKind) -> Result<Value> {
    let (kernel, pad) = (args.get("kernel").pair(1)?, args.get("pad").pair(0)?);
    if pad[0] > kernel[0] / 2 || pad[1] > kernel[1] / 2 {
        return Err(args.get("pad").must_be(Code::Range, "at most half of `kernel`"));
    }
    let stride = args.get("stride").optional(|stride| stride.pair(1))?.unwrap_or(kernel);
    args.layer(Layer::Pool { kind, kernel, stride, pad, ceil: args.get("ceil").boolean()? })
}
