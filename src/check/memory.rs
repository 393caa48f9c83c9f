//! Checks that a trial fits into the memory of its devices.

use crate::diagnostic::{Code, Diagnostic, Severity, bytes, plural};
use crate::ir::model::Graph;
use crate::plan::{Footprint, MemoryEstimator};
use crate::spec::{Place, Trial};

pub fn check<'a>(
    trial: &'a Trial<Graph>,
    footprint: &Footprint,
    estimator: &mut MemoryEstimator<'a>,
) -> Option<Diagnostic> {
    let Some((need, limit)) = footprint.excess() else {
        let cost = Some(100.0 * footprint.recomputed.cost).filter(|&cost| cost > 0.0)?;
        let cost = if cost < 1.0 { "less than 1".into() } else { format!("{cost:.0}") };
        let message =
            format!("to fit into memory, this trial computes activations twice, which adds {cost}% to its FLOPs");
        return Some(Diagnostic::new(Severity::Note, Code::Memory, message).at(&trial.network.span));
    };
    let (needed, excess, limit) = (bytes(need.bytes), bytes(need.bytes - limit), bytes(limit));
    let message = match footprint.devices.len() {
        _ if std::ptr::eq(need, &footprint.host) => {
            format!("this trial needs {needed} of main memory, but the machine has {limit}")
        }
        1 => format!("this trial needs {needed} of memory, but its device has {limit}"),
        _ => format!("this trial needs {needed} of memory on {}, which has {limit}", need.device),
    };
    let (parameters, size) = (plural(trial.network.trainable(), "parameter"), trial.training.micro_batch);
    let batch = format!("{} of {size}", if size < trial.training.batch { "micro-batches" } else { "a batch" });
    let note = match need.has_the_data {
        true => format!("that is for {parameters}, {batch} and {} of data", bytes(trial.data.description.bytes)),
        false => format!("that is for a model of {parameters} and {batch}"),
    };
    let mut error = Diagnostic::error(Code::Memory, message);
    if trial.place.devices.iter().any(|device| device.memory == need.limit) {
        error = error.label(&trial.place.span, "this sets the limit");
    }
    let error = error.label(&trial.network.span, format!("{excess} too much"));
    let note = if footprint.recomputed.cost > 0.0 { note + ", with activations computed twice" } else { note };
    Some(error.note(note).help(remedy(trial, need.has_the_data, estimator)))
}

/// Names the change that makes the trial fit and costs least: one that keeps its result comes before one that does not.
fn remedy<'a>(trial: &'a Trial<Graph>, is_of_the_host: bool, estimator: &mut MemoryEstimator<'a>) -> String {
    let (place, least) = (&trial.place.value, trial.place.replicas().min(trial.training.micro_batch));
    if estimator.would_fit(trial, place, least)
        && let Some(batch) = estimator.largest_batch(trial)
    {
        return format!("the largest batch that fits is {batch}; `accumulate` takes a larger one in micro-batches");
    }
    let can_shard = place.replicas() > 1 && place.server.is_none() && !place.is_sharded;
    let sharded = &Place { is_sharded: true, ..place.clone() };
    let (is_on_gpus, graph) = (place.first().kind.is_gpu() && !is_of_the_host, &trial.network);
    let others = match (!graph.published.is_empty() && graph.adapters.is_none(), is_on_gpus && !place.is_sharded) {
        _ if can_shard && estimator.would_fit(trial, sharded, trial.training.micro_batch) => {
            return "it fits with `shard = true` in `data_parallel`".into();
        }
        _ if can_shard && estimator.would_fit(trial, sharded, least) => {
            return "it fits with `shard = true` in `data_parallel`, and micro-batches by `accumulate`".into();
        }
        (true, true) => {
            "; `adapters = lora` trains less of it, and `data_parallel(…, shard = true)` spreads it over more devices"
        }
        (true, false) => "; `adapters = lora` trains less of it",
        (false, true) => "; `data_parallel(…, shard = true)` or `model_parallel` spreads a model over more devices",
        (false, false) => "",
    };
    format!("not even a batch of one fits{others}")
}

/// An optimizer in tensor code may look at all of a weight, and a sharded worker has only a slice.
pub fn check_sharding(trial: &Trial<Graph>) -> Option<Diagnostic> {
    (trial.place.is_sharded && trial.network.code.updates.iter().any(Option::is_some)).then(|| {
        let error = Diagnostic::error(
            Code::Device,
            "`shard` needs a built-in optimizer, which updates each element on its own",
        );
        error.at(&trial.place.span).help("use `sgd`, `adam`, `adamw`, `rmsprop` or `adagrad`, or `model_parallel`")
    })
}
