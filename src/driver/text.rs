//! Reads the files that people write: specs, machines and overrides.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source, bytes};

const MAX_BYTES: u64 = 1 << 20;

pub fn source(path: &Path) -> Result<Arc<Source>> {
    Ok(Source::new(path.display().to_string(), &read(path)?, Origin::File(path.to_owned())))
}

pub fn read(path: &Path) -> Result<String> {
    let mut contents = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut contents));
    read.map_err(|error| Diagnostic::io(Code::Unreadable, "read", path, error))?;
    check_length(path, contents.len())?;
    String::from_utf8(contents).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.iter().filter(|&&byte| byte == b'\n').count() + 1;
        let is_utf16 = matches!(error.as_bytes(), [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        let cause = if is_utf16 { "it is UTF-16".to_string() } else { format!("line {line} is not UTF-8") };
        Diagnostic::io(Code::Unreadable, "read", path, cause).help("save the file as UTF-8")
    })
}

pub fn check_length(path: &Path, length: usize) -> Result<()> {
    if length as u64 > MAX_BYTES {
        return Err(Diagnostic::io(
            Code::Limit,
            "read",
            path,
            format!("such a file may have {} at most", bytes(MAX_BYTES)),
        ));
    }
    Ok(())
}
