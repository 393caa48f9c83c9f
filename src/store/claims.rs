//! Keeps two runs from training the same thing. A claim is a lock on a file, so it ends with its process, however that ends.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use super::Store;

/// It lasts until it is dropped.
pub struct Claim(Option<(File, PathBuf)>);

impl Drop for Claim {
    fn drop(&mut self) {
        // The lock is still held, and whoever gets it next finds that the file is gone.
        self.0.as_ref().inspect(|(_, path)| _ = fs::remove_file(path));
    }
}

impl Store {
    pub(super) fn claims(&self) -> PathBuf {
        self.root.join("claims")
    }

    /// `None` while another process has it. Where the file system has no locks, every claim is granted: the worst that
    /// follows is that a trial is trained twice.
    pub fn claim(&self, name: &str) -> Option<Claim> {
        let path = self.claims().join(name);
        loop {
            let Ok(file) = File::options().append(true).create(true).open(&path) else { return Some(Claim(None)) };
            match file.try_lock() {
                Ok(()) if is_unlinked(&file) => {}
                Ok(()) => return Some(Claim(Some((file, path)))),
                Err(TryLockError::WouldBlock) => return None,
                Err(TryLockError::Error(_)) => return Some(Claim(None)),
            }
        }
    }
}

#[cfg(unix)]
fn is_unlinked(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| std::os::unix::fs::MetadataExt::nlink(&metadata) == 0)
}

#[cfg(not(unix))]
fn is_unlinked(_: &File) -> bool {
    false
}
