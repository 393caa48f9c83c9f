//! `exp new`: writes a spec to start from.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use crate::diagnostic::{Code, Diagnostic, Result};

pub const IMAGES: &str = include_str!("../../templates/images.exp");
pub const TABLES: &str = include_str!("../../templates/tables.exp");
pub const TEXT: &str = include_str!("../../templates/text.exp");

/// Writes the template, unless the file exists already.
pub fn create(path: &Path, template: &str) -> Result<()> {
    let written = File::create_new(path).and_then(|mut file| file.write_all(template.as_bytes()));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Diagnostic::io(Code::Write, "write", path, "it exists already").help("give another name after the kind")
        }
        _ => Diagnostic::io(Code::Write, "write", path, error),
    })
}
