//! ONNX export: writes a trained model as an `.onnx` file, with its input normalisation and its output scaling. Tensors
//! have PyTorch's layouts, and the batch dimension is dynamic.

mod operations;
mod primitives;
mod proto;
mod table;
mod writer;

use std::collections::HashSet;

use prost::Message;

use crate::ir::model::Graph;
use crate::record::StoredWeights;
use crate::spec::legend::{NUMBERING_KEYS, SPLITTING};
use crate::spec::{Legend, Objective, Shape};
use proto::{FLOAT, INT64, ModelProto, OperatorSet, StringStringEntryProto, ValueInfo};
use writer::OnnxWriter;

/// The first opset that has `LayerNormalization`, and the version of the file format that goes with it.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;
const INPUT: &str = "input";

/// Returns the bytes of the ONNX file, or why there can be none. `metadata` is added to that of the `weights`.
pub fn export(
    graph: &Graph,
    objectives: &[Objective],
    weights: &StoredWeights,
    metadata: Legend,
) -> Result<Vec<u8>, String> {
    let (mut writer, input) = (OnnxWriter::default(), graph.input());
    writer.graph.name = "model".into();
    let mut values = vec![normalized(&mut writer, input, weights)];
    let results = || graph.outputs.iter().map(|output| output.node);
    if graph.reads_the_batch(results()) {
        return Err("this model's prediction reads `whole_batch`, so it is not that of one sample".into());
    }
    for is_needed in graph.needed_for(results(), false).into_iter().take(graph.model_nodes).skip(1) {
        values.push(if is_needed { operations::write(&mut writer, graph, weights, &values) } else { String::new() });
    }

    for (output, objective) in graph.outputs.iter().zip(objectives) {
        let (mut x, shape) = (values[output.node].clone(), graph.nodes[output.node].shape);
        for scaling in weights.scalings().iter().filter(|scaling| scaling.head == output.head && objective.predicts) {
            for (kind, each) in [("Mul", &scaling.std), ("Add", &scaling.mean)] {
                x = writer.with_channels(kind, &x, shape, &Vec::from_iter(each.iter().map(|&value| value as f32)));
            }
        }
        let name = match output.head.as_deref() {
            Some(INPUT) => "output",
            Some(head) => head,
            None if objective.has_accuracy() || objective.loss.takes_logits() => "logits",
            None => "value",
        };
        writer.alias(&x, name);
        writer.graph.output.push(ValueInfo::batch(name, FLOAT, &graph.nodes[output.node].tensor.dims));
    }

    // onnxruntime warns of each constant that nothing reads, such as a number that a later operation has absorbed.
    let read = HashSet::<&String>::from_iter(writer.graph.node.iter().flat_map(|node| &node.input));
    writer.graph.initializer.retain(|constant| read.contains(&constant.name));

    // The other keys of the legend describe preprocessing, which the ONNX graph does itself.
    let kept = weights.legend.iter().filter(|(key, _)| NUMBERING_KEYS.contains(&key.as_str()) || *key == SPLITTING);
    let model = ModelProto {
        ir_version: IR_VERSION,
        producer_name: "exp".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: writer.graph,
        opset_import: OperatorSet { version: OPSET },
        metadata_props: kept
            .chain(&metadata)
            .map(|(key, value)| StringStringEntryProto { key: key.clone(), value: value.to_string() })
            .collect(),
    };
    match i32::try_from(model.encoded_len()) {
        Ok(_) => Ok(model.encode_to_vec()),
        Err(_) => Err("an ONNX file holds 2 GiB at most; export these weights as .safetensors".into()),
    }
}

/// Declares the model's input, and returns the tensor that the first layer reads.
fn normalized(writer: &mut OnnxWriter, shape: Shape, weights: &StoredWeights) -> String {
    let is_ids = shape.vocabulary().is_some();
    let x = match weights.legend.get("columns").and_then(|columns| columns.as_array()).filter(|_| !is_ids) {
        Some(columns) => table::row(writer, INPUT, columns),
        None => {
            writer.graph.input.push(ValueInfo::batch(INPUT, if is_ids { INT64 } else { FLOAT }, &shape.dims()));
            INPUT.into()
        }
    };
    let Some([mean, std]) = weights.normalizer.as_ref().filter(|_| !is_ids) else { return x };
    let centered = writer.with_channels("Sub", &x, shape, mean);
    writer.with_channels("Div", &centered, shape, std)
}
