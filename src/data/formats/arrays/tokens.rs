//! Maps a file of token ids: NumPy's `.npy`, llm.c's, or raw integers as nanoGPT writes them.

use std::io::Read;

use super::npy_file::NpyArray;
use crate::data::errors::{malformed, unreadable};
use crate::data::files::{self, NamedFile};
use crate::data::formats::{ArrayElement, Contents, LoadedValues, MappedValues, ReadContext, text};
use crate::diagnostic::Result;
use crate::spec::{DataFile, Located, Shape};

/// llm.c starts a header of `LLM_C_HEADER` bytes with one of these numbers, which stand for ids of 2 and of 4 bytes.
const LLM_C: [(u32, usize); 2] = [(20_240_520, 2), (20_240_801, 4)];
const LLM_C_HEADER: usize = 1024;
/// So many bytes at the start show how wide the ids are.
const START_BYTES: u64 = 1 << 16;

pub fn read(reader: &ReadContext, source: &Located<DataFile>, context: usize, vocabulary: usize) -> Result<Contents> {
    let (file, shape) = (reader.obtain(source)?, Shape::Tokens { count: context, vocabulary });
    let fail = |error| unreadable(&file, &error);
    let opened = std::fs::File::open(&file.value).map_err(fail)?;
    let start = files::read_all((&opened).take(START_BYTES)).map_err(fail)?;
    let (mapped, count) = if start.starts_with(b"\x93NUMPY") {
        let stored = NpyArray::find(reader, source, &[])?;
        let header = stored.open(|header, _, _| Ok(header))?;
        let mapped =
            stored.map(shape)?.filter(|_| header.dims.len() == 1 && matches!(header.element.kind, b'u' | b'i'));
        (mapped.ok_or_else(|| malformed(&file, "is not one axis of whole numbers"))?, header.dims[0])
    } else {
        let (offset, width) = layout(&file, &start, vocabulary)?;
        let map = files::map(&opened).map_err(fail)?;
        let bytes = map.len().checked_sub(offset).filter(|bytes| bytes.is_multiple_of(width));
        let bytes =
            bytes.ok_or_else(|| malformed(&file, format!("is cut short, or does not hold ids of {width} bytes")))?;
        let stamp = files::stamp_of(&file).map_err(fail)?;
        (MappedValues::new(map, offset, ArrayElement::unsigned(width), shape, stamp), bytes / width)
    };

    let name = file.clone();
    let check = move |LoadedValues { values, range, .. }: &LoadedValues| {
        let is_refused = |id: f32| !(0.0..vocabulary as f32).contains(&id);
        let is_sound = !range.iter().flatten().any(|&end| is_refused(end));
        match if is_sound { None } else { values.first_refused(1, is_refused) } {
            Some((at, id)) => Err(text::beyond_the_vocabulary(&name, at, id, vocabulary)),
            None => Ok(()),
        }
    };
    text::mapped_runs(reader, &file, mapped, count, check)
}

/// Returns where the ids start, and the bytes of each.
fn layout(file: &NamedFile, start: &[u8], vocabulary: usize) -> Result<(usize, usize)> {
    if let Some(&(_, width)) = LLM_C.iter().find(|(magic, _)| start.starts_with(&magic.to_le_bytes())) {
        return Ok((LLM_C_HEADER, width));
    } else if files::is_gzipped(file).is_ok_and(|is| is) && start.get(2) == Some(&8) {
        return Err(malformed(file, "is packed with gzip, so it cannot be mapped").help("unpack it"));
    }
    let width = if vocabulary <= 1 << 16 { 2 } else { 4 };
    // Ids that were saved wider than they need would be read as each id followed by zeros.
    let is_padded = |wider: &usize| {
        start.len() >= 64 * wider && start.chunks_exact(*wider).all(|id| id[width..].iter().all(|&byte| byte == 0))
    };
    Ok((0, [8, 4].into_iter().filter(|&wider| wider > width).find(is_padded).unwrap_or(width)))
}
