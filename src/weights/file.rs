//! Converts weights to and from the safetensors files that the store keeps and `exp export` hands out.

use std::collections::HashMap;

use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::record::{StoredWeights, Weights};
use crate::spec::Legend;

const _: () = assert!(cfg!(target_endian = "little"), "tensors are stored and hashed as they lie in memory");

pub fn to_safetensors(weights: &Weights) -> Vec<u8> {
    let order: Vec<_> = weights.tensors.iter().filter(|tensor| tensor.trainable).map(|tensor| &tensor.name).collect();
    let input = json!({ "shape": weights.input.dims(), "mean": weights.mean, "std": weights.std });
    let mut metadata =
        HashMap::from([("order".to_string(), json!(order).to_string()), ("input".to_string(), input.to_string())]);
    if !weights.scalings.is_empty() {
        metadata.insert("output".into(), json!(weights.scalings).to_string());
    }
    metadata.extend(weights.legend.iter().map(|(key, value)| (key.clone(), value.to_string())));
    let views = weights.tensors.iter().map(|tensor| {
        let view = TensorView::new(Dtype::F32, tensor.dims.clone(), bytemuck::cast_slice(&tensor.values));
        (&tensor.name, view.expect("a tensor has as many values as its axes call for"))
    });
    let mut bytes = safetensors::serialize(views, Some(metadata)).expect("the header is far below the format's limit");
    sort_metadata(&mut bytes).expect("the library wrote a header");
    bytes
}

/// Parses a file that [`to_safetensors`] has written.
pub fn from_safetensors(file: &[u8]) -> Option<StoredWeights> {
    let legend = legend(&SafeTensors::read_metadata(file).ok()?.1);
    let tensor = |(name, view): (&str, TensorView)| {
        (name.into(), (view.shape().to_vec(), bytemuck::pod_collect_to_vec(view.data())))
    };
    let tensors = SafeTensors::deserialize(file).ok()?.iter().map(tensor).collect();
    Some(StoredWeights { tensors, normalizer: Some(own_normalizer(&legend)?), legend })
}

/// Returns the entries of a header's metadata that hold JSON.
pub fn legend(header: &Metadata) -> Legend {
    let all = header.metadata().iter().flatten();
    let mut legend: Legend =
        all.filter_map(|(key, text)| Some((key.clone(), serde_json::from_str(text).ok()?))).collect();
    legend.sort_keys();
    legend
}

pub fn own_normalizer(legend: &Legend) -> Option<[Vec<f32>; 2]> {
    normalizer(legend.get("input")?, ["mean", "std"])
}

/// Reads the lists under the two `keys`, if they can serve as means and standard deviations.
pub fn normalizer(object: &Value, keys: [&str; 2]) -> Option<[Vec<f32>; 2]> {
    let [mean, std] = keys.map(|key| Vec::<f32>::deserialize(&object[key]).unwrap_or_default());
    let is_sound = mean.iter().all(|mean| mean.is_finite()) && std.iter().all(|std| std.is_normal());
    (is_sound && !mean.is_empty() && mean.len() == std.len()).then_some([mean, std])
}

/// The library writes the metadata in the order of a `HashMap`, but equal weights should give equal files.
fn sort_metadata(file: &mut [u8]) -> Option<()> {
    let (length, rest) = file.split_first_chunk_mut()?;
    let mut place = rest.get_mut(..u64::from_le_bytes(*length) as usize)?;
    let mut header: serde_json::Value = serde_json::from_slice(place).ok()?;
    header.get_mut("__metadata__")?.sort_all_objects();
    serde_json::to_writer(&mut place, &header).ok()
}
