//! ONNX export: writes a trained model as an `.onnx` file, with its input normalisation and its output scaling. Tensors
//! have PyTorch's layouts, and the batch dimension is dynamic.

mod operations;
mod primitives;
mod proto;
mod table;
mod writer;

use std::collections::HashSet;

use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use crate::ir::model::Graph;
use crate::record::StoredWeights;
use crate::spec::legend::{INPUTS, NUMBERING_KEYS, SPLITTING};
use crate::spec::{Legend, NamedInput, Objective, Shape};
use proto::{Attribute, FLOAT, INT64, ModelProto, OperatorSet, StringStringEntryProto, ValueInfo};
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
        let is_taken = |name: &str| writer.graph.input.iter().any(|input| input.name == name);
        let name = &(0..)
            .map(|count| format!("{name}{}", "_".repeat(count)))
            .find(|name| !is_taken(name))
            .expect("one is free");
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
    let columns = weights.legend.get("columns").and_then(|columns| columns.as_array()).map_or(&[][..], Vec::as_slice);
    let x = match weights.legend.get(INPUTS).and_then(|all| Vec::<NamedInput>::deserialize(all).ok()) {
        Some(inputs) => {
            let parts = Vec::from_iter(inputs.iter().map(|input| flattened(writer, input, columns)));
            writer.op_with("Concat", &Vec::from_iter(parts.iter().map(String::as_str)), [Attribute::int("axis", 1)])
        }
        None => declare(writer, INPUT, shape, &shape.dims(), columns),
    };
    let Some([mean, std]) = weights.normalizer.as_ref().filter(|_| !is_ids) else { return x };
    let centered = writer.with_channels("Sub", &x, shape, mean);
    writer.with_channels("Div", &centered, shape, std)
}

/// Declares one input with these `dims`. A table's `columns` say how its raw numbers become those of a sample.
fn declare(writer: &mut OnnxWriter, name: &str, shape: Shape, dims: &[usize], columns: &[Value]) -> String {
    match shape {
        Shape::Vector(_) if !columns.is_empty() => table::row(writer, name, columns, None),
        Shape::Sequence { tokens, .. } if !columns.is_empty() => table::row(writer, name, columns, Some(tokens)),
        _ => {
            writer.graph.input.push(ValueInfo::batch(
                name,
                if shape.vocabulary().is_some() { INT64 } else { FLOAT },
                dims,
            ));
            name.into()
        }
    }
}

/// Declares one of several inputs, and returns it as its part of a sample.
fn flattened(writer: &mut OnnxWriter, input: &NamedInput, columns: &[Value]) -> String {
    let own = Vec::from_iter(columns.iter().filter(|column| column["input"] == input.name).cloned());
    let x = declare(writer, &input.name, input.shape, &input.dims(), &own);
    let x = match input.shape {
        Shape::Image { .. } => writer.transpose(&x, &[0, 2, 3, 1]),
        Shape::Tokens { .. } => primitives::cast(writer, &x, FLOAT),
        _ => x,
    };
    writer.reshape(&x, &[input.shape.elements()])
}
