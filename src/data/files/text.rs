//! A file's bytes as text, however an editor or a spreadsheet has saved it.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::File;
use crate::data::faults::{malformed, unreadable};
use crate::diagnostic::Result;

const UNPACK: &str = "unpack it, or pack it with gzip";
const OTHER_FORMATS: [(&[u8], &str, &str); 7] = [
    (b"BZh91AY", "packed with bzip2", UNPACK),
    (b"\xfd7zXZ", "packed with xz", UNPACK),
    (b"\x28\xb5\x2f\xfd", "packed with zstd", UNPACK),
    (
        b"PK\x03\x04",
        "a zip archive or a workbook",
        "save a workbook as CSV; a file in an archive is `inside(archive, path)`",
    ),
    (b"\xd0\xcf\x11\xe0", "an Office document", "save it as CSV or as plain text"),
    (b"PAR1", "Parquet", "read it with `parquet(…)`"),
    (b"\x93NUMPY", "a NumPy array", "read it with `npy(…)`"),
];

/// Without a byte-order mark, and with every line ending in `\n`.
pub fn read(file: &File) -> Result<String> {
    let bytes = super::open(file).and_then(super::read_all).map_err(|error| unreadable(file, &error))?;
    if let Some((_, what, help)) = OTHER_FORMATS.iter().find(|(magic, ..)| bytes.starts_with(magic)) {
        return Err(malformed(file, format!("is {what}, not text")).help(*help));
    }
    if bytes.get(257..262) == Some(b"ustar") && bytes[..257].contains(&0) {
        return Err(malformed(file, "is a tar archive, not text").help("a file in it is `inside(archive, path)`"));
    }
    let text = decode(bytes).map_err(|fault| malformed(file, fault).help("save it as UTF-8"))?;
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

/// Without a byte-order mark. An error goes on from the file's name.
pub fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let (encoding, mark) = match bytes[..] {
        [1..=255, 0, 1..=255, 0, ..] if !bytes.starts_with(&[0xff, 0xfe]) => (UTF_16LE, 0),
        [0, 1..=255, 0, 1..=255, ..] => (UTF_16BE, 0),
        _ => Encoding::for_bom(&bytes).unwrap_or((encoding_rs::UTF_8, 0)),
    };
    if encoding != encoding_rs::UTF_8 {
        let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
        return text.map(String::from).ok_or(format!("starts as {}, but does not go on so", encoding.name()));
    }
    match String::from_utf8(bytes) {
        Ok(text) => Ok(if mark > 0 { text[mark..].into() } else { text }),
        // Western text is hardly ever UTF-8 by chance, so a file with some of that is damaged, or in a third encoding.
        Err(error) if error.as_bytes().utf8_chunks().any(|chunk| !chunk.valid().is_ascii()) => {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.iter().filter(|&&byte| byte == b'\n').count() + 1;
            Err(format!("is neither UTF-8 nor Windows-1252: it has some of the first, but line {line} is not"))
        }
        Err(error) if is_another_script(error.as_bytes()) => {
            Err("is not UTF-8, and not Western text in Windows-1252".into())
        }
        Err(error) => Ok(WINDOWS_1252.decode_without_bom_handling(error.as_bytes()).0.into()),
    }
}

/// Western words have a letter beyond ASCII here and there, while other scripts have nothing else.
fn is_another_script(bytes: &[u8]) -> bool {
    let runs = bytes.split(u8::is_ascii).map(<[u8]>::len);
    2 * runs.clone().filter(|&len| len >= 3).sum::<usize>() > runs.sum()
}
