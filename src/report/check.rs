//! What `exp check` found.

use serde_json::json;

use super::{Cell, Document, Line, Table};
use crate::diagnostic::Diagnostic;
use crate::graph::Graph;
use crate::spec::Experiment;

/// `memory` has the bytes of each trial, experiment by experiment.
pub fn check(experiments: &[Experiment<Graph>], memory: &[Vec<u64>], diagnostics: &[Diagnostic]) -> Document {
    let (mut trials, mut tables) = (Vec::new(), Vec::new());
    for (experiment, memory) in experiments.iter().zip(memory) {
        let mut table = Table { title: experiment.name.clone(), ..Table::default() };
        for (trial, &bytes) in experiment.trials.iter().zip(memory) {
            let (parameters, flops) = (trial.network.trainable(), trial.network.flops());
            trials.push(json!({
                "experiment": experiment.name, "axes": trial.axes, "parameters": parameters, "flops_per_sample": flops,
                "memory_bytes": { trial.place.kind(): bytes },
            }));
            let line = Line::default()
                .with("experiment", Cell::csv_only(&*experiment.name))
                .with("parameters", Cell::count(parameters as u64))
                .with("flops_per_sample", Cell::count(flops))
                .with("memory", Cell::bytes(bytes));
            table.lines.push(line.with_axes_at(1, &trial.axes));
        }
        tables.push(table);
    }
    Document { data: json!({ "trials": trials, "diagnostics": diagnostics }), tables }
}
