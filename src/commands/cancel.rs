//! `exp cancel`: ends the Slurm jobs of a store.

use std::collections::HashSet;
use std::path::Path;

use indexmap::{IndexMap, IndexSet};

use super::status::{check_known, is_of, task_status};
use crate::diagnostic::Result;
use crate::record::TaskStatus;
use crate::schedule::slurm::SlurmClient;
use crate::schedule::slurm::ledger::{self, Ledger};
use crate::store::Store;
use crate::workspace::Workspace;

/// Returns the tasks that were queued, once they have saved their trainings and left.
pub fn cancel(workspace: &Workspace, file: Option<&Path>) -> Result<Vec<TaskStatus>> {
    let store = Store::open(&workspace.store)?;
    // Jobs must be ended even where the store cannot be written.
    let _lock = ledger::lock(&store).ok();
    let slurm = SlurmClient::brief(workspace.observer);
    let before = Ledger::read(workspace, &store, slurm)?;
    check_known(&before, file)?;
    let queued = Vec::from_iter(before.queued().filter(|(job, ..)| is_of(job, file)));
    if queued.is_empty() {
        return Ok(Vec::new());
    }
    // Those that wait for others go first, so that none starts on their end.
    let mut ids = IndexMap::<_, IndexSet<_>>::new();
    for (job, _, entry) in queued.iter().rev() {
        ids.entry(&job.queue).or_default().insert(entry.job.clone());
    }
    ids.into_iter().try_for_each(|(queue, ids)| slurm.cancel(queue, &Vec::from_iter(ids)))?;
    let ended: HashSet<_> = queued.iter().map(|(job, task, _)| (&job.name, &task.key)).collect();
    let after = Ledger::read(workspace, &store, slurm)?.settled(slurm)?;
    let tasks = after.tasks().filter(|(job, _, task, _)| ended.contains(&(&job.name, &task.key)));
    // Slurm forgets at once the tasks of an array that never started.
    let cancelled =
        |task: TaskStatus| if task.has_failed() { TaskStatus { state: "cancelled".into(), ..task } } else { task };
    Ok(tasks.map(|task| cancelled(task_status(&store, task))).collect())
}
