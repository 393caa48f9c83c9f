//! Decodes text files. A code page cannot be told from its bytes, so no encoding is guessed at.

use encoding_rs::{DecoderResult, UTF_8};

use super::NamedFile;
use crate::data::errors::{malformed, unreadable};
use crate::diagnostic::Result;
use crate::spec::TextEncoding;

const UNPACK: &str = "unpack it, or pack it with gzip";
const SAVE_THE_SHEET: &str = "save the sheet as CSV";
const READ_THE_SHEET: &str = "read it with `excel(…)`";
const EXPORT: &str = "save it as CSV or as Parquet";
const OTHER_FORMATS: [(&[u8], &str, &str); 8] = [
    (b"BZh91AY", "packed with bzip2", UNPACK),
    (b"\xfd7zXZ", "packed with xz", UNPACK),
    (b"\x28\xb5\x2f\xfd", "packed with zstd", UNPACK),
    (b"PAR1", "Parquet", "read it with `parquet(…)`"),
    (b"\x93NUMPY", "a NumPy array", "read it with `npy(…)`"),
    (b"ARROW1\0", "a Feather or Arrow file", EXPORT),
    (b"X\n\0\0\0", "an R object (RDS)", EXPORT),
    (b"RDX3\n", "an R workspace", EXPORT),
];
/// Each is a zip archive with a member of this name.
const ZIPPED_FORMATS: [(&str, &str, &str); 4] = [
    ("xl/workbook.xml", "an Excel workbook (xlsx)", READ_THE_SHEET),
    ("xl/workbook.bin", "an Excel workbook (xlsb)", READ_THE_SHEET),
    ("word/document.xml", "a Word document", "save it as plain text"),
    ("Index/Document.iwa", "a Numbers workbook or another iWork document", SAVE_THE_SHEET),
];

/// Recognises a file that is no text. Returns what it is, and what to do with it.
fn other_format(bytes: &[u8]) -> Option<(&'static str, &'static str)> {
    if bytes.starts_with(b"PK\x03\x04") {
        let Ok(mut archive) = zip::ZipArchive::new(std::io::Cursor::new(bytes)) else {
            return Some(("a zip archive or a workbook that is damaged or cut short", "copy or download it again"));
        };
        let media_type =
            archive.by_name("mimetype").ok().and_then(|member| super::read_all(std::io::Read::take(member, 100)).ok());
        let media_type = media_type.unwrap_or_default();
        let known = ZIPPED_FORMATS.iter().find(|(member, ..)| archive.index_for_name(member).is_some());
        Some(match known {
            Some(&(_, what, help)) => (what, help),
            None if media_type.ends_with(b"opendocument.spreadsheet") => {
                ("an OpenDocument workbook (ods)", READ_THE_SHEET)
            }
            None => ("a zip archive", "a file in it is `inside(archive, path)`"),
        })
    } else if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        // The streams of an Office file have names in UTF-16.
        let has = |name: &[u8]| bytes.windows(name.len()).any(|window| window == name);
        Some(match has(b"W\0o\0r\0k\0b\0o\0o\0k\0\0\0") || has(b"B\0o\0o\0k\0\0\0") {
            true => ("an Excel workbook (xls)", READ_THE_SHEET),
            false => ("an Office document or a workbook with a password", "save it as CSV or as plain text"),
        })
    } else if bytes.get(257..262) == Some(b"ustar") && bytes[..257].contains(&0) {
        Some(("a tar archive", "a file in it is `inside(archive, path)`"))
    } else {
        OTHER_FORMATS.iter().find(|(magic, ..)| bytes.starts_with(magic)).map(|&(_, what, help)| (what, help))
    }
}

/// Reads a text file. The text has no byte-order mark, and each of its lines ends in `\n`.
pub fn read(file: &NamedFile, encoding: Option<TextEncoding>) -> Result<String> {
    decode_file(file, read_undecoded(file)?, encoding)
}

/// Reads a file's bytes, unless they are of a known format that is no text.
pub fn read_undecoded(file: &NamedFile) -> Result<Vec<u8>> {
    let bytes = super::open(file).and_then(super::read_all).map_err(|error| unreadable(file, &error))?;
    match other_format(&bytes) {
        Some((what, help)) => Err(malformed(file, format!("is {what}, not text")).help(help)),
        None => Ok(bytes),
    }
}

/// Does the rest of [`read`]. It fails only where the bytes are in another encoding.
pub fn decode_file(file: &NamedFile, bytes: Vec<u8>, encoding: Option<TextEncoding>) -> Result<String> {
    let text = decode(&bytes, encoding).map_err(|reason| {
        malformed(file, reason).help(
            "save it as UTF-8, or name its encoding: `encoding = \"windows-1252\"` in the source, or `--encoding windows-1252` for `exp predict`. That is the Western one. Others are windows-1250 (Central European), windows-1251 (Cyrillic), gbk, big5, shift_jis and euc-kr",
        )
    })?;
    drop(bytes);
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

/// Decodes by the byte-order mark, which is dropped, or else by `encoding` or as UTF-8. An error follows a file's name.
pub fn decode(bytes: &[u8], encoding: Option<TextEncoding>) -> Result<String, String> {
    let mut decoder = encoding.unwrap_or(UTF_8).new_decoder();
    let capacity = decoder.max_utf8_buffer_length_without_replacement(bytes.len()).ok_or("is too long")?;
    let mut text = String::with_capacity(capacity);
    let (outcome, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, true);
    text.shrink_to_fit();
    // No text has a NUL before its end, but UTF-16 that is read as bytes is full of them.
    let end = match (text.trim_end_matches('\0').find('\0'), outcome) {
        (Some(at), _) => at,
        (None, DecoderResult::InputEmpty) => return Ok(text),
        (None, _) => text.len(),
    };
    let line = text[..end].replace("\r\n", "\n").matches(['\n', '\r']).count() + 1;
    Err(format!("is not {} text in line {line}", decoder.encoding().name()))
}
