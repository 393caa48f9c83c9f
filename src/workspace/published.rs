//! Finds the files of `pretrained(…)`. The small ones are downloaded for a check, and the weights only for a run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::file_digest::digest;
use super::{Workspace, absolute};
use crate::data::hub::{DESCRIPTIONS, GENERATION, HubModel, TOKENIZER_FILES, WEIGHTS};
use crate::data::{ReadDepth, vocabulary_digest};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::Observer;
use crate::spec::{Digest, Published, PublishedFiles, Start};
use crate::weights::pretrained::refuse;
use crate::weights::published;

/// This lists the files of a model whose weights are sharded.
const INDEX: &str = "model.safetensors.index.json";
const MOST_CHANNELS: u64 = 1024;

/// The place that has the files of a published model.
pub enum ModelFolder<'a> {
    Local(&'a Path),
    Hub(HubModel<'a>, Observer<'a>),
}

impl<'a> ModelFolder<'a> {
    pub fn of(source: &'a Start, observer: Observer<'a>) -> Self {
        match source {
            Start::Hub { name, revision } => Self::Hub(HubModel { name, revision }, observer),
            Start::File(path) => Self::Local(path),
            Start::Best(_) => unreachable!("`pretrained` takes no experiment"),
        }
    }

    /// See [`Published::address`].
    pub fn address(&self) -> String {
        match self {
            Self::Local(path) => absolute(path).display().to_string(),
            Self::Hub(HubModel { name, revision }, _) => format!("{name}@{revision}"),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Local(path) => path.display().to_string(),
            Self::Hub(model, _) => model.name.into(),
        }
    }

    /// Finds a file that needs no download.
    pub fn at_hand(&self, name: &str) -> Option<PathBuf> {
        match self {
            Self::Local(path) => Some(path.join(name)).filter(|file| file.is_file()),
            Self::Hub(model, _) => model.cached(name).flatten(),
        }
    }

    pub fn obtain(&self, name: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Local(_) => Ok(self.at_hand(name)),
            Self::Hub(model, observer) => model.file(name, *observer),
        }
    }

    fn require(&self, name: &str) -> Result<PathBuf> {
        self.obtain(name)?.ok_or_else(|| match self {
            Self::Hub(model, _) => model.lacks(name),
            Self::Local(path) if !path.exists() => Diagnostic::no_file(Code::Start, path),
            Self::Local(path) if !path.is_dir() => {
                refuse(path, "is a file").help("name the folder that has its config.json")
            }
            Self::Local(path) if path.join("adapter_config.json").exists() => {
                refuse(path, "has an adapter, and no model")
                    .help("`exp export --merge` and PEFT's `merge_and_unload` make a model of it")
            }
            Self::Local(path) => refuse(path, format!("has no {name}")).help("`save_pretrained` writes it"),
        })
    }

    /// Lists the files of weights. Unless it `downloads`, a model that is not all here has none.
    fn weights(&self, downloads: bool) -> Result<Option<Vec<PathBuf>>> {
        let index = match (self.at_hand(WEIGHTS), self.at_hand(INDEX)) {
            (Some(whole), _) => return Ok(Some(vec![whole])),
            (None, Some(index)) => index,
            (None, None) if !downloads => return Ok(None),
            (None, None) if let Some(whole) = self.obtain(WEIGHTS)? => return Ok(Some(vec![whole])),
            (None, None) => self.obtain(INDEX)?.map_or_else(|| self.require(WEIGHTS), Ok)?,
        };
        let listed = json(&index)?;
        let is_plain = |name: &&str| crate::frontend::is_word(name);
        let names = listed["weight_map"]
            .as_object()
            .and_then(|all| all.values().map(|name| name.as_str().filter(is_plain)).collect::<Option<BTreeSet<_>>>());
        let names = names.ok_or_else(|| refuse(&index, "has no `weight_map` with the names of files beside it"))?;
        match downloads {
            true => names.into_iter().map(|name| self.require(name)).collect::<Result<_>>().map(Some),
            false => Ok(names.into_iter().map(|name| self.at_hand(name)).collect()),
        }
    }
}

fn json(file: &Path) -> Result<Value> {
    let bytes = std::fs::read(file).map_err(|error| Diagnostic::io(Code::Start, "read", file, error))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    serde_json::from_str(&text).map_err(|error| refuse(file, format!("is no JSON: {error}")))
}

/// Describes a published model, once for each depth to which files are read.
pub fn describe(workspace: &Workspace, source: &Start) -> Result<Arc<Published>> {
    let folder = ModelFolder::of(source, workspace.observer);
    let hashes = workspace.registry.has_reached(ReadDepth::AtHand);
    if let Some(known) = workspace.published.borrow().get(&folder.address())
        && (known.digest.is_some() || !hashes)
    {
        return Ok(Arc::clone(known));
    }
    let mut model = read(&folder, false, hashes)?;
    if model.files.is_none() && workspace.registry.has_reached(ReadDepth::Whole) {
        model = read(&folder, true, true)?;
    }
    let model = Arc::new(model);
    workspace.published.borrow_mut().insert(folder.address(), Arc::clone(&model));
    Ok(model)
}

/// Reads the files of a model that a trial was trained with, and makes sure that they are still the same.
pub fn restore(workspace: &Workspace, source: &Start, stored: &Published) -> Result<Published> {
    let pinned = match (source, &stored.commit) {
        (Start::Hub { name, .. }, Some(commit)) => Start::Hub { name: name.clone(), revision: commit.clone() },
        _ => source.clone(),
    };
    let why = format!("the trial has left weights that it did not train in {}", stored.name);
    let found = read(&ModelFolder::of(&pinned, workspace.observer), true, true).map_err(|error| match source {
        Start::File(folder) if !folder.exists() => {
            error.note(&why).help("move the folder back, or put a link to it there")
        }
        _ => error.note(&why),
    })?;
    if found.digest != stored.digest {
        let message = format!("the weights of {} have changed since the training", stored.name);
        return Err(Diagnostic::error(Code::Start, message)
            .note(why)
            .help("put the earlier files back, or train again"));
    }
    Ok(Published { files: found.files, ..stored.clone() })
}

fn read(folder: &ModelFolder, downloads: bool, hashes: bool) -> Result<Published> {
    let config = json(&folder.require(DESCRIPTIONS[0])?)?;
    let commit = if let ModelFolder::Hub(model, _) = folder { model.known_commit() } else { None };
    let (name, address) = (folder.name(), folder.address());
    let mut model = Published {
        name,
        address,
        commit,
        config,
        normalizer: None,
        tokenizer: None,
        ends: Vec::new(),
        digest: None,
        files: None,
    };
    if !model.takes_images() {
        model.tokenizer = folder.obtain(TOKENIZER_FILES[0])?.and_then(|file| vocabulary_digest(&file));
        // An encoder has no such file, and a cache that is offline may not know that.
        let generation =
            folder.obtain(GENERATION).ok().flatten().map(|file| json(&file)).transpose()?.unwrap_or_default();
        let ends = [&generation, &model.config].map(|own| &own["eos_token_id"]);
        let ends = ends.into_iter().flat_map(|own| own.as_array().map_or(std::slice::from_ref(own), Vec::as_slice));
        model.ends = ends.filter_map(|id| id.as_u64()?.try_into().ok()).collect();
    } else if let Some(file) = folder.obtain(DESCRIPTIONS[1])? {
        let channels = model.config["num_channels"].as_u64().unwrap_or(3).min(MOST_CHANNELS) as usize;
        model.normalizer = published::stated_normalizer(&file, &json(&file)?, channels)?;
    }
    model.files = folder.weights(downloads)?.map(published::outline).transpose()?;
    if let Some(files) = model.files.as_ref().filter(|_| hashes) {
        check_ties(&model, files)?;
        let digests = files.paths.iter().map(|(path, _)| digest(path)).collect::<Result<Vec<_>>>()?;
        model.digest = Some(Digest::of(&digests));
    }
    Ok(model)
}

/// A head that was trained apart from the embedding would be lost if the two were tied.
fn check_ties(model: &Published, files: &PublishedFiles) -> Result<()> {
    let words = ["wte.weight", "embed_tokens.weight"].iter().find_map(|name| files.tensors.get(*name));
    let Some((words, head)) = words.zip(files.tensors.get("lm_head.weight")).filter(|_| model.ties_its_head()) else {
        return Ok(());
    };
    if published::bytes(files, words)? == published::bytes(files, head)? {
        return Ok(());
    }
    let message = format!("{} ties its head to its embedding, but has other weights for each", model.name);
    Err(Diagnostic::error(Code::Start, message).help("write `\"tie_word_embeddings\": false` into its config.json"))
}
