//! Searching a grid, stopping a trial early, and the weights that a trial starts from.

use super::{Arguments, Entry};
use crate::diagnostic::{Code, Result};
use crate::lang::distribution::Distribution;
use crate::lang::grid::MAX_TRIALS;
use crate::lang::value::Value;
use crate::spec::{Search, Start, Stop};

pub const SEARCH: &[Entry] = &[
    Entry("random(trials)", "For `search`: this many points of the grid, drawn at random.", |args| {
        Ok(Value::Search(Search { points: args.get("trials").between(1, MAX_TRIALS)?, round: None }))
    }),
    Entry(
        "tpe(trials, round = 4)",
        "For `search`: this many points, proposed by a tree-structured Parzen estimator, `round` at a time.",
        |args| {
            let (points, round) = (args.get("trials").between(1, MAX_TRIALS)?, args.get("round").count()?);
            Ok(Value::Search(Search { points, round: Some(round) }))
        },
    ),
    Entry("log_uniform(low, high)", "An axis under `search`, even on a log scale. `uniform` is one too.", |args| {
        let low = args.get("low").positive()?;
        Ok(Value::Distribution(Distribution::LogUniform(
            low,
            args.get("high").number_that("above `low`", |high| high > low)?,
        )))
    }),
    Entry("int_uniform(low, high)", "An axis under `search`: whole numbers, both ends included.", |args| {
        let (low, high) = (args.get("low").integer()?, args.get("high").integer()?);
        if high <= low {
            return Err(args.get("high").must_be(Code::Range, "above `low`"));
        }
        Ok(Value::Distribution(Distribution::Integers(low, high)))
    }),
    Entry(
        "asha(min_epochs = 1, factor = 3)",
        "For `stop`: after `min_epochs`, and after each `factor` times as many, only the best one in `factor` goes on.",
        |args| {
            let (min_epochs, factor) = (args.get("min_epochs").count()?, args.get("factor").at_least(2)?);
            Ok(Value::Stop(Stop::Asha { min_epochs, factor }))
        },
    ),
    Entry("patience(epochs)", "For `stop`: ends a trial that has not improved by `select` for this long.", |args| {
        Ok(Value::Stop(Stop::Patience(args.get("epochs").count()?)))
    }),
    Entry(
        "after(epochs)",
        "For `stop`: ends a trial here, and leaves its schedule that of the whole length.",
        |args| Ok(Value::Stop(Stop::After(args.get("epochs").count()?))),
    ),
    Entry(
        "best(experiment = none)",
        "For `start_from`: the weights of another experiment's best trial, matched by name. Bare, it is for `keep`.",
        best,
    ),
    Entry("weights(file)", "For `start_from`: a safetensors file, or a folder with a `model.safetensors`.", |args| {
        Ok(Value::Start(Start::File(args.get("file").path(args.world)?)))
    }),
    Entry(
        "hub(name, revision = \"main\")",
        "For `start_from`: a model on the Hugging Face Hub, as `\"owner/name\"`, at a branch, a tag or a commit.",
        hub,
    ),
];

fn hub(args: &Arguments) -> Result<Value> {
    let (name, revision) = (args.get("name").text()?, args.get("revision").text()?);
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    if !name.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model)) {
        return Err(args.get("name").must_be(Code::Range, "`\"owner/name\"`, such as `\"timm/resnet18.a1_in1k\"`"));
    } else if !revision.split('/').all(is_word) {
        return Err(args.get("revision").must_be(Code::Range, "the name of a branch or a tag, or a commit"));
    }
    Ok(Value::Start(Start::Hub { name: name.into(), revision: revision.into() }))
}

fn best(args: &Arguments) -> Result<Value> {
    let experiment = args.get("experiment");
    let name = match &experiment.term.value {
        Value::None => return Ok(Value::Word("best")),
        Value::List(names) if names.len() == 1 => experiment.item(&names[0]),
        _ => experiment,
    };
    Ok(Value::Start(Start::Best(
        name.text().map_err(|_| name.must_be(Code::Type, "the name of one experiment"))?.into(),
    )))
}
