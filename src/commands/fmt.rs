//! `exp fmt`: formats a file in place.

use std::fs;
use std::path::Path;

use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source};
use crate::frontend::secrets::Secrets;
use crate::frontend::{World, syntax};
use crate::store::write_whole;
use crate::workspace::Workspace;

/// Returns whether formatting changes the file, which is only replaced if `write` is set.
pub fn format(workspace: &Workspace, path: &Path, write: bool) -> Result<bool, Vec<Diagnostic>> {
    let (text, target) = workspace.read(path)?;
    let source = Source::new(path.display().to_string(), &text, Origin::File(path.to_owned()));
    // Only an error shows the text. Finding the secrets to hide in it takes another parse, so that waits until then.
    let formatted = syntax::format(&source).or_else(|_| {
        source.set_redactor(&Secrets::of_spec(&source.text).redactor.into());
        syntax::format(&source)
    })?;
    if write && formatted != text {
        let replace = || {
            let permissions = fs::metadata(&target)?.permissions();
            write_whole(&target, formatted.as_bytes())?;
            fs::set_permissions(&target, permissions)
        };
        replace().map_err(|error| Diagnostic::io(Code::Write, "write", path, error))?;
    }
    Ok(formatted != text)
}
