//! Calls the function in `commands` that a command line names, and renders the report of what it returns.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::arguments::{Command, CommandLine, ExperimentArguments, FormatFlag, SPLITS};
use super::progress::ProgressDisplay;
use super::sinks::Sinks;
use super::watch::watch;
use crate::check::CheckedFile;
use crate::commands::predict::PredictRequest;
use crate::commands::report::ReportRequest;
use crate::commands::results::{self, ResultsSource};
use crate::commands::{self, data, diff, doc, gc, logs, new};
use crate::data::InputArguments;
use crate::diagnostic::{Code, Diagnostic, plural};
use crate::dist::ranks::{self, Ran};
use crate::frontend::{Assignment, Request};
use crate::host::signals::Signals;
use crate::record::{Listing, Status, TaskStatus};
use crate::report;
use crate::report::page::Wording;
use crate::workspace::mode::Mode;
use crate::workspace::{Workspace, set_file};

/// What goes to standard output, and how the process ends.
type CommandOutput = (String, Exit);
type Result<T, E = Vec<Diagnostic>> = std::result::Result<T, E>;

/// How a command ended. For wrong usage, clap itself ends the process with status 2.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Done,
    WrongInput,
    SomeFailed,
    Signalled(u8),
}

impl Exit {
    pub const SIGNALLED: u8 = 128;

    pub fn status(self) -> u8 {
        match self {
            Exit::Done => 0,
            Exit::WrongInput => 1,
            Exit::SomeFailed => 3,
            Exit::Signalled(signal) => Self::SIGNALLED + signal,
        }
    }
}

/// One call of `exp`, with all that its command works with.
pub struct Invocation<'a> {
    pub workspace: &'a Workspace<'a>,
    pub arguments: &'a CommandLine,
    pub signals: &'a Signals,
    pub progress: &'a ProgressDisplay,
    pub sinks: &'a Sinks,
}

impl Invocation<'_> {
    /// Runs the command. The three that train may find that they need MPI ranks to be started first.
    pub fn run(&self) -> Result<Ran<CommandOutput>> {
        let (workspace, format) = (self.workspace, self.arguments.report_format());
        Ok(match &self.arguments.command {
            Command::Run { spec, fresh, smoke, checkpoint_every, each, tag, .. } => {
                let (mode, advice) = match (fresh, smoke) {
                    (_, true) => (Mode::Smoke, ""),
                    (true, _) => (Mode::Fresh, "; without `--fresh`, the command does what is not stored"),
                    _ => (Mode::Missing, "; the same command carries on"),
                };
                let (request, tag) = (&self.request_of(spec)?, tag.as_deref());
                let ran = commands::run::run(workspace, request, mode, *checkpoint_every, tag, self.signals)?;
                ran.map(|listings| {
                    for error in self.sinks.complete(&listings) {
                        self.progress.diagnostic(&error.into_warning());
                    }
                    let mut rows = listings.iter().flat_map(|listing| &listing.rows);
                    let has_failed = rows.any(|row| row.result.status == Status::Failed);
                    let exit = self.signalled(advice).or(has_failed.then_some(Exit::SomeFailed));
                    let exit = exit.unwrap_or_else(|| self.exit_for_warnings(&listings));
                    (report::results(&listings, format.is_for_people() && !each).render(format), exit)
                })
            }
            Command::Bench { spec, profile, cores, kernels } => {
                commands::bench::bench(workspace, &self.request_of(spec)?, *profile, *cores, kernels.as_deref())?.map(
                    |(experiments, timings)| (report::bench(&experiments, &timings, *cores).render(format), Exit::Done),
                )
            }
            // A task that gets the time limit's signal just as it finishes has nothing to be requeued for.
            Command::Job { name, task } => {
                let exit = |is_done| if is_done { Exit::Done } else { self.signalled("").unwrap_or(Exit::SomeFailed) };
                commands::job::run_task(workspace, name, *task, self.signals)?.map(|done| (String::new(), exit(done)))
            }
            _ => Ran::Here(self.run_here()?),
        })
    }

    fn run_here(&self) -> Result<CommandOutput> {
        let Self { workspace, arguments, progress, .. } = *self;
        let (mut exit, format) = (Exit::Done, arguments.report_format());
        let document = match &arguments.command {
            Command::Run { .. } | Command::Bench { .. } | Command::Job { .. } => unreachable!("they may need ranks"),
            Command::Submit { spec, dry_run, checkpoint_every } => {
                let request = self.request_of(spec)?;
                let submission = commands::submit::submit(workspace, &request, *checkpoint_every, *dry_run)?;
                exit = if submission.blocked > 0 { Exit::SomeFailed } else { exit };
                if *dry_run && arguments.format == FormatFlag::Table && !submission.jobs.is_empty() {
                    return Ok((report::scripts(&submission), exit));
                }
                report::submission(&submission)
            }
            Command::Status { file, wait } => {
                let tasks = commands::status::status(workspace, file.as_deref(), *wait)?;
                exit = if tasks.iter().any(TaskStatus::has_failed) { Exit::SomeFailed } else { exit };
                report::status(&tasks)
            }
            Command::Cancel { file } => report::status(&commands::cancel::cancel(workspace, file.as_deref())?),
            Command::Check { files } => return self.check(files),
            Command::Plan { spec, fresh, rivals } => {
                let request = &self.request_of(spec)?;
                if arguments.format == FormatFlag::Dot {
                    return Ok((commands::plan::plan(workspace, request, *fresh, None, report::dot)?, exit));
                }
                commands::plan::plan(workspace, request, *fresh, Some(rivals), report::plan)?
            }
            Command::Show { spec } => report::show(&workspace.load(&self.request_of(spec)?)?),
            Command::Results { file, sort, history, each, watch: is_watched, .. } => {
                let results = || self.results(file.as_deref(), sort.as_deref(), [*history, *each]);
                if *is_watched {
                    watch(workspace, self.signals, || Ok(results()?.0))?;
                    return Ok((String::new(), exit));
                }
                return results();
            }
            Command::Report { file, to, plots, pdf, label, title, watch: is_watched } => {
                let report = |is_watched| {
                    let wording = Wording::new(label, title);
                    self.report(
                        file.as_deref(),
                        &ReportRequest { to, plots: plots.as_deref(), with_pdf: *pdf, wording, is_watched },
                    )
                };
                if *is_watched {
                    watch(workspace, self.signals, || Ok(report(true)?.0))?;
                }
                return report(false);
            }
            Command::Diff { a, b, runs: true } => report::run_diff(&diff::runs(workspace, [a, b])?),
            Command::Diff { a, b, runs: false } => {
                diff::diff(workspace, [a, b]).map(|(both, distance)| report::diff(&both, distance))?
            }
            Command::Logs { trial } => logs::logs(workspace, trial).map(|(id, entries)| report::log(&id, entries))?,
            &Command::Predict {
                ref trial,
                ref inputs,
                text,
                encoding,
                ref output,
                ref to,
                top,
                tokens,
                temperature,
                seed,
            } => {
                let inputs = InputArguments { all: inputs, are_texts: text, encoding };
                let (device, top) = (arguments.device, top.map(usize::from));
                let (output, to) = (output.as_deref(), to.as_deref());
                return self
                    .predict(trial, &PredictRequest { inputs, device, output, to, top, tokens, temperature, seed });
            }
            Command::Eval { trial, file, dataset, split } => {
                let split = SPLITS.into_iter().find(|&known| Some(known) == split.as_deref());
                report::evaluations(&commands::eval::evaluate(workspace, trial, &self.request(file)?, dataset, split)?)
            }
            Command::Data { file, dataset, to, members } => {
                let (request, dataset) = (self.request(file)?, dataset.as_deref());
                match members {
                    Some(split) => report::members(&data::members(workspace, &request, dataset, split)?, split),
                    None => report::data(&data::inspect(workspace, &request, dataset, to.as_deref())?),
                }
            }
            Command::Gc { dry_run, all } => report::garbage(&gc::collect_garbage(workspace, *all, !dry_run)?, !dry_run),
            Command::Devices { test } => {
                if *test {
                    commands::devices::test_gpus(workspace)?;
                }
                report::devices(&workspace.machine)
            }
            Command::Fmt { files, check } => return Ok(self.reformat(files, *check)),
            Command::Doc { name } => report::topics(&doc::doc(name.as_deref())?),
            Command::Explain { code } => match &commands::explain::explain(code.as_deref())?[..] {
                [topic] if matches!(arguments.format, FormatFlag::Table | FormatFlag::Markdown) => {
                    return Ok((report::explanation(topic), exit));
                }
                topics => report::topics(topics),
            },
            Command::New { kind, file } => return Ok((new(*kind, file.as_deref())?, exit)),
            Command::Lsp { .. } => {
                let served = crate::lsp::serve(workspace).inspect_err(|why| progress.print(&format!("exp lsp: {why}")));
                return Ok((String::new(), if served.is_ok() { exit } else { Exit::WrongInput }));
            }
            Command::Completions { shell } => return Ok((CommandLine::completions(*shell), exit)),
            Command::Man => return Ok((super::man::page(), exit)),
            Command::Export { trial, to, merge, force } => {
                let listing = match super::arguments::names_a_folder(to) {
                    true => commands::export_folder::export(workspace, trial, to, *merge, *force)?,
                    false => commands::export::export(workspace, trial, to, *force)?,
                };
                exit = self.exit_for_warnings(std::slice::from_ref(&listing));
                report::exported(listing, &to.display().to_string())
            }
        };
        Ok((document.render(format), exit))
    }

    fn results(&self, file: Option<&Path>, sort: Option<&str>, [history, each]: [bool; 2]) -> Result<CommandOutput> {
        let ((mut listings, _), format) = (self.listings(file)?, self.arguments.report_format());
        let merges_repeats = format.is_for_people() && !each && !history;
        sort.map_or(Ok(()), |key| report::sort(&mut listings, key, merges_repeats))?;
        let failures = self.sinks.complete(&listings);
        if !failures.is_empty() {
            return Err(failures);
        }
        let document =
            if history { report::history(&listings) } else { report::stored_results(&listings, merges_repeats) };
        Ok((document.render(format), self.exit_for_warnings(&listings)))
    }

    fn report(&self, file: Option<&Path>, request: &ReportRequest) -> Result<CommandOutput> {
        let (listings, source) = self.listings(file)?;
        if listings.is_empty() && request.is_watched {
            return Ok((String::new(), Exit::Done));
        }
        let exit = self.exit_for_warnings(&listings);
        let plots = commands::report::report(self.workspace, &listings, source, request)?;
        Ok((report::page::written(request.to, &plots).render(self.arguments.report_format()), exit))
    }

    /// If a signal has stopped the command, says so with the `advice`, and returns the exit for it.
    fn signalled(&self, advice: &str) -> Option<Exit> {
        let signal = self.signals.received()?;
        // Ranks that exp has started are all stopped with the same signal, whichever one exp itself received.
        let which = if ranks::is_self_launched() { "a signal".into() } else { format!("signal {signal}") };
        self.progress.print(&format!("left on {which}{advice}"));
        Some(Exit::Signalled(signal))
    }

    /// Under `--deny-warnings`, a warning that is stored with a result also fails the command.
    fn exit_for_warnings(&self, listings: &[Listing]) -> Exit {
        let rows = listings.iter().flat_map(|listing| &listing.rows);
        let warned = rows.filter(|row| !row.result.warnings.is_empty()).count();
        if !self.arguments.deny_warnings || warned == 0 {
            return Exit::Done;
        }
        self.progress.print(&format!("`--deny-warnings`: warnings are stored with {}", plural(warned, "result")));
        Exit::WrongInput
    }

    /// Asks for all experiments of a `file`, changed as the global flags say.
    fn request(&self, file: &Path) -> Result<Request, Diagnostic> {
        let (arguments, mut overrides) = (self.arguments, Vec::new());
        for path in &arguments.set_file {
            overrides.extend(set_file::assignments(path)?);
        }
        overrides.extend(arguments.set.iter().map(|text| Assignment::of_flag("--set", text)));
        Ok(Request {
            file: file.to_owned(),
            experiments: Vec::new(),
            overrides,
            sweeps: arguments.grid.iter().map(|text| Assignment::of_flag("--grid", text)).collect(),
            conditions: arguments.conditions.clone(),
            device: arguments.device,
        })
    }

    fn request_of(&self, spec: &ExperimentArguments) -> Result<Request, Diagnostic> {
        Ok(Request { experiments: spec.experiments.clone(), ..self.request(&spec.file)? })
    }

    fn listings(&self, file: Option<&Path>) -> Result<(Vec<Listing>, ResultsSource<'_>)> {
        match file {
            Some(file) => results::of_file(self.workspace, self.request(file)?),
            None => Ok(results::of_store(self.workspace, &self.arguments.conditions)?),
        }
    }

    /// Prints predictions as they come, because all of them may not fit in memory.
    fn predict(&self, trial: &str, request: &PredictRequest) -> Result<CommandOutput> {
        let (mut printer, mut written) = (report::Printer::new(request.top, self.arguments.report_format()), Ok(()));
        let unanswered = commands::predict::predict(self.workspace, trial, request, &mut |answers| {
            written = io::stdout().write_all(printer.add(answers).as_bytes());
            written.is_ok()
        })?;
        ignore_broken_pipe(written)?;
        Ok((printer.finish(), if unanswered > 0 { Exit::WrongInput } else { Exit::Done }))
    }

    fn reformat(&self, files: &[PathBuf], check: bool) -> CommandOutput {
        let (mut output, mut exit) = (String::new(), Exit::Done);
        for file in files {
            match commands::fmt::format(self.workspace, file, !check) {
                Ok(false) => {}
                Ok(true) if check => {
                    output += &format!("{}: not formatted\n", printable(file));
                    exit = Exit::WrongInput;
                }
                Ok(true) => output += &format!("{}: formatted\n", printable(file)),
                Err(diagnostics) => {
                    diagnostics.iter().for_each(|diagnostic| self.progress.diagnostic(diagnostic));
                    exit = Exit::WrongInput;
                }
            }
        }
        (output, exit)
    }

    fn check(&self, files: &[PathBuf]) -> Result<CommandOutput> {
        let requests = files.iter().map(|file| self.request(file)).collect::<Result<Vec<_>, _>>()?;
        let mut summary = String::new();
        let show = |request: &Request, CheckedFile { experiments, diagnostics, .. }: &CheckedFile| {
            diagnostics.iter().for_each(|diagnostic| self.progress.diagnostic(diagnostic));
            let trials = experiments.iter().map(|experiment| experiment.trials.len()).sum();
            let verdict = match diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count() {
                0 => format!("no errors in {} of {}", plural(trials, "trial"), plural(experiments.len(), "experiment")),
                errors => plural(errors, "error"),
            };
            summary += &format!("{}: {verdict}\n", printable(&request.file));
        };
        let all = commands::check::check(self.workspace, &requests, show);
        let exit = if all.has_errors() { Exit::WrongInput } else { Exit::Done };
        match self.arguments.format {
            FormatFlag::Table => Ok((summary, exit)),
            _ => Ok((report::check(&all).render(self.arguments.report_format()), exit)),
        }
    }
}

/// Turns a failed write to standard output into a diagnostic, unless the reader has only closed its pipe.
pub fn ignore_broken_pipe(written: io::Result<()>) -> Result<(), Diagnostic> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Diagnostic::error(Code::Write, format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

fn printable(path: &Path) -> String {
    report::clean(&path.display().to_string())
}

fn new(kind: new::Template, file: Option<&Path>) -> Result<String, Diagnostic> {
    let file = file.unwrap_or(Path::new(kind.spec().0));
    new::create(file, kind)?;
    Ok(format!("wrote {0}; `exp run {0}` trains it\n", printable(file)))
}
