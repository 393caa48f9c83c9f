//! Saves and loads checkpoint files. `train/checkpointer.rs` decides when one is written.
//!
//! A checkpoint is a safetensors file of the weights and the optimizer's state, whose metadata has the rest of the
//! training's state. Its header starts with a BLAKE3 checksum of all that follows it in the file.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use safetensors::tensor::Metadata;
use serde_json::json;

use super::Store;
use super::files::{self, FORMAT};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Checkpoint, CheckpointId, Progress, Resumed};

const HEADER_START: &str = "{\"__metadata__\":{\"blake3\":\"";
/// The position of the checksum's hexadecimal digits in the file.
const CHECKSUM: std::ops::Range<usize> = 8 + HEADER_START.len()..8 + HEADER_START.len() + 2 * blake3::OUT_LEN;
const EXTENSION: &str = ".safetensors";

impl Store {
    pub(super) fn checkpoint_path(&self, id: &CheckpointId) -> PathBuf {
        self.checkpoints().join(format!("{id}{EXTENSION}"))
    }

    pub fn checkpoint_ids(&self) -> impl Iterator<Item = CheckpointId> + use<> {
        files::all_entries(&self.checkpoints())
            .filter_map(|(name, _)| CheckpointId::parse(name.strip_suffix(EXTENSION)?))
    }

    /// Writes a checkpoint file atomically.
    pub fn put_checkpoint(&self, id: &CheckpointId, checkpoint: Checkpoint) -> Result<()> {
        let path = self.checkpoint_path(id);
        let written = files::write_with(&path, |file| write_checkpoint(file, checkpoint));
        written.map_err(|error| self.write_error("write the checkpoint", &path, error))
    }

    /// Removes a checkpoint. A failure is ignored, since the file only takes up space.
    pub fn remove_checkpoint(&self, id: &CheckpointId) {
        _ = fs::remove_file(self.checkpoint_path(id));
    }

    /// Opens a checkpoint to resume from, unless it is gone. An error is a warning that it is damaged or unreadable.
    pub fn checkpoint(&self, id: &CheckpointId) -> Result<Option<Resumed>> {
        let path = self.checkpoint_path(id);
        let mut file = match File::open(&path) {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(Diagnostic::io(Code::Store, "open the checkpoint", &path, error).into_warning()),
        };
        let (header, progress, start) = read_header(&mut file).map_err(|cause| files::damaged(&path, cause))?;
        if progress.step != id.step {
            return Err(files::damaged(&path, format!("it holds update {}", progress.step)));
        }
        let mut read = move |name: &str| {
            let (from, to) = header.info(name).ok_or(io::ErrorKind::NotFound)?.data_offsets;
            let mut values = vec![0.0; (to - from) / size_of::<f32>()];
            file.seek(SeekFrom::Start(start + from as u64))?;
            file.read_exact(bytemuck::cast_slice_mut(&mut values)).map(|()| values)
        };
        let values = move |name: &str| {
            read(name).map_err(|error| format!("cannot read {name} from {}: {error}", path.display()))
        };
        Ok(Some(Resumed { progress, values: Box::new(values) }))
    }
}

/// Writes one tensor at a time, so that the whole state is never copied, and fills in the checksum last.
fn write_checkpoint(file: &mut File, Checkpoint { progress, tensors, values }: Checkpoint) -> io::Result<()> {
    let metadata = json!({ "blake3": "0".repeat(CHECKSUM.len()), "format": FORMAT.to_string(), "progress": json!(progress).to_string() });
    let (mut header, mut end) = (json!({ "__metadata__": metadata }), 0);
    for (name, dims) in &tensors {
        let next = end + dims.iter().product::<usize>() * size_of::<f32>();
        header[name] = json!({ "dtype": "F32", "shape": dims, "data_offsets": [end, next] });
        end = next;
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    let header = [&(header.len() as u64).to_le_bytes()[..], &header].concat();

    let (mut to, mut hasher) = (BufWriter::new(file), blake3::Hasher::new());
    hasher.update(&header[CHECKSUM.end..]);
    to.write_all(&header)?;
    for tensor in (0..tensors.len()).map(values) {
        let tensor = tensor.ok_or_else(|| io::Error::other("a tensor cannot be read from its device"))?;
        hasher.update(bytemuck::cast_slice(&tensor));
        to.write_all(bytemuck::cast_slice(&tensor))?;
    }
    to.seek(SeekFrom::Start(CHECKSUM.start as u64))?;
    to.write_all(hasher.finalize().to_hex().as_bytes()).and_then(|()| to.flush())
}

/// Verifies the whole file, and returns its header, the training's progress, and the offset of the tensors.
fn read_header(file: &mut File) -> Result<(Metadata, Progress, u64), Box<dyn std::error::Error>> {
    let (len, mut bytes) = (file.metadata()?.len(), vec![0; CHECKSUM.end]);
    file.read_exact(&mut bytes).map_err(|_| "it is cut short")?;
    let start = bytes.first_chunk().map_or(0, |&len| u64::from_le_bytes(len)).saturating_add(8);
    if !(CHECKSUM.end as u64..=len).contains(&start) {
        return Err("it is cut short".into());
    }
    Read::take(&*file, start - CHECKSUM.end as u64).read_to_end(&mut bytes)?;
    let header: Metadata = serde_json::from_slice(&bytes[8..])?;
    if len < start.saturating_add(header.data_len() as u64) {
        return Err(format!("it is cut short, at {len} of {} bytes", start + header.data_len() as u64).into());
    }
    let checksum = blake3::Hasher::new().update(&bytes[CHECKSUM.end..]).update_reader(file)?.finalize();
    if checksum.to_hex().as_bytes() != &bytes[CHECKSUM] {
        return Err("its checksum is wrong".into());
    }
    let progress = header.metadata().as_ref().and_then(|metadata| metadata.get("progress"));
    let progress = serde_json::from_str(progress.ok_or("it has no progress")?)?;
    Ok((header, progress, start))
}
