//! The built-in optimizers and learning-rate schedules, and the words that stand for themselves, such as `same`.

use super::entry::{Arguments, BuiltinEntry, builtins};
use crate::diagnostic::{Code, Result};
use crate::frontend::eval::{OptimizerValue, Setting, Value, kind};
use crate::spec::{Curve, Optimizer, ParamGroup, Rule, Schedule, Selector};

pub const OPTIMIZERS: &[BuiltinEntry] = builtins! {
    /// `optim.SGD`.
    "sgd(lr = 0.001, momentum = 0, nesterov = false, weight_decay = 0)" => |args| {
        let (momentum, nesterov) = (args.get("momentum").not_negative()?, args.get("nesterov").boolean()?);
        if nesterov && momentum == 0.0 {
            return Err(args.get("momentum").must_be(Code::Range, "above 0 for `nesterov`"));
        }
        optimizer(args, Rule::Sgd { momentum, nesterov })
    },
    /// `optim.Adam`.
    "adam(lr = 0.001, betas = (0.9, 0.999), eps = 1e-8, weight_decay = 0)" => |args| adam(args, false),
    /// `optim.AdamW`.
    "adamw(lr = 0.001, betas = (0.9, 0.999), eps = 1e-8, weight_decay = 0.01)" => |args| adam(args, true),
    /// `optim.RMSprop`.
    "rmsprop(lr = 0.01, alpha = 0.99, eps = 1e-8, weight_decay = 0, momentum = 0)" => |args| {
        let (alpha, eps) = (args.get("alpha").decay()?, args.get("eps").not_negative()?);
        optimizer(args, Rule::RmsProp { alpha, eps, momentum: args.get("momentum").not_negative()? })
    },
    /// `optim.Adagrad`.
    "adagrad(lr = 0.01, lr_decay = 0, weight_decay = 0, eps = 1e-10)" => |args| {
        let (lr_decay, eps) = (args.get("lr_decay").not_negative()?, args.get("eps").not_negative()?);
        optimizer(args, Rule::Adagrad { lr_decay, eps })
    },
    /// For `groups`: a parameter group, of the parameters under any of the names. A name is written without quotes,
    /// such as `backbone` or `head.bias`, unless it has a number; `norms`, `biases` and `matrices` select by kind.
    /// `matrices` are the weights of two or more axes, other than embeddings, positions and the last layer.
    /// `frozen_until` counts epochs, during which batch norm still updates its running statistics.
    "params(names, lr_scale = none, weight_decay = none, frozen_until = none, optimizer = none)" => params,
};

pub const SCHEDULES: &[BuiltinEntry] = builtins! {
    /// A constant learning rate. In every schedule it first rises from 0 over `warmup`, in epochs or as `500steps`.
    "constant(warmup = 0)" => |args| schedule(args, Curve::Constant),
    /// Cosine annealing of the factor from 1 to `end`, over the updates after the warm-up.
    "cosine(end = 0, warmup = 0)" => |args| schedule(args, Curve::Cosine { end: args.get("end").probability()? }),
    /// Linear decay of the factor from 1 to `end`, over the updates after the warm-up.
    "linear(end = 0, warmup = 0)" => |args| {
        let help = "`linear` is a schedule; the layer is `dense`";
        let end = args.get("end").probability().map_err(|error| error.help(help))?;
        schedule(args, Curve::Linear { end })
    },
    /// `PolynomialLR`: the factor falls from 1 to `end` as `(1 - progress) ** power` does, after the warm-up.
    "polynomial(power = 0.9, end = 0, warmup = 0)" => |args| {
        schedule(args, Curve::Polynomial { power: args.get("power").positive()?, end: args.get("end").probability()? })
    },
    /// `OneCycleLR`, which reaches `lr` after the fraction `peak` of the training. The momentum is not cycled.
    "one_cycle(peak = 0.3, warmup = 0)" => |args| {
        let peak = args.get("peak").number_that("between 0 and 1", |peak| peak > 0.0 && peak < 1.0)?;
        schedule(args, Curve::OneCycle { peak })
    },
    /// Linear interpolation between `(when, factor)` pairs, with `when` in epochs or steps.
    "piecewise(points, warmup = 0)" => piecewise,
    /// `StepLR`, stepped once per epoch.
    "step(every, gamma = 0.1, warmup = 0)" => |args| {
        schedule(args, Curve::Step { every: args.get("every").count()?, gamma: args.get("gamma").positive()? })
    },
    /// `MultiStepLR`, stepped once per epoch.
    "milestones(epochs, gamma = 0.1, warmup = 0)" => |args| {
        let epochs = args.get("epochs").each(Setting::count)?;
        schedule(args, Curve::Milestones { epochs, gamma: args.get("gamma").positive()? })
    },
    /// `ExponentialLR`, stepped once per epoch.
    "exponential(gamma, warmup = 0)" => |args| {
        schedule(args, Curve::Step { every: 1, gamma: args.get("gamma").positive()? })
    },
    /// `ReduceLROnPlateau` on `val_loss`, stepped once per evaluation.
    "plateau(factor = 0.1, patience = 10, warmup = 0)" => |args| {
        let (factor, patience) = (args.get("factor").decay()?, args.get("patience").at_least(0)?);
        schedule(args, Curve::Plateau { factor, patience })
    },
};

pub const WORDS: &[BuiltinEntry] = builtins! {
    /// For `pad`: the output is as large as the input. For `similar_labels`: they are one class.
    "same" => word,
    /// For `normalize`: by each channel's mean and standard deviation in the training split.
    "standardize" => word,
    /// For `isa`: AVX-512, with Intel's AMX for the matmuls of `precision = bf16`.
    "amx" => word,
    /// For `isa`: `avx512_bf16`, with large matmuls in f32 that also use the separate adders of AMD's Zen 4.
    "avx512_fadd" => word,
    /// For `isa`: AVX-512, with its dot products for the matmuls of `precision = bf16`.
    "avx512_bf16" => word,
    /// For `isa`.
    "avx512" => word,
    /// For `isa`: AVX2, with large matmuls that also use the separate adders of AMD's Zen 3.
    "avx2_fadd" => word,
    /// For `isa`.
    "avx2" => word,
    /// For `isa`: no instructions that a CPU may lack.
    "portable" => word,
    /// For `precision`.
    "f32" => word,
    /// For `precision`.
    "tf32" => word,
    /// For `precision`.
    "bf16" => word,
    /// For `keep`.
    "last" => word,
    /// For `task`: one label for a sample.
    "classify" => word,
    /// For `task`: one number for a sample, or several.
    "regress" => word,
    /// For `task`: each token's label is the token after it.
    "next_token" => word,
    /// For `task`: the target is the input, as the model gets it.
    "reconstruct" => word,
    /// For `task`: one label for each pixel.
    "segment" => word,
    /// For `task`: one label for each token.
    "tag" => word,
    /// For `task`: a yes or a no for each class.
    "multilabel" => word,
    /// For the `weights` of `cross_entropy` and the `pos_weight` of `bce`.
    "balanced" => word,
    /// For the `mode` of `crop`.
    "edge" => word,
    /// For the `mode` of `crop`.
    "reflect" => word,
    /// For `similar_labels`: each is a class.
    "different" => word,
    /// For `duplicates`: equal samples are copies, and stay on one side of a split.
    "together" => word,
    /// For `duplicates`: equal samples are separate observations.
    "independent" => word,
    /// For `on_error`.
    "fail" => word,
    /// For `on_error`.
    "skip" => word,
    /// For `cache`.
    "memory" => word,
    /// For `cache`.
    "disk" => word,
};

fn word(args: &Arguments) -> Result<Value> {
    Ok(Value::Word(args.builtin.name))
}

fn optimizer(args: &Arguments, rule: Rule) -> Result<Value> {
    let (lr, weight_decay) = (args.get("lr").not_negative()?, args.get("weight_decay").not_negative()?);
    Ok(Value::Optimizer(OptimizerValue { settings: Optimizer { lr, weight_decay, rule }, code: None }))
}

fn adam(args: &Arguments, decoupled: bool) -> Result<Value> {
    let betas = args.get("betas");
    let [first, second] = betas.take("a pair, such as `(0.9, 0.999)`", |value| value.items()?.as_array::<2>())?;
    let beta = |term| betas.item(term).decay();
    let betas = [beta(first)?, beta(second)?];
    optimizer(args, Rule::Adam { betas, eps: args.get("eps").not_negative()?, decoupled })
}

fn params(args: &Arguments) -> Result<Value> {
    let selector = |name: Setting| {
        name.located(|name| match name.text()? {
            "norms" => Ok(Selector::Norms),
            "biases" => Ok(Selector::Biases),
            "matrices" => Ok(Selector::Matrices),
            path => Ok(Selector::Path(path.into())),
        })
    };
    let optimizer = args.get("optimizer").optional(kind!(Optimizer, "an optimizer, such as `adam(lr = 0.001)`"))?;
    let group = ParamGroup {
        optimizer: optimizer.as_ref().map(|own| own.settings),
        selectors: args.get("names").each(selector)?,
        lr_scale: args.get("lr_scale").optional(Setting::not_negative)?,
        weight_decay: args.get("weight_decay").optional(Setting::not_negative)?,
        frozen_until: args.get("frozen_until").optional(|epochs| epochs.at_least(0))?,
    };
    Ok(Value::Group(group, optimizer.and_then(|own| own.code)))
}

fn schedule(args: &Arguments, curve: Curve) -> Result<Value> {
    Ok(Value::Schedule(Schedule { curve, warmup: args.get("warmup").period()? }))
}

fn piecewise(args: &Arguments) -> Result<Value> {
    let points = args.get("points");
    let point = |point: Setting| {
        let [when, factor] = point.take("pairs of `(when, factor)`", |value| value.items()?.as_array::<2>())?;
        Ok((points.item(when).period()?, points.item(factor).not_negative()?))
    };
    match points.each(point)? {
        none if none.is_empty() => Err(points.must_be(Code::Range, "at least one pair")),
        points => schedule(args, Curve::Piecewise(points)),
    }
}
