//! Chooses a metric that can rank trials whose losses differ, because the lower of two different losses says nothing.

use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Metric, Objective, Select, Task, Trial};

/// Returns a replacement for `select`, if that compares losses which differ. `written` is where the spec has `select`.
/// The chosen metric is added to the `trials`, unless a search `draws` more of them.
pub fn shared<N>(
    select: &Select,
    written: Option<&Span>,
    trials: &mut [&mut Trial<N>],
    draws: bool,
) -> Result<Option<Select>> {
    let Some((first, others)) = trials.split_first() else { return Ok(None) };
    let is_a_sum = ["val_loss", "train_loss"].contains(&&*select.metric);
    let losses = |trial: &Trial<N>| {
        let is_read = |objective: &&Objective| {
            is_a_sum || ["val", "train"].iter().any(|split| objective.key(split, "loss") == select.metric)
        };
        let read = trial.training.objectives.iter().filter(is_read);
        Vec::from_iter(read.map(|objective| (objective.loss.clone(), is_a_sum.then_some(objective.weight))))
    };
    if others.iter().all(|other| losses(other) == losses(first)) {
        return Ok(None);
    }

    let objective = first.training.objectives[0].clone();
    if trials.iter().any(|trial| !trial.training.objectives[0].predicts) {
        let message = format!("these trials have different losses, so `{}` cannot rank them", select.metric);
        let error = Diagnostic::error(Code::Metric, message).at(written.unwrap_or(&trials[0].network.span));
        return Err(error.help("declare a `metric` that they share, and name it in `metrics` and in `select`"));
    }
    let is_shared = |metric: &Metric| {
        trials.iter().all(|trial| {
            trial.training.objectives.iter().any(|own| own.head == objective.head && own.metrics.contains(metric))
        })
    };
    let (metric, highest) = match objective.task {
        Task::NextToken if is_shared(&Metric::Perplexity) => (Some(Metric::Perplexity), false),
        Task::NextToken | Task::Classify => (None, true),
        Task::Segment => (Some(Metric::IOU), true),
        Task::Tag | Task::Multilabel => (Some(Metric::F1), true),
        Task::Regress if is_shared(&Metric::Psnr) => (Some(Metric::Psnr), true),
        Task::Regress | Task::Reconstruct => {
            ([Metric::Rmse, Metric::Mae].into_iter().find(is_shared).or(Some(Metric::Rmse)), false)
        }
    };
    let choice = Select { metric: objective.key("val", &metric.map_or("accuracy".into(), Metric::key)), highest };
    let lacking = metric.filter(|metric| !is_shared(metric));
    let is_plain = |trial: &&mut Trial<N>| matches!(&trial.training.objectives[..], [only] if only.head == objective.head && only.task == objective.task);
    if written.is_some() || !trials.iter().all(is_plain) || (draws && lacking.is_some()) {
        let message = format!("these trials have different losses, so `{}` cannot rank them", select.metric);
        let metrics = lacking.map_or(String::new(), |metric| format!("`metrics = [{}]` and ", metric.key()));
        let line = format!("select = {}({})", if highest { "highest" } else { "lowest" }, choice.metric);
        return Err(Diagnostic::error(Code::Metric, message)
            .at(written.unwrap_or(&trials[0].network.span))
            .help(format!("choose a metric that they share, as with {metrics}`{line}`")));
    }
    for trial in trials {
        let metrics = &mut trial.training.objectives[0].metrics;
        metrics.extend(lacking.filter(|metric| !metrics.contains(metric)));
    }
    Ok(Some(choice))
}
