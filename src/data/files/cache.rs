//! The cache folder on disk. Anything in it may be deleted at any time, which costs time and changes no result.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::local::{map, variable};
use crate::diagnostic::{Code, Diagnostic, Result};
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
    #[cfg_attr(not(unix), allow(unused_mut))]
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

/// Maps the large file that [`mapped`] has made, with what was noted of it.
pub fn find_mapped<Facts: DeserializeOwned>(kind: &str, key: Digest) -> Option<(Mmap, Facts)> {
    let (len, facts): (usize, _) = serde_json::from_slice(&recall(kind, key)?).ok()?;
    let map = map(&File::open(path_of_mapped(kind, key)?).ok()?).ok()?;
    (map.len() == len).then_some((map, facts))
}

pub fn path_of_mapped(kind: &str, key: Digest) -> Option<PathBuf> {
    Some(folder()?.join(kind).join(format!("{key}.bin")))
}

/// Maps a large file, which `make` writes the first time. Where the cache cannot be written, it is a temporary file.
pub fn mapped<Facts: Serialize + DeserializeOwned>(
    kind: &str,
    key: Digest,
    make: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<Facts>,
) -> Result<(Mmap, Facts)> {
    if let Some(known) = find_mapped(kind, key) {
        return Ok(known);
    }
    let failed = |error: io::Error| {
        let error =
            Diagnostic::error(Code::Write, format!("cannot write the {kind} of this data to the cache: {error}"));
        error.help("XDG_CACHE_HOME names the folder that holds it")
    };
    let in_the_cache = subfolder(kind).ok().and_then(|folder| drafts().tempfile_in(folder).ok());
    let path = in_the_cache.as_ref().and(path_of_mapped(kind, key));
    let mut draft = io::BufWriter::new(in_the_cache.map_or_else(|| drafts().tempfile(), Ok).map_err(failed)?);
    let facts = make(&mut |bytes| draft.write_all(bytes).map_err(failed))?;
    let draft = draft.into_inner().map_err(|error| failed(error.into_error()))?;
    let map = draft.as_file().sync_all().and_then(|()| map(draft.as_file())).map_err(failed)?;
    if path.is_some_and(|path| draft.persist(path).is_ok()) {
        remember(kind, key, serde_json::json!((map.len(), &facts)).to_string().as_bytes());
    }
    Ok((map, facts))
}

/// Recalls a value that JSON can hold, or else makes it and remembers it.
pub fn memoized<T: Serialize + DeserializeOwned, E>(
    kind: &str,
    key: Digest,
    make: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    if let Some(known) = recall(kind, key).and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        return Ok(known);
    }
    make().inspect(|value| remember(kind, key, serde_json::json!(value).to_string().as_bytes()))
}

pub fn unwritable(folder: &Path, error: &io::Error) -> String {
    format!("cannot write in {}: {error}", folder.display())
}
