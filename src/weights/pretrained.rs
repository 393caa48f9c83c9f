//! Reads pretrained weights: a safetensors file that a training is to start from, for fine-tuning.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use half::{bf16, f16};
use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

use super::architecture;
use super::families::{self, Recognized, TensorShapes};
use super::file::{legend, normalizer, own_normalizer};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::ir::model::Graph;
use crate::record::StoredWeights;
use crate::spec::{Family, Legend, Pretrained, PretrainedTensor};

/// The limit that the safetensors format sets.
const MOST_HEADER_BYTES: u64 = 100_000_000;
const FLOATS: [Dtype; 4] = [Dtype::F32, Dtype::F16, Dtype::BF16, Dtype::F64];
/// The width of one attention head, in all but the largest ViTs.
const HEAD_WIDTH: usize = 64;
const MOST_CHANNELS: usize = 1024;

/// Makes an error about a file of weights. The `problem` continues a sentence that starts with the file's path.
pub fn refuse(file: &Path, problem: impl Display) -> Diagnostic {
    Diagnostic::error(Code::Start, format!("{} {problem}", file.display()))
}

/// Reads the header of a `file` of `len` bytes.
pub fn header(file: &Path, mut reader: impl Read, len: u64) -> Result<Metadata> {
    let mut start = [0; 8];
    reader.read_exact(&mut start).map_err(|_| refuse(file, "is too short to be a safetensors file"))?;
    let header_len = u64::from_le_bytes(start);
    let hint = match start {
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => "; it is PyTorch's, which `safetensors.torch.save_file` converts",
        _ if start == *b"version " => "; it stands in for one in Git LFS, which `git lfs pull` fetches",
        _ => "",
    };
    if header_len > MOST_HEADER_BYTES {
        return Err(refuse(file, format!("is no safetensors file{hint}")));
    }
    let mut text = Vec::new();
    reader.take(header_len).read_to_end(&mut text).map_err(|error| refuse(file, format!("cannot be read: {error}")))?;
    if text.len() as u64 != header_len {
        return Err(refuse(file, "is cut short within its header"));
    }
    let header: Metadata =
        serde_json::from_slice(&text).map_err(|error| refuse(file, format!("has a damaged header: {error}")))?;
    match (8 + header_len).saturating_add(header.data_len() as u64) {
        whole if whole == len => Ok(header),
        whole => Err(refuse(file, format!("has {len} bytes, but its header calls for {whole}"))),
    }
}

/// Describes a file of weights from its header, without a digest. `configs` reads its `config.json` and its
/// `preprocessor_config.json`, each of which may be null.
pub fn outline(
    name: &str,
    file: &Path,
    header: &Metadata,
    configs: impl FnOnce() -> Result<[Value; 2]>,
) -> Result<Pretrained> {
    let mut all = TensorShapes::new();
    for (name, tensor) in header.tensors().into_iter().filter(|(name, _)| !name.ends_with("num_batches_tracked")) {
        if !FLOATS.contains(&tensor.dtype) {
            let problem = format!("has tensors of the type {}, but weights are F32, F16, BF16 or F64", tensor.dtype);
            return Err(refuse(file, problem));
        }
        all.insert(name, tensor.shape.clone());
    }
    let outline = |tensors, family, normalizer, eps, legend| {
        let (name, file) = (name.into(), file.into());
        Pretrained { name, file, digest: None, tensors, family, normalizer, eps, legend, trained_on: Vec::new() }
    };
    let Some((recognized, unknown_tensors)) = families::recognize(&all) else {
        let legend = legend(header);
        let (normalizer, eps) = (own_normalizer(&legend), legend.get("layer_norm_eps").and_then(eps));
        let tensors = by_name(all, &legend);
        return Ok(outline(tensors, None, normalizer, eps, legend.contains_key("order").then_some(legend)));
    };

    let ([config, preprocessor], Recognized { naming, tensors, .. }) = (configs()?, &recognized);
    let is_a_vit = naming.eps.is_some();
    if let Some((key, value)) = architecture::first_difference(&config, is_a_vit) {
        let standard = if is_a_vit { "ViT" } else { "ResNet" };
        let problem =
            format!("is of another network than the standard {standard}: its config.json has {value} as `{key}`");
        return Err(refuse(file, problem));
    }
    let channels = tensors[0].dims.get(1).map_or(3, |&channels| channels.min(MOST_CHANNELS));
    let stated = match preprocessor["do_normalize"] {
        Value::Bool(false) => Some([vec![0.0; channels], vec![1.0; channels]]),
        _ => statistics(file, &preprocessor, ["image_mean", "image_std"], channels)
            .or_else(|| statistics(file, &config["pretrained_cfg"], ["mean", "std"], channels))
            .transpose()?,
    };
    let stated_heads = config["num_attention_heads"].as_u64().or(config["model_args"]["num_heads"].as_u64());
    let stated_heads = stated_heads.map(|heads| heads as usize);
    let width = Some(tensors[0].dims[0]).filter(|&width| is_a_vit && width.is_multiple_of(HEAD_WIDTH) && width <= 1024);
    let heads = stated_heads.or(width.map(|width| width / HEAD_WIDTH));
    let family = Family {
        model: standard_model(&recognized, heads),
        heads,
        states_heads: stated_heads.is_some(),
        states_normalizer: stated.is_some(),
        unknown_tensors: unknown_tensors.into_keys().collect(),
    };
    let normalizer = stated.or(Some(naming.usual_normalizer.map(Vec::from)));
    let eps = eps(&config["layer_norm_eps"]).or(naming.eps);
    Ok(outline(recognized.tensors, Some(family), normalizer, eps, None))
}

/// Reads the mean and the standard deviation under the `keys`, if either is there. One number serves all `channels`.
pub(super) fn statistics(
    file: &Path,
    object: &Value,
    keys: [&str; 2],
    channels: usize,
) -> Option<Result<[Vec<f32>; 2]>> {
    let [mean, std] =
        keys.map(|key| object[key].as_f64().map_or_else(|| object[key].clone(), |one| vec![one; channels].into()));
    let fits = |[mean, _]: &[Vec<f32>; 2]| mean.len() == channels && mean.iter().all(|mean| mean.abs() <= 1.0);
    let found = normalizer(&serde_json::json!({ "mean": mean, "std": std }), ["mean", "std"]).filter(fits);
    let [mean_key, std_key] = keys;
    let problem = format!(
        "is described with the `{mean_key}` {mean} and the `{std_key}` {std}, which cannot normalise {channels} channels of pixels in [0, 1]"
    );
    (!mean.is_null() || !std.is_null()).then(|| found.ok_or_else(|| refuse(file, problem)))
}

fn eps(value: &Value) -> Option<f64> {
    value.as_f64().filter(|&eps| (eps as f32).is_normal() && eps > 0.0)
}

/// Lists the tensors of a file that follows no known naming. Those of its heads or its last layer may go unused.
fn by_name(all: TensorShapes, legend: &Legend) -> Vec<PretrainedTensor> {
    let layer = |name: &str| name.rsplit_once('.').map(|(layer, _)| layer.to_string());
    let last = legend.get("order").and_then(|order| layer(order.as_array()?.last()?.as_str()?));
    let is_spare = |name: &str| name.starts_with("head.") || (last.is_some() && layer(name) == last);
    let tensor = |(name, dims): (String, _)| PretrainedTensor { is_spare: is_spare(&name), names: vec![name], dims };
    all.into_iter().map(tensor).collect()
}

/// Spells out the call of `resnet` or `vit` that would fit the weights, for messages.
fn standard_model(Recognized { naming, tensors, blocks }: &Recognized, heads: Option<usize>) -> String {
    let dim = |tensor: usize, axis: usize| tensors.get(tensor).and_then(|own| own.dims.get(axis)).copied().unwrap_or(0);
    let (channels, depth) = (dim(0, 1), blocks.iter().sum::<usize>());
    if naming.eps.is_none() {
        let convolutions = tensors.iter().filter(|tensor| tensor.dims.len() == 4).count();
        // The convolutions of the stem and the shortcuts are too few to make a basic block look like a bottleneck.
        let layers = 2 + depth * if convolutions >= 3 * depth + 4 { 3 } else { 2 };
        return format!("`resnet({layers})`, on images with {channels} channels");
    }
    let (patch, heads) = (dim(0, 2), heads.map_or("…".into(), |heads| heads.to_string()));
    let side = dim(3, 0).saturating_sub(1).isqrt().saturating_mul(patch);
    format!(
        "`vit(patch = {patch}, dim = {}, depth = {depth}, heads = {heads})`, on images of [{channels}, {side}, {side}]",
        dim(0, 0)
    )
}

pub(super) fn floats(dtype: Dtype, data: &[u8]) -> Vec<f32> {
    let halves = || data.as_chunks().0.iter().copied();
    match dtype {
        Dtype::F16 => halves().map(|bytes| f16::from_le_bytes(bytes).to_f32()).collect(),
        Dtype::BF16 => halves().map(|bytes| bf16::from_le_bytes(bytes).to_f32()).collect(),
        Dtype::F64 => data.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes) as f32).collect(),
        _ => bytemuck::pod_collect_to_vec(data),
    }
}

/// Loads the weights under the names of the parameters of `graph`. `bytes` is the file that they were outlined from.
pub fn load(bytes: &[u8], weights: &Pretrained, graph: &Graph) -> Result<StoredWeights> {
    let file = &weights.file;
    let damaged = |error| refuse(file, format!("is damaged: {error}"));
    let all = SafeTensors::deserialize(bytes).map_err(damaged)?;
    let legend = legend(&SafeTensors::read_metadata(bytes).map_err(damaged)?.1);
    let mut loaded = StoredWeights { tensors: Default::default(), normalizer: weights.normalizer.clone(), legend };
    let sources = graph.sources(weights).map_err(|all| refuse(file, format!("does not fit: {}", all.join("; "))))?;
    for (parameter, source) in graph.parameters.iter().zip(sources) {
        let Some(PretrainedTensor { names, dims, .. }) = source.map(|at| &weights.tensors[at]) else { continue };
        let parts = names.iter().map(|name| all.tensor(name).map(|view| floats(view.dtype(), view.data())));
        let values = parts.collect::<Result<Vec<_>, _>>().map_err(damaged)?.concat();
        if !values.iter().all(|value| value.is_finite()) {
            return Err(refuse(file, format!("has a value in `{}` that is not finite", names[0])));
        }
        loaded.tensors.insert(parameter.name.clone(), (dims.clone(), values));
    }
    Ok(loaded)
}
