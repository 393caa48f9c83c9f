//! The files of a checkpoint: safetensors, whose header starts with a BLAKE3 checksum of all that follows it.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use safetensors::tensor::Metadata;
use serde_json::json;

use super::files::{self, FORMAT};
use crate::record::TensorSource;

const HEADER_START: &str = "{\"__metadata__\":{\"blake3\":\"";
/// The position of the checksum's hexadecimal digits in the file.
const CHECKSUM: std::ops::Range<usize> = 8 + HEADER_START.len()..8 + HEADER_START.len() + 2 * blake3::OUT_LEN;

/// Writes a file atomically, and returns its checksum. It takes one tensor at a time, so the whole is never copied.
pub fn write(path: &Path, metadata: &[(&str, String)], tensors: TensorSource) -> io::Result<String> {
    let mut header = json!({ "__metadata__": { "blake3": "0".repeat(CHECKSUM.len()), "format": FORMAT.to_string() } });
    metadata.iter().for_each(|(key, value)| header["__metadata__"][key] = json!(value));
    let mut end = 0;
    for (name, dims) in &tensors.shapes {
        let next = end + dims.iter().product::<usize>() * size_of::<f32>();
        header[name] = json!({ "dtype": "F32", "shape": dims, "data_offsets": [end, next] });
        end = next;
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    let header = [&(header.len() as u64).to_le_bytes()[..], &header].concat();

    let mut hasher = blake3::Hasher::new();
    files::write_with(path, |file| {
        let mut to = BufWriter::new(file);
        hasher.update(&header[CHECKSUM.end..]);
        to.write_all(&header)?;
        for tensor in (0..tensors.shapes.len()).map(tensors.values) {
            let tensor = tensor.ok_or_else(|| io::Error::other("a tensor cannot be read from its device"))?;
            hasher.update(bytemuck::cast_slice(&tensor));
            to.write_all(bytemuck::cast_slice(&tensor))?;
        }
        to.seek(SeekFrom::Start(CHECKSUM.start as u64))?;
        to.write_all(hasher.finalize().to_hex().as_bytes()).and_then(|()| to.flush())
    })?;
    Ok(hasher.finalize().to_string())
}

/// A file whose checksum is right.
pub struct TensorFile {
    /// Without it, the file is opened for each tensor.
    file: Option<File>,
    path: PathBuf,
    header: Metadata,
    /// The offset of the tensors.
    start: u64,
}

impl TensorFile {
    /// Reads the whole file once.
    pub fn verify(mut file: File, path: &Path) -> Result<Self, Box<dyn Error>> {
        let (len, mut bytes) = (file.metadata()?.len(), vec![0; CHECKSUM.end]);
        file.read_exact(&mut bytes).map_err(|_| "it is cut short")?;
        let start = bytes.first_chunk().map_or(0, |&len| u64::from_le_bytes(len)).saturating_add(8);
        if !(CHECKSUM.end as u64..=len).contains(&start) {
            return Err("it is cut short".into());
        }
        Read::take(&file, start - CHECKSUM.end as u64).read_to_end(&mut bytes)?;
        let header: Metadata = serde_json::from_slice(&bytes[8..])?;
        if len < start.saturating_add(header.data_len() as u64) {
            return Err(format!("it is cut short, at {len} of {} bytes", start + header.data_len() as u64).into());
        }
        let checksum = blake3::Hasher::new().update(&bytes[CHECKSUM.end..]).update_reader(&file)?.finalize();
        if checksum.to_hex().as_bytes() != &bytes[CHECKSUM] {
            return Err("its checksum is wrong".into());
        }
        Ok(Self { file: Some(file), path: path.into(), header, start })
    }

    /// There may be more parts than a process can keep open.
    pub fn closed(self) -> Self {
        Self { file: None, ..self }
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        Some(self.header.metadata().as_ref()?.get(key)?)
    }

    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    /// An error is a whole sentence.
    pub fn read(&self, name: &str) -> Result<Vec<f32>, String> {
        let read = |mut file: &File| -> io::Result<_> {
            let (from, to) = self.header.info(name).ok_or(io::ErrorKind::NotFound)?.data_offsets;
            let mut values = vec![0.0; (to - from) / size_of::<f32>()];
            file.seek(SeekFrom::Start(self.start + from as u64))?;
            file.read_exact(bytemuck::cast_slice_mut(&mut values)).map(|()| values)
        };
        let values = self.file.as_ref().map_or_else(|| read(&File::open(&self.path)?), read);
        values.map_err(|error| format!("cannot read {name} from {}: {error}", self.path.display()))
    }
}
