//! Writes jobs into the store and hands them to Slurm, as far as Slurm's limit on submitted jobs leaves room.

use std::time::{Duration, SystemTime};

use super::commands::SbatchReply;
use super::ledger::{SlurmJob, SlurmTask, SubmissionOrigin};
use super::resources::Needs;
use super::script::Script;
use super::{SlurmClient, SlurmQueue};
use crate::diagnostic::{Diagnostic, Result};
use crate::record::{Submitted, TrialId};
use crate::spec::Digest;
use crate::store::Store;
use crate::workspace::Workspace;

/// The key of a task that submits what there was no room for.
pub const REFILL: &str = "refill";
/// The key of the record of what a command has yet to submit.
const REST: &str = "rest";
/// The seconds between tries after a task has been cancelled. It counts against the limit until it has left its node.
const PAUSES_AFTER_CANCELLING: [u64; 5] = [0, 1, 2, 4, 8];

/// Submits the jobs of one round, and remembers them.
pub struct Submitter<'a> {
    pub workspace: &'a Workspace<'a>,
    /// A dry run has no store, and submits nothing.
    pub store: Option<&'a Store>,
    pub slurm: SlurmClient<'a>,
    pub queue: SlurmQueue,
    pub origin: SubmissionOrigin,
    /// Whether it works for `exp submit` itself, and not for a job.
    pub is_of_a_command: bool,
    pub failed: Vec<TrialId>,
    pub adopted: Vec<String>,
    pub data_bytes: u64,
    pub jobs: Vec<(SlurmJob, Submitted)>,
    /// Slurm's refusal, once it has had no room for a single task.
    pub full: Option<Diagnostic>,
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64)
}

/// The id of a job. In a dry run its name stands for that.
fn id_of(job: &SlurmJob) -> String {
    job.id.clone().unwrap_or_else(|| format!("<{}>", job.name))
}

/// Names the record that stands for what a command has yet to submit of this `file`. Slurm never gets it, so if the
/// command is ended early, `exp status` shows it as unfinished.
pub fn name_of_unsubmitted(file: &str) -> String {
    format!("exp-{REST}-{}", &Digest::of(&file).to_string()[..10])
}

impl Submitter<'_> {
    /// Submits as many of the `tasks` as there is room for, in order. An array that is too long is halved.
    pub fn submit(&mut self, what: &str, mut tasks: &[(SlurmTask, Needs)], after: &[String]) -> Result<()> {
        let mut most = self.workspace.machine.slurm.max_array;
        while !tasks.is_empty() && self.full.is_none() {
            let (some, rest) = tasks.split_at(most.min(tasks.len()));
            match self.offer(what, some, after)? {
                None => tasks = rest,
                Some(_) if some.len() > 1 => most = some.len() / 2,
                refusal => self.full = refusal,
            }
        }
        Ok(())
    }

    /// Submits a job that goes on submitting when half of the tasks have ended, among those that are `queued` already
    /// and those of this round. The last task is withdrawn to make room for it. Returns whether that could be done.
    pub fn submit_refill(&mut self, mut queued: Vec<String>, needs: &Needs) -> Result<bool> {
        let ids = |job: &SlurmJob| match job.tasks.len() {
            1 => vec![id_of(job)],
            count => Vec::from_iter((0..count).map(|task| format!("{}_{task}", id_of(job)))),
        };
        let own = Vec::from_iter(self.jobs.iter().flat_map(|(job, _)| ids(job)));
        queued.extend(own.iter().cloned());
        if own.is_empty() || queued.len() < 2 {
            return Ok(false);
        }
        self.withdraw(queued.pop().expect("there are two"))?;
        let task = SlurmTask { label: "submit the rest".into(), key: REFILL.into(), trials: Vec::new() };
        let (tasks, middle) = ([(task, needs.clone())], [queued.swap_remove((queued.len() - 1) / 2)]);
        for pause in PAUSES_AFTER_CANCELLING {
            std::thread::sleep(Duration::from_secs(pause));
            if self.offer(REFILL, &tasks, &middle)?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes back the last task that was submitted, which has this `id`.
    fn withdraw(&mut self, id: String) -> Result<()> {
        let store = self.store.expect("a dry run has room for all");
        self.slurm.cancel(&self.queue, &[id])?;
        let (mut job, mut submitted) = self.jobs.pop().expect("a task has been submitted");
        job.tasks.pop();
        submitted.tasks.pop();
        if job.tasks.is_empty() {
            store.remove_job(&job.name);
        } else {
            store.put_job(&job.name, &job, &submitted.script)?;
            self.jobs.push((job, submitted));
        }
        Ok(())
    }

    /// Submits the `tasks` as one job, or returns how Slurm says that it has no room for them.
    fn offer(&mut self, what: &str, tasks: &[(SlurmTask, Needs)], after: &[String]) -> Result<Option<Diagnostic>> {
        let (mut job, mut submitted) = self.draft(what, tasks, after);
        if let Some(store) = self.store {
            let has_begun = !self.jobs.is_empty();
            let advise = |error: Diagnostic| match has_begun {
                true => error.note("the jobs before this one are in the queue, and the same command submits the rest"),
                false => error,
            };
            if !has_begun {
                self.check_cluster_exists(&job.name)?;
            }
            // If nobody knows whether Slurm has the job, its record stays, and the next command asks for it by name.
            let script = store.put_job(&job.name, &job, &submitted.script)?;
            let answer = self.slurm.submit(&self.queue, &job.name, &script, &submitted.script).map_err(advise)?;
            if self.is_of_a_command && !has_begun && !matches!(answer, SbatchReply::Refused(_)) {
                self.record_unsubmitted(store)?;
            }
            if !matches!(answer, SbatchReply::Queued(_)) {
                store.remove_job(&job.name);
            }
            match answer {
                SbatchReply::Queued(id) => job.id = Some(id),
                SbatchReply::Full(refusal) => return Ok(Some(refusal)),
                SbatchReply::Refused(error) => return Err(advise(error)),
            }
            store.put_job(&job.name, &job, &submitted.script)?;
        }
        submitted.job.clone_from(&job.id);
        self.jobs.push((job, submitted));
        Ok(None)
    }

    /// Every later command asks for a recorded job, so none may be recorded for a cluster that does not exist.
    fn check_cluster_exists(&self, name: &str) -> Result<()> {
        let Some(cluster) = &self.queue.cluster else { return Ok(()) };
        self.slurm.entries(&self.queue, &[name]).map(drop).map_err(|error| {
            error.help(format!("nothing has gone to the cluster {cluster}; `sacctmgr list clusters` has the names"))
        })
    }

    fn record_unsubmitted(&self, store: &Store) -> Result<()> {
        let task = SlurmTask { label: "what has not been submitted".into(), key: REST.into(), trials: Vec::new() };
        let rest = self.job(name_of_unsubmitted(&self.origin.file), vec![task]);
        store.put_job(&rest.name, &rest, "").map(drop)
    }

    fn job(&self, name: String, tasks: Vec<SlurmTask>) -> SlurmJob {
        SlurmJob {
            name,
            id: None,
            queue: self.queue.clone(),
            origin: self.origin.clone(),
            snapshot: self.workspace.snapshot().without_secrets(),
            failed: self.failed.clone(),
            adopted: self.adopted.clone(),
            tasks,
        }
    }

    fn draft(&self, what: &str, tasks: &[(SlurmTask, Needs)], after: &[String]) -> (SlurmJob, Submitted) {
        let (machine, snapshot) = (&self.workspace.machine, self.workspace.snapshot());
        let (tasks, needs): (Vec<SlurmTask>, Vec<Needs>) = tasks.iter().cloned().unzip();
        let needs = needs.into_iter().reduce(|all, next| all.or(next)).expect("a job has a task");
        let (resources, kind) = (needs.resources(self.data_bytes, machine), tasks[0].kind());

        let unique = Digest::of_json(&(self.origin.started, now(), &snapshot.store, self.jobs.len())).to_string();
        let what: String =
            what.chars().filter(|letter| letter.is_ascii_alphanumeric() || *letter == '_').take(24).collect();
        let name = format!("exp-{what}-{}", &unique[..10]);
        let threads = resources.cpus.to_string();
        let script = Script {
            name: &name,
            cluster: self.queue.cluster.as_deref(),
            kind,
            tasks: tasks.len(),
            resources: &resources,
            after,
            folder: &snapshot.folder,
            store: &snapshot.store,
            command: &[&snapshot.program, "job", "--store", &snapshot.store, "--threads", &threads, &name],
            settings: &machine.slurm,
        };
        let submitted = Submitted {
            job: None,
            name: name.clone(),
            kind,
            tasks: tasks.iter().map(|task| task.label.clone()).collect(),
            script: script.text(),
            overruled: script.overruled(),
            resources,
            after: after.to_vec(),
        };
        (self.job(name, tasks), submitted)
    }

    /// The trials that this round has submitted, each with the id of its job.
    pub fn trials(&self) -> impl Iterator<Item = (TrialId, String)> {
        let tasks = self.jobs.iter().flat_map(|(job, _)| job.tasks.iter().map(move |task| (job, task)));
        tasks.flat_map(|(job, task)| task.trials.iter().map(move |trial| (trial.clone(), id_of(job))))
    }
}
