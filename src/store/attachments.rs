//! Attachments are files that many results share, such as a tokenizer or the fingerprints of the training samples. Each
//! is stored once, under the hash of its bytes.

use std::fs::File;

use super::{Store, files};
use crate::diagnostic::Result;
use crate::spec::Digest;

impl Store {
    /// Stores an attachment, and returns the hash that it is found by.
    pub fn put_attachment(&self, bytes: &[u8]) -> Result<Digest> {
        let digest = Digest::of_bytes(bytes);
        let (folder, hash) = (self.attachments(), |file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()));
        if !File::open(folder.join(digest.to_string())).and_then(hash).is_ok_and(|found| Digest::from(found) == digest)
        {
            files::create_folder(&folder).map_err(|cause| self.write_error("create", &folder, cause))?;
            self.write_or_halt(&folder.join(digest.to_string()), bytes)?;
        }
        Ok(digest)
    }

    pub fn attachment(&self, digest: Digest) -> Result<Vec<u8>> {
        let checksum = digest.to_string();
        files::read_verified(&self.attachments().join(&checksum), &checksum)
    }
}
