//! A trained model as ONNX. Its tensors have PyTorch's layouts, with any number of samples.

mod operations;
mod proto;
mod writer;

use prost::Message;

use crate::graph::Graph;
use crate::record::{First, Legend};
use crate::spec::{Objective, Shape};
use proto::{Entry, FLOAT, INT64, Model, OperatorSet, ValueInfo};
use writer::Writer;

/// The first with `LayerNormalization`, and the version of the format that goes with it.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;
const INPUT: &str = "input";

/// `weights` has each parameter of the `graph`, and `metadata` is added to theirs. An error is its cause, in words.
pub fn export(graph: &Graph, objectives: &[Objective], weights: &First, metadata: Legend) -> Result<Vec<u8>, String> {
    let (mut writer, input) = (Writer::default(), graph.input());
    writer.graph.name = "model".into();
    writer.graph.input.push(ValueInfo::batch(INPUT, input.vocabulary().map_or(FLOAT, |_| INT64), &input.dims()));
    let mut values = vec![normalized(&mut writer, input, weights)];
    for index in 1..graph.nodes.len() {
        values.push(operations::write(&mut writer, graph, weights, index, &values));
    }

    for (output, objective) in graph.outputs.iter().zip(objectives) {
        let (mut x, shape) = (values[output.node].clone(), graph.nodes[output.node].shape);
        for scaling in weights.scalings().iter().filter(|scaling| scaling.head == output.head) {
            for (kind, each) in [("Mul", &scaling.std), ("Add", &scaling.mean)] {
                x = writer.with_channels(kind, &x, shape, &Vec::from_iter(each.iter().map(|&value| value as f32)));
            }
        }
        let name = match output.head.as_deref() {
            Some(INPUT) => "output",
            Some(head) => head,
            None if objective.task.has_classes() || objective.loss.takes_logits() => "logits",
            None => "value",
        };
        writer.call(&x, name);
        writer.graph.output.push(ValueInfo::batch(name, FLOAT, &shape.dims()));
    }

    // The graph itself does what these describe.
    let kept = weights
        .legend
        .iter()
        .filter(|(key, _)| !["order", "input", "output", "layer_norm_eps", "written"].contains(&key.as_str()));
    let model = Model {
        ir_version: IR_VERSION,
        producer_name: "exp".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: writer.graph,
        opset_import: OperatorSet { version: OPSET },
        metadata_props: kept
            .chain(&metadata)
            .map(|(key, value)| Entry { key: key.clone(), value: value.to_string() })
            .collect(),
    };
    match i32::try_from(model.encoded_len()) {
        Ok(_) => Ok(model.encode_to_vec()),
        Err(_) => Err("an ONNX file holds 2 GiB at most; export these weights as .safetensors".into()),
    }
}

fn normalized(writer: &mut Writer, shape: Shape, weights: &First) -> String {
    let Some([mean, std]) = weights.normalizer.as_ref().filter(|_| shape.vocabulary().is_none()) else {
        return INPUT.into();
    };
    let x = match weights.legend.get("columns").and_then(|columns| columns.as_array()) {
        Some(columns) => filled(writer, shape, columns),
        None => INPUT.into(),
    };
    let centered = writer.with_channels("Sub", &x, shape, mean);
    writer.with_channels("Div", &centered, shape, std)
}

/// A number loses its offset, and one that is missing, or was constant in training, becomes its column's `fill`.
fn filled(writer: &mut Writer, shape: Shape, columns: &[serde_json::Value]) -> String {
    let each = |of: fn(&serde_json::Value) -> f64| {
        let width = |column: &serde_json::Value| column["values"].as_array().map_or(1, Vec::len);
        Vec::from_iter(columns.iter().flat_map(|column| std::iter::repeat_n(of(column) as f32, width(column))))
    };
    let x = writer.with_channels("Sub", INPUT, shape, &each(|column| column["offset"].as_f64().unwrap_or(0.0)));
    let fill = each(|column| column["fill"].as_f64().unwrap_or(f64::from(column["constant"] == true)));
    let x =
        writer.with_channels("Mul", &x, shape, &each(|column| if column["constant"] == true { f64::NAN } else { 1.0 }));
    let (is_missing, fill) = (writer.op("IsNaN", &[&x]), writer.floats(&shape.dims(), &fill));
    writer.op("Where", &[&is_missing, &fill, &x])
}
