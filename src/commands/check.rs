//! `exp check`: finds the errors in files, without training anything.

use crate::check::CheckedFile;
use crate::frontend::Request;
use crate::workspace::Workspace;

/// Gives `show` each file as soon as it is checked, and returns the findings of all files together.
pub fn check(workspace: &Workspace, requests: &[Request], mut show: impl FnMut(&Request, &CheckedFile)) -> CheckedFile {
    let mut all = CheckedFile::default();
    for request in requests {
        let checked = workspace.check(request);
        show(request, &checked);
        all.experiments.extend(checked.experiments);
        all.memory.extend(checked.memory);
        all.diagnostics.extend(checked.diagnostics);
    }
    all
}
