//! Takes the image files out of a Parquet column, in which Hugging Face's datasets keep each as `{bytes, path}`.

use std::path::PathBuf;

use parquet::basic::Type;
use parquet::column::reader::ColumnReader;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;

use super::PartFiles;
use crate::data::errors::{malformed, unreadable};
use crate::data::files::{self, NamedFile, cache};
use crate::data::formats::ReadContext;
use crate::data::formats::guard::guarded;
use crate::data::formats::tables::clean;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{DataFile, Digest, Located};

const KIND: &str = "parquet-images";
const ROWS_AT_ONCE: usize = 64;

pub fn holds_files(leaf: &ColumnDescriptor) -> bool {
    matches!(leaf.path().parts(), [_, last] if last == "bytes")
        && leaf.physical_type() == Type::BYTE_ARRAY
        && leaf.max_rep_level() == 0
}

/// The images of a column, one after another in a file of the cache.
pub struct EmbeddedImages {
    pub path: PathBuf,
    /// The offset and the length of each row's image.
    pub extents: Vec<(u64, u64)>,
}

impl EmbeddedImages {
    pub fn unpack(reader: &ReadContext, source: &Located<DataFile>, column: &str) -> Result<Self> {
        let parts = Vec::from_iter(PartFiles::find(source, reader.observer)?.iter().map(|(part, _)| part));
        let stamps = parts.iter().map(|part| files::stamp_of(part).map_err(|error| unreadable(part, &error)));
        let key = Digest::of(&(stamps.collect::<Result<Vec<_>>>()?, column));
        let (_, extents) = cache::mapped(KIND, key, |write| {
            let mut extents = Vec::<(u64, u64)>::new();
            for part in &parts {
                each_file(part, column, &mut |bytes| {
                    extents.push((extents.last().map_or(0, |(offset, len)| offset + len), bytes.len() as u64));
                    write(bytes)
                })?;
            }
            Ok(extents)
        })?;
        let unwritable = || {
            Diagnostic::error(Code::Write, "these images are unpacked into the cache, which cannot be written")
                .at(&source.span)
        };
        Ok(Self {
            path: cache::path_of_mapped(KIND, key).filter(|path| path.is_file()).ok_or_else(unwritable)?,
            extents,
        })
    }
}

/// Calls `take` with the bytes of each row, which are empty for a null.
fn each_file(part: &NamedFile, column: &str, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let opened = std::fs::File::open(&part.value).map_err(|error| unreadable(part, &error))?;
    let read = || {
        let file = SerializedFileReader::new(opened).map_err(|error| error.to_string())?;
        let leaves = file.metadata().file_metadata().schema_descr().columns();
        let index = leaves.iter().position(|leaf| holds_files(leaf) && clean(&leaf.path().parts()[0]) == column);
        let index = index.ok_or("it lacks the column of images".to_string())?;
        for group in 0..file.num_row_groups() {
            let values = file.get_row_group(group).and_then(|group| group.get_column_reader(index));
            let Ok(ColumnReader::ByteArrayColumnReader(mut values)) = values else {
                return Err("a row group is damaged".into());
            };
            loop {
                let (mut levels, mut files) = (Vec::new(), Vec::new());
                let read = values.read_records(ROWS_AT_ONCE, Some(&mut levels), None, &mut files);
                let (rows @ 1.., ..) = read.map_err(|error| error.to_string())? else { break };
                let mut files = files.iter();
                for row in 0..rows {
                    let is_there = levels.get(row).is_none_or(|&level| level == leaves[index].max_def_level());
                    if let Err(error) = take(is_there.then(|| files.next()).flatten().map_or(&[], |file| file.data())) {
                        return Ok(Err(error));
                    }
                }
            }
        }
        Ok(Ok(()))
    };
    guarded(read).map_err(|cause: String| malformed(part, format!("cannot be read as Parquet: {cause}")))?
}
