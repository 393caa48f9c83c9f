//! Atomic writes and checksummed reads: a file is whole or absent, and later damage to it is noticed.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::Digest;

/// The version of the store's format.
pub const FORMAT: u32 = 1;

/// The envelope of the store's JSON files.
#[derive(Serialize, Deserialize)]
struct Sealed {
    format: u32,
    /// The checksum of the body, written as compact JSON.
    blake3: String,
    body: Value,
}

/// Lists a folder's names and paths, except hidden ones, which are still being written or are not the store's.
pub fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    all_entries(folder).filter(|(name, _)| !name.starts_with('.'))
}

pub fn all_entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_with(path, |file| file.write_all(bytes))
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_whole(path, bytes).map_err(|error| Diagnostic::io(Code::Store, "write", path, error))
}

/// Whether this is the name that [`write_with`] gives a file until it is whole.
pub fn is_temporary(name: &str) -> bool {
    name.strip_prefix(".tmp")
        .is_some_and(|rest| rest.len() == 6 && rest.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// Writes a file atomically: it writes and syncs a temporary file, renames it, and syncs the folder.
pub fn write_with(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut builder = tempfile::Builder::new();
    // A temporary file is private by default; this one gets what the umask allows, like any other.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    // tempfile's error would name a path that the user never gave, so a missing folder is found out first.
    fs::metadata(parent(path))?;
    let mut file = builder.tempfile_in(parent(path)).map_err(|error| io::Error::from(error.kind()))?;
    write(file.as_file_mut())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_parent(path)
}

pub fn create_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path).and_then(|()| sync_parent(path))
}

pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    if !cfg!(unix) {
        return Ok(());
    }
    match File::open(parent(path))?.sync_all() {
        // Some file systems, such as CIFS, cannot sync a folder. They have done all they can by then.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        outcome => outcome,
    }
}

/// Serializes `body` as JSON, in an envelope with its checksum.
pub fn seal(body: &impl Serialize) -> Vec<u8> {
    let body = serde_json::json!(body);
    let sealed = Sealed { format: FORMAT, blake3: Digest::of_json(&body).to_string(), body };
    format!("{:#}\n", serde_json::json!(sealed)).into_bytes()
}

pub fn damaged(path: &Path, cause: impl Display) -> Diagnostic {
    Diagnostic::warning(Code::Damaged, format!("{} is damaged and is passed over: {cause}", path.display()))
}

pub fn needs_retraining(message: String) -> Diagnostic {
    Diagnostic::error(Code::Damaged, message).help("`exp run --fresh` trains the trial again")
}

/// Reads a file that must have this BLAKE3 `checksum`.
pub fn read_verified(path: &Path, checksum: &str) -> Result<Vec<u8>> {
    match fs::read(path) {
        Ok(bytes) if Digest::of_bytes(&bytes).to_string() == checksum => Ok(bytes),
        Ok(_) => Err(needs_retraining(format!("{} is damaged: its checksum is wrong", path.display()))),
        Err(error) => Err(needs_retraining(format!("cannot read {}: {error}", path.display()))),
    }
}

/// Reads a file that holds what [`seal`] returned, if it exists. An error is a warning that the file is damaged.
pub fn read_sealed<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let text = match fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        text => text.map_err(|error| damaged(path, error))?,
    };
    let Sealed { blake3, body, .. } = serde_json::from_slice(&text).map_err(|error| damaged(path, error))?;
    if Digest::of_json(&body).to_string() != blake3 {
        return Err(damaged(path, "its checksum is wrong"));
    }
    serde_json::from_value(body).map(Some).map_err(|error| damaged(path, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As CIFS does, `/proc` answers with EINVAL.
    #[test]
    #[cfg(target_os = "linux")]
    fn a_folder_that_cannot_be_synced_is_no_error() {
        assert_eq!(File::open("/proc").unwrap().sync_all().unwrap_err().kind(), ErrorKind::InvalidInput);
        sync_parent(Path::new("/proc/version")).unwrap();
    }
}
