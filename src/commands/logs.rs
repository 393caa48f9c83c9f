//! `exp logs`: what has happened to a trial.

use crate::diagnostic::Result;
use crate::record::{TrainingEvent, TrialId};
use crate::workspace::Workspace;
use crate::workspace::catalog::Catalog;

/// Returns the trial's log as the entries of `--events`. For a trial without a log they are made from its result.
pub fn logs(workspace: &Workspace, name: &str) -> Result<(TrialId, Vec<serde_json::Value>)> {
    let catalog = Catalog::open(workspace)?;
    let id = catalog.find_any(name)?;
    let mut entries = catalog.store.log_entries(&id);
    if let Some(result) = catalog.results.get(&id).filter(|_| entries.is_empty()) {
        let events = result.history.iter().map(TrainingEvent::EpochFinished).chain([TrainingEvent::Finished(result)]);
        entries.extend(events.map(|event| event.entry()));
    }
    Ok((id, entries))
}
