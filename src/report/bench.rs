//! Step times, and where they go.

use serde_json::json;

use super::{Cell, Document, Line, Table};
use crate::graph::Graph;
use crate::record::{Pass, Timing};
use crate::spec::{Experiment, describe_axes};

/// `timings` has one entry for each trial, experiment after experiment.
pub fn bench(experiments: &[Experiment<Graph>], timings: &[Timing]) -> Document {
    let trials =
        experiments.iter().flat_map(|experiment| experiment.trials.iter().map(move |trial| (&experiment.name, trial)));
    let (mut objects, mut summary, mut tables) = (Vec::new(), Table::default(), Vec::new());
    for ((experiment, trial), timing) in trials.zip(timings) {
        let (parameters, step_ms) = (trial.network.trainable(), 1e3 * timing.seconds);
        let (samples_per_s, gflop_per_s) = (timing.batch as f64 / timing.seconds, timing.flops / timing.seconds / 1e9);
        let mut object = json!({
            "experiment": experiment, "axes": trial.axes, "parameters": parameters,
            "step_ms": step_ms, "samples_per_s": samples_per_s, "gflop_per_s": gflop_per_s,
        });
        let line = Line::default()
            .with("experiment", Cell::new(&**experiment))
            .with("parameters", Cell::count(parameters as u64))
            .with("step_ms", Cell::rounded(step_ms, 2))
            .with("samples_per_s", Cell::rounded(samples_per_s, 0))
            .with("gflop_per_s", Cell::rounded(gflop_per_s, 1));
        summary.lines.push(line.with_axes_at(1, &trial.axes));

        if !timing.parts.is_empty() {
            let (mut parts, mut lines, limit) = (Vec::new(), Vec::new(), timing.limit.map(|limit| limit / 1e9));
            for (&(layer, pass), &(seconds, flops)) in &timing.parts {
                let layer = layer.map(|layer| &trial.network.layers[layer]);
                let (path, name) = layer
                    .map_or(("", if pass == Pass::Update { "all" } else { "loss" }), |layer| (&layer.path, layer.name));
                let (ms, gflop_per_s) = (1e3 * seconds, (flops > 0.0).then(|| flops / seconds / 1e9));
                let share = gflop_per_s.zip(limit).map(|(own, limit)| own / limit);
                parts.push(json!({ "path": path, "layer": name, "pass": pass, "ms": ms, "gflop_per_s": gflop_per_s, "share_of_limit": share }));
                lines.push(
                    Line::default()
                        .with("experiment", Cell::csv_only(&**experiment))
                        .with("axes", Cell::csv_only(describe_axes(&trial.axes)))
                        .with("path", Cell::new(path))
                        .with("layer", Cell::new(name))
                        .with("pass", Cell::new(json!(pass)))
                        .with("ms", Cell::rounded(ms, 3))
                        .with("percent", Cell::rounded(100.0 * seconds / timing.seconds, 1))
                        .with("gflop_per_s", Cell::rounded(gflop_per_s, 1))
                        .with("share_of_limit", Cell::rounded(share, 2)),
                );
            }
            object["profile"] = parts.into();
            object["limit_gflop_per_s"] = limit.into();
            let footer = limit.map(|limit| {
                format!("the whole step reaches {:.2} of the measured limit of {limit:.0} GFLOP/s", gflop_per_s / limit)
            });
            tables.push(Table {
                title: trial.label(experiment),
                lines,
                footer: footer.unwrap_or_default(),
                ..Table::default()
            });
        }
        objects.push(object);
    }
    tables.push(summary);
    Document { data: objects.into(), tables }
}
