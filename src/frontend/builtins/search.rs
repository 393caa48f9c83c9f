//! The built-ins for hyperparameter search (random, TPE), early stopping (ASHA, patience) and pretrained weights.

use super::entry::{Arguments, BuiltinEntry, builtins};
use crate::diagnostic::{Code, Result};
use crate::frontend::eval::{Distribution, Setting, Value};
use crate::spec::{Search, Start, Stop};

/// The most trials that a grid or a search may have.
pub const MAX_TRIALS: usize = 100_000;

pub const SEARCH: &[BuiltinEntry] = builtins! {
    /// For `search`: this many points of the grid, drawn at random.
    "random(trials)" => |args| {
        Ok(Value::Search(Search { points: args.get("trials").between(1, MAX_TRIALS)?, round: None }))
    },
    /// For `search`: this many points, proposed by a tree-structured Parzen estimator, `round` at a time.
    "tpe(trials, round = 4)" => |args| {
        let (points, round) = (args.get("trials").between(1, MAX_TRIALS)?, args.get("round").count()?);
        Ok(Value::Search(Search { points, round: Some(round) }))
    },
    /// An axis under `search` that is uniform on a log scale. `uniform` can be an axis too.
    "log_uniform(low, high)" => |args| {
        let low = args.get("low").positive()?;
        let high = args.get("high").number_that("above `low`", |high| high > low)?;
        Ok(Value::Distribution(Distribution::LogUniform(low, high)))
    },
    /// An axis under `search`: whole numbers, both ends included.
    "int_uniform(low, high)" => |args| {
        let (low, high) = (args.get("low").integer()?, args.get("high").integer()?);
        if high <= low {
            return Err(args.get("high").must_be(Code::Range, "above `low`"));
        }
        Ok(Value::Distribution(Distribution::Integers(low, high)))
    },
    /// For `stop`: successive halving (ASHA). After `min_epochs`, and again at each `factor` times as many epochs, only
    /// the best one in `factor` trials goes on.
    "asha(min_epochs = 1, factor = 3)" => |args| {
        let (min_epochs, factor) = (args.get("min_epochs").count()?, args.get("factor").at_least(2)?);
        Ok(Value::Stop(Stop::Asha { min_epochs, factor }))
    },
    /// For `stop`: early stopping, which ends a trial whose `select` metric has not improved for this many epochs.
    "patience(epochs)" => |args| Ok(Value::Stop(Stop::Patience(args.get("epochs").count()?))),
    /// For `stop`: ends a trial after this many epochs, with the schedule that its full length would have.
    "after(epochs)" => |args| Ok(Value::Stop(Stop::After(args.get("epochs").count()?))),
    /// For `start_from`: the weights of another experiment's best trial, matched by name. Without an argument, it is a
    /// value for `keep`.
    "best(experiment = none)" => best,
    /// For `start_from`: a safetensors file, or a folder with a `model.safetensors`.
    "weights(file)" => |args| Ok(Value::Start(Start::File(args.get("file").path(args.world)?))),
    /// For `pretrained`, `tokenizer` and `start_from`: a model on the Hugging Face Hub, as `"owner/name"`, at a branch, a tag or a commit.
    "hub(name, revision = \"main\")" => hub,
};

fn hub(args: &Arguments) -> Result<Value> {
    let [name, revision] = hub_address(args)?;
    Ok(Value::Start(Start::Hub { name, revision }))
}

/// Tells whether a name is safe in a path and in an address.
pub fn is_word(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// Reads the `name` and the `revision` of something on the Hugging Face Hub.
pub fn hub_address(args: &Arguments) -> Result<[String; 2]> {
    let (name, revision) = (args.get("name").text()?, args.get("revision").text()?);
    if !name.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model)) {
        return Err(args.get("name").must_be(Code::Range, "`\"owner/name\"`, such as `\"timm/resnet18.a1_in1k\"`"));
    } else if !revision.split('/').all(is_word) {
        return Err(args.get("revision").must_be(Code::Range, "the name of a branch or a tag, or a commit"));
    }
    Ok([name.into(), revision.into()])
}

fn best(args: &Arguments) -> Result<Value> {
    let experiment = args.get("experiment");
    match experiment.term.value {
        Value::None => Ok(Value::Word("best")),
        _ => Ok(Value::Start(Start::Best(experiment_name(&experiment)?))),
    }
}

/// Reads the name of an experiment, which has been taken as it is written.
pub fn experiment_name(experiment: &Setting) -> Result<String> {
    let name = match &experiment.term.value {
        Value::List(names) if names.len() == 1 => &experiment.item(&names[0]),
        _ => experiment,
    };
    name.string().map_err(|_| name.must_be(Code::Type, "the name of one experiment"))
}
