//! The command line. Results go to standard output, and progress and diagnostics to standard error.

mod arguments;
mod dispatch;
mod man;
mod progress;
mod sinks;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::diagnostic::{Diagnostic, Severity};
use crate::dist::ranks::{self, Ran, Ranks, launch};
use crate::host::signals::Signals;
use crate::host::{machine_file, probe};
use crate::record::{Event, Observer, TrainingEvent};
use crate::schedule::slurm::requeue::RequeueWatch;
use crate::workspace::{self, Workspace};
use arguments::{Command, CommandLine};
use dispatch::{Exit, Invocation, ignore_broken_pipe};
use progress::ProgressDisplay;
use sinks::Sinks;

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    workspace::on_a_deep_stack(run)
}

fn run() -> ExitCode {
    let (arguments, progress, signals) = (CommandLine::read(), ProgressDisplay::new(), Signals::default());
    let ranks = match arguments.command {
        Command::Run { .. } | Command::Bench { .. } | Command::Job { .. } => {
            Ranks::join(&signals, CommandLine::rank_timeout(), arguments.threads().is_none())
        }
        _ => Ranks::Alone,
    };
    let job = match (&arguments.command, &ranks) {
        (Command::Job { name, task }, Ranks::Alone) => Some((name.as_str(), *task)),
        _ => None,
    };
    if job.is_some() {
        signals.catch();
    }
    // The process that launched these ranks has already printed everything up to the plan.
    let is_launched = ranks::is_self_launched() && !matches!(ranks, Ranks::Alone);
    let is_muted = AtomicBool::new(is_launched || ranks.is_follower());
    let opened = if ranks.is_follower() { Ok(Sinks::default()) } else { Sinks::open(&arguments.command) };
    let (refusal, sinks) = (opened.as_ref().err().cloned(), opened.unwrap_or_default());
    let has_warned = AtomicBool::new(false);
    let observer = |event: Event| {
        if let Event::Diagnostic(found) | Event::Training(_, TrainingEvent::Diagnostic(found)) = event {
            has_warned.fetch_or(found.severity == Severity::Warning, Relaxed);
        }
        is_muted.fetch_and(!matches!(event, Event::Planned { .. } | Event::Timing { .. }), Relaxed);
        if !is_muted.load(Relaxed) {
            sinks.show(event, &progress);
        }
    };
    let outcome = ranks.watch_over(&|event| sinks.show(event, &progress), || match refusal {
        Some(error) => Err(error.into()),
        None => carry_out(&arguments, &ranks, &signals, &observer, &progress, &sinks),
    });
    let (output, mut status) = match outcome {
        _ if ranks.is_follower() => (String::new(), 0),
        // A warning that comes up during the work does not stop it, but still fails the command.
        Ok((output, 0)) if arguments.deny_warnings && has_warned.load(Relaxed) => {
            progress.print("`--deny-warnings`: there has been a warning");
            (output, Exit::WrongInput.status())
        }
        Ok(done) => done,
        Err(diagnostics) => {
            let text: String = diagnostics.iter().map(Diagnostic::one_line).collect();
            if ranks::is_first_to_say(&text) {
                diagnostics.iter().for_each(|diagnostic| sinks.show(Event::Diagnostic(diagnostic), &progress));
            }
            (String::new(), Exit::WrongInput.status())
        }
    };
    let output = match is_launched && !ranks.is_follower() {
        true => ranks::hand_back(&output, std::mem::take(&mut status)),
        false => output,
    };
    let written = io::stdout().write_all(output.as_bytes()).and_then(|()| io::stdout().flush());
    // After a signal such as SIGHUP the terminal may be gone, which is no further error.
    if status < Exit::SIGNALLED
        && let Err(error) = ignore_broken_pipe(written)
    {
        progress.diagnostic(&error);
        status = Exit::WrongInput.status();
    }
    ranks.leave();
    if let Some((job, task)) = job.filter(|_| status != 0) {
        RequeueWatch { store: &arguments.store(), job, task, signals: &signals, observer: &observer }.requeue_if_due();
    }
    ExitCode::from(status)
}

/// Returns what goes to standard output, and the exit status.
fn carry_out(
    arguments: &CommandLine,
    ranks: &Ranks,
    signals: &Signals,
    observer: Observer,
    progress: &ProgressDisplay,
    sinks: &Sinks,
) -> Result<(String, u8), Vec<Diagnostic>> {
    let here = probe::probe(arguments.threads(), CommandLine::isa());
    let here = if arguments.looks_for_gpus() { probe::with_gpus(here) } else { here };
    let described = arguments.machine.as_deref().map(machine_file::described).transpose()?;
    let workspace = Workspace::new(here, described, ranks, arguments.store(), arguments.deny_warnings, observer);
    let ran = Invocation { workspace: &workspace, arguments, signals, progress, sinks }.run()?;
    match ran {
        Ran::Here((output, exit)) => Ok((output, exit.status())),
        Ran::Followed => Ok(Default::default()),
        Ran::NeedsRanks(count) => {
            // The workspace holds the datasets, whose memory the ranks will need.
            drop(workspace);
            Ok(launch(count, signals, observer)?)
        }
    }
}
