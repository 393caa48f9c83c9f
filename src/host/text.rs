//! Reads the text files that users write: specs, machine files and overrides.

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
    let refuse =
        |cause| Diagnostic::io(Code::Unreadable, "read", path, format!("it {cause}")).help("save the file as UTF-8");
    let text = crate::data::decode_text(&contents, None).map_err(refuse)?;
    // `exp fmt` removes the byte-order mark, so it must see it.
    Ok(if contents.starts_with("\u{feff}".as_bytes()) { format!("\u{feff}{text}") } else { text })
}

pub fn check_length(path: &Path, length: usize) -> Result<()> {
    if length as u64 > MAX_BYTES {
        let cause = format!("such a file may have {} at most", bytes(MAX_BYTES));
        return Err(Diagnostic::io(Code::Limit, "read", path, cause));
    }
    Ok(())
}
