//! The ledger: the store's records of the jobs that have been submitted, and what Slurm says of them now.

use std::collections::{HashMap, HashSet};
use std::thread::sleep;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{QueueEntry, SlurmClient, SlurmQueue};
use crate::diagnostic::Result;
use crate::record::{TaskKind, TrialId};
use crate::store::{Claim, Store};
use crate::workspace::Workspace;
use crate::workspace::snapshot::Snapshot;

/// The seconds between looks at a completing task. Slurm gives a job 30 s to leave, unless it is set up otherwise.
const PAUSES_FOR_COMPLETION: [u64; 5] = [2, 4, 8, 16, 16];

/// Identifies one `exp submit`, together with all that its decisions submit later.
#[derive(Clone, Serialize, Deserialize)]
pub struct SubmissionOrigin {
    /// The time of the command, in microseconds since 1970.
    pub started: u64,
    /// The absolute path of the spec.
    pub file: String,
    /// The digest of its snapshot.
    pub spec: String,
}

/// The store's record of one Slurm job, which may be an array of tasks.
#[derive(Serialize, Deserialize)]
pub struct SlurmJob {
    /// Slurm is asked for the job by this name, which is unique. An id may be given out again.
    pub name: String,
    pub id: Option<String>,
    #[serde(default)]
    pub queue: SlurmQueue,
    #[serde(rename = "lineage")]
    pub origin: SubmissionOrigin,
    pub snapshot: Snapshot,
    /// The trials that count as failed in the decisions which it follows from.
    pub failed: Vec<TrialId>,
    /// The jobs that were queued with trials of its file when it was submitted.
    pub adopted: Vec<String>,
    pub tasks: Vec<SlurmTask>,
}

/// One task of a job. It trains trials with a shared prefix, or makes a decision.
#[derive(Clone, Serialize, Deserialize)]
pub struct SlurmTask {
    pub label: String,
    /// The claim name of its trials, or the id of its decision.
    pub key: String,
    /// A task that decides has no trials.
    pub trials: Vec<TrialId>,
}

impl SlurmTask {
    pub fn kind(&self) -> TaskKind {
        if self.trials.is_empty() { TaskKind::Decide } else { TaskKind::Train }
    }
}

/// The recorded jobs of a store, with Slurm's entry for each task that it still knows.
pub struct Ledger {
    /// The jobs, in the order of their submission.
    pub jobs: Vec<SlurmJob>,
    entries: HashMap<(String, usize), QueueEntry>,
}

/// Keeps others from submitting and cancelling while the claim is held. No trial's claim has its name.
pub fn lock(store: &Store) -> Result<Claim> {
    store.wait_for_claim("submit")
}

impl Ledger {
    /// Reads the records and asks Slurm. A task stores its results before it leaves the queue, so what is read from the
    /// store after this misses none of them.
    pub fn read(workspace: &Workspace, store: &Store, slurm: SlurmClient) -> Result<Self> {
        let read =
            |name: String| store.job::<SlurmJob>(&name).inspect_err(|warning| workspace.tell(warning)).ok().flatten();
        let mut jobs = Vec::from_iter(store.job_names().filter_map(read));
        jobs.sort_by_key(|job| (job.origin.started, job.id.as_ref().and_then(|id| id.parse::<u64>().ok())));
        let mut ledger = Self { jobs, entries: HashMap::new() };
        ledger.ask(slurm).map(|()| ledger)
    }

    fn ask(&mut self, slurm: SlurmClient) -> Result<()> {
        let mut names = IndexMap::<_, Vec<_>>::new();
        self.jobs.iter().for_each(|job| names.entry(&job.queue).or_default().push(job.name.as_str()));
        let mut entries = Vec::new();
        for (queue, names) in names {
            entries.extend(slurm.entries(queue, &names).map_err(|error| match &queue.cluster {
                Some(cluster) => error.help(format!(
                    "{} has gone to the cluster {cluster}; if that is no more, remove the folders of its jobs from the store's `jobs`",
                    names[0]
                )),
                None => error,
            })?);
        }
        // Somebody may have submitted a script again by hand.
        entries.sort_by_key(|entry| (entry.is_queued(), !entry.is_rejected()));
        self.entries =
            entries.into_iter().map(|entry| ((entry.name.clone(), entry.task.unwrap_or(0)), entry)).collect();
        Ok(())
    }

    /// Waits for the tasks of which Slurm does not say yet whether they have ended or been requeued.
    pub fn settled(mut self, slurm: SlurmClient) -> Result<Self> {
        let completing = |ledger: &Self| {
            let entries = ledger.entries.iter().filter(|(_, entry)| entry.is_completing());
            HashSet::<_>::from_iter(entries.map(|(key, _)| key.clone()))
        };
        let first = completing(&self);
        for pause in PAUSES_FOR_COMPLETION {
            if completing(&self).is_disjoint(&first) {
                break;
            }
            sleep(Duration::from_secs(pause));
            self.ask(slurm)?;
        }
        Ok(self)
    }

    /// Each task with its job, its number there, and Slurm's entry.
    pub fn tasks(&self) -> impl Iterator<Item = (&SlurmJob, usize, &SlurmTask, Option<&QueueEntry>)> {
        self.jobs.iter().flat_map(move |job| {
            let entry = move |number| self.entries.get(&(job.name.clone(), number));
            job.tasks.iter().enumerate().map(move |(number, task)| (job, number, task, entry(number)))
        })
    }

    pub fn queued(&self) -> impl Iterator<Item = (&SlurmJob, &SlurmTask, &QueueEntry)> {
        self.tasks().filter_map(|(job, _, task, entry)| Some((job, task, entry.filter(|entry| entry.is_queued())?)))
    }
}
