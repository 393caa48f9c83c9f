//! Makes the files that `transformers` and PEFT load, from the weights of a trial that has a published model.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};

use crate::ir::model::{Graph, PublishedPart};
use crate::record::StoredWeights;
use crate::spec::{Legend, LoraSize, Published};
use crate::weights::published::transposed;

/// This file has the layers that stand beside the published model, such as a new head, under their names in the trial.
pub const OTHER_LAYERS: &str = "other_layers.safetensors";

/// The contents of some files, by their names.
pub type FolderFiles = Vec<(String, Vec<u8>)>;
/// The shape and the values of some tensors, by their names.
pub type NamedTensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

pub fn safetensors_file(tensors: &NamedTensors, legend: &Legend) -> Vec<u8> {
    let views = tensors.iter().map(|(name, (dims, values))| {
        let view = TensorView::new(Dtype::F32, dims.clone(), bytemuck::cast_slice(values));
        (name, view.expect("a tensor has as many values as its axes call for"))
    });
    let described = legend.iter().map(|(key, value)| (key.clone(), value.to_string()));
    let metadata = HashMap::from_iter(described.chain([("format".into(), "pt".into())]));
    safetensors::serialize(views, Some(metadata)).expect("the header is far below the format's limit")
}

fn json_file(value: &Value) -> Vec<u8> {
    format!("{value:#}\n").into_bytes()
}

/// Takes the tensors of the `part` out of the `weights`, under their published names. The rest makes a file of its own.
fn split(graph: &Graph, part: &PublishedPart, mut weights: StoredWeights) -> (NamedTensors, FolderFiles) {
    let names = graph.parameters[part.parameters.clone()].iter().map(|own| &own.name);
    let own = names.filter_map(|name| Some((name[part.prefix.len()..].to_string(), weights.tensors.remove(name)?)));
    let (own, others) = (own.collect(), NamedTensors::from_iter(weights.tensors));
    (
        own,
        Vec::from_iter((!others.is_empty()).then(|| (OTHER_LAYERS.into(), safetensors_file(&others, &Legend::new())))),
    )
}

fn has_its_head(graph: &Graph, part: &PublishedPart) -> bool {
    graph.named.iter().any(|(name, _)| name.strip_prefix(&part.prefix) == Some("lm_head"))
}

/// `weights` must have no adapters any more.
pub fn model(graph: &Graph, part: &PublishedPart, weights: StoredWeights) -> FolderFiles {
    let (mut tensors, mut files) = split(graph, part, weights);
    for (_, (dims, values)) in tensors.iter_mut().filter(|(name, _)| part.model.is_transposed(name)) {
        *values = transposed(values, dims[0]);
        dims.reverse();
    }
    let mut config = part.model.config.as_object().cloned().unwrap_or_default();
    // The class that is named there may have a head which these weights lack.
    config.retain(|key, _| key != "torch_dtype" && (key != "architectures" || has_its_head(graph, part)));
    config.insert("dtype".into(), "float32".into());
    files.push(("config.json".into(), json_file(&config.into())));
    files.push(("model.safetensors".into(), safetensors_file(&tensors, &Legend::new())));
    files
}

/// Writes a trial's own mean and deviation into the `usual` configuration of an image processor.
pub fn preprocessor(usual: Option<&[u8]>, [mean, std]: [Vec<f32>; 2]) -> Vec<u8> {
    let mut config: Map<String, Value> = usual.and_then(|file| serde_json::from_slice(file).ok()).unwrap_or_default();
    let own = [("do_normalize", json!(true)), ("image_mean", json!(mean)), ("image_std", json!(std))];
    let scaling = [("do_rescale", json!(true)), ("rescale_factor", json!(1.0 / 255.0))];
    config.extend(own.into_iter().chain(scaling).map(|(key, value)| (key.into(), value)));
    json_file(&config.into())
}

pub fn adapter(graph: &Graph, part: &PublishedPart, size: LoraSize, weights: StoredWeights) -> FolderFiles {
    let (mut tensors, mut files) = split(graph, part, weights);
    tensors.retain(|name, _| LoraSize::is_a_matrix(name));
    let layers = BTreeSet::from_iter(tensors.keys().filter_map(|name| name.strip_suffix(LoraSize::MATRICES[0])));
    let Published { name, address, commit, .. } = &*part.model;
    let config = json!({
        "peft_type": "LORA",
        "task_type": has_its_head(graph, part).then_some("CAUSAL_LM"),
        "base_model_name_or_path": if commit.is_some() { name } else { address },
        "revision": commit,
        "r": size.rank,
        "lora_alpha": size.alpha,
        "lora_dropout": size.dropout,
        "target_modules": layers,
        "fan_in_fan_out": layers.iter().any(|layer| part.model.is_transposed(&format!("{layer}.weight"))),
        "bias": "none",
        "inference_mode": true,
    });
    files.push(("adapter_config.json".into(), json_file(&config)));
    let tensors = tensors.into_iter().map(|(name, tensor)| (format!("base_model.model.{name}"), tensor)).collect();
    files.push(("adapter_model.safetensors".into(), safetensors_file(&tensors, &Legend::new())));
    files
}
