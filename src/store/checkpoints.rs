//! Saves and loads checkpoints. `train/checkpointer.rs` decides when one is written.
//!
//! The workers of a sharded training each write their slices into a *part*. The checkpoint's own file comes last and
//! lists the parts' checksums, so a checkpoint is there completely or not at all.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::Store;
use super::files;
use super::tensor_file::{self, TensorFile};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Checkpoint, CheckpointId, Progress, Resumed, TensorSource};

const EXTENSION: &str = ".safetensors";
const PART: &str = ".part";

/// The file of a worker's part, beside that of the `checkpoint`.
fn part_path(checkpoint: &Path, worker: usize) -> PathBuf {
    checkpoint.with_extension(format!("{worker}{PART}"))
}

/// Writes the part of a `worker`, whose tensors are the slices with the number `shard`. It returns the checksum.
pub fn put_checkpoint_part(checkpoint: &Path, worker: usize, shard: usize, slices: TensorSource) -> io::Result<String> {
    tensor_file::write(&part_path(checkpoint, worker), &[("shard", shard.to_string())], slices)
}

/// Whether this machine sees the parts of so many `workers`. It does not if theirs is another disk.
pub fn has_checkpoint_parts(checkpoint: &Path, workers: usize) -> bool {
    (0..workers).all(|worker| part_path(checkpoint, worker).is_file())
}

impl Store {
    pub fn checkpoint_path(&self, id: &CheckpointId) -> PathBuf {
        self.checkpoints().join(format!("{id}{EXTENSION}"))
    }

    pub fn checkpoint_ids(&self) -> impl Iterator<Item = CheckpointId> + use<> {
        files::all_entries(&self.checkpoints())
            .filter_map(|(name, _)| CheckpointId::parse(name.strip_suffix(EXTENSION)?))
    }

    /// Lists the files of all parts, each with the checkpoint that it was written for.
    pub(super) fn checkpoint_parts(&self) -> impl Iterator<Item = (CheckpointId, PathBuf)> + use<> {
        files::all_entries(&self.checkpoints())
            .filter_map(|(name, path)| Some((CheckpointId::parse(name.strip_suffix(PART)?.rsplit_once('.')?.0)?, path)))
    }

    /// Writes a checkpoint's own file atomically.
    pub fn put_checkpoint(&self, id: &CheckpointId, Checkpoint { progress, parts, tensors }: Checkpoint) -> Result<()> {
        let (path, mut metadata) = (self.checkpoint_path(id), vec![("progress", json!(progress).to_string())]);
        metadata.extend((!parts.is_empty()).then(|| ("parts", parts.join(" "))));
        let written = tensor_file::write(&path, &metadata, tensors);
        written.map(drop).map_err(|error| self.write_error("write the checkpoint", &path, error))
    }

    /// Removes a checkpoint. A failure is ignored, since the files only take up space.
    pub fn remove_checkpoint(&self, id: &CheckpointId) {
        let path = self.checkpoint_path(id);
        _ = fs::remove_file(&path);
        _ = (0..).try_for_each(|worker| fs::remove_file(part_path(&path, worker)));
    }

    /// Opens a checkpoint to resume from, unless it is gone. An error is a warning that it is damaged or unreadable.
    pub fn checkpoint(&self, id: &CheckpointId) -> Result<Option<Resumed>> {
        let path = self.checkpoint_path(id);
        let Some(own) = open(&path)? else { return Ok(None) };
        let progress = own.metadata("progress").ok_or_else(|| files::damaged(&path, "it has no progress"))?;
        let progress: Progress = serde_json::from_str(progress).map_err(|cause| files::damaged(&path, cause))?;
        if progress.step != id.step {
            return Err(files::damaged(&path, format!("it holds update {}", progress.step)));
        }
        // For each sharded tensor, the part that has each of its slices.
        let (mut parts, mut slices) = (Vec::new(), HashMap::<String, BTreeMap<Option<usize>, usize>>::new());
        for (worker, checksum) in own.metadata("parts").unwrap_or_default().split_whitespace().enumerate() {
            let part = open(&part_path(&path, worker))?.filter(|part| part.metadata("blake3") == Some(checksum));
            let part = part.ok_or_else(|| files::damaged(&path, format!("the part of worker {worker} is missing")))?;
            let shard = part.metadata("shard").and_then(|number| number.parse().ok());
            part.names().into_iter().for_each(|name| _ = slices.entry(name).or_default().insert(shard, worker));
            parts.push(part.closed());
        }
        let values = move |name: &str| match slices.get(name) {
            Some(workers) => {
                Ok(workers.values().map(|&at| parts[at].read(name)).collect::<Result<Vec<_>, _>>()?.concat())
            }
            None => own.read(name),
        };
        Ok(Some(Resumed { progress, values: Box::new(values) }))
    }
}

fn open(path: &Path) -> Result<Option<TensorFile>> {
    match fs::File::open(path) {
        Ok(file) => TensorFile::verify(file, path).map(Some).map_err(|cause| files::damaged(path, cause)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Diagnostic::io(Code::Store, "open the checkpoint", path, error).into_warning()),
    }
}
