//! A command that needs several nodes, and has none, starts itself again through a launcher.
//!
//! Launchers mix words of their own into standard output, and lose or remark on exit statuses. So rank 0 hands both
//! back in one line, and ends as if all were well.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::host::signals::{self, Signals};
use crate::record::{Event, Observer};
use crate::transport::mpi::{self, Launcher};

/// The exit status of a run that has lost a rank.
pub const BROKEN: u8 = 3;
const FLAG: &str = "EXP_LAUNCHED";
const PREFIX: &str = "exp hands back: ";

pub fn is_self_launched() -> bool {
    std::env::var_os(FLAG).is_some()
}

/// Makes a rank heed the process that has started it, if there is one.
pub fn obey_the_launch() {
    if is_self_launched() {
        let leave = || _ = signal_hook::low_level::raise(signals::WARNING);
        mpi::listen(leave, || signal_hook::low_level::exit(BROKEN.into()));
    }
}

pub fn hand_back(output: &str, status: u8) -> String {
    format!("{PREFIX}{}\n", serde_json::json!((output, status)))
}

/// Returns the output and the exit status of rank 0.
pub fn launch(ranks: usize, signals: &Signals, observer: Observer) -> Result<(String, u8)> {
    let error =
        |what: String| Diagnostic::error(Code::Ranks, format!("training on {ranks} nodes needs MPI, and {what}"));
    if is_self_launched() {
        return Err(error("the launcher has not made this process a rank".into()).help("EXP_LAUNCHER names another"));
    }
    let launcher =
        Launcher::find().ok_or_else(|| error("there is no `mpirun` or `mpiexec`".into()).help(mpi::INSTALL))?;
    observer(Event::Launching { ranks, launcher: launcher.name() });
    signals.catch();
    let (status, printed) = launcher
        .run(ranks, FLAG, || signals.received().is_some())
        .map_err(|cause| error(format!("`{}` cannot be started: {cause}", launcher.name())).help(mpi::INSTALL))?;
    let printed = String::from_utf8_lossy(&printed);
    let handed = printed.lines().find_map(|line| serde_json::from_str::<(String, u8)>(line.split_once(PREFIX)?.1).ok());
    match (handed, signals.received()) {
        // The ranks get the same signal for any that this process has got.
        (Some((output, 129..)), Some(own)) => Ok((output, 128 + own)),
        (Some(handed), _) => Ok(handed),
        (None, Some(own)) => Ok((String::new(), 128 + own)),
        (None, None) => {
            let error =
                Diagnostic::error(Code::Ranks, format!("the {ranks} ranks have ended before their work was done"))
                    .note(format!("`{}` has left with {status}", launcher.name()));
            let said = printed.lines().map(|line| line.trim_matches(['=', ' '])).filter(|line| !line.is_empty());
            let error = said.fold(error, Diagnostic::note).help("the same command carries on from the last checkpoint");
            observer(Event::Diagnostic(&error));
            Ok((String::new(), BROKEN))
        }
    }
}
