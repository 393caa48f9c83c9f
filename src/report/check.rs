//! What `exp check` found.

use indexmap::IndexMap;
use serde_json::json;

use super::{Cell, Document, Line, Table};
use crate::check::Checked;

pub fn check(Checked { experiments, memory, diagnostics, .. }: &Checked) -> Document {
    let (mut trials, mut tables) = (Vec::new(), Vec::new());
    for (experiment, memory) in experiments.iter().zip(memory) {
        let mut table = Table { title: experiment.name.clone(), ..Table::default() };
        for (trial, footprint) in experiment.trials.iter().zip(memory) {
            let (parameters, flops) = (trial.network.trainable(), trial.network.flops());
            let needs: IndexMap<_, _> = footprint.devices.iter().map(|need| (&need.device, need.bytes)).collect();
            trials.push(json!({
                "experiment": experiment.name, "axes": trial.axes, "parameters": parameters, "flops_per_sample": flops,
                "memory_bytes": needs,
            }));
            let line = Line::default()
                .with("experiment", Cell::csv_only(&*experiment.name))
                .with("parameters", Cell::count(parameters as u64))
                .with("flops_per_sample", Cell::count(flops))
                .with("memory", Cell::bytes(footprint.largest()));
            table.lines.push(line.with_axes_at(1, &trial.axes));
        }
        tables.push(table);
    }
    // `json!` would copy the trials.
    Document { data: [("trials", trials.into()), ("diagnostics", json!(diagnostics))].into_iter().collect(), tables }
}
