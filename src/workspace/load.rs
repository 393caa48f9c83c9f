//! Loads a spec: evaluates it, and finds all that can be found wrong without training.

use super::{Workspace, leakage};
use crate::check::{self, CheckedFile};
use crate::data::ReadDepth;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::Request;

impl Workspace<'_> {
    pub fn check(&self, request: &Request) -> CheckedFile {
        self.checked(request, false)
    }

    fn checked(&self, request: &Request, to_run: bool) -> CheckedFile {
        let mut checked = check::check(self, request, &self.machine, to_run);
        if !checked.has_errors() {
            checked.diagnostics.extend(leakage::check_starts(&self.registry, &checked.experiments));
        }
        checked.diagnostics = checked.diagnostics.into_iter().map(|diagnostic| self.graded(diagnostic)).collect();
        checked
    }

    /// Loads a file that must have experiments and no errors. Warnings go to the observer.
    pub fn load(&self, request: &Request) -> Result<CheckedFile, Vec<Diagnostic>> {
        self.accept(self.check(request), request).map(CheckedFile::asked)
    }

    /// Like [`Self::load`], but reads all of the data that is on this machine, which the trials' ids depend on.
    pub fn load_to_plan(&self, request: &Request) -> Result<CheckedFile, Vec<Diagnostic>> {
        self.load_closely(request, ReadDepth::AtHand)
    }

    /// A glance at the data comes first, so that a mistake in the spec does not wait for all of it to be read.
    fn load_closely(&self, request: &Request, depth: ReadDepth) -> Result<CheckedFile, Vec<Diagnostic>> {
        let mut checked = self.checked(request, depth == ReadDepth::Whole);
        if !checked.has_errors() && self.registry.deepen(depth) {
            checked = self.checked(request, depth == ReadDepth::Whole);
        }
        self.accept(checked, request)
    }

    /// Loads a file with all of its data, which may be downloaded. What this release cannot run is an error.
    pub fn load_to_run(&self, request: &Request) -> Result<CheckedFile, Vec<Diagnostic>> {
        self.load_closely(request, ReadDepth::Whole)
    }

    fn accept(&self, checked: CheckedFile, request: &Request) -> Result<CheckedFile, Vec<Diagnostic>> {
        if checked.has_errors() {
            return Err(checked.diagnostics);
        }
        checked.diagnostics.iter().for_each(|diagnostic| self.tell(diagnostic));
        if checked.experiments.is_empty() {
            let error = Diagnostic::error(Code::NoMatch, format!("{} has no experiment", request.file.display()));
            return Err(error.help("add one: `experiment name { data = …, model = … }`").into());
        }
        Ok(checked)
    }
}
