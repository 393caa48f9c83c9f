//! `sbatch`, `squeue`, `scancel` and `scontrol`.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::diagnostic::{Code, Diagnostic, Result};

/// For one call of `squeue`.
const MOST_NAMES: usize = 500;
const ENDED: [&str; 9] =
    ["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"];

/// One task that Slurm knows of. It forgets one some minutes after its end.
pub struct Entry {
    /// Of the array.
    pub job: String,
    pub task: usize,
    pub state: String,
    pub time: String,
    pub name: String,
    pub reason: String,
}

impl Entry {
    pub fn is_queued(&self) -> bool {
        !ENDED.contains(&self.state.as_str())
    }

    /// It is about to end, or to wait again.
    pub fn is_completing(&self) -> bool {
        self.state == "COMPLETING"
    }
}

/// Without the variables that would overrule its arguments, or hand on the job that this process is in.
fn command(program: &str, keeps: impl Fn(&str) -> bool) -> Command {
    let mut command = Command::new(program);
    let is_slurms =
        |name: &str| ["SLURM_", "SBATCH_", "SQUEUE_", "SCANCEL_", "PMI"].iter().any(|start| name.starts_with(start));
    let finds_slurm = |name: &str| ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE"].contains(&name);
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if is_slurms(&name) && !finds_slurm(&name) && !keeps(&name) {
            command.env_remove(name);
        }
    }
    command
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => Diagnostic::error(Code::Slurm, format!("this needs Slurm, and there is no `{program}`"))
            .help("use a cluster's login node, or install Slurm (on Debian, `apt install slurm-client`)"),
        _ => Diagnostic::error(Code::Slurm, format!("`{program}` cannot be started: {cause}")),
    })?;
    if !output.status.success() {
        let error = Diagnostic::error(Code::Slurm, format!("`{program}` has failed"));
        return Err(String::from_utf8_lossy(&output.stderr).lines().fold(error, Diagnostic::note));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The `script` has this `text`, and is submitted in its own folder. Returns the job's id.
pub fn submit(script: &Path, text: &str) -> Result<String> {
    let is_left_open = |name: &str| {
        let option =
            name.strip_prefix("SBATCH_").filter(|name| ["ACCOUNT", "PARTITION", "QOS", "RESERVATION"].contains(name));
        option.is_some_and(|option| !text.contains(&format!("\n#SBATCH --{}=", option.to_lowercase())))
    };
    let mut sbatch = command("sbatch", is_left_open);
    sbatch.current_dir(script.parent().unwrap_or(script)).args(["--parsable", "--ignore-pbs"]).args(script.file_name());
    let printed = output(&mut sbatch)?;
    let id = printed.lines().filter_map(|line| line.trim().split(';').next()).rfind(|id| id.parse::<u64>().is_ok());
    id.map(String::from)
        .ok_or_else(|| Diagnostic::error(Code::Slurm, "`sbatch` has printed no job id").note(printed.trim()))
}

/// The tasks of the jobs with these `names`.
pub fn queue(names: &[&str]) -> Result<Vec<Entry>> {
    let mut all = Vec::new();
    for names in names.chunks(MOST_NAMES) {
        let mut squeue = command("squeue", |_| false);
        squeue.args(["--noheader", "--all", "--array", "--states=all", "--format=%F|%K|%T|%M|%j|%r"]);
        for line in output(squeue.arg(format!("--name={}", names.join(","))))?.lines() {
            let [job, task, state, time, name, reason] = Vec::from_iter(line.trim().splitn(6, '|'))[..] else {
                return Err(
                    Diagnostic::error(Code::Slurm, "`squeue` has printed a line that exp cannot read").note(line)
                );
            };
            let [job, state, time, name, reason] = [job, state, time, name, reason].map(String::from);
            all.push(Entry { job, task: task.parse().unwrap_or(0), state, time, name, reason });
        }
    }
    Ok(all)
}

pub fn cancel(jobs: &[&str]) -> Result<()> {
    output(command("scancel", |_| false).arg("--quiet").args(jobs)).map(drop)
}

/// Puts the job of this process back in the queue, if the `signal` that it has left on was the warning of its time limit or came
/// with its pre-emption. Any other means that somebody wants it to end.
pub fn requeue_if_asked(signal: u8) -> Result<()> {
    let variable = |name| std::env::var(name).ok();
    // One task of an array has the array's own id, which would stand for all.
    let task =
        variable("SLURM_ARRAY_JOB_ID").zip(variable("SLURM_ARRAY_TASK_ID")).map(|(job, task)| format!("{job}_{task}"));
    let Some(job) = task.or_else(|| variable("SLURM_JOB_ID")) else { return Ok(()) };
    let scontrol = |words: &[&str]| output(command("scontrol", |_| false).args(words).arg(&job));
    let is_preempted = |shown: String| {
        let has = |start: &str| shown.split_whitespace().any(|word| word.starts_with(start));
        has("JobState=RUNNING") && has("PreemptTime=") && !has("PreemptTime=None")
    };
    #[cfg(unix)]
    let is_warned = i32::from(signal) == libc::SIGUSR1;
    #[cfg(not(unix))]
    let is_warned = signal == 0;
    if is_warned || is_preempted(scontrol(&["show", "job"])?) {
        scontrol(&["requeue"])?;
    }
    Ok(())
}
