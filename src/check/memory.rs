//! Checks that a trial fits into the memory of its devices.

use crate::diagnostic::{Code, Diagnostic, bytes, plural};
use crate::ir::model::Graph;
use crate::plan::{Footprint, MemoryEstimator};
use crate::spec::Trial;

pub fn check<'a>(
    trial: &'a Trial<Graph>,
    footprint: &Footprint,
    estimator: &mut MemoryEstimator<'a>,
) -> Option<Diagnostic> {
    let (need, limit) = footprint.excess()?;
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
    let help = match estimator.largest_batch(trial) {
        Some(batch) => {
            format!("the largest batch that fits is {batch}; `accumulate` takes a larger one in micro-batches")
        }
        None if trial.place.first().kind.is_gpu() && !need.has_the_data => {
            "not even a batch of one fits; `model_parallel` spreads a model over more devices".into()
        }
        None => "not even a batch of one fits".into(),
    };
    let error = Diagnostic::error(Code::Memory, message).label(&trial.network.span, format!("{excess} too much"));
    Some(error.note(note).help(help))
}
