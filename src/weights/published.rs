//! Reads the tensors of a published model from its files, one at a time, and merges adapters into weights.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use safetensors::Dtype;
use serde::Deserialize;

use super::pretrained::{floats, header, refuse, statistics};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::ir::model::Graph;
use crate::record::StoredWeights;
use crate::spec::{LoraSize, Published, PublishedFiles, PublishedTensor, legend, plain_name, without_wrappers};

/// Lists the tensors of these safetensors files.
pub fn outline(paths: Vec<PathBuf>) -> Result<PublishedFiles> {
    let mut files = PublishedFiles::default();
    for path in paths {
        let unreadable = |error| Diagnostic::io(Code::Start, "read", &path, error);
        let opened = File::open(&path).map_err(unreadable)?;
        let metadata = opened.metadata().map_err(unreadable)?;
        let header = header(&path, opened, metadata.len())?;
        let start = metadata.len() - header.data_len() as u64;
        for (name, info) in header.tensors() {
            let tensor = PublishedTensor {
                name: without_wrappers(&name),
                file: files.paths.len(),
                bytes: start + info.data_offsets.0 as u64..start + info.data_offsets.1 as u64,
                dims: info.shape.clone(),
                dtype: info.dtype.to_string(),
            };
            if files.tensors.insert(plain_name(&name), tensor).is_some() {
                return Err(refuse(&path, format!("has `{}` a second time", plain_name(&name))));
            }
        }
        files.paths.push((path, metadata.modified().ok()));
    }
    Ok(files)
}

/// Reads how a `preprocessor_config.json`, which is that `file`, normalises images with so many `channels`.
pub fn stated_normalizer(
    file: &std::path::Path,
    preprocessor: &serde_json::Value,
    channels: usize,
) -> Result<Option<[Vec<f32>; 2]>> {
    let factor = if preprocessor["do_rescale"] == false { Some(1.0) } else { preprocessor["rescale_factor"].as_f64() };
    let stated = match preprocessor["do_normalize"] == false {
        true => Some([vec![0.0; channels], vec![1.0; channels]]),
        false => statistics(file, preprocessor, ["image_mean", "image_std"], channels).transpose()?,
    };
    // Our pixels lie in [0, 1], as theirs do after the usual factor of 1 / 255.
    let ratio = factor.map(|factor| 255.0 * factor as f32).filter(|ratio| (ratio - 1.0).abs() > 1e-5).unwrap_or(1.0);
    Ok(stated.map(|both| both.map(|values| values.iter().map(|value| value / ratio).collect())))
}

pub fn bytes(files: &PublishedFiles, tensor: &PublishedTensor) -> Result<Vec<u8>> {
    let (path, modified) = &files.paths[tensor.file];
    let read = || {
        let (mut file, mut bytes) = (File::open(path)?, vec![0; (tensor.bytes.end - tensor.bytes.start) as usize]);
        file.seek(SeekFrom::Start(tensor.bytes.start))?;
        file.read_exact(&mut bytes)?;
        Ok((bytes, file.metadata()?.modified().ok()))
    };
    match read().map_err(|error: std::io::Error| Diagnostic::io(Code::Start, "read", path, error))? {
        (bytes, now) if now == *modified => Ok(bytes),
        _ => Err(refuse(path, "has changed since the run began")),
    }
}

/// Transposes a matrix that has so many `rows`.
pub fn transposed(values: &[f32], rows: usize) -> Vec<f32> {
    let columns = values.len() / rows;
    (0..values.len()).map(|at| values[at % rows * columns + at / rows]).collect()
}

/// Reads the first values of a parameter, in PyTorch's layout. It gives `None` if no files are at hand for it.
pub fn read(graph: &Graph, parameter: usize) -> Result<Option<Vec<f32>>> {
    let Some((model @ Published { files: Some(files), .. }, name)) = graph.published_source(parameter) else {
        return Ok(None);
    };
    let refused = |problem: &str| Diagnostic::error(Code::Start, format!("{} {problem}", model.name));
    let tensor = model.tensor(name).ok_or_else(|| refused(&format!("has no `{name}`")))?;
    let dtype = Dtype::deserialize(serde_json::json!(tensor.dtype)).expect("it is the name of one");
    let values = floats(dtype, &bytes(files, tensor)?);
    if values.len() != graph.parameters[parameter].elements() {
        return Err(refused(&format!("has a `{name}` of another size than its config.json says")));
    } else if !values.iter().fold(true, |all, value| all & value.is_finite()) {
        return Err(refused(&format!("has a value in `{name}` that is not finite")));
    }
    Ok(Some(if model.is_transposed(name) { transposed(&values, tensor.dims[0]) } else { values }))
}

/// Adds the tensors that a trial of this `graph` has left in the files of its published models.
pub fn complete(weights: &mut StoredWeights, graph: &Graph) -> Result<()> {
    for (index, parameter) in graph.parameters.iter().enumerate() {
        if !weights.tensors.contains_key(&parameter.name)
            && let Some(values) = read(graph, index)?
        {
            weights.tensors.insert(parameter.name.clone(), (parameter.dims.clone(), values));
        }
    }
    Ok(())
}

/// Replaces each adapter of [complete] weights by adding its product to the weight of its layer.
pub fn merge_adapters(weights: &mut StoredWeights) {
    let Some(size) = LoraSize::of(&weights.legend) else { return };
    let layers = weights.tensors.keys().filter_map(|name| name.strip_suffix(LoraSize::MATRICES[0]).map(String::from));
    for layer in Vec::from_iter(layers) {
        let [down, up] = LoraSize::MATRICES.map(|end| weights.tensors.remove(&format!("{layer}{end}")));
        let name = [".weight", "_weight"].map(|end| format!("{layer}{end}"));
        let name = name.iter().find(|name| weights.tensors.contains_key(*name));
        let (Some((_, down)), Some((_, up)), Some((dims, weight))) =
            (down, up, name.and_then(|name| weights.tensors.get_mut(name)))
        else {
            continue;
        };
        for (row, factors) in weight.chunks_exact_mut(dims[1]).zip(up.chunks_exact(size.rank)) {
            for (&factor, direction) in factors.iter().zip(down.chunks_exact(dims[1])) {
                row.iter_mut().zip(direction).for_each(|(value, step)| *value += size.scale() * factor * step);
            }
        }
    }
    weights.legend.remove(legend::ADAPTERS);
}
