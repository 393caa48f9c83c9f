//! The output of `exp bench`: the time of a training step, and with `--profile` that of each layer and pass.

use serde_json::{Value, json};

use super::document::Document;
use super::table::{Cell, TableRow, TextTable};
use crate::ir::model::Graph;
use crate::record::{Pass, Timing};
use crate::spec::{Experiment, Trial, describe_axes};

/// `timings` has one entry for each trial, experiment after experiment. They may have been rehearsed for more `cores`.
pub fn bench(experiments: &[Experiment<Graph>], timings: &[Timing], cores: Option<usize>) -> Document {
    let trials =
        experiments.iter().flat_map(|experiment| experiment.trials.iter().map(move |trial| (&experiment.name, trial)));
    let (mut objects, mut summary, mut tables) = (Vec::new(), TextTable::default(), Vec::new());
    for ((experiment, trial), timing) in trials.zip(timings) {
        let (parameters, step_ms) = (trial.network.trainable(), 1e3 * timing.seconds);
        let (samples_per_s, gflop_per_s) = (timing.batch as f64 / timing.seconds, timing.flops / timing.seconds / 1e9);
        let mut object = json!({
            "experiment": experiment, "axes": trial.axes, "parameters": parameters,
            "step_ms": step_ms, "samples_per_s": samples_per_s, "gflop_per_s": gflop_per_s,
        });
        let mut row = TableRow::default()
            .with("experiment", Cell::new(&**experiment))
            .with("parameters", Cell::count(parameters as u64))
            .with("step_ms", Cell::rounded(step_ms, 2))
            .with("samples_per_s", Cell::rounded(samples_per_s, 0))
            .with("gflop_per_s", Cell::rounded(gflop_per_s, 1));
        if let Some((cores, alone)) = cores.zip(timing.on_one_core) {
            let efficiency = alone / timing.seconds / cores as f64;
            (object["estimated_for_cores"], object["efficiency"]) = (cores.into(), efficiency.into());
            row = row
                .with("estimated_for_cores", Cell::count(cores as u64))
                .with("efficiency", Cell::rounded(efficiency, 2));
        }
        summary.rows.push(row.with_axes_at(1, &trial.axes));

        if !timing.parts.is_empty() {
            tables.push(profile(experiment, trial, timing, &mut object));
        }
        objects.push(object);
    }
    tables.push(summary);
    Document::new(objects, tables)
}

/// Returns the table of a step's time by layer and pass, and adds the same to the trial's JSON `object`.
fn profile(experiment: &str, trial: &Trial<Graph>, timing: &Timing, object: &mut Value) -> TextTable {
    let (mut parts, mut rows, limit) = (Vec::new(), Vec::new(), timing.limit.map(|limit| limit / 1e9));
    for (&(layer, pass), &(seconds, flops)) in &timing.parts {
        let layer = layer.map(|layer| &trial.network.layers[layer]);
        let outside_layers = ("", if pass == Pass::Update { "all" } else { "loss" });
        let (path, name) = layer.map_or(outside_layers, |layer| (&layer.path, &layer.name));
        let (ms, gflop_per_s) = (1e3 * seconds, (flops > 0.0).then(|| flops / seconds / 1e9));
        let share = gflop_per_s.zip(limit).map(|(own, limit)| own / limit);
        parts.push(json!({ "path": path, "layer": name, "pass": pass, "ms": ms, "gflop_per_s": gflop_per_s, "share_of_limit": share }));
        let row = TableRow::default()
            .with("experiment", Cell::csv_only(experiment))
            .with("axes", Cell::csv_only(describe_axes(&trial.axes)))
            .with("path", Cell::new(path))
            .with("layer", Cell::new(name))
            .with("pass", Cell::new(json!(pass)))
            .with("ms", Cell::rounded(ms, 3))
            .with("percent", Cell::rounded(100.0 * seconds / timing.seconds, 1))
            .with("gflop_per_s", Cell::rounded(gflop_per_s, 1))
            .with("share_of_limit", Cell::rounded(share, 2));
        rows.push(row);
    }
    (object["profile"], object["limit_gflop_per_s"]) = (parts.into(), limit.into());
    let footer = limit.map(|limit| {
        let share = timing.flops / timing.seconds / 1e9 / limit;
        format!("the whole step reaches {share:.2} of the measured limit of {limit:.0} GFLOP/s")
    });
    TextTable::new(rows).titled(trial.label(experiment)).with_footer(footer.unwrap_or_default())
}
