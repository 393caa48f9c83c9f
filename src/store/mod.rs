//! The store keeps results, weights and checkpoints as files. Its SQLite index can be deleted at any time.
//!
//! ```text
//! store.json                         the format's version
//! trials/ID/result.json              written last, so a trial is stored whole or not at all
//! trials/ID/weights-SUM.safetensors
//! runs/NAME.json                     which trials an experiment asked for, and their axes
//! attachments/SUM                    what many results share
//! checkpoints/NAME.safetensors
//! claims/NAME.HOLDER.NUMBER          leases
//! logs/ID.jsonl
//! jobs/NAME/                         a Slurm job's record, script and logs
//! index.sqlite
//! ```

mod attachments;
mod checkpoints;
mod claims;
mod files;
mod garbage;
mod holder;
mod index;
mod jobs;
mod leases;
mod logs;
mod secrets;
mod tensor_file;
mod trials;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

pub use checkpoints::{has_checkpoint_parts, put_checkpoint_part};
pub use files::parent;
pub use files::write_whole;
pub use index::Index;
pub use leases::Claim;

use crate::diagnostic::{Code, Diagnostic, Result};
use files::FORMAT;
use leases::Leases;

/// The contents of `store.json`.
#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
}

/// An open store. The other files of this module add the methods for each of its folders.
pub struct Store {
    root: PathBuf,
    /// A store that is open for writing holds this claim, to keep `exp gc` out.
    in_use: Option<Claim>,
    leases: Arc<Leases>,
    /// The first write error that any later write would meet too, such as a full disk.
    fatal_error: OnceLock<Diagnostic>,
}

impl Store {
    /// Opens a store for reading. One that does not exist yet is empty, and one from a newer release is refused.
    pub fn open(root: &Path) -> Result<Self> {
        let leases = Leases::new(root.join("claims"));
        let store = Self { root: root.to_owned(), in_use: None, leases, fatal_error: OnceLock::new() };
        let marker = store.marker();
        let text = match fs::read(&marker) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(store),
            text => text.map_err(|error| Diagnostic::io(Code::Store, "open the store", root, error))?,
        };
        let Marker { format } =
            serde_json::from_slice(&text).map_err(|error| Diagnostic::io(Code::Store, "read", &marker, error))?;
        if format > FORMAT {
            let message = format!(
                "the store {} has format {format}, and this release reads formats up to {FORMAT}",
                root.display()
            );
            return Err(Diagnostic::error(Code::Store, message).help("use a newer exp, or another `--store`"));
        }
        Ok(store)
    }

    /// Opens a store for writing, and finds out now, and not after the training, if that cannot be done.
    pub fn create(root: &Path) -> Result<Self> {
        let mut store = Self::open(root)?;
        for folder in [store.trials(), store.runs(), store.checkpoints(), store.claims(), store.logs()] {
            let writable = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
            writable.map_err(|error| Diagnostic::io(Code::Store, "write in", &folder, error))?;
        }
        store.in_use = Some(store.enter()?);
        if !store.exists() {
            files::write(&store.marker(), format!("{}\n", serde_json::json!(Marker { format: FORMAT })).as_bytes())?;
        }
        Ok(store)
    }

    /// Returns the reason to stop training, if any: the disk is full, or another run has taken over a claim.
    pub fn halt(&self) -> Option<Diagnostic> {
        let lost = |path: &Path| {
            Diagnostic::error(Code::Store, format!("this run has lost its claim {}", path.display()))
                .note("it was removed, as happens when a run is silent for a minute, so another may be training its trials")
                .help("the same command carries on")
        };
        let stopped = |error: &Diagnostic| {
            let error = error.clone().note("the run has stopped, and the checkpoints that were written are kept");
            error.help("make room, as `exp gc` may, and the same command carries on")
        };
        self.fatal_error.get().map(stopped).or_else(|| self.leases.lost().map(lost))
    }

    /// Describes a failed write that a training depends on. If the cause will last, the store also [halts](Self::halt).
    fn write_error(&self, verb: &str, path: &Path, cause: io::Error) -> Diagnostic {
        use ErrorKind::{FileTooLarge, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let is_lasting = matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge | ReadOnlyFilesystem);
        let error = Diagnostic::io(Code::Store, verb, path, cause);
        if is_lasting {
            _ = self.fatal_error.set(error.clone());
        }
        error
    }

    fn write_or_halt(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        write_whole(path, bytes).map_err(|cause| self.write_error("write", path, cause))
    }

    pub fn exists(&self) -> bool {
        self.marker().exists()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    fn marker(&self) -> PathBuf {
        self.root.join("store.json")
    }

    fn trials(&self) -> PathBuf {
        self.root.join("trials")
    }

    fn result_path(&self, trial: &str) -> PathBuf {
        self.trials().join(trial).join("result.json")
    }

    fn runs(&self) -> PathBuf {
        self.root.join("runs")
    }

    fn attachments(&self) -> PathBuf {
        self.root.join("attachments")
    }

    fn checkpoints(&self) -> PathBuf {
        self.root.join("checkpoints")
    }

    fn claims(&self) -> PathBuf {
        self.root.join("claims")
    }

    fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }
}
