//! `exp submit`: hands the missing trials of a file to Slurm.

use crate::diagnostic::{Diagnostic, Result};
use crate::frontend::Request;
use crate::record::Submission;
use crate::schedule::slurm::submit::submit_missing;
use crate::train::checkpointer::CheckpointInterval;
use crate::workspace::Workspace;
use crate::workspace::snapshot::Snapshot;

/// A dry run writes nothing, and fetches no data that declares what it holds.
pub fn submit(
    workspace: &Workspace,
    request: &Request,
    every: CheckpointInterval,
    is_dry: bool,
) -> Result<Submission, Vec<Diagnostic>> {
    let snapshot = Snapshot::new(&workspace.machine, &workspace.store, request, every)?;
    submit_missing(&workspace.with_snapshot(snapshot)?, request, None, is_dry)
}
