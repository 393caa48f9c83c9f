//! Arguments and the terminal. Results go to standard output; progress and diagnostics to standard error.

mod arguments;
mod commands;
mod progress;

use std::io::{self, Write};
use std::process::ExitCode;

use crate::diagnostic::{Code, Diagnostic};
use crate::driver::{self, Driver};
use arguments::Arguments;
use progress::Progress;

/// Deep enough for the most nested spec that the limits allow. Only the pages that are touched cost anything.
const STACK_BYTES: usize = 128 << 20;

/// clap ends the process with 2 for wrong usage.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done,
    WrongInput,
    SomeFailed,
    Signalled(u8),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    match std::thread::Builder::new().name("exp".into()).stack_size(STACK_BYTES).spawn(run) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(_) => run(),
    }
}

fn run() -> ExitCode {
    let arguments = Arguments::read();
    let progress = Progress::new();
    let observer = |event: crate::record::Event| progress.show(event);
    let machine = match &arguments.machine {
        Some(name) => driver::described(name).map_err(Vec::from),
        None if arguments.looks_for_gpus() => {
            Ok(driver::with_gpus(driver::probe(arguments.threads(), Arguments::isa())))
        }
        None => Ok(driver::probe(arguments.threads(), Arguments::isa())),
    };
    let driver = machine.map(|machine| Driver::new(machine, arguments.store(), arguments.deny_warnings, &observer));
    let outcome = driver.and_then(|driver| commands::run(&driver, &arguments, &progress)).and_then(|(output, exit)| {
        match io::stdout().write_all(output.as_bytes()).and_then(|()| io::stdout().flush()) {
            // After SIGHUP the terminal is gone.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe && !matches!(exit, Exit::Signalled(_)) => {
                Err(Diagnostic::error(Code::Write, format!("cannot write to standard output: {error}")).into())
            }
            _ => Ok(exit),
        }
    });
    let exit = outcome.unwrap_or_else(|diagnostics| {
        diagnostics.iter().for_each(|diagnostic| progress.diagnostic(diagnostic));
        Exit::WrongInput
    });
    ExitCode::from(match exit {
        Exit::Done => 0,
        Exit::WrongInput => 1,
        Exit::SomeFailed => 3,
        Exit::Signalled(signal) => 128 + signal,
    })
}
