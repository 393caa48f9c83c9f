//! The job that this process runs in: whether it is being pre-empted, and how it gets back into the queue.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::client::{SlurmClient, attempt, command};
use crate::diagnostic::Result;

/// A job's script sets this variable if the warning of the time limit comes during its set-up lines.
pub const WARNED: &str = "EXP_WARNED";
const LONGEST_END_OF_A_STEP: Duration = Duration::from_secs(5);

/// The Slurm job, or the task of an array, that this process runs in.
pub struct OwnJob<'a> {
    id: String,
    client: SlurmClient<'a>,
}

/// An idle step that notices pre-emption: when the grace time starts, Slurm sends SIGTERM to steps, not to the script.
pub struct Sentinel(Child);

impl<'a> OwnJob<'a> {
    pub fn find(client: SlurmClient<'a>) -> Option<Self> {
        let variable = |name| std::env::var(name).ok();
        // One task of an array has the array's own id, which would stand for all.
        let task = variable("SLURM_ARRAY_JOB_ID").zip(variable("SLURM_ARRAY_TASK_ID"));
        let id = task.map(|(job, task)| format!("{job}_{task}")).or_else(|| variable("SLURM_JOB_ID"))?;
        Some(Self { id, client })
    }

    /// Whether Slurm has begun to pre-empt the job since it last started.
    pub fn is_preempted(&self) -> Result<bool> {
        let shown = self.client.ask(command("scontrol", |_| false).args(["show", "job", &self.id]))?;
        let time = |key: &str| {
            let value = shown.split_whitespace().find_map(|word| word.strip_prefix(key));
            value.filter(|value| value.starts_with(|letter: char| letter.is_ascii_digit()))
        };
        // The times are in ISO 8601, so they can be compared as text.
        Ok(time("PreemptTime=").zip(time("StartTime=")).is_some_and(|(preempted, started)| preempted >= started))
    }

    pub fn requeue(&self) -> Result<()> {
        let mut waited = Duration::ZERO;
        loop {
            match attempt(command("scontrol", |_| false).args(["requeue", &self.id]))? {
                Ok(_) => return Ok(()),
                // Slurm has requeued the job itself, or has heard an earlier try.
                Err(failure) if failure.stderr.contains("pending") => return Ok(()),
                Err(failure) if self.client.pause_after(&failure, &mut waited) => {}
                Err(failure) => return Err(failure.error()),
            }
        }
    }
}

impl Sentinel {
    pub fn start() -> Option<Self> {
        let mut srun = Command::new("srun");
        srun.args(["--overlap", "--nodes=1", "--ntasks=1", "--mpi=none", "--job-name=sentinel", "cat"]);
        srun.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok().map(Self)
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Sentinel {
    /// The step ends with its input, and so leaves the job's cores to the steps of a launcher.
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let closed = Instant::now();
        while !self.has_ended() && closed.elapsed() < LONGEST_END_OF_A_STEP {
            std::thread::sleep(Duration::from_millis(10));
        }
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
