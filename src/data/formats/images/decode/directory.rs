//! Reads and patches the tags that hold one number in the first directory of a TIFF, a BigTIFF or EXIF data.

use std::ops::Range;

/// A tag's number lies in these bytes of the file.
struct TagOffset {
    bytes: Range<usize>,
    is_big_endian: bool,
}

fn unsigned(bytes: &[u8], is_big_endian: bool) -> u64 {
    let append = |number: u64, byte: &u8| (number << 8) | u64::from(*byte);
    if is_big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rev().fold(0, append) }
}

fn find(file: &[u8], tag: u16) -> Option<TagOffset> {
    let is_big_endian = file.starts_with(b"MM");
    let read = |at: usize, len: usize| usize::try_from(unsigned(file.get(at..)?.get(..len)?, is_big_endian)).ok();
    let (offset_bytes, count_bytes) = match read(2, 2)? {
        42 => (4, 2),
        43 => (8, 8),
        _ => return None,
    };
    let directory = read(offset_bytes, offset_bytes)?;
    for index in 0..read(directory, count_bytes)? {
        let entry = directory + count_bytes + index * (4 + 2 * offset_bytes);
        if read(entry, 2)? == usize::from(tag) && read(entry + 4, offset_bytes)? == 1 {
            let len = match read(entry + 2, 2)? {
                1 | 6 => 1,
                3 | 8 => 2,
                4 | 9 => 4,
                _ => return None,
            };
            let start = entry + 4 + offset_bytes;
            return (start + len <= file.len()).then_some(TagOffset { bytes: start..start + len, is_big_endian });
        }
    }
    None
}

pub fn number(file: &[u8], tag: u16) -> Option<u64> {
    find(file, tag).map(|place| unsigned(&file[place.bytes], place.is_big_endian))
}

/// Overwrites a tag's number. A tag that is not there is not added.
pub fn replace(file: &mut [u8], tag: u16, number: u8) {
    if let Some(TagOffset { bytes, is_big_endian }) = find(file, tag) {
        let lowest = if is_big_endian { bytes.end - 1 } else { bytes.start };
        file[bytes].fill(0);
        file[lowest] = number;
    }
}
