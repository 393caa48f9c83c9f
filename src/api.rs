//! The library. Its types are read from the JSON that the command line prints, so the two cannot drift apart.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::diagnostic::{self, Code};
use crate::driver::{self, Assignment, Driver, Every, Mode, Ran, Ranks, Request, Signals};
use crate::record::Observer;
use crate::report;
use crate::spec::{Axes, describe_value};

/// A `.exp` text, and what the command line's flags would say of it.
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
    /// `error`, `warning` or `note`.
    pub severity: String,
    /// Such as `exp::shape::mismatch`.
    pub code: String,
    /// One line.
    pub message: String,
    /// Where it has a place.
    pub file: Option<String>,
    /// From 1.
    pub line: Option<usize>,
    /// From 1, in characters.
    pub column: Option<usize>,
    #[serde(skip)]
    rendered: String,
}

/// Why nothing was trained.
#[derive(Clone)]
#[non_exhaustive]
pub struct Error {
    /// At least one is an error.
    pub diagnostics: Vec<Diagnostic>,
}

/// A spec without errors.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checked {
    /// Of all its experiments.
    pub trials: usize,
    /// Its warnings and notes.
    pub diagnostics: Vec<Diagnostic>,
}

/// What a run would do.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// In an order in which they can run.
    pub nodes: Vec<Job>,
    /// Each leads from the id of a job to that of one which needs it.
    pub edges: Vec<(String, String)>,
    /// Of all trials, each by itself.
    pub epochs_asked: usize,
    /// Without those that are shared or stored.
    pub epochs_planned: usize,
    /// An estimate, where steps could be measured.
    pub seconds: Option<f64>,
}

/// One node of a [`Plan`].
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// One that trains has its trial's.
    pub id: String,
    /// `data`, `train` or `decide`.
    pub kind: String,
    /// For people.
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
    /// Its id.
    pub trial: String,
    /// Each value as a table shows it.
    #[serde(deserialize_with = "as_texts")]
    pub axes: BTreeMap<String, String>,
    /// `done`, `stopped`, `diverged`, `failed` or `interrupted`.
    pub status: String,
    /// Why it has failed.
    pub cause: Option<String>,
    /// Whether it was in the store already.
    pub cached: bool,
    /// Of its experiment, by `select`.
    pub best: bool,
    /// Of training, without evaluation.
    pub seconds: f64,
    /// The same for the same weights.
    pub weights_hash: Option<String>,
    /// Such as `val_accuracy`. One that is not finite is NaN.
    #[serde(deserialize_with = "as_numbers")]
    pub metrics: BTreeMap<String, f64>,
}

/// Something that has happened in a run.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Such as `started`, `step`, `epoch`, `finished` or `diagnostic`. Later releases may add others.
    pub event: String,
    /// The id of the trial that it is of.
    pub trial: Option<String>,
    /// From 1.
    pub epoch: Option<usize>,
    /// Of an epoch, or of a trial that has finished.
    #[serde(default, deserialize_with = "as_numbers")]
    pub metrics: BTreeMap<String, f64>,
    /// All of it, as a line of `--events`.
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
    all.iter().map(|one| Diagnostic { rendered: one.render(false), ..read(json!(one)) }).collect()
}

impl Spec {
    /// The spec in a file.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        let request = Request { file: path.into(), ..Request::default() };
        Self { request, text: None, store: ".exp".into(), threads: None }
    }

    /// A `text` as if it were in the file `name`, to which its paths are relative.
    pub fn source(name: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::file(name) }
    }

    /// Only this experiment, and any others that are named so.
    pub fn experiment(mut self, name: &str) -> Self {
        self.request.experiments.push(name.into());
        self
    }

    /// As `--set name=expression`.
    pub fn set(mut self, name: &str, expression: impl fmt::Display) -> Self {
        self.request.overrides.push(Assignment::of_flag("--set", &format!("{name}={expression}")));
        self
    }

    /// Where results are kept, in place of `.exp`.
    pub fn store(self, folder: impl Into<PathBuf>) -> Self {
        Self { store: folder.into(), ..self }
    }

    /// In place of all the cores that the process may use.
    pub fn threads(self, count: NonZeroUsize) -> Self {
        Self { threads: Some(count), ..self }
    }

    /// Finds the errors in every trial, with no device and no training.
    pub fn check(&self) -> Result<Checked, Error> {
        self.drive(false, &|_| {}, |driver| match driver.check(&self.request) {
            checked if checked.diagnostics.iter().any(|found| found.is_error()) => Err(checked.diagnostics),
            checked => {
                let asked = checked.experiments.iter().filter(|experiment| experiment.is_asked);
                Ok(Checked {
                    trials: asked.map(|one| one.trials.len()).sum(),
                    diagnostics: public(&checked.diagnostics),
                })
            }
        })
    }

    /// Says what a run would do. It times a few steps, and writes nothing to the store.
    pub fn plan(&self) -> Result<Plan, Error> {
        self.drive(true, &|_| {}, |driver| {
            driver.plan(&self.request, false, None, |plan, times, _| {
                read(report::plan(plan, times, &[], driver.machine()).data)
            })
        })
    }

    /// Trains what is not in the store, and returns the results in grid order. A trial that fails is one of them.
    ///
    /// `on_event` is called from the threads that train, one call at a time. If it breaks, the trials save their state and the
    /// run returns what it has; the next one carries on.
    pub fn run(&self, on_event: impl FnMut(&Event) -> ControlFlow<()> + Send) -> Result<Vec<Trial>, Error> {
        let (on_event, signals) = (Mutex::new(on_event), Signals::of_a_guest());
        let observer = |event: crate::record::Event| {
            let event = event.entry().map(|entry| Event { json: entry.to_string(), ..read(entry) });
            if event.is_some_and(|event| on_event.lock().unwrap_or_else(PoisonError::into_inner)(&event).is_break()) {
                signals.interrupt();
            }
        };
        self.drive(true, &observer, |driver| {
            match driver.run(&self.request, Mode::Missing, Every::USUAL, &signals)? {
                Ran::Here(listings) => Ok(read(report::results(&listings, false).data)),
                Ran::NeedsRanks(_) | Ran::Followed => {
                    Err(diagnostic::Diagnostic::error(Code::Ranks, "only the command line trains on several nodes")
                        .into())
                }
            }
        })
    }

    fn drive<T: Send>(
        &self,
        looks_for_gpus: bool,
        observer: Observer,
        work: impl FnOnce(&Driver) -> Result<T, Vec<diagnostic::Diagnostic>> + Send,
    ) -> Result<T, Error> {
        driver::on_a_deep_stack(|| {
            let threads = self.threads.map(|count| count.get().min(crate::spec::Machine::MAX_THREADS));
            let here = driver::probe(threads, None);
            let here = if looks_for_gpus { driver::with_gpus(here) } else { here };
            let mut driver = Driver::new(here, None, &Ranks::Alone, self.store.clone(), false, observer);
            driver.source = self.text.as_deref().map(|text| (&*self.request.file, text));
            work(&driver).map_err(|all| Error { diagnostics: public(&all) })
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

/// As it displays, because that is what `main` prints of an error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Error {}
