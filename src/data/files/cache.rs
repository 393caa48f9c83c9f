//! The cache folder on disk. Anything in it may be deleted at any time, which costs time and changes no result.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::local::variable;
use crate::spec::Digest;

/// Explains why a download has no place to go. Setting the environment `variable` would give it one.
pub fn no_home(variable: &str) -> String {
    format!("there is no home folder to keep it in; set {variable}")
}

pub fn folder() -> Option<PathBuf> {
    Some(variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("exp"))
}

/// Returns the folder for one `kind` of thing, and makes it if need be. An error is its cause, in words.
pub fn subfolder(kind: &str) -> Result<PathBuf, String> {
    let subfolder = folder().ok_or_else(|| no_home("XDG_CACHE_HOME"))?.join(kind);
    std::fs::create_dir_all(&subfolder).map_err(|error| unwritable(&subfolder, &error))?;
    Ok(subfolder)
}

/// Makes temporary files to be renamed once whole. They are as open as the umask allows, as a lab may share a cache.
pub fn drafts<'a>() -> tempfile::Builder<'a, 'a> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    builder
}

/// Lets `write` fill a draft, which then gets the name `path`. No reader ever sees half of the file.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut draft = drafts().tempfile_in(path.with_file_name(""))?;
    write(draft.as_file_mut())?;
    draft.persist(path)?;
    Ok(())
}

/// Returns what [`remember`] was given, unless it has been lost or damaged.
pub fn recall(kind: &str, key: Digest) -> Option<Vec<u8>> {
    let mut bytes = std::fs::read(folder()?.join(kind).join(key.to_string())).ok()?;
    let checksum = bytes.split_off(bytes.len().checked_sub(blake3::OUT_LEN)?);
    (blake3::hash(&bytes).as_bytes()[..] == checksum).then_some(bytes)
}

/// Caches the `bytes` with a checksum. If that fails, the work is simply done again the next time.
pub fn remember(kind: &str, key: Digest, bytes: &[u8]) {
    let Ok(folder) = subfolder(kind) else { return };
    _ = write_atomically(&folder.join(key.to_string()), |file| {
        file.write_all(bytes)?;
        file.write_all(blake3::hash(bytes).as_bytes())
    });
}

pub fn unwritable(folder: &Path, error: &io::Error) -> String {
    format!("cannot write in {}: {error}", folder.display())
}
