//! The output of `exp check` in the formats other than `table`: each trial's size and memory, and the diagnostics.

use indexmap::IndexMap;
use serde_json::json;

use super::document::Document;
use super::table::{Cell, TableRow, TextTable};
use crate::check::CheckedFile;

pub fn check(CheckedFile { experiments, memory, diagnostics, .. }: &CheckedFile) -> Document {
    let (mut trials, mut tables) = (Vec::new(), Vec::new());
    for (experiment, memory) in experiments.iter().zip(memory) {
        let mut table = TextTable::default().titled(&experiment.name);
        for (trial, footprint) in experiment.trials.iter().zip(memory) {
            let (parameters, flops) = (trial.network.trainable(), trial.network.flops());
            let needs: IndexMap<_, _> = footprint.devices.iter().map(|need| (&need.device, need.bytes)).collect();
            trials.push(json!({
                "experiment": experiment.name, "axes": trial.axes, "parameters": parameters, "flops_per_sample": flops,
                "memory_bytes": needs,
            }));
            let row = TableRow::default()
                .with("experiment", Cell::csv_only(&*experiment.name))
                .with("parameters", Cell::count(parameters as u64))
                .with("flops_per_sample", Cell::count(flops))
                .with("memory", Cell::bytes(footprint.largest()));
            table.rows.push(row.with_axes_at(1, &trial.axes));
        }
        tables.push(table);
    }
    // `json!` would copy the trials.
    Document { data: [("trials", trials.into()), ("diagnostics", json!(diagnostics))].into_iter().collect(), tables }
}
