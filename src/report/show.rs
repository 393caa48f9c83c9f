//! The output of `exp show`: a summary of each model, layer by layer.

use std::collections::HashSet;

use serde_json::json;

use super::document::Document;
use super::table::{Cell, TableRow, TextTable, thousands};
use crate::check::CheckedFile;
use crate::diagnostic::bytes;
use crate::ir::model::describe_dims;
use crate::spec::describe_axes;

/// Each distinct model of an experiment is shown once, under the first trial that has it.
pub fn show(CheckedFile { experiments, memory, .. }: &CheckedFile) -> Document {
    let (mut models, mut tables) = (Vec::new(), Vec::new());
    for (experiment, memory) in experiments.iter().zip(memory) {
        let mut seen = HashSet::new();
        for (trial, footprint) in experiment.trials.iter().zip(memory) {
            let (graph, place) = (&trial.network, &trial.place);
            // These are the devices of one replica.
            let devices: Vec<_> = match place.parts {
                1 => vec![place.first().kind.name()],
                parts => footprint.devices[..parts].iter().map(|need| need.device.as_str()).collect(),
            };
            if !seen.insert((graph.digest, graph.code.digest(), devices.clone(), &footprint.parts, &footprint.sent)) {
                continue;
            }
            let (mut layers, mut rows) = (Vec::new(), Vec::new());
            for (layer, device) in graph.layers.iter().zip(footprint.parts.iter().map(|&part| devices[part])) {
                let (parameters, flops) =
                    (graph.trainable_in(layer.parameters.clone()), graph.flops_in(layer.nodes.clone()));
                layers.push(json!({
                    "path": layer.path, "layer": layer.name, "shape": layer.dims,
                    "parameters": parameters, "flops": flops, "device": device,
                }));
                rows.push(
                    TableRow::default()
                        .with("experiment", Cell::csv_only(&*experiment.name))
                        .with("axes", Cell::csv_only(describe_axes(&trial.axes)))
                        .with("path", Cell::new(&*layer.path))
                        .with("layer", Cell::new(&*layer.name))
                        .with("shape", Cell::new(describe_dims(&layer.dims)))
                        .with("parameters", Cell::count(parameters as u64))
                        .with("flops", Cell::count(flops))
                        .with("device", Cell::new(device)),
                );
            }
            let (parameters, flops) = (graph.trainable(), graph.flops());
            let each = || devices.iter().zip(&footprint.devices).zip(&footprint.sent);
            let parts = each().map(
                |((device, need), sent)| json!({ "device": device, "memory_bytes": need.bytes, "sent_bytes": sent }),
            );
            models.push(json!({
                "experiment": experiment.name, "axes": trial.axes, "parameters": parameters, "flops_per_sample": flops, "layers": layers,
                "parts": Vec::from_iter(parts),
            }));
            let counts = [parameters as u64, flops].map(thousands);
            let mut footer = format!("{} parameters, {} FLOPs for one sample's forward pass", counts[0], counts[1]);
            for ((device, need), &sent) in each().filter(|_| place.parts > 1) {
                footer += &format!("; {device} holds {} and sends {} a step", bytes(need.bytes), bytes(sent));
            }
            tables.push(TextTable::new(rows).titled(trial.label(&experiment.name)).with_footer(footer));
        }
    }
    Document::new(models, tables)
}
