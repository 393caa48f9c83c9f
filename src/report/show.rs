//! Models, layer by layer.

use std::collections::HashSet;

use serde_json::json;

use super::table::thousands;
use super::{Cell, Document, Line, Table};
use crate::graph::Graph;
use crate::spec::{Experiment, describe_axes};

/// Each distinct model of an experiment is shown once, under the first trial that has it.
pub fn show(experiments: &[Experiment<Graph>]) -> Document {
    let (mut models, mut tables) = (Vec::new(), Vec::new());
    for experiment in experiments {
        let mut seen = HashSet::new();
        for trial in experiment.trials.iter().filter(|trial| seen.insert((trial.network.digest, trial.place.kind()))) {
            let (graph, device) = (&trial.network, trial.place.kind());
            let (mut layers, mut lines) = (Vec::new(), Vec::new());
            for layer in &graph.layers {
                let (parameters, flops) =
                    (graph.trainable_in(layer.parameters.clone()), graph.flops_in(layer.nodes.clone()));
                layers.push(json!({
                    "path": layer.path, "layer": layer.name, "shape": layer.shape.dims(),
                    "parameters": parameters, "flops": flops, "device": device,
                }));
                lines.push(
                    Line::default()
                        .with("experiment", Cell::csv_only(&*experiment.name))
                        .with("axes", Cell::csv_only(describe_axes(&trial.axes)))
                        .with("path", Cell::new(&*layer.path))
                        .with("layer", Cell::new(layer.name))
                        .with("shape", Cell::new(layer.shape.to_string()))
                        .with("parameters", Cell::count(parameters as u64))
                        .with("flops", Cell::count(flops))
                        .with("device", Cell::new(device)),
                );
            }
            let (parameters, flops) = (graph.trainable(), graph.flops());
            models.push(json!({
                "experiment": experiment.name, "axes": trial.axes, "parameters": parameters, "flops_per_sample": flops, "layers": layers,
            }));
            let footer = format!(
                "{} parameters, {} FLOPs for one sample's forward pass",
                thousands(parameters as u64),
                thousands(flops)
            );
            tables.push(Table { title: trial.label(&experiment.name), lines, footer, ..Table::default() });
        }
    }
    Document { data: models.into(), tables }
}
