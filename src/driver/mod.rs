//! Ties the stages together: probes the machine, gives the language its view of the world, and carries out the plan.

mod bench;
mod check;
mod cluster;
mod datasets;
mod described;
mod format;
mod gc;
mod inspect;
mod job;
mod keeper;
mod knowledge;
mod machine;
mod manual;
mod plan;
mod predict;
mod ranks;
mod run;
mod set_file;
mod signals;
mod stored;
pub mod templates;
pub mod text;
mod work;
mod workshop;

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub use described::described;
pub use keeper::Every;
pub use machine::{probe, with_gpus};
pub use manual::{copy_of_library, doc, explain};
pub use ranks::{Ran, Ranks, hand_back, is_self_launched, launch};
pub use run::Mode;
pub use set_file::assignments;
pub use signals::Signals;

pub use crate::lang::{Assignment, Request};
pub use crate::slurm::requeue_if_asked;

use crate::data::Library;
use crate::diagnostic::{Diagnostic, Result, Severity};
use crate::lang::World;
use crate::record::{Event, Observer};
use crate::spec::{Dataset, Description, Machine};
use cluster::Snapshot;
use job::Site;

pub struct Driver<'a> {
    /// The one that trials are checked and planned for.
    machine: Machine,
    /// The one that this process runs on.
    here: Machine,
    ranks: &'a Ranks,
    /// Where there is one, it keeps the first answer to each question of the language.
    snapshot: Option<RefCell<Snapshot>>,
    store: PathBuf,
    deny_warnings: bool,
    observer: Observer<'a>,
    library: Library<'a>,
}

impl<'a> Driver<'a> {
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
        let (machine, library) = (described.unwrap_or_else(|| here.clone()), Library::new(observer, here.threads));
        Self { machine, here, ranks, snapshot: None, store, deny_warnings, observer, library }
    }

    fn site(&self) -> Site<'_> {
        Site { machine: &self.here, observer: self.observer, team: self.ranks.team() }
    }

    fn snapshot(&self) -> Ref<'_, Snapshot> {
        self.snapshot.as_ref().expect("a job's driver has one").borrow()
    }

    fn recall<T: Clone>(
        &self,
        shelf: fn(&mut Snapshot) -> &mut BTreeMap<String, T>,
        question: &str,
        ask: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(snapshot) = &self.snapshot else { return ask() };
        let mut snapshot = snapshot.borrow_mut();
        let answer = shelf(&mut snapshot).get(question).cloned().map_or_else(ask, Ok)?;
        Ok(shelf(&mut snapshot).entry(question.into()).or_insert(answer).clone())
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// For what is found in a spec or its data.
    pub fn graded(&self, diagnostic: Diagnostic) -> Diagnostic {
        if self.deny_warnings && diagnostic.severity == Severity::Warning {
            diagnostic.into_error()
        } else {
            diagnostic
        }
    }

    /// Tells of warnings and notes, unless one of them counts as an error.
    fn remark(&self, remarks: impl Iterator<Item = Diagnostic>) -> Result<()> {
        remarks.map(|remark| self.graded(remark)).try_for_each(|remark| match remark.is_error() {
            true => Err(remark),
            false => {
                self.tell(&remark);
                Ok(())
            }
        })
    }

    fn tell(&self, diagnostic: &Diagnostic) {
        (self.observer)(Event::Diagnostic(diagnostic));
    }
}

impl World for Driver<'_> {
    fn read(&self, path: &Path) -> Result<(String, PathBuf)> {
        let ask = || Ok((text::read(path)?, absolute(path).to_string_lossy().into_owned()));
        let (text, whole) = self.recall(|all| &mut all.files, &path.to_string_lossy(), ask)?;
        Ok((text, whole.into()))
    }

    fn exists(&self, path: &Path) -> bool {
        self.recall(|all| &mut all.exists, &path.to_string_lossy(), || Ok(path.exists())).unwrap_or_default()
    }

    fn variable(&self, name: &str) -> Option<String> {
        let ask = || {
            Ok(std::env::vars_os()
                .find(|(known, _)| known == name)
                .map(|(_, value)| value.to_string_lossy().into_owned()))
        };
        self.recall(|all| &mut all.variables, name, ask).unwrap_or_default()
    }

    fn describe(&self, dataset: &Dataset) -> Result<Description> {
        self.library.describe(dataset)
    }
}

pub fn absolute(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}
