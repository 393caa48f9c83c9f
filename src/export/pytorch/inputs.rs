//! Writes the method that turns inputs, as the ONNX model takes them, into what the first layer reads.

use serde::Deserialize;
use serde_json::Value;

use super::module::TorchModule;
use super::syntax::{list, number, string};
use crate::ir::model::Graph;
use crate::record::StoredWeights;
use crate::spec::legend::INPUTS;
use crate::spec::{NamedInput, Shape};

/// The axes with which one number for each channel of a `shape` is broadcast.
pub fn by_channel(shape: Shape, len: usize) -> Vec<usize> {
    if let Shape::Image { .. } = shape { vec![len, 1, 1] } else { vec![len] }
}

/// A table's `columns` say how its raw numbers become those of a sample.
fn as_floats<'c>(x: &str, shape: Shape, columns: impl Iterator<Item = &'c Value>) -> String {
    let width = |column: &Value| column["values"].as_array().map_or(1, Vec::len);
    let all = Vec::from_iter(columns.flat_map(|column| std::iter::repeat_n(column, width(column))));
    if all.is_empty() || !matches!(shape, Shape::Vector(_) | Shape::Sequence { .. }) {
        return format!("{x}.float()");
    }
    let offsets = list(all.iter().map(|column| number(column["offset"].as_f64().unwrap_or(0.0))));
    let fills = list(all.iter().map(|own| number(own["fill"].as_f64().unwrap_or(f64::from(own["constant"] == true)))));
    let [constant, marked] = ["constant", "marked"].map(|key| list((0..all.len()).filter(|&at| all[at][key] == true)));
    format!("fill_table({x}, offsets={offsets}, fills={fills}, constant={constant}, marked={marked})")
}

/// Returns the method's lines.
pub fn prepare(graph: &Graph, weights: &StoredWeights, module: &mut TorchModule) -> Vec<String> {
    let (shape, columns) =
        (graph.input(), || weights.legend.get("columns").and_then(Value::as_array).into_iter().flatten());
    let flattened = |input: &NamedInput| {
        let own = columns().filter(|column| column["input"] == input.name);
        let x = as_floats(&format!("x[{}]", string(&input.name)), input.shape, own);
        let moved = if let Shape::Image { .. } = input.shape { ".movedim(1, -1)" } else { "" };
        format!("{x}{moved}.reshape(-1, {})", input.shape.elements())
    };
    let x = match weights.legend.get(INPUTS).and_then(|all| Vec::<NamedInput>::deserialize(all).ok()) {
        Some(inputs) => format!("torch.cat({}, 1)", list(inputs.iter().map(flattened))),
        None => as_floats("x", shape, columns()),
    };
    let Some([mean, std]) = weights.normalizer.as_ref().filter(|_| shape.vocabulary().is_none()) else {
        return vec![format!("return {x}")];
    };
    let [mean, std] = [("mean", mean), ("std", std)]
        .map(|(name, all)| module.buffer("input", name, by_channel(shape, all.len()), all.clone()));
    vec![format!("x = {x}"), format!("return (x - {mean}) / {std}")]
}
