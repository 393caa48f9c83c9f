//! Writes the output files that users name. An existing file is replaced only if it is still as exp left it. A checksum
//! inside the file, its *seal*, shows that wherever the file has been moved.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::Digest;
use crate::store;

/// The kind of file to seal, which decides how the checksum is embedded as a comment that readers ignore.
#[derive(Clone, Copy)]
pub enum Seal {
    /// A spec, or Python.
    Spec,
    /// HTML and SVG.
    Markup,
    Onnx,
    Pdf,
    Png,
}

/// The size of a PNG chunk without data, such as the one that ends the file.
const EMPTY_CHUNK: usize = 12;

impl Seal {
    /// Returns the comment that holds the checksum. It has the same length for any `contents`.
    fn comment(self, contents: &[u8]) -> Vec<u8> {
        let checksum = &Digest::of_bytes(contents).to_string()[..16];
        let text = format!("exp replaces this file only while the rest has the checksum {checksum}");
        match self {
            Self::Spec => format!("\n# {text}\n").into(),
            Self::Markup => format!("<!-- {text} -->\n").into(),
            Self::Pdf => format!("\n% {text}\n").into(),
            // The model's `doc_string`, which is field 6. Fields may come in any order.
            Self::Onnx => [&[(6 << 3) | 2, text.len() as u8], text.as_bytes()].concat(),
            Self::Png => {
                let (chunk, mut crc) = (format!("tEXtComment\0{text}"), flate2::Crc::new());
                crc.update(chunk.as_bytes());
                [&(chunk.len() as u32 - 4).to_be_bytes(), chunk.as_bytes(), &crc.sum().to_be_bytes()].concat()
            }
        }
    }

    /// Returns how many bytes of the file follow the comment.
    fn trailer_len(self) -> usize {
        if matches!(self, Self::Png) { EMPTY_CHUNK } else { 0 }
    }

    pub fn put_on(self, contents: &[u8]) -> Vec<u8> {
        let (head, tail) = contents.split_at(contents.len().saturating_sub(self.trailer_len()));
        [head, &self.comment(contents), tail].concat()
    }

    pub fn is_intact(self, file: &[u8]) -> bool {
        let Some(head) = file.len().checked_sub(self.comment(&[]).len() + self.trailer_len()) else { return false };
        self.put_on(&[&file[..head], &file[file.len() - self.trailer_len()..]].concat()) == file
    }
}

/// What is already at the path that a file is to be written to.
pub enum Occupant {
    /// Nothing, or an empty file.
    Free,
    File(Vec<u8>),
    Link,
}

impl Occupant {
    pub fn at(path: &Path) -> Result<Self> {
        let refuse = |cause: String| Diagnostic::io(Code::Write, "write", path, cause);
        match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::Free),
            Err(error) => Err(refuse(error.to_string())),
            Ok(file) if file.is_symlink() => Ok(Self::Link),
            Ok(file) if !file.is_file() => Err(refuse("it is a folder or a device".into()).help("choose another name")),
            Ok(file) if file.len() == 0 => Ok(Self::Free),
            // A file that cannot be read is not taken for an export.
            Ok(_) => Ok(Self::File(fs::read(path).unwrap_or_default())),
        }
    }
}

/// Quotes `text` as one word of a shell command.
pub fn for_the_shell(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:,@%+".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn replace(to: &Path, bytes: &[u8]) -> Result<()> {
    store::write_whole(to, bytes).map_err(|error| Diagnostic::io(Code::Write, "write", to, error))
}

/// Chooses the seal for a report, a plot or a sheet of images.
fn seal_for(contents: &[u8]) -> Seal {
    match contents.first_chunk() {
        Some(b"\x89PNG") => Seal::Png,
        Some(b"%PDF") => Seal::Pdf,
        _ => Seal::Markup,
    }
}

/// Recognizes a report of the first release, which has no seal but begins like a current one, up to the title.
fn is_an_earlier_page(old: &[u8], new: &[u8]) -> bool {
    let [old, new] = [old, new].map(String::from_utf8_lossy);
    let head = new.split_once("<title>").map(|(head, _)| head).filter(|head| head.starts_with("<!doctype html>"));
    head.is_some_and(|head| old.starts_with(head)) && old.ends_with("</script></body></html>\n")
}

/// Fails if [`write`] would refuse to replace what is at `to`.
pub fn check(to: &Path, contents: &[u8]) -> Result<()> {
    let why = match Occupant::at(to)? {
        Occupant::Free => return Ok(()),
        Occupant::File(old) if old == contents || seal_for(contents).is_intact(&old) => return Ok(()),
        Occupant::File(old) if is_an_earlier_page(&old, contents) => return Ok(()),
        Occupant::File(_) => "exists, and is not as exp has left it",
        Occupant::Link => "is a symbolic link",
    };
    let name = to.display().to_string();
    Err(Diagnostic::error(Code::Write, format!("{name} {why}"))
        .help(format!("choose another name, or remove it first: `rm -- {}`", for_the_shell(&name))))
}

/// Seals and writes a report, a plot or a sheet of images.
pub fn write(to: &Path, contents: &[u8]) -> Result<()> {
    check(to, contents)?;
    replace(to, &seal_for(contents).put_on(contents))
}
