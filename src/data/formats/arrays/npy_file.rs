//! NumPy's file formats: `.npy`, which is a header in Python's notation and then the values, and `.npz`, a zip of those.

use std::io::{self, Read};

use crate::data::errors::{file_error, malformed, quoted, quoted_list, unreadable};
use crate::data::files::{self, NamedFile, archive};
use crate::data::formats::{ArrayElement, MappedValues, ReadContext};
use crate::diagnostic::{Code, Result};
use crate::spec::{DataFile, Located, Shape};

/// NumPy's own reader has this limit too.
const MAX_HEADER: usize = 10_000;

/// What a file says of the array in it.
pub struct NpyHeader {
    pub element: ArrayElement,
    is_fortran: bool,
    pub dims: Vec<usize>,
    /// The header itself has this many bytes.
    len: u64,
}

impl NpyHeader {
    fn read(file: &NamedFile, from: &mut dyn Read) -> Result<Self> {
        let mut take = |len: usize| {
            let mut bytes = vec![0; len];
            from.read_exact(&mut bytes).map(|()| bytes).map_err(|error| unreadable(file, &error))
        };
        let start = take(8)?;
        let length = match start.strip_prefix(b"\x93NUMPY") {
            Some([1, _]) => take(2)?,
            Some([2 | 3, _]) => take(4)?,
            _ => {
                let reason = format!("is not a NumPy array: it starts with \"{}\"", start.escape_ascii());
                return Err(malformed(file, reason));
            }
        };
        let len = length.iter().rfold(0, |len, &byte| len << 8 | usize::from(byte));
        if len > MAX_HEADER {
            return Err(malformed(file, format!("claims a header of {len} bytes")));
        }
        let text = String::from_utf8_lossy(&take(len)?).replace('"', "'").replace(' ', "");
        let field = |key: &str| Some(text.split_once(&format!("'{key}':"))?.1);
        let between = |key, open, close| Some(field(key)?.strip_prefix(open)?.split_once(close)?.0);
        let element = between("descr", '\'', '\'').and_then(ArrayElement::named).ok_or_else(|| {
            let name = between("descr", '\'', '\'')
                .map_or("records".into(), |name| format!("values of the type {}", quoted(name)));
            malformed(file, format!("holds {name}, which are no plain numbers or texts"))
                .help("convert it before it is saved, with `astype(np.float32)` or `astype(str)`")
        })?;
        let dims = between("shape", '(', ')').and_then(|dims| {
            dims.split_terminator(',').map(|dim| dim.trim_end_matches('L').parse().ok()).collect::<Option<Vec<usize>>>()
        });
        let is_fortran = field("fortran_order")
            .and_then(|rest| [false, true].into_iter().find(|&is| rest.starts_with(if is { "True" } else { "False" })));
        match (dims, is_fortran) {
            (Some(dims), _) if dims.is_empty() || dims.contains(&0) => {
                Err(malformed(file, format!("has no samples: its axes are {dims:?}")))
            }
            (Some(dims), Some(is_fortran)) => {
                Ok(Self { element, is_fortran, dims, len: (8 + length.len() + len) as u64 })
            }
            _ => Err(malformed(file, "has a damaged header")),
        }
    }

    /// Reorders the values of a Fortran array, so that the last axis varies fastest.
    fn to_c_order(&self, bytes: Vec<u8>) -> Vec<u8> {
        if !self.is_fortran {
            return bytes;
        }
        let (width, mut ordered) = (self.element.width, Vec::with_capacity(bytes.len()));
        let strides = self.dims.iter().scan(width, |stride, &dim| Some(std::mem::replace(stride, *stride * dim)));
        let long = self.dims.iter().zip(strides).filter(|(dim, _)| **dim > 1);
        let (mut axes, mut offset) = (Vec::from_iter(long.map(|(&dim, stride)| (dim, stride, 0))), 0);
        while ordered.len() < bytes.len() {
            ordered.extend_from_slice(&bytes[offset..][..width]);
            for (dim, stride, index) in axes.iter_mut().rev() {
                (*index, offset) = (*index + 1, offset + *stride);
                if index < dim {
                    break;
                }
                (*index, offset) = (0, offset - *dim * *stride);
            }
        }
        ordered
    }
}

/// An array is in a file of its own, or is a member of an archive.
#[derive(Clone)]
pub struct NpyArray {
    pub path: std::path::PathBuf,
    pub member: Option<String>,
    /// Messages call the array by this name.
    pub name: NamedFile,
}

impl NpyArray {
    /// Finds the array that `file` means. `usual` are the names that it may have among others.
    pub fn find(reader: &ReadContext, file: &Located<DataFile>, usual: &[&str]) -> Result<Self> {
        let zipped = match &file.value {
            DataFile::Inside { archive, path } => {
                Some((reader.obtain(&Located::new(DataFile::clone(archive), &file.span))?, path))
            }
            _ => None,
        };
        let is_zip = |file: &NamedFile| archive::kind(file) == Some(archive::ArchiveKind::Zip);
        let (file, wanted) = match zipped {
            Some((archive, path)) if is_zip(&archive) => (archive, Some(path.trim_end_matches(".npy"))),
            _ => (reader.obtain(file)?, None),
        };
        if !is_zip(&file) {
            return Ok(Self { path: file.value.clone(), member: None, name: file });
        }
        let zip =
            archive::open_zip(&file).map_err(|error| malformed(&file, format!("is damaged or cut short: {error}")))?;
        let names: Vec<_> =
            zip.file_names().flatten().filter_map(|name| name.strip_suffix(".npy").map(String::from)).collect();
        let is_wanted =
            |name: &&String| wanted.map_or(usual.contains(&&*name.to_lowercase()), |wanted| wanted == *name);
        // A file with `x_train` and `x_test` does not say which of them this source is.
        let has_splits = wanted.is_none()
            && names.iter().any(|name| ["test", "val"].iter().any(|split| name.to_lowercase().contains(split)));
        let name = match (&names.iter().filter(is_wanted).collect::<Vec<_>>()[..], &names[..]) {
            ([one], _) if !has_splits => (*one).clone(),
            (_, [only]) if wanted.is_none() => only.clone(),
            _ => {
                let reason = wanted.map_or("does not say which of its arrays is meant".into(), |wanted| {
                    format!("has no array {}", quoted(wanted))
                });
                let code = if wanted.is_some() { Code::DataMissing } else { Code::DataAmbiguous };
                return Err(file_error(code, &file, reason)
                    .note(format!("it has {}", quoted_list(&names)))
                    .help("name each one: `npy(inside(file, \"x_train\"), inside(file, \"y_train\"))`"));
            }
        };
        Ok(Self { path: file.value.clone(), name: file.map(|path| path.join(&name)), member: Some(name + ".npy") })
    }

    /// Calls `read` with the header, what follows it, and the length of that if it is known.
    pub fn open<T>(&self, read: impl FnOnce(NpyHeader, &mut dyn Read, Option<u64>) -> Result<T>) -> Result<T> {
        let fail = |error: io::Error| unreadable(&self.name, &error);
        let start = |from: &mut dyn Read, len: Option<u64>| {
            let header = NpyHeader::read(&self.name, from)?;
            let len = len.map(|len| len.saturating_sub(header.len));
            read(header, from, len)
        };
        let Some(member) = &self.member else {
            let is_plain = !files::is_gzipped(&self.path).map_err(fail)?;
            let len = self.path.metadata().ok().filter(|_| is_plain).map(|file| file.len());
            return start(&mut files::open(&self.path).map_err(fail)?, len);
        };
        let mut zip = archive::open_zip(&self.path).map_err(fail)?;
        let mut entry = zip.by_name(member).map_err(|error| fail(error.into()))?;
        let len = entry.size();
        start(&mut entry, Some(len))
    }

    /// Returns the values in the order in which the last axis varies fastest.
    pub fn read(&self) -> Result<(NpyHeader, Vec<u8>)> {
        self.open(|header, body, _| {
            let mut bytes = Vec::new();
            super::read_body(&self.name, body, &header.dims, header.element.width, &mut bytes)?;
            let bytes = header.to_c_order(bytes);
            Ok((header, bytes))
        })
    }

    /// Maps an array that is a plain file in C's order, as samples of this `shape`.
    pub fn map(&self, shape: Shape) -> Result<Option<MappedValues>> {
        let fail = |error| unreadable(&self.name, &error);
        let Some(header) = self.open(|header, _, len| Ok(len.map(|_| header)))? else { return Ok(None) };
        if self.member.is_some() || (header.is_fortran && header.dims.len() > 1) {
            return Ok(None);
        }
        let map = std::fs::File::open(&self.path).and_then(|file| files::map(&file)).map_err(fail)?;
        super::check_len(
            &self.name,
            &header.dims,
            header.element.width,
            (map.len() as u64).saturating_sub(header.len),
        )?;
        let stamp = files::stamp_of(&self.path).map_err(fail)?;
        Ok(Some(MappedValues::new(map, header.len as usize, header.element, shape, stamp)))
    }
}
