//! Ties the stages together: probes the machine, gives the language its view of the world, and carries out the plan.

mod bench;
mod check;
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
mod run;
mod set_file;
mod signals;
mod stored;
pub mod templates;
pub mod text;
mod work;
mod workshop;

use std::fs;

use std::path::{Path, PathBuf};

pub use described::described;
pub use keeper::Every;
pub use machine::{probe, with_gpus};
pub use manual::{copy_of_library, doc, explain};
pub use run::Mode;
pub use set_file::assignments;
pub use signals::Signals;

pub use crate::lang::{Assignment, Request};

use crate::data::Library;
use crate::diagnostic::{Diagnostic, Result, Severity};
use crate::lang::World;
use crate::record::{Event, Observer};
use crate::spec::{Dataset, Description, Machine};

pub struct Driver<'a> {
    machine: Machine,
    store: PathBuf,
    deny_warnings: bool,
    observer: Observer<'a>,
    library: Library<'a>,
}

impl<'a> Driver<'a> {
    pub fn new(machine: Machine, store: PathBuf, deny_warnings: bool, observer: Observer<'a>) -> Self {
        Self { library: Library::new(observer, machine.threads), machine, store, deny_warnings, observer }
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
        Ok((text::read(path)?, absolute(path)))
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::vars_os().find(|(known, _)| known == name).map(|(_, value)| value.to_string_lossy().into_owned())
    }

    fn describe(&self, dataset: &Dataset) -> Result<Description> {
        self.library.describe(dataset)
    }
}

pub fn absolute(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}
