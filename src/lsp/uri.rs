//! Converts between the editor's URIs and the paths of source files.

use std::fs;
use std::path::PathBuf;

use url::Url;

use crate::diagnostic::{Origin, Source};
use crate::record::TrialId;
use crate::spec::Digest;

/// A document that is not a file, such as `untitled:1`, counts as a file of that name in the current folder.
pub fn to_path(uri: &Url) -> PathBuf {
    uri.to_file_path().ok().filter(|_| uri.scheme() == "file").unwrap_or_else(|| uri.as_str().into())
}

/// Returns a URI that the editor can open. The text of a command-line flag has none.
pub fn of(source: &Source) -> Option<Url> {
    let path = match &source.origin {
        Origin::File(path) => crate::workspace::absolute(path),
        Origin::Library => copy_of_library(source)?,
        Origin::Flag => return None,
    };
    Url::from_file_path(std::path::absolute(path).ok()?).ok()
}

/// Writes a module of the standard library, which is embedded in the binary, to the user's cache.
fn copy_of_library(module: &Source) -> Option<PathBuf> {
    let version = TrialId::from(Digest::of_bytes(module.text.as_bytes()));
    let folder = crate::data::cache()?.join("std").join(version.as_str());
    let path = folder.join(format!("{}.exp", module.name.trim_start_matches("std.")));
    if fs::read(&path).ok().as_deref() != Some(module.text.as_bytes()) {
        fs::create_dir_all(&folder).and_then(|()| crate::store::write_whole(&path, module.text.as_bytes())).ok()?;
    }
    Some(path)
}
