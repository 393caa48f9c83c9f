//! Runs `sbatch`, `squeue` and `scancel`, and reads what they print.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::client::{CommandError, SlurmClient, attempt, command};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::SlurmOptions;

/// One call of `squeue` asks for this many jobs at most.
const MOST_NAMES: usize = 500;
const ENDED: [&str; 9] =
    ["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"];

/// The jobs of one user on one cluster.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SlurmQueue {
    /// `None` stands for the cluster of this machine.
    pub cluster: Option<String>,
    /// `None` stands for the user of this process.
    user: Option<u32>,
}

/// One task that Slurm knows of. It forgets one some minutes after its end.
pub struct QueueEntry {
    /// The id of the job, which for a task of an array is that of the array.
    pub job: String,
    /// The index in the array, if the job is one.
    pub task: Option<usize>,
    pub state: String,
    pub time: String,
    pub name: String,
    pub reason: String,
}

/// What Slurm has done with a script.
pub enum SbatchReply {
    /// Slurm has queued the job under this id.
    Queued(String),
    /// The job has more tasks than the user may still submit.
    Full(Diagnostic),
    Refused(Diagnostic),
}

impl QueueEntry {
    pub fn is_queued(&self) -> bool {
        !ENDED.contains(&self.state.as_str())
    }

    pub fn is_pending(&self) -> bool {
        self.state == "PENDING"
    }

    /// Whether the task is about to end, or to be requeued.
    pub fn is_completing(&self) -> bool {
        self.state == "COMPLETING"
    }

    /// Slurm also keeps a record of a job that it has refused, such as one that fits no node.
    pub fn is_rejected(&self) -> bool {
        self.state == "FAILED" && self.time == "0:00"
    }

    /// The id of this task alone.
    pub fn id(&self) -> String {
        self.task.map_or(self.job.clone(), |task| format!("{}_{task}", self.job))
    }
}

fn own_user() -> Option<u32> {
    std::cfg_select! {
        unix => std::fs::metadata("/proc/self").ok().map(|own| std::os::unix::fs::MetadataExt::uid(&own)),
        _ => None,
    }
}

impl SlurmQueue {
    /// This user's queue on the `cluster` of a machine's file, or else on the one that the environment names.
    pub fn own(cluster: Option<&str>) -> Result<Self> {
        let variable = |name| Some((name, std::env::var(name).ok().filter(|value| !value.is_empty())?));
        let cluster = match (cluster, ["SBATCH_CLUSTERS", "SLURM_CLUSTERS"].into_iter().find_map(variable)) {
            (Some(given), _) => Some(given.into()),
            (None, Some((name, value))) if !SlurmOptions::is_one_cluster(&value) => {
                let message = format!("{name} is {value:?}, but jobs can wait for each other only on one cluster");
                return Err(Diagnostic::error(Code::Slurm, message)
                    .help("name it in the machine's file, as in `slurm: { cluster: NAME }`"));
            }
            (None, found) => found.map(|(_, value)| value),
        };
        Ok(Self { cluster, user: own_user() })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = command(program, |_| false);
        command.args(self.cluster.iter().map(|cluster| format!("--clusters={cluster}")));
        command
    }
}

impl SlurmClient<'_> {
    /// Submits a `script` with this `text` and unique `name` from its own folder. After an error, Slurm may have it.
    pub fn submit(self, queue: &SlurmQueue, name: &str, script: &Path, text: &str) -> Result<SbatchReply> {
        let mut sbatch = sbatch(script, text);
        let (mut waited, mut is_first) = (Duration::ZERO, true);
        loop {
            let failure = match attempt(&mut sbatch).map(|printed| printed.and_then(job_id)) {
                Err(error) => return Ok(SbatchReply::Refused(error)),
                Ok(Ok(id)) if is_first => return Ok(SbatchReply::Queued(id)),
                Ok(Ok(id)) => return Ok(SbatchReply::Queued(self.keep_one(queue, name)?.unwrap_or(id))),
                Ok(Err(failure)) => failure,
            };
            // Slurm names the limit, such as QOSMaxSubmitJobPerUserLimit or AssocGrpSubmitJobsLimit.
            let is_full = failure.stderr.contains("SubmitJob");
            if is_full && is_first {
                return Ok(SbatchReply::Full(failure.error()));
            }
            let goes_on = !is_full && self.pause_after(&failure, &mut waited);
            // A busy controller takes a job, though `sbatch` has given up waiting for its answer.
            match self.keep_one(queue, name).map_err(|unasked| failure.error().note(unasked.one_line()))? {
                Some(id) => return Ok(SbatchReply::Queued(id)),
                None if is_full => return Ok(SbatchReply::Full(failure.error())),
                None if goes_on => is_first = false,
                None if failure.is_an_outage() => return Ok(SbatchReply::Refused(failure.error())),
                None => {
                    let help = "`exp submit --dry-run` shows what the jobs ask for. That follows the machine's file, \
                        whose `cores` are physical ones, and whose `slurm` has `options` and `omit`";
                    return Ok(SbatchReply::Refused(failure.error().help(help)));
                }
            }
        }
    }

    /// Returns the id of the first job of this `name`, and cancels any others.
    fn keep_one(self, queue: &SlurmQueue, name: &str) -> Result<Option<String>> {
        let taken = self.entries(queue, &[name])?.into_iter().filter(|entry| !entry.is_rejected());
        let mut ids = Vec::from_iter(taken.map(|entry| entry.job));
        ids.sort_by_key(|id| id.parse::<u64>().ok());
        ids.dedup();
        if ids.len() > 1 {
            self.cancel(queue, &ids[1..])?;
        }
        Ok(ids.into_iter().next())
    }

    pub fn entries(self, queue: &SlurmQueue, names: &[&str]) -> Result<Vec<QueueEntry>> {
        let mut all = Vec::new();
        for names in names.chunks(MOST_NAMES) {
            all.extend(self.squeue(queue, Some(format!("--name={}", names.join(","))))?);
        }
        Ok(all)
    }

    /// Counts the user's queued tasks, including those that exp has not submitted.
    pub fn count_queued(self, queue: &SlurmQueue) -> Result<usize> {
        Ok(self.squeue(queue, None)?.iter().filter(|entry| entry.is_queued()).count())
    }

    fn squeue(self, queue: &SlurmQueue, filter: Option<String>) -> Result<Vec<QueueEntry>> {
        let mut squeue = queue.command("squeue");
        squeue.args(["--noheader", "--all", "--array", "--states=all", "--format=%F|%K|%T|%M|%j|%r"]);
        // Only with one user does the controller filter. Otherwise it sends all the jobs that it has.
        squeue.args(queue.user.or(own_user()).map(|user| format!("--user={user}"))).args(filter);
        let printed = self.ask(&mut squeue)?;
        printed.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("CLUSTER:")).map(entry).collect()
    }

    /// Cancels whole jobs or single tasks, by their ids.
    pub fn cancel(self, queue: &SlurmQueue, ids: &[String]) -> Result<()> {
        self.ask(queue.command("scancel").arg("--quiet").args(ids)).map(drop)
    }
}

fn sbatch(script: &Path, text: &str) -> Command {
    let is_left_open = |name: &str| {
        let option =
            name.strip_prefix("SBATCH_").filter(|name| ["ACCOUNT", "PARTITION", "QOS", "RESERVATION"].contains(name));
        option.is_some_and(|option| !text.contains(&format!("\n#SBATCH --{}=", option.to_lowercase())))
    };
    let mut sbatch = command("sbatch", is_left_open);
    sbatch.current_dir(script.parent().unwrap_or(script)).args(["--parsable", "--ignore-pbs"]).args(script.file_name());
    sbatch
}

fn job_id(printed: String) -> Result<String, CommandError> {
    let id = printed.lines().filter_map(|line| line.trim().split(';').next()).rfind(|id| id.parse::<u64>().is_ok());
    let failure = || CommandError { program: "sbatch".into(), stderr: format!("it has printed no job id\n{printed}") };
    id.map(String::from).ok_or_else(failure)
}

fn entry(line: &str) -> Result<QueueEntry> {
    let [job, task, state, time, name, reason] = Vec::from_iter(line.trim().splitn(6, '|'))[..] else {
        return Err(Diagnostic::error(Code::Slurm, "`squeue` has printed a line that exp cannot read").note(line));
    };
    let [job, state, time, name, reason] = [job, state, time, name, reason].map(String::from);
    Ok(QueueEntry { job, task: task.parse().ok(), state, time, name, reason })
}
