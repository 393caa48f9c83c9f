//! Calls Slurm's commands, and calls them again while its controller does not answer.

use std::io::ErrorKind;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::record::{Event, Observer};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How long to retry after a failure that may be a refusal, which waiting does not mend.
const PATIENCE_WITH_REFUSALS: Duration = Duration::from_secs(3);
/// What Slurm's commands print, in lower case, when they have not reached the controller.
const OUTAGES: [&str; 9] = [
    "timed out",
    "unable to contact",
    "temporarily",
    "zero bytes",
    "connection",
    "not connected",
    "communication",
    "unexpected message",
    "standby mode",
];

/// Runs Slurm's commands, and retries them for a limited time.
#[derive(Clone, Copy)]
pub struct SlurmClient<'a> {
    observer: Observer<'a>,
    /// The sum of the pauses between the tries of one call.
    patience: Duration,
}

/// One of Slurm's commands has ended with an error.
pub(super) struct CommandError {
    pub program: String,
    pub stderr: String,
}

impl CommandError {
    pub fn error(&self) -> Diagnostic {
        let error = Diagnostic::error(Code::Slurm, format!("`{}` has failed", self.program));
        self.stderr.lines().fold(error, Diagnostic::note)
    }

    pub fn is_an_outage(&self) -> bool {
        let stderr = self.stderr.to_lowercase();
        OUTAGES.iter().any(|words| stderr.contains(words))
    }
}

impl<'a> SlurmClient<'a> {
    /// A client for somebody who waits at a terminal.
    pub fn brief(observer: Observer<'a>) -> Self {
        Self { observer, patience: Duration::from_secs(15) }
    }

    /// A client for a job or a long wait, which must outlast a restart of the controller.
    pub fn patient(observer: Observer<'a>) -> Self {
        Self { observer, patience: Duration::from_secs(6 * 3600) }
    }

    /// Runs a command that can be repeated without harm, and returns its output.
    pub(super) fn ask(self, command: &mut Command) -> Result<String> {
        let mut waited = Duration::ZERO;
        loop {
            match attempt(command)? {
                Ok(printed) => return Ok(printed),
                Err(failure) if self.pause(&failure, &mut waited, self.patience) => {}
                Err(failure) => return Err(failure.error()),
            }
        }
    }

    /// Waits before the next try of a request that Slurm may refuse. Returns whether there is to be one.
    pub(super) fn pause_after(self, failure: &CommandError, waited: &mut Duration) -> bool {
        self.pause(failure, waited, if failure.is_an_outage() { self.patience } else { PATIENCE_WITH_REFUSALS })
    }

    /// Pauses twice as long as the last time, unless the call has `waited` out its `patience`. Returns whether it has.
    fn pause(self, failure: &CommandError, waited: &mut Duration, patience: Duration) -> bool {
        if *waited >= patience {
            return false;
        }
        let pause = (*waited + Duration::from_secs(1)).min(LONGEST_PAUSE);
        let message = format!("`{}` has failed, and is tried again in {} s", failure.program, pause.as_secs());
        let note = Diagnostic::new(Severity::Note, Code::Slurm, message);
        (self.observer)(Event::Diagnostic(&failure.stderr.lines().fold(note, Diagnostic::note)));
        std::thread::sleep(pause);
        *waited += pause;
        true
    }
}

/// Sleeps between two polls of the queue: the longer since they have `started`, the longer. Administrators mind many.
pub fn pause_between_polls(started: Instant) {
    std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_secs(5), LONGEST_PAUSE));
}

/// A command without the variables that would overrule its arguments, or hand on the job that this process is in.
pub(super) fn command(program: &str, keeps: impl Fn(&str) -> bool) -> Command {
    let mut command = Command::new(program);
    let is_slurms = |name: &str| {
        ["SLURM_", "SBATCH_", "SQUEUE_", "SCANCEL_", "SCONTROL_", "PMI"].iter().any(|start| name.starts_with(start))
    };
    let finds_slurm = |name: &str| ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE"].contains(&name);
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if is_slurms(&name) && !finds_slurm(&name) && !keeps(&name) {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a command once. The outer error says that it cannot be started.
pub(super) fn attempt(command: &mut Command) -> Result<Result<String, CommandError>> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => Diagnostic::error(Code::Slurm, format!("this needs Slurm, and there is no `{program}`"))
            .help("use a cluster's login node, or install Slurm (on Debian, `apt install slurm-client`)"),
        _ => Diagnostic::error(Code::Slurm, format!("`{program}` cannot be started: {cause}")),
    })?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if !output.status.success() {
        return Ok(Err(CommandError { program, stderr: text(&output.stderr) }));
    }
    Ok(Ok(text(&output.stdout)))
}
