//! The built-in losses and metrics, and the choice of the best trial.

use std::rc::Rc;

use super::entry::{Arguments, BuiltinEntry, builtins};
use crate::diagnostic::{Code, Result};
use crate::frontend::eval::{Setting, Value};
use crate::spec::{ClassScore, Loss, Metric, PerHead, Select};

pub const LOSSES: &[BuiltinEntry] = builtins! {
    /// `nn.CrossEntropyLoss`, on logits. `weights` has one number for each class. `balanced` makes them inversely
    /// proportional to the classes' counts in the training split, as scikit-learn does.
    "cross_entropy(smoothing = 0, weights = none)" => |args| {
        let weights = class_weights(args.get("weights"), |weights| weights.each(Setting::not_negative))?;
        loss(args, Loss::CrossEntropy { smoothing: args.get("smoothing").probability()?, weights })
    },
    /// `nn.BCEWithLogitsLoss`. For two classes the model may give a single logit, that of class 1. `pos_weight` is one
    /// number, a list with one for each output, or `balanced` for the ratio of negative to positive training samples.
    "bce(pos_weight = none)" => |args| {
        let weights = class_weights(args.get("pos_weight"), |weights| weights.one_or_each(Setting::positive))?;
        loss(args, weights.map_or(Loss::Bce, Loss::WeightedBce))
    },
    /// `nn.MSELoss`.
    "mse" => |args| loss(args, Loss::Mse),
    /// `nn.L1Loss`. It is a metric too.
    "mae" => |args| loss(args, Loss::Mae),
    /// `nn.HuberLoss`.
    "huber(delta = 1)" => |args| loss(args, Loss::Huber { delta: args.get("delta").positive()? }),
    /// A loss for each head, such as `value = 0.5 * mse`. Their sum is minimised. A head that is left out has the
    /// default loss of its task.
    "losses(head = loss, …)" => |args| {
        let one = |(head, term): &(String, _)| {
            let pick = |value: &Value| if let Value::Loss(loss) = value { loss.get(None).cloned() } else { None };
            Ok((head.clone(), Setting::new(head, term).take("a loss, such as `mse`", pick)?))
        };
        Ok(Value::Loss(Rc::new(PerHead::Each(args.named().iter().map(one).collect::<Result<_>>()?))))
    },
};

pub const METRICS: &[BuiltinEntry] = builtins! {
    /// Top-k accuracy: the fraction of labels among the `k` largest outputs. `top(5)` gives `val_top5`.
    "top(k)" => |args| Ok(Value::Metric(Metric::Top(args.get("k").count()?))),
    /// The macro F1 score over the classes that occur. With two classes it is the F1 score of `positive`, which by
    /// default is the rarer of two words, or the higher of two numbers. With tags such as `B-person` it is over entities.
    "f1(positive = none)" => |args| of_classes(args, ClassScore::F1),
    /// The share of a class's predictions that are right. It is averaged as `f1` is.
    "precision_score(positive = none)" => |args| of_classes(args, ClassScore::Precision),
    /// The share of a class's samples that are found. It is averaged as `f1` is.
    "recall(positive = none)" => |args| of_classes(args, ClassScore::Recall),
    /// scikit-learn's `average_precision_score`, one class against the rest. It is averaged as `f1` is.
    "average_precision(positive = none)" => |args| of_classes(args, ClassScore::AveragePrecision),
    /// The mean recall of the classes that have samples.
    "balanced_accuracy" => |_| Ok(Value::Metric(Metric::BalancedAccuracy)),
    /// The intersection over union of all pixels of a split, averaged over the classes that occur. With two classes
    /// it is that of the `positive` one, which is the second by default.
    "iou(positive = none)" => |args| of_classes(args, ClassScore::Iou),
    /// The Dice coefficient, which is taken as `iou` is.
    "dice(positive = none)" => |args| of_classes(args, ClassScore::Dice),
    /// The peak signal-to-noise ratio in decibels, from the mean squared error of all pixels, with 1 as white.
    "psnr" => |_| Ok(Value::Metric(Metric::Psnr)),
    /// The area under the ROC curve, one class against the rest, averaged over the classes that occur.
    "auc" => |_| Ok(Value::Metric(Metric::Auc)),
    /// The exponential of the cross-entropy, without label smoothing or class weights.
    "perplexity" => |_| Ok(Value::Metric(Metric::Perplexity)),
    /// The root mean squared error. For several targets of a regression, it is their mean.
    "rmse" => |_| Ok(Value::Metric(Metric::Rmse)),
    /// The coefficient of determination; for several targets, their mean.
    "r2" => |_| Ok(Value::Metric(Metric::R2)),
    /// For `select`: the trial where `metric` is highest is best.
    "highest(metric)" => |args| select(args, true),
    /// For `select`: the trial where `metric` is lowest is best.
    "lowest(metric)" => |args| select(args, false),
    /// A metric for `select`. Any other key of a result is written likewise: `val_top5`, `val_policy_loss`.
    "val_accuracy" => key,
    /// A metric for `select`.
    "val_loss" => key,
    /// A metric for `select`.
    "train_accuracy" => key,
    /// A metric for `select`.
    "train_loss" => key,
    /// It is reported, but `select` may not use it.
    "test_accuracy" => key,
    /// It is reported, but `select` may not use it.
    "test_loss" => key,
};

fn loss(args: &Arguments, loss: Loss) -> Result<Value> {
    Ok(Value::of_loss(loss, None, args.span))
}

/// Reads class weights, of which `balanced` is the empty list.
fn class_weights(setting: Setting, read: impl FnOnce(Setting) -> Result<Vec<f64>>) -> Result<Option<Vec<f64>>> {
    if setting.is_word("balanced") {
        return Ok(Some(Vec::new()));
    }
    match setting.optional(read)? {
        Some(weights) if weights.iter().all(|&weight| weight == 0.0) => {
            Err(setting.must_be(Code::Range, "above 0 for at least one class"))
        }
        weights => Ok(weights),
    }
}

fn of_classes(args: &Arguments, score: ClassScore) -> Result<Value> {
    let name = |positive: Setting| {
        positive.take("the name of a class", |value| match value {
            Value::Text(name, _) => Some(name.to_string()),
            Value::Int(_) | Value::Bool(_) => value.literal(),
            _ => None,
        })
    };
    let positive = args.get("positive").optional(name)?;
    Ok(positive.map_or(Value::Metric(Metric::OfClasses(score)), |name| Value::ScoreOf(score, name.into())))
}

fn key(args: &Arguments) -> Result<Value> {
    Ok(Value::Key(args.builtin.name.into()))
}

fn select(args: &Arguments, highest: bool) -> Result<Value> {
    let setting = args.get("metric");
    match &setting.term.value {
        Value::Key(metric) if metric.starts_with("test_") => Err(setting
            .must_be(Code::Range, "a validation or training metric")
            .help("choosing by a test metric would make that metric too good; use `val_accuracy` or `val_loss`")),
        Value::Key(metric) => Ok(Value::Select(Select { metric: metric.to_string(), highest })),
        Value::Metric(metric) => {
            Err(setting.must_be(Code::Type, "a metric on one split").help(format!("write `val_{}`", metric.key())))
        }
        Value::DeclaredMetric(call) => Err(setting
            .must_be(Code::Type, "a metric on one split")
            .help(format!("write `val_{}`", call.function.name()))),
        _ => Err(setting.must_be(Code::Type, "a metric, such as `val_accuracy`")),
    }
}
