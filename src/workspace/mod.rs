//! The workspace that every command starts from: the machine, the store, the datasets, and loading specs and models.

pub mod catalog;
pub mod datasets;
mod file_digest;
mod gpu_test;
mod leakage;
pub mod lineage;
mod load;
pub mod mode;
pub mod pretrained;
pub mod published;
pub mod set_file;
pub mod snapshot;
pub mod stored_model;
pub mod study_inputs;
mod world;

use std::cell::{Ref, RefCell};
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::data::DatasetRegistry;
use crate::diagnostic::{Diagnostic, Result, Severity};
use crate::dist::ranks::Ranks;
use crate::host::signals::Signals;
use crate::record::{Event, Observer};
use crate::spec::{Machine, Published};
use crate::store::Store;
use crate::train::checkpointer::CheckpointInterval;
use crate::train::placement::Placer;
use crate::train::runner::TrialRunner;
use snapshot::Snapshot;

/// The surroundings of one command. It is also the front end's `World`, through which a spec reads files and data.
pub struct Workspace<'a> {
    /// The machine that trials are checked and planned for.
    pub machine: Machine,
    /// The machine that this process runs on.
    pub here: Machine,
    pub ranks: &'a Ranks,
    /// A workspace that submits to Slurm keeps here the first answer to each question that the front end asks.
    pub snapshot: Option<RefCell<Snapshot>>,
    pub store: PathBuf,
    /// A text that takes the place of a file.
    pub source: Option<(&'a Path, &'a str)>,
    deny_warnings: bool,
    pub observer: Observer<'a>,
    pub registry: DatasetRegistry<'a>,
    /// The published models that have been described, by their addresses.
    published: RefCell<HashMap<String, Arc<Published>>>,
}

impl<'a> Workspace<'a> {
    /// Without a `described` machine, trials are checked and planned for the one that is `here`.
    pub fn new(
        here: Machine,
        described: Option<Machine>,
        ranks: &'a Ranks,
        store: PathBuf,
        deny_warnings: bool,
        observer: Observer<'a>,
    ) -> Self {
        let here = Machine { nodes: ranks.count(), ..here };
        let (machine, mut registry) =
            (described.unwrap_or_else(|| here.clone()), DatasetRegistry::new(observer, here.threads));
        registry.memory = here.memory;
        Self {
            machine,
            here,
            ranks,
            snapshot: None,
            store,
            source: None,
            deny_warnings,
            observer,
            registry,
            published: RefCell::default(),
        }
    }

    /// A workspace like this one that reads files through the `snapshot`, and plans for the snapshot's machine.
    pub fn with_snapshot(&self, snapshot: Snapshot) -> Result<Self> {
        let (here, machine) = (self.here.clone(), Some(snapshot.machine()?));
        let plain = Self::new(here, machine, self.ranks, self.store.clone(), self.deny_warnings, self.observer);
        Ok(Self { snapshot: Some(RefCell::new(snapshot)), source: self.source, ..plain })
    }

    pub fn placer(&self) -> Placer<'_> {
        Placer { machine: &self.here, observer: self.observer, team: self.ranks.team() }
    }

    pub fn snapshot(&self) -> Ref<'_, Snapshot> {
        self.snapshot.as_ref().expect("a workspace that submits has a snapshot").borrow()
    }

    pub fn runner<'r>(
        &'r self,
        store: Option<&'r Store>,
        every: CheckpointInterval,
        signals: &'r Signals,
    ) -> TrialRunner<'r> {
        TrialRunner { placer: self.placer(), store, checkpoint_ids: Mutex::default(), every, signals }
    }

    /// Reports that `done` of `total` items of some lengthy work are done.
    pub fn progress(&self, what: &str, done: usize, total: usize) {
        (self.observer)(Event::Working { what, done: done as u64, total: Some(total as u64), counts_bytes: false });
    }

    /// Turns a warning about a spec or its data into an error under `--deny-warnings`.
    pub fn graded(&self, diagnostic: Diagnostic) -> Diagnostic {
        if self.deny_warnings && diagnostic.severity == Severity::Warning {
            diagnostic.into_error()
        } else {
            diagnostic
        }
    }

    /// Reports warnings and notes, and fails at the first that counts as an error.
    pub fn remark(&self, remarks: impl Iterator<Item = Diagnostic>) -> Result<()> {
        for remark in remarks.map(|remark| self.graded(remark)) {
            if remark.is_error() {
                return Err(remark);
            }
            self.tell(&remark);
        }
        Ok(())
    }

    pub fn tell(&self, diagnostic: &Diagnostic) {
        (self.observer)(Event::Diagnostic(diagnostic));
    }
}

pub fn absolute(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

/// Does the `work` on a stack that is deep enough for the most nested spec that the limits allow.
pub fn on_a_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    /// Only the pages that are touched cost anything.
    const STACK_BYTES: usize = 128 << 20;
    let mut work = Some(work);
    let mut once = || work.take().expect("it is done once")();
    let done = std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("exp".into()).stack_size(STACK_BYTES).spawn_scoped(scope, &mut once);
        thread.ok().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    done.unwrap_or_else(once)
}
