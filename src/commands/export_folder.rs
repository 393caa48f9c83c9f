//! `exp export` to a folder: a PEFT adapter, or a whole model for `transformers`.

use std::fs;
use std::path::Path;

use crate::data::hub::{DESCRIPTIONS, GENERATION, TOKENIZER_FILES};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::export::files::{self, Occupant};
use crate::export::transformers::{self, FolderFiles, OTHER_LAYERS};
use crate::record::Listing;
use crate::spec::{DeviceKind, Published, Start};
use crate::weights::published::merge_adapters;
use crate::workspace::catalog::Catalog;
use crate::workspace::published::ModelFolder;
use crate::workspace::stored_model::StoredModel;
use crate::workspace::{Workspace, absolute};

/// Whoever loads a folder takes any of these that it has.
const LOADED_TOGETHER: [&str; 4] =
    ["adapter_config.json", "model.safetensors", "model.safetensors.index.json", OTHER_LAYERS];

/// A trial with adapters gives just those, unless they are to be `merged`. Without `force`, no file is replaced.
pub fn export(workspace: &Workspace, name: &str, to: &Path, merged: bool, force: bool) -> Result<Listing> {
    let catalog = Catalog::open(workspace)?;
    let listing = catalog.listing(name)?;
    let id = &listing.rows[0].result.trial;
    let model = StoredModel::load(workspace, &catalog, id, Some(DeviceKind::Cpu))?;
    let of_the_trial = own_preprocessing(&model);
    let StoredModel { trial, mut weights, .. } = model;
    let (graph, stored) = (&trial.network, Published::all_in(&weights.legend));
    let refuse = |message: String, help: &str| Err(Diagnostic::error(Code::Write, message).help(help));
    let [part] = &Vec::from_iter(graph.published.iter().filter(|part| !part.parameters.is_empty()))[..] else {
        let message =
            format!("a folder is for a trial with one `pretrained` model, and the trial {id} has none or several");
        return refuse(message, "`--to` may also end in .safetensors, .onnx, .py or .exp");
    };
    let normalizer =
        weights.normalizer.clone().filter(|own| part.model.image_normalizer().is_some_and(|usual| usual != *own));
    let mut files = match graph.adapters.filter(|_| !merged) {
        Some(_) if stored.iter().all(|model| model.digest.is_none()) => {
            let message = format!("the trial {id} has started from other weights than those of {}", part.model.name);
            return refuse(message, "its adapters are of no use without those; `--merge` writes the whole model");
        }
        Some(size) => transformers::adapter(graph, part, size, weights),
        None => {
            merge_adapters(&mut weights);
            let mut theirs = companions(workspace, &part.model)?;
            theirs.retain(|(name, _)| of_the_trial.iter().all(|(own, _)| own != name));
            [transformers::model(graph, part, weights), theirs, of_the_trial].concat()
        }
    };
    if let Some(normalizer) = normalizer {
        files.retain(|(name, _)| name != DESCRIPTIONS[1]);
        let usual = companions(workspace, &part.model)?.pop().map(|(_, contents)| contents);
        files.push((DESCRIPTIONS[1].into(), transformers::preprocessor(usual.as_deref(), normalizer)));
    }

    if catalog.store.owns(&to.join("file")) || catalog.store.owns(to) {
        return refuse(format!("{} is among the store's own files", to.display()), "choose a name outside the store");
    } else if absolute(to) == Path::new(&part.model.address) {
        return refuse(format!("{} is what the trial {id} has started from", to.display()), "choose another name");
    }
    let is_left_over = |name: &&str| to.join(name).exists() && files.iter().all(|(own, _)| own != name);
    if let Some(name) = LOADED_TOGETHER.into_iter().find(is_left_over) {
        let message = format!("{} has {name}, which would be loaded together with this export", to.display());
        return refuse(message, "choose another folder");
    }
    for (name, contents) in &files {
        let is_free = match Occupant::at(&to.join(name))? {
            Occupant::Free => true,
            Occupant::File(old) => force || old == *contents,
            Occupant::Link => force,
        };
        if !is_free {
            return refuse(format!("{} exists", to.join(name).display()), "choose another folder, or add `--force`");
        }
    }
    fs::create_dir_all(to).map_err(|error| Diagnostic::io(Code::Write, "create", to, error))?;
    files.iter().try_for_each(|(name, contents)| files::replace(&to.join(name), contents))?;
    if files.iter().any(|(name, _)| name == OTHER_LAYERS) {
        let message = format!("the layers beside {} are in {}", part.model.name, to.join(OTHER_LAYERS).display());
        workspace.tell(&Diagnostic::new(Severity::Note, Code::Partial, message));
    }
    Ok(listing)
}

/// Returns the tokenizer and the chat template that a trial was trained with, which its folder may no longer have.
fn own_preprocessing(model: &StoredModel) -> FolderFiles {
    let tokenizer = model.tokenizer.as_ref().map(|json| (TOKENIZER_FILES[0].into(), json.as_bytes().into()));
    let template = model.expected().chat().map(|chat| (TOKENIZER_FILES[2].into(), chat.template.into()));
    tokenizer.into_iter().chain(template).collect()
}

/// Copies the files that say how a model's inputs are made, as far as it has them.
fn companions(workspace: &Workspace, model: &Published) -> Result<FolderFiles> {
    let source = match &model.commit {
        Some(commit) => Start::Hub { name: model.name.clone(), revision: commit.clone() },
        None => Start::File(model.address.clone().into()),
    };
    let of_texts = [&TOKENIZER_FILES[..], &[GENERATION]].concat();
    let (folder, mut files) = (ModelFolder::of(&source, workspace.observer), Vec::new());
    for &name in if model.takes_images() { &DESCRIPTIONS[1..] } else { &of_texts[..] } {
        if let Some(path) = folder.obtain(name)? {
            files.push((
                name.into(),
                fs::read(&path).map_err(|error| Diagnostic::io(Code::Start, "read", &path, error))?,
            ));
        }
    }
    Ok(files)
}
