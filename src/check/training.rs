//! Checks that the batch size and the parameter groups suit the model.

use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::ir::model::{Graph, LARGEST_INTEGER, NodeOp, Primitive, Varies};
use crate::spec::Trial;

pub fn check(trial: &Trial<Graph>) -> impl Iterator<Item = Diagnostic> {
    [
        check_whole_batch(trial),
        check_gathers(trial),
        check_batch(trial),
        check_groups(trial),
        super::targets::check(trial),
    ]
    .into_iter()
    .flatten()
}

fn check_whole_batch(Trial { training, place, network, batch_span, .. }: &Trial<Graph>) -> Option<Diagnostic> {
    let call = network.whole_batch_at.as_ref()?;
    let (setting, span) = match () {
        _ if training.micro_batch < training.batch => ("accumulate", batch_span),
        _ if place.micro_batches > 1 => ("micro_batches", &place.span),
        _ => return None,
    };
    let message = format!("this needs the whole batch at once, but `{setting}` takes it in parts");
    let error = Diagnostic::error(Code::Field, message).at(call).label(span, "set here");
    Some(error.help("leave it out; `data_parallel` shares a batch among devices, and keeps it whole"))
}

/// The entries that all samples of a step index are numbered together, by integers that are held as floats.
fn check_gathers(Trial { training, place, network, batch_span, .. }: &Trial<Graph>) -> Option<Diagnostic> {
    let gathers = network.nodes.iter().filter(|node| matches!(node.op, NodeOp::Primitive(Primitive::Gather)));
    let tables = gathers.map(|node| &network.nodes[node.inputs[0]].tensor).filter(|own| own.varies == Varies::BySample);
    let rows = tables.map(|table| table.dims[0]).max()?;
    (rows.saturating_mul(place.share_of(training.micro_batch)) > LARGEST_INTEGER).then(|| {
        let message =
            format!("a tensor indexes {rows} entries of each sample, and a step can have {LARGEST_INTEGER} of them");
        Diagnostic::error(Code::Limit, message).at(batch_span).help("`accumulate` takes a batch in micro-batches")
    })
}

fn check_batch(Trial { training, place, network, batch_span, .. }: &Trial<Graph>) -> Option<Diagnostic> {
    if training.updates == 0 || network.batch_norms().next().is_none() {
        return None;
    }
    let size = training.micro_batch.div_ceil(place.micro_batches);
    if training.has_single_sample_step(size) && network.batch_norms().any(|shape| shape.positions() == 1) {
        let message = "batch-norm will see a batch of one sample, and turn it into its bias";
        let help = match size {
            1 => "use a larger `batch`, or `layer_norm`",
            _ => "set `drop_last = true`, or change `batch`",
        };
        return Some(Diagnostic::warning(Code::BatchOfOne, message).at(batch_span).help(help));
    }
    let message = format!("batch-norm will take its statistics over micro-batches of {size}, not over the whole batch");
    let span = if size < training.micro_batch { &place.span } else { batch_span };
    (size < training.batch).then(|| Diagnostic::new(Severity::Note, Code::MicroBatchNorm, message).at(span))
}

fn check_groups(Trial { training, network, .. }: &Trial<Graph>) -> Option<Diagnostic> {
    let selectors = || training.groups.iter().flat_map(|group| &group.selectors);
    if let Some(empty) = selectors().find(|selector| !network.selected(selector).contains(&true)) {
        let segments = network.parameters.iter().flat_map(|parameter| parameter.name.split('.'));
        let error = Diagnostic::error(Code::UnknownName, "the model has no such parameters").at(&empty.span);
        let error = error.help("a part of a model is named with `as`; `exp show` lists the names");
        return Some(error.suggest(empty.span.text(), segments));
    }
    let tunings = selectors().next().map(|_| network.tunings(training))?;
    let is_frozen = |selected: Vec<bool>| selected.iter().zip(&tunings).all(|(is_in, own)| !is_in || own.is_none());
    let unused = selectors().find(|selector| is_frozen(network.selected(selector)))?;
    let message = "these parameters are `frozen`, so the group does nothing for them";
    Some(Diagnostic::warning(Code::UnusedGroup, message).at(&unused.span))
}
