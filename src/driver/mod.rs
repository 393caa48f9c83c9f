//! Ties the stages together: probes the machine, gives the language its view of the world, and carries out the plan.

mod bench;
mod check;
mod datasets;
mod format;
mod machine;
mod manual;
mod run;
mod stored;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

pub use check::Checked;
pub use machine::probe;
pub use manual::{doc, explain};
pub use run::Mode;

pub use crate::lang::Request;

use crate::data::Library;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, bytes};
use crate::lang::World;
use crate::record::{Event, Observer};
use crate::spec::{Dataset, Description, Machine};

const MAX_SOURCE_BYTES: u64 = 1 << 20;

pub struct Driver<'a> {
    machine: Machine,
    store: PathBuf,
    deny_warnings: bool,
    observer: Observer<'a>,
    library: Library<'a>,
}

impl<'a> Driver<'a> {
    pub fn new(machine: Machine, store: PathBuf, deny_warnings: bool, observer: Observer<'a>) -> Self {
        Self { machine, store, deny_warnings, observer, library: Library::new(observer) }
    }

    /// For what is found in a spec or its data.
    fn graded(&self, diagnostic: Diagnostic) -> Diagnostic {
        if self.deny_warnings && diagnostic.severity == Severity::Warning {
            diagnostic.into_error()
        } else {
            diagnostic
        }
    }

    fn tell(&self, diagnostic: &Diagnostic) {
        (self.observer)(Event::Diagnostic(diagnostic));
    }
}

impl World for Driver<'_> {
    fn read(&self, path: &Path) -> Result<(String, PathBuf)> {
        let mut contents = Vec::new();
        let read = fs::File::open(path).and_then(|file| file.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut contents));
        if read.map_err(|error| Diagnostic::io(Code::Unreadable, "read", path, error))? as u64 > MAX_SOURCE_BYTES {
            return Err(Diagnostic::io(
                Code::Limit,
                "read",
                path,
                format!("a spec may have {} at most", bytes(MAX_SOURCE_BYTES)),
            ));
        }
        let text = String::from_utf8(contents).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.iter().filter(|&&byte| byte == b'\n').count() + 1;
            let is_utf16 = matches!(error.as_bytes(), [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
            let cause = if is_utf16 { "it is UTF-16".to_string() } else { format!("line {line} is not UTF-8") };
            Diagnostic::io(Code::Unreadable, "read", path, cause).help("save the file as UTF-8")
        })?;
        Ok((text, absolute(path)))
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::vars_os().find(|(known, _)| known == name).map(|(_, value)| value.to_string_lossy().into_owned())
    }

    fn describe(&self, dataset: &Dataset) -> Result<Description> {
        self.library.describe(dataset)
    }
}

fn absolute(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}
