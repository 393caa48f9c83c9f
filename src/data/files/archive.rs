//! Reads zip and tar archives. Each is unpacked once, into its own folder in the cache, and cannot write elsewhere.

use std::fs;
use std::io::{self, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use super::{NamedFile, cache};
use crate::data::errors::{malformed, quoted, quoted_list, unreadable};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Event, Observer};
use crate::spec::Digest;

/// These are the kinds of archive that can be read.
#[derive(Clone, Copy, PartialEq)]
pub enum ArchiveKind {
    Zip,
    /// A tar archive may be gzipped.
    Tar,
}

/// Recognises an archive by its contents.
pub fn kind(path: &Path) -> Option<ArchiveKind> {
    let start = super::read_all(super::open(path).ok()?.take(512)).ok()?;
    if start.starts_with(b"PK\x03\x04") {
        return Some(ArchiveKind::Zip);
    }
    let header = Some(&start[..]).filter(|start| start.len() == 512).map(tar::Header::from_byte_slice)?;
    let mut summed = header.clone();
    summed.set_cksum();
    (header.cksum().ok()? == summed.cksum().ok()?).then_some(ArchiveKind::Tar)
}

pub fn open_zip(path: &Path) -> io::Result<zip::ZipArchive<BufReader<fs::File>>> {
    Ok(zip::ZipArchive::new(BufReader::new(fs::File::open(path)?))?)
}

/// Calls `visit` with the name and the bytes of each file in an archive. A link is refused.
pub fn each_file(archive: &NamedFile, mut visit: impl FnMut(&str, &mut dyn Read) -> Result<()>) -> Result<()> {
    let fail = |error: io::Error| match error.raw_os_error() {
        Some(_) => unreadable(archive, &error),
        None => malformed(archive, format!("is damaged or cut short: {error}")),
    };
    let link = |name: &str| {
        let reason = format!("has the link {}, which is not followed", quoted(name));
        Err(malformed(archive, reason).help("unpack it yourself"))
    };
    match kind(archive) {
        None => return Err(malformed(archive, "is no folder, and no zip, tar or tar.gz archive")),
        Some(ArchiveKind::Zip) => {
            let mut zip = open_zip(archive).map_err(fail)?;
            for index in 0..zip.len() {
                let mut entry = zip.by_index(index).map_err(|error| fail(error.into()))?;
                let name = entry.name().map_err(|error| fail(error.into()))?.replace('\\', "/");
                if entry.is_symlink() {
                    return link(&name);
                } else if !entry.is_dir() {
                    visit(&name, &mut entry)?;
                }
            }
        }
        Some(ArchiveKind::Tar) => {
            let mut tar = tar::Archive::new(super::open(archive).map_err(fail)?);
            for entry in tar.entries().map_err(fail)? {
                let mut entry = entry.map_err(fail)?;
                let (name, kind) =
                    (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), entry.header().entry_type());
                if kind.is_symlink() || kind.is_hard_link() {
                    return link(&name);
                } else if kind.is_file() {
                    visit(&name, &mut entry)?;
                }
            }
            // gzip checks its sum at the very end.
            io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(fail)?;
        }
    }
    Ok(())
}

/// Returns the path in the cache for what is unpacked from this file, as it is now.
fn place_for(archive: &NamedFile) -> Result<PathBuf> {
    let stamp = super::stamp(&fs::metadata(&archive.value).map_err(|error| unreadable(archive, &error))?);
    let subfolder = cache::subfolder("unpacked").map_err(|cause| cannot_unpack(archive, cause))?;
    Ok(subfolder.join(&Digest::of_json(&(super::location(archive), stamp)).to_string()[..16]))
}

fn cannot_unpack(archive: &NamedFile, cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::io(Code::DataFormat, "unpack", archive, cause).at(&archive.span)
}

/// Returns the folder with an archive's contents. A folder stands for itself.
pub fn unpacked(archive: &NamedFile, observer: Observer) -> Result<PathBuf> {
    if archive.is_dir() {
        return Ok(archive.value.clone());
    }
    let folder = place_for(archive)?;
    if folder.is_dir() {
        return Ok(folder);
    }
    let fail = |error: io::Error| cannot_unpack(archive, error);
    let (draft, mut done) = (tempfile::tempdir_in(folder.with_file_name("")).map_err(fail)?, 0);
    each_file(archive, |name, bytes| {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            let reason = format!("has the file {}, which would lie outside its folder", quoted(name));
            return Err(malformed(archive, reason));
        }
        let path = draft.path().join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(fail)?;
        done += fs::File::create(path).and_then(|mut file| io::copy(bytes, &mut file)).map_err(fail)?;
        observer(Event::Working { what: "unpacking", done, total: None, counts_bytes: true });
        Ok(())
    })?;
    // Another process may have been quicker.
    fs::rename(draft.path(), &folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(fail(error)) })?;
    Ok(folder)
}

/// Finds a `path` in an archive. The one folder that the archive may be wrapped in need not be named.
pub fn part(archive: &NamedFile, path: &str, observer: Observer) -> Result<PathBuf> {
    let root = unpacked(archive, observer)?;
    let inner = unwrapped(&root);
    [root.join(path), inner.join(path)].into_iter().find(|path| path.exists()).ok_or_else(|| {
        Diagnostic::error(Code::DataMissing, format!("there is no {} in {}", quoted(path), archive.display()))
            .at(&archive.span)
            .note(format!("it has {}", quoted_list(super::names_in(&inner))))
    })
}

/// Returns the folder that is all there is in `root`, or else `root`.
pub fn unwrapped(root: &Path) -> PathBuf {
    match &super::names_in(root)[..] {
        [only] if root.join(only).is_dir() => root.join(only),
        _ => root.into(),
    }
}

/// Returns the file itself or, if it is gzipped, a plain copy that can be read at any offset.
pub fn seekable(file: &NamedFile) -> Result<PathBuf> {
    if !super::is_gzipped(file).map_err(|error| unreadable(file, &error))? {
        return Ok(file.value.clone());
    }
    let path = place_for(file)?.with_extension("tar");
    if !path.is_file() {
        let copy = |draft: &mut fs::File| io::copy(&mut super::open(file)?, draft).and_then(|_| draft.sync_all());
        cache::write_atomically(&path, copy).map_err(|error| cannot_unpack(file, error))?;
    }
    Ok(path)
}
