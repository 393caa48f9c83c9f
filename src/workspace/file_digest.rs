//! Hashes files of weights, each only once.

use std::fs;
use std::path::Path;

use crate::data;
use crate::diagnostic::Result;
use crate::spec::Digest;
use crate::train::warm_start::unreadable;

const CACHE_FOLDER: &str = "weights";

/// Hashes a file. The digest is cached for as long as the file is unchanged.
pub fn digest(file: &Path) -> Result<Digest> {
    let stamp = Digest::of_json(&data::stamp(&fs::metadata(file).map_err(unreadable(file))?));
    if let Some(known) = data::recall(CACHE_FOLDER, stamp).and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        return Ok(known);
    }
    let hash = |opened| Ok(blake3::Hasher::new().update_reader(opened)?.finalize());
    let digest = Digest::from(fs::File::open(file).and_then(hash).map_err(unreadable(file))?);
    data::remember(CACHE_FOLDER, stamp, serde_json::json!(digest).to_string().as_bytes());
    Ok(digest)
}
