//! `exp status`: shows the Slurm jobs of a store, and waits for them.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Instant;

use crate::diagnostic::{Code, Diagnostic, Redactor, Result};
use crate::record::TaskStatus;
use crate::schedule::slurm::ledger::{Ledger, SlurmJob, SlurmTask, SubmissionOrigin};
use crate::schedule::slurm::{QueueEntry, SlurmClient, pause_between_polls};
use crate::store::Store;
use crate::workspace::{Workspace, absolute};

pub(super) fn is_of(job: &SlurmJob, file: Option<&Path>) -> bool {
    file.is_none_or(|file| absolute(file) == Path::new(&job.origin.file))
}

/// A file that has been submitted may be gone, but a misspelt name must not pass for one without jobs.
pub(super) fn check_known(ledger: &Ledger, file: Option<&Path>) -> Result<()> {
    let is_unknown = |file: &&Path| !file.exists() && !ledger.jobs.iter().any(|job| is_of(job, Some(file)));
    let Some(file) = file.filter(is_unknown) else { return Ok(()) };
    Err(Diagnostic::error(Code::NoMatch, format!("there is no file {}, and no job of one", file.display())))
}

pub(super) fn task_status(
    store: &Store,
    (job, number, task, entry): (&SlurmJob, usize, &SlurmTask, Option<&QueueEntry>),
) -> TaskStatus {
    let id = entry.map(|entry| &entry.job).or(job.id.as_ref()).unwrap_or(&job.name);
    let queued = entry.filter(|entry| entry.is_queued());
    let state = match entry {
        _ if queued.is_none() && store.is_done(&job.name, number) => TaskStatus::DONE.into(),
        Some(entry) if entry.state != "COMPLETED" => entry.state.to_lowercase(),
        _ => "unfinished".into(),
    };
    TaskStatus {
        job: if job.tasks.len() > 1 { format!("{id}_{number}") } else { id.clone() },
        kind: task.kind(),
        label: Redactor::default().conceal(&task.label),
        state,
        queued: queued.is_some(),
        time: entry.map(|entry| entry.time.clone()),
        reason: queued.filter(|entry| entry.is_pending() && entry.reason != "None").map(|entry| entry.reason.clone()),
        log: store.log(&job.name, number),
    }
}

/// Lists the tasks of the last submission of each file, or of this `file`, and all that are queued. If it `waits`, it
/// returns once none is queued, and lists the whole of each submission that it has waited for.
pub fn status(workspace: &Workspace, file: Option<&Path>, waits: bool) -> Result<Vec<TaskStatus>> {
    let (store, started) = (Store::open(&workspace.store)?, Instant::now());
    let mut awaited = HashSet::new();
    let slurm = if waits { SlurmClient::patient(workspace.observer) } else { SlurmClient::brief(workspace.observer) };
    loop {
        let ledger = Ledger::read(workspace, &store, slurm)?;
        check_known(&ledger, file)?;
        awaited.extend(ledger.queued().filter(|_| waits).map(|(job, ..)| job.origin.started));
        let last: HashMap<_, _> = ledger.jobs.iter().map(|job| (&job.origin.file, job.origin.started)).collect();
        let is_latest =
            |origin: &SubmissionOrigin| last[&origin.file] == origin.started || awaited.contains(&origin.started);
        let latest = ledger.jobs.iter().filter(|job| is_latest(&job.origin));
        let names = latest.flat_map(|job| job.adopted.iter().chain([&job.name]));
        let names: HashSet<_> = names.chain(ledger.queued().map(|(job, ..)| &job.name)).collect();
        let mut shown =
            Vec::from_iter(ledger.tasks().filter(|(job, ..)| is_of(job, file) && names.contains(&job.name)));
        // Of two tasks with the same work, the later one has been submitted because the other had failed.
        let again: HashMap<_, _> =
            shown.iter().map(|&(job, _, task, _)| ((&task.key, task.trials.last()), &job.name)).collect();
        shown.retain(|(job, _, task, entry)| {
            *again[&(&task.key, task.trials.last())] == job.name || entry.is_some_and(QueueEntry::is_queued)
        });
        let tasks = Vec::from_iter(shown.into_iter().map(|task| task_status(&store, task)));
        // A decision may have submitted more, and ended, since the jobs were listed.
        let known: HashSet<_> = ledger.jobs.iter().map(|job| &job.name).collect();
        let is_new = |name: String| !known.contains(&name) && matches!(store.job::<SlurmJob>(&name), Ok(Some(_)));
        if !waits || (tasks.iter().all(|task| !task.queued) && !store.job_names().any(is_new)) {
            return Ok(tasks);
        }
        pause_between_polls(started);
    }
}
