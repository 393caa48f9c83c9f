//! `exp export`: writes a stored trial as a spec, an ONNX model, PyTorch code or safetensors, for use elsewhere.

use std::path::{Path, PathBuf};

use safetensors::SafeTensors;
use serde_json::json;

use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::export::files::{self, Occupant, Seal, for_the_shell};
use crate::export::{onnx, pytorch};
use crate::frontend::syntax;
use crate::record::{Listing, TrialId};
use crate::spec::{DeviceKind, Digest, Legend, Published, Transform};
use crate::workspace::catalog::Catalog;
use crate::workspace::stored_model::StoredModel;
use crate::workspace::{Workspace, absolute};
use crate::{store, weights};

const VOUCHER: &str = "# The weights have the BLAKE3 hash ";

/// Writes the trial's spec, model or weights, by the extension of `to`, and returns its result. Without `force`, it
/// only replaces a file that is still as an export left it.
pub fn export(workspace: &Workspace, name: &str, to: &Path, force: bool) -> Result<Listing> {
    let catalog = Catalog::open(workspace)?;
    let listing = catalog.listing(name)?;
    let id = &listing.rows[0].result.trial;
    let mut beside = None;
    let (bytes, seal) = match to.extension().map(|end| end.to_string_lossy().to_lowercase()).as_deref() {
        Some("exp") => (with_relative_paths(&spec(&catalog, id)?, to).into_bytes(), Some(Seal::Spec)),
        Some("py") => {
            let model = StoredModel::load(workspace, &catalog, id, Some(DeviceKind::Cpu))?;
            let (code, weights) = pytorch::export(id, &model.trial, &model.weights);
            // The Python file vouches for the weights beside it.
            let vouched = format!("{code}\n\n{VOUCHER}{}\n", Digest::of_bytes(&weights));
            beside = Some((to.with_extension("safetensors"), weights));
            (vouched.into_bytes(), Some(Seal::Spec))
        }
        Some("onnx") => {
            let model = StoredModel::load(workspace, &catalog, id, Some(DeviceKind::Cpu))?;
            let dataset = &model.trial.data.dataset;
            let steps = [&dataset.transform, &dataset.eval_transform].into_iter().flat_map(|steps| steps.steps());
            let mut metadata = Legend::from_iter([("trial".into(), json!(id))]);
            let steps = Vec::from_iter(steps.map(fixed_step));
            metadata.extend((!steps.is_empty()).then(|| ("transform".into(), steps.into())));
            let exported =
                onnx::export(&model.trial.network, &model.trial.training.objectives, &model.weights, metadata);
            (exported.map_err(|cause| Diagnostic::io(Code::Write, "write", to, cause))?, Some(Seal::Onnx))
        }
        // Weights stay the stored file, byte for byte, so the store's checksums recognize them without a seal.
        _ => {
            let file = catalog.store.weights(id)?;
            let legend = SafeTensors::read_metadata(&file).map(|(_, header)| weights::legend(&header));
            let published = Published::all_in(&legend.unwrap_or_default());
            if let Some(Published { name, .. }) = published.iter().find(|model| model.digest.is_some()) {
                let message = format!("{} lacks the frozen weights of {name}", to.display());
                let note = Diagnostic::new(Severity::Note, Code::Partial, message);
                workspace.tell(&note.help("`--to FOLDER/ --merge` writes the whole model"));
            }
            (file, None)
        }
    };
    if catalog.store.owns(to) {
        let error = Diagnostic::error(Code::Write, format!("{} is among the store's own files", to.display()));
        return Err(error.help("choose a name outside the store"));
    }
    let occupant = Occupant::at(to)?;
    let mut objections = Vec::new();
    if let Some((file, weights)) = &beside {
        let is_vouched_for = |old: &[u8]| {
            let voucher = format!("{VOUCHER}{}", Digest::of_bytes(old));
            matches!(&occupant, Occupant::File(code) if String::from_utf8_lossy(code).contains(&voucher))
        };
        match Occupant::at(file)? {
            Occupant::File(old) if is_vouched_for(&old) && reader_of(&catalog, file).is_none() => {}
            other => objections.extend(objection(&catalog, file, other, weights, None)),
        }
    }
    objections.extend(objection(&catalog, to, occupant, &bytes, seal));
    if let Some(message) = objections.pop().filter(|_| !force) {
        let [name, file, store] = [name, &to.to_string_lossy(), &workspace.store.to_string_lossy()].map(for_the_shell);
        let store = if store == ".exp" { String::new() } else { format!(" --store {store}") };
        return Err(Diagnostic::error(Code::Write, message)
            .help(format!("choose another name, or replace it: `exp export {name} --to {file}{store} --force`")));
    }
    let bytes = match seal {
        Some(seal) => seal.put_on(&bytes),
        None => bytes,
    };
    beside.iter().try_for_each(|(file, weights)| files::replace(file, weights))?;
    files::replace(to, &bytes).map(|()| listing)
}

/// Says why the file at `to` must not be replaced by the `new` contents, if there is a reason.
fn objection(catalog: &Catalog, to: &Path, occupant: Occupant, new: &[u8], seal: Option<Seal>) -> Option<String> {
    let old = match occupant {
        Occupant::Free => return None,
        Occupant::Link => return Some(format!("{} is a symbolic link", to.display())),
        Occupant::File(old) if old == new => return None,
        Occupant::File(old) => old,
    };
    if let Some(id) = reader_of(catalog, to) {
        return Some(format!("{} is what the trial {id} has started from", to.display()));
    }
    let is_an_export = match seal {
        Some(seal) => seal.is_intact(&old),
        None => {
            let sum = Digest::of_bytes(&old);
            catalog.results.keys().any(|id| catalog.store.is_sum_of_weights(id, sum))
        }
    };
    (!is_an_export).then(|| format!("{} exists, and is no export, or has been changed since", to.display()))
}

/// Reads a token that is a string with an absolute path.
fn absolute_path(token: &syntax::Token) -> Option<PathBuf> {
    let text = token.text.strip_prefix('"')?.strip_suffix('"')?;
    Some(PathBuf::from(text.replace("\\\"", "\"").replace("\\\\", "\\"))).filter(|path| path.is_absolute())
}

/// Makes the paths of a `spec` relative to the file that it goes `to`, so that both can move together. A path that
/// shares no folder with that file but the root is not of the same project, and stays as it is.
fn with_relative_paths(spec: &str, to: &Path) -> String {
    let (folder, mut rewritten) = (absolute(store::parent(to)), spec.to_string());
    for token in syntax::tokens(spec).iter().rev() {
        let Some(path) = absolute_path(token) else { continue };
        let mut shared = folder.ancestors().enumerate().filter(|(_, above)| above.parent().is_some());
        if let Some((steps_up, rest)) = shared.find_map(|(up, above)| Some((up, path.strip_prefix(above).ok()?))) {
            let relative = PathBuf::from_iter(std::iter::repeat_n("..".as_ref(), steps_up).chain(rest));
            let relative = if relative.as_os_str().is_empty() { ".".into() } else { relative.to_string_lossy() };
            rewritten.replace_range(token.start..token.start + token.text.len(), &syntax::quoted(&relative));
        }
    }
    rewritten
}

/// Finds a trial whose stored spec names the `file`, and so needs it to be trained again. Such paths are absolute.
fn reader_of<'c>(catalog: &'c Catalog, file: &Path) -> Option<&'c TrialId> {
    let file = absolute(file);
    let names_it = |token: &syntax::Token| absolute_path(token).is_some_and(|path| absolute(&path) == file);
    let reads_it = |id: &&TrialId| catalog.spec(id).is_ok_and(|(_, spec)| syntax::tokens(spec).iter().any(names_it));
    catalog.results.keys().filter(reads_it).min()
}

fn fixed_step(step: Transform) -> serde_json::Value {
    match step {
        Transform::ResizeShorter(side) => json!({ "resize": side }),
        Transform::Resize(size) => json!({ "resize": size }),
        Transform::CenterCrop(size) => json!({ "center_crop": size }),
        _ => unreachable!("a dataset's transforms draw nothing"),
    }
}

fn spec(catalog: &Catalog, id: &TrialId) -> Result<String> {
    let ((provenance, spec), result) = (catalog.spec(id)?, &catalog.results[id]);
    let mut facts =
        vec![format!("exp {} on {}", result.version, result.device), format!("data {}", provenance.data_hash)];
    facts.extend(result.weights_hash.iter().map(|hash| format!("weights {hash}")));
    let facts: String = facts.iter().map(|fact| format!("#   {}\n", fact.replace(char::is_control, " "))).collect();
    Ok(format!("# Exported from the trial {id}\n{facts}\n{spec}"))
}
