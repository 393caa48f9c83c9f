//! Says where a trial has diverged. Training is deterministic, so it is repeated from the last checkpoint, and its last
//! steps are traced.

use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use super::checkpointer::{CheckpointContext, Checkpointer};
use super::training_loop::{self, Begin};
use crate::ir::model::Graph;
use crate::ir::program::RECOMPUTE_LEVELS;
use crate::plan::{Job, MemoryEstimator};
use crate::record::{Pass, Progress, StoredWeights};
use crate::runtime::non_finite::{NonFinite, TraceFinding};
use crate::runtime::setup::TrainingSetup;
use crate::spec::{Device, Place};

/// A gradient spoils the loss one step later, and a GPU reports that a few steps later again.
const TRACED_STEPS: usize = 8;
/// Tracing from the first update may take as long as the training did, or else this long.
const LEAST_SECONDS: f64 = 20.0;

/// Explains the divergence that the `job` has noticed at this `progress`. It is repeated on the first device alone.
pub fn explain(
    setup: TrainingSetup,
    (context, job): (CheckpointContext, &Job),
    first: Option<&StoredWeights>,
    progress: &Progress,
    threads: &AtomicUsize,
) -> Option<String> {
    // Fusion would blur the layers. Without it the rounding may differ, and so may the step that diverges.
    let place = &Place::from(Device { is_unfused: true, ..setup.place.first().clone() });
    let fits =
        || MemoryEstimator::new(setup.machine).would_fit(&job.segment.key.trial, place, setup.training.micro_batch);
    if setup.place.server.is_some() || !fits() {
        return None;
    }
    let (cut, cores) = (&vec![0; setup.cut.len()].into(), &setup.cores[..setup.cores.len().min(1)]);
    let recomputed = if setup.place.is_one_device() { setup.recomputed } else { RECOMPUTE_LEVELS };
    let setup = TrainingSetup { place, cut, cores, recomputed, session: None, ..setup };
    let repeat = |begin, traces_from, is_stopping: &dyn Fn() -> bool| {
        let mut writes_none =
            Checkpointer::new(CheckpointContext { store: None, is_stopping, ..context }, job, &[], &|_| ());
        writes_none.end = writes_none.end.min(progress.step + TRACED_STEPS);
        // The trial has its result even if this fails, as it may for lack of memory.
        training_loop::train(setup, begin, &mut writes_none, threads, Some(traces_from), &|_| ()).ok()?.non_finite
    };
    let last_checkpoint = Begin::new(Checkpointer::new(context, job, &[], &|_| ()).resume(), first);
    let mut found = repeat(last_checkpoint, progress.step.saturating_sub(TRACED_STEPS), context.is_stopping);
    if !matches!(found, Some(TraceFinding::Origin(_))) {
        // The losses can stay finite long after a weight has not. Tracing is slow, so its time is limited.
        let end = Instant::now() + Duration::from_secs_f64(progress.seconds.max(LEAST_SECONDS));
        found = repeat(Begin::new(None, first), 0, &|| (context.is_stopping)() || Instant::now() > end);
    }
    if let Some(TraceFinding::Origin(origin)) = found { Some(describe(origin, setup.graph)) } else { None }
}

fn describe(NonFinite { layer, span, pass, update }: NonFinite, graph: &Graph) -> String {
    let layer = layer.map(|index| &graph.layers[index]).map(|layer| {
        let path = if layer.path.is_empty() { String::new() } else { format!(" ({})", layer.path) };
        let place = layer.span.as_ref().map_or(String::new(), |span| format!(" at {span}"));
        format!("`{}`{path}{place}", layer.name)
    });
    let what = match (layer, pass) {
        (Some(layer), Pass::Forward) => layer,
        (Some(layer), Pass::Backward) => format!("the gradient of {layer}"),
        (Some(layer), Pass::Update) => format!("the optimizer's update of {layer}"),
        (None, Pass::Forward) => "the loss".into(),
        (None, Pass::Backward) => "the gradient of the loss".into(),
        (None, Pass::Update) => "the optimizer".into(),
    };
    let expression = span.map_or(String::new(), |span| {
        format!(", in `{}` at {span}", Vec::from_iter(span.text().split_whitespace()).join(" "))
    });
    let when = update.map_or(String::new(), |number| format!(", in update {number}"));
    format!("the first value that is not finite came from {what}{expression}{when}")
}
