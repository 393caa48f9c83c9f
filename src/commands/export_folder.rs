//! `exp export` to a folder: a PEFT adapter, or a whole model for `transformers`.

use std::fs;
use std::path::Path;

use crate::data::hub::{DESCRIPTIONS, TOKENIZER_FILES};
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

/// A trial with adapters gives just those, unless they are to be `merged`. Without `force`, no file is replaced.
pub fn export(workspace: &Workspace, name: &str, to: &Path, merged: bool, force: bool) -> Result<Listing> {
    let catalog = Catalog::open(workspace)?;
    let listing = catalog.listing(name)?;
    let id = &listing.rows[0].result.trial;
    let StoredModel { trial, mut weights, .. } = StoredModel::load(workspace, &catalog, id, Some(DeviceKind::Cpu))?;
    let (graph, stored) = (&trial.network, Published::all_in(&weights.legend));
    let refuse = |message: String, help: &str| Err(Diagnostic::error(Code::Write, message).help(help));
    let [part] = &Vec::from_iter(graph.published.iter().filter(|part| !part.parameters.is_empty()))[..] else {
        let message = format!("a folder is for a trial with one `pretrained` model, and the trial {id} is none");
        return refuse(message, "`--to` may also end in .safetensors, .onnx or .exp");
    };
    let files = match graph.adapters.filter(|_| !merged) {
        Some(_) if stored.iter().all(|model| model.digest.is_none()) => {
            let message = format!("the trial {id} has started from other weights than those of {}", part.model.name);
            return refuse(message, "its adapters are of no use without those; `--merge` writes the whole model");
        }
        Some(size) => transformers::adapter(graph, part, size, weights),
        None => {
            merge_adapters(&mut weights);
            [transformers::model(graph, part, weights), companions(workspace, &part.model)?].concat()
        }
    };

    if catalog.store.owns(&to.join("file")) || catalog.store.owns(to) {
        return refuse(format!("{} is among the store's own files", to.display()), "choose a name outside the store");
    } else if absolute(to) == Path::new(&part.model.address) {
        return refuse(format!("{} is what the trial {id} has started from", to.display()), "choose another name");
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
        workspace.tell(&Diagnostic::new(Severity::Note, Code::Write, message));
    }
    Ok(listing)
}

/// Copies the files that say how a model's inputs are made, as far as it has them.
fn companions(workspace: &Workspace, model: &Published) -> Result<FolderFiles> {
    let source = match &model.commit {
        Some(commit) => Start::Hub { name: model.name.clone(), revision: commit.clone() },
        None => Start::File(model.address.clone().into()),
    };
    let of_texts = [&TOKENIZER_FILES[..], &["generation_config.json"]].concat();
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
