//! The Rust library API. Its types are read from the JSON that the command line prints, so the two cannot drift apart.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::commands;
use crate::diagnostic::{self, Code};
use crate::dist::ranks::{Ran, Ranks};
use crate::frontend::{Assignment, Request};
use crate::host::probe;
use crate::host::signals::{SIGINT, Signals};
use crate::record::Observer;
use crate::report;
use crate::spec::{Axes, describe_value};
use crate::train::checkpointer::CheckpointInterval;
use crate::workspace::mode::Mode;
use crate::workspace::{self, Workspace};

/// A spec to check, plan or run: a `.exp` file or text, with the settings that flags give on the command line.
#[derive(Clone, Debug)]
#[must_use]
pub struct Spec {
    request: Request,
    text: Option<String>,
    store: PathBuf,
    threads: Option<NonZeroUsize>,
}

/// An error, a warning or a note. It displays as the command line shows it.
#[derive(Clone, Debug, Deserialize)]
pub struct Diagnostic {
    /// The severity is `error`, `warning` or `note`.
    pub severity: String,
    /// The code that `exp explain` takes, such as `exp::shape::mismatch`.
    pub code: String,
    /// What is wrong, in one line.
    pub message: String,
    /// The file that it points to, if it points to any.
    pub file: Option<String>,
    /// The line that it points to, counted from 1.
    pub line: Option<usize>,
    /// The column that it points to, in characters, counted from 1.
    pub column: Option<usize>,
    #[serde(skip)]
    rendered: String,
}

/// Why nothing was trained.
#[derive(Clone)]
#[non_exhaustive]
pub struct Error {
    /// The diagnostics, of which at least one is an error.
    pub diagnostics: Vec<Diagnostic>,
}

/// A spec without errors.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checked {
    /// The number of trials in all its experiments.
    pub trials: usize,
    /// Its warnings and notes.
    pub diagnostics: Vec<Diagnostic>,
}

/// What a run would do.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// The jobs, in an order in which they can run.
    pub nodes: Vec<Job>,
    /// The dependencies. Each leads from the id of a job to the id of one that needs it.
    pub edges: Vec<(String, String)>,
    /// The epochs that the trials would take if each were trained by itself.
    pub epochs_asked: usize,
    /// The epochs that are left to train, without those that are shared or stored.
    pub epochs_planned: usize,
    /// The estimated time of the run, if training steps could be measured.
    pub seconds: Option<f64>,
}

/// One node of a [`Plan`].
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// The job's id. A job that trains has the id of its trial.
    pub id: String,
    /// The kind is `data`, `train` or `decide`.
    pub kind: String,
    /// A description of the job, for people to read.
    pub label: String,
    /// Whether there is nothing left to do.
    pub cached: bool,
}

/// The result of one trial.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Trial {
    /// The name of its experiment.
    pub experiment: String,
    /// The trial's id.
    pub trial: String,
    /// The value of each axis, as a table shows it.
    #[serde(deserialize_with = "as_texts")]
    pub axes: BTreeMap<String, String>,
    /// The status is `done`, `stopped`, `diverged`, `failed` or `interrupted`.
    pub status: String,
    /// Why it has failed.
    pub cause: Option<String>,
    /// Whether it was in the store already.
    pub cached: bool,
    /// Whether it is the best trial of its experiment, by `select`.
    pub best: bool,
    /// The training time in seconds, without evaluation.
    pub seconds: f64,
    /// A hash of the trained weights, which is equal for equal weights.
    pub weights_hash: Option<String>,
    /// The metrics by name, such as `val_accuracy`. A value that is not finite is NaN.
    #[serde(deserialize_with = "as_numbers")]
    pub metrics: BTreeMap<String, f64>,
}

/// Something that has happened in a run.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// The kind of event, such as `started`, `step`, `epoch`, `finished` or `diagnostic`. Later releases may add more.
    pub event: String,
    /// The id of the trial that the event belongs to.
    pub trial: Option<String>,
    /// The epoch, counted from 1.
    pub epoch: Option<usize>,
    /// The metrics of an epoch, or of a trial that has finished.
    #[serde(default, deserialize_with = "as_numbers")]
    pub metrics: BTreeMap<String, f64>,
    /// The whole event, as the line of JSON that `--events` would write.
    #[serde(skip)]
    pub json: String,
}

fn as_texts<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    Ok(Axes::deserialize(from)?.into_iter().map(|(name, value)| (name, describe_value(&value))).collect())
}

fn as_numbers<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, f64>, D::Error> {
    let all = BTreeMap::<String, Option<f64>>::deserialize(from)?;
    Ok(all.into_iter().map(|(name, value)| (name, value.unwrap_or(f64::NAN))).collect())
}

fn read<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).expect("keys of the JSON are never renamed or removed")
}

fn public(all: &[diagnostic::Diagnostic]) -> Vec<Diagnostic> {
    all.iter().map(|found| Diagnostic { rendered: found.render(false), ..read(json!(found)) }).collect()
}

impl Spec {
    /// Takes the spec from a file.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        let request = Request { file: path.into(), ..Request::default() };
        Self { request, text: None, store: ".exp".into(), threads: None }
    }

    /// Takes the spec from `text`, as if it were in the file `name`, to which its paths are relative.
    pub fn source(name: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::file(name) }
    }

    /// Selects an experiment. It can be called several times; by default, all experiments are selected.
    pub fn experiment(mut self, name: &str) -> Self {
        self.request.experiments.push(name.into());
        self
    }

    /// Overrides a setting, as `--set name=expression` does.
    pub fn set(mut self, name: &str, expression: impl fmt::Display) -> Self {
        self.request.overrides.push(Assignment::of_flag("--set", &format!("{name}={expression}")));
        self
    }

    /// Sets the folder where results are kept. The default is `.exp`.
    pub fn store(self, folder: impl Into<PathBuf>) -> Self {
        Self { store: folder.into(), ..self }
    }

    /// Sets the number of threads. The default is all the cores that the process may use.
    pub fn threads(self, count: NonZeroUsize) -> Self {
        Self { threads: Some(count), ..self }
    }

    /// Finds the errors in every trial, with no device and no training.
    pub fn check(&self) -> Result<Checked, Error> {
        self.with_workspace(false, &|_| {}, |workspace| {
            let checked = workspace.check(&self.request);
            if checked.has_errors() {
                return Err(checked.diagnostics);
            }
            let asked = checked.experiments.iter().filter(|experiment| experiment.is_asked);
            let trials = asked.map(|experiment| experiment.trials.len()).sum();
            Ok(Checked { trials, diagnostics: public(&checked.diagnostics) })
        })
    }

    /// Says what a run would do. It times a few steps, and writes nothing to the store.
    pub fn plan(&self) -> Result<Plan, Error> {
        self.with_workspace(true, &|_| {}, |workspace| {
            Ok(read(commands::plan::plan(workspace, &self.request, false, None, report::plan)?.data))
        })
    }

    /// Trains what is not in the store, and returns the results in grid order. A trial that fails is one of them.
    ///
    /// `on_event` is called from the threads that train, one call at a time. If it breaks, the trials save their state and the
    /// run returns what it has; the next one carries on.
    pub fn run(&self, on_event: impl FnMut(&Event) -> ControlFlow<()> + Send) -> Result<Vec<Trial>, Error> {
        let (on_event, signals) = (Mutex::new(on_event), Signals::embedded());
        let observer = |event: crate::record::Event| {
            let event = event.entry().map(|entry| Event { json: entry.to_string(), ..read(entry) });
            if event.is_some_and(|event| on_event.lock().unwrap_or_else(PoisonError::into_inner)(&event).is_break()) {
                signals.simulate(SIGINT);
            }
        };
        self.with_workspace(true, &observer, |workspace| {
            match commands::run::run(
                workspace,
                &self.request,
                Mode::Missing,
                CheckpointInterval::USUAL,
                None,
                &signals,
            )? {
                Ran::Here(listings) => Ok(read(report::results(&listings, false).data)),
                Ran::NeedsRanks(_) | Ran::Followed => {
                    Err(diagnostic::Diagnostic::error(Code::Ranks, "only the command line trains on several nodes")
                        .into())
                }
            }
        })
    }

    fn with_workspace<T: Send>(
        &self,
        looks_for_gpus: bool,
        observer: Observer,
        work: impl FnOnce(&Workspace) -> Result<T, Vec<diagnostic::Diagnostic>> + Send,
    ) -> Result<T, Error> {
        workspace::on_a_deep_stack(|| {
            let threads = self.threads.map(|count| count.get().min(crate::spec::Machine::MAX_THREADS));
            let here = probe::probe(threads, None);
            let here = if looks_for_gpus { probe::with_gpus(here) } else { here };
            let mut workspace = Workspace::new(here, None, &Ranks::Alone, self.store.clone(), false, observer);
            workspace.source = self.text.as_deref().map(|text| (&*self.request.file, text));
            work(&workspace).map_err(|all| Error { diagnostics: public(&all) })
        })
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.rendered)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.diagnostics.iter().try_for_each(|diagnostic| writeln!(f, "{diagnostic}"))
    }
}

/// This shows the same text as `Display`, because `main` prints a returned error with `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Error {}
