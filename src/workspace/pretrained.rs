//! Finds and reads the files of `weights(…)` and `hub(…)`.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::file_digest::digest;
use super::{Workspace, lineage};
use crate::data::{self, ReadDepth};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Pretrained, Start};
use crate::train::warm_start::unreadable;
use crate::weights::pretrained::{self, refuse};

/// Reads the two JSON files that describe a model of the hub. They only count for weights that have the hub's file
/// name, because a folder may have the weights of several models.
fn descriptions(file: &Path) -> Result<[Value; 2]> {
    let [config, preprocessor] = data::hub::DESCRIPTIONS.map(|name| {
        let beside = file.with_file_name(name);
        if !file.ends_with(data::hub::WEIGHTS) || !beside.exists() {
            return Ok(Value::Null);
        }
        let text = crate::host::text::read(&beside).map_err(|error| error.message.clone());
        let parsed = text.and_then(|text| {
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())
        });
        parsed.map_err(|cause| refuse(file, format!("has a {name} beside it that cannot be read: {cause}")))
    });
    Ok([config?, preprocessor?])
}

/// Offline, the cache may have a model's weights without the files that describe their network and its input.
fn check_described(model: &data::hub::HubModel, weights: &Pretrained) -> Result<()> {
    let Some(family) = &weights.family else { return Ok(()) };
    let lacking = match model.settled_descriptions() {
        [false, _] => data::hub::DESCRIPTIONS[0],
        [true, false] if !family.states_normalizer => data::hub::DESCRIPTIONS[1],
        _ => return Ok(()),
    };
    let message =
        format!("HF_HUB_OFFLINE is set, and the cache has the weights of {} without its {lacking}", model.name);
    let file = weights.file.display().to_string();
    Err(Diagnostic::error(Code::Download, message)
        .note("so their network, or the normalisation of their input, would be a guess")
        .help(format!("run once without HF_HUB_OFFLINE, or take them as they are with `weights({file:?})`")))
}

/// Describes pretrained weights from their file's header. Returns `None` if the file is not at hand.
pub fn outline(workspace: &Workspace, start: &Start) -> Result<Option<Pretrained>> {
    let (name, file) = match start {
        Start::File(path) if path.is_dir() => (path.display().to_string(), path.join(data::hub::WEIGHTS)),
        Start::File(path) if path.exists() => (path.display().to_string(), path.clone()),
        Start::File(_) | Start::Best(_) => return Ok(None),
        Start::Hub { name, revision } => {
            let model = data::hub::HubModel { name, revision };
            if model.find().is_none() && !workspace.registry.has_reached(ReadDepth::Whole) {
                return Ok(None);
            }
            (name.clone(), model.obtain(workspace.observer)?)
        }
    };
    let opened = fs::File::open(&file).map_err(unreadable(&file))?;
    let metadata = opened.metadata().map_err(unreadable(&file))?;
    let header = pretrained::header(&file, opened, metadata.len())?;
    let outline = pretrained::outline(&name, &file, &header, || descriptions(&file))?;
    if let Start::Hub { name, revision } = start {
        check_described(&data::hub::HubModel { name, revision }, &outline)?;
    }
    let digest = workspace.registry.has_reached(ReadDepth::AtHand).then(|| digest(&file)).transpose()?;
    let own = digest.filter(|_| outline.legend.is_some());
    let trained_on = own.map(|digest| lineage::records_of_file(workspace, digest)).transpose()?.unwrap_or_default();
    Ok(Some(Pretrained { digest, trained_on, ..outline }))
}
