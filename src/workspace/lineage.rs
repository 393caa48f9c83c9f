//! The lineage of a stored trial: the samples that it and its ancestors were trained on.

use std::sync::Arc;

use super::Workspace;
use super::catalog::Catalog;
use super::stored_model::StoredModel;
use crate::data::TrainedOn;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::TrialId;
use crate::spec::{DeviceKind, Digest};
use crate::store::Store;

fn record(store: &Store, digest: Digest) -> Result<Arc<TrainedOn>> {
    let damaged = || Diagnostic::error(Code::Damaged, format!("the attachment {digest} is no record of samples"));
    TrainedOn::from_bytes(&store.attachment(digest)?).map(Arc::new).ok_or_else(damaged)
}

/// Returns one record of samples for each training that has led to the `model`.
pub fn trainings(workspace: &Workspace, catalog: &Catalog, model: &StoredModel) -> Result<Vec<Arc<TrainedOn>>> {
    let (provenance, _) = catalog.spec(&model.id)?;
    let mut all =
        provenance.trained_on.iter().map(|&digest| record(&catalog.store, digest)).collect::<Result<Vec<_>>>()?;
    let mut older = provenance.unrecorded.as_ref();
    if provenance.trained_on.is_empty() {
        let data = model.own_data(workspace, catalog).map_err(|cause| unknown(&model.id, &cause))?;
        all.extend((model.trial.training.updates > 0).then(|| Arc::new(data.train.trained_on())));
        older = provenance.started_from.as_ref();
    }
    if let Some(id) = older {
        let ancestor =
            StoredModel::load(workspace, catalog, id, Some(DeviceKind::Cpu)).map_err(|cause| unknown(id, &cause))?;
        all.extend(trainings(workspace, catalog, &ancestor)?);
    }
    Ok(all)
}

/// Finds the stored trial whose weights file has this `digest`, and gives its records of samples to the registry.
pub fn records_of_file(workspace: &Workspace, digest: Digest) -> Result<Vec<Digest>> {
    let store = Store::open(&workspace.store)?;
    let result = store.trial_with_weights(digest).and_then(|id| store.result(&id).ok().flatten());
    let digests = result.and_then(|result| result.provenance).map(|own| own.trained_on).unwrap_or_default();
    for &digest in &digests {
        workspace.registry.add_record(digest, record(&store, digest)?);
    }
    Ok(digests)
}

fn unknown(id: &TrialId, cause: &Diagnostic) -> Diagnostic {
    Diagnostic::error(Code::Leak, format!("there is no telling which samples the trial {id} was trained on"))
        .note(format!("it was stored without a record of them, and {}", cause.message))
        .help("`exp run --fresh` trains it again and records them; `--split train` scores the samples of `train` whether it has had them or not")
}
