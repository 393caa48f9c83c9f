//! Decides whether a dataset that is read as a whole is kept on the disk, and has that done while it is read.

use std::path::PathBuf;
use std::sync::Arc;

use rayon::ThreadPool;

use crate::allocator::paging;
use crate::data::files::{self, cache};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Cache, DataSource, Dataset, TableFormat};

/// Once it is read, a byte of a file takes about this many, and a byte of a compressed file four times as many.
const GROWTH: u64 = 8;

/// Whether the dataset asks for the disk, or might take more than half of this much `memory`.
pub fn is_paged(dataset: &Dataset, memory: Option<u64>) -> bool {
    let grown = |source: &DataSource, path: PathBuf| {
        let is_compressed =
            matches!(source, DataSource::Table { format: TableFormat::Parquet | TableFormat::Excel, .. })
                || path.extension().is_some_and(|ending| ending == "gz" || ending == "npz");
        let inner = files::names_in(&path).into_iter().map(|name| path.join(name));
        let bytes: u64 = inner.chain([path.clone()]).filter_map(|own| own.metadata().ok()).map(|own| own.len()).sum();
        bytes.saturating_mul(if is_compressed { 4 * GROWTH } else { GROWTH })
    };
    let of_source = |source: &DataSource| {
        let paths = source.files().into_iter().filter_map(|file| files::find_all(file)).flatten();
        paths.map(|path| grown(source, path)).fold(0, u64::saturating_add)
    };
    let is_large =
        || memory.is_some_and(|memory| dataset.sources().map(of_source).fold(0, u64::saturating_add) > memory / 2);
    cfg!(target_os = "linux")
        && dataset.train.is_read_whole()
        && (dataset.cache == Cache::Disk || (dataset.cache == Cache::Auto && is_large()))
}

/// While this lives, the large blocks of this thread and of a pool are in files of the cache.
pub struct Paging {
    pool: Arc<ThreadPool>,
    was_on: bool,
}

impl Paging {
    pub fn start(pool: Arc<ThreadPool>) -> Result<Self> {
        let folder = cache::subfolder("pages").map_err(|cause| {
            Diagnostic::error(Code::Write, format!("the dataset cannot be kept on the disk: {cause}"))
                .help("XDG_CACHE_HOME moves the cache, and `cache = memory` does without it")
        })?;
        pool.broadcast(|_| paging::set(Some(&folder)));
        Ok(Self { was_on: paging::set(Some(&folder)), pool })
    }
}

impl Drop for Paging {
    fn drop(&mut self) {
        if !self.was_on {
            self.pool.broadcast(|_| paging::set(None));
            paging::set(None);
        }
    }
}
