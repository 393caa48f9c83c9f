//! Opens, stamps and lists the files that are already on this machine.

use std::fs::Metadata;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use crate::spec::{Digest, Located};

/// A named file is a path, with the place in the spec that names it.
pub type NamedFile = Located<PathBuf>;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Opens a file for reading, and decompresses it if it is gzipped.
pub fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    let mut file = BufReader::with_capacity(1 << 16, std::fs::File::open(path)?);
    Ok(match file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        true => Box::new(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(file))),
        false => Box::new(file),
    })
}

/// Maps a whole file for reading.
#[allow(unsafe_code)]
pub fn map(file: &std::fs::File) -> io::Result<memmap2::Mmap> {
    // SAFETY: the bytes are only ever read as numbers. A file that is rewritten meanwhile gives other numbers.
    unsafe { memmap2::Mmap::map(file) }
}

/// Hashes where a file is and its stamp.
pub fn stamp_of(path: &Path) -> io::Result<Digest> {
    Ok(location(path).then(Digest::of(&stamp(&path.metadata()?))))
}

pub fn read_all(mut from: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes).map(|_| bytes)
}

/// Hashes a file's size, times and inode, so the stamp changes when the file does.
pub fn stamp(metadata: &Metadata) -> u64 {
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut key = crate::random::Key::new(metadata.len(), "").with(modified.unwrap_or_default().as_nanos() as u64);
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        key = key.with(metadata.ctime() as u64).with(metadata.ctime_nsec() as u64).with(metadata.ino());
    }
    key.bits(0)
}

/// Hashes where a file is, however its path is spelt.
pub fn location(path: &Path) -> Digest {
    Digest::of_bytes(std::fs::canonicalize(path).as_deref().unwrap_or(path).as_os_str().as_encoded_bytes())
}

/// Tells whether an operating system or a notebook has left a file of this name among people's files.
pub fn is_junk(name: &str) -> bool {
    name.starts_with('.')
        || ["__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"].iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// Lists the names in a folder, in order and without junk.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().take(1000);
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.retain(|name| !is_junk(name));
    names.sort();
    names
}

pub fn is_gzipped(path: &Path) -> io::Result<bool> {
    Ok(read_all(std::fs::File::open(path)?.take(2))? == GZIP_MAGIC)
}
