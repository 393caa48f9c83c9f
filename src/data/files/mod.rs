//! Finds a data file on this machine, and downloads or unpacks it if need be.

pub mod archive;
pub mod cache;
mod download;
pub mod http;
pub mod hub;
mod hub_dataset;
mod local;
mod pattern;
pub mod text;

use std::path::{Path, PathBuf};

pub use local::{NamedFile, is_gzipped, is_junk, location, map, names_in, open, read_all, stamp, stamp_of};

use crate::diagnostic::{Code, Diagnostic, Result, address};
use crate::record::Observer;
use crate::spec::{Checksum, DataFile, Located};
use local::variable;

const SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/share/datasets", "/usr/share/datasets"];

fn roots() -> impl Iterator<Item = PathBuf> {
    variable("EXP_DATA").into_iter().chain(SYSTEM_FOLDERS.map(PathBuf::from))
}

/// Returns the last part of an address, made safe as a file name.
fn file_name(url: &str) -> String {
    let url = address::bare(url);
    let last = url.split(['?', '#']).next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let name: String = last.chars().filter(|&c| c.is_ascii_alphanumeric() || "._-".contains(c)).collect();
    if name.trim_matches('.').is_empty() { "file".into() } else { name }
}

fn in_cache(url: &str, (Checksum::Sha256(digits) | Checksum::Md5(digits)): &Checksum) -> Option<PathBuf> {
    Some(cache::folder()?.join("downloads").join(digits).join(file_name(url)))
}

/// Finds a file that is here already. For a pattern that is the first match, and for a part of an archive the archive.
pub fn find(file: &DataFile) -> Option<PathBuf> {
    let (url, checksum, folder) = match file {
        DataFile::Local(path) => return path.exists().then(|| path.clone()),
        DataFile::Pattern(path) => return pattern::expand(path).ok()?.into_iter().find(|path| path.exists()),
        DataFile::Inside { archive, .. } => return find(archive),
        DataFile::Installed(path) => return roots().map(|root| root.join(path)).find(|path| path.exists()),
        DataFile::Hub(split) => return hub_dataset::find(split),
        DataFile::HubTokenizer { name, revision } => return hub::HubModel { name, revision }.find_tokenizer(),
        DataFile::Download { urls, checksum, folder } => (&urls[0], checksum, folder),
    };
    // Debian writes `fashion-mnist`; some archives of MNIST unpack to `train-images.idx3-ubyte`.
    let name = file_name(url);
    let unpacked = name.strip_suffix(".gz").unwrap_or(&name);
    let names = [name.clone(), unpacked.to_string(), unpacked.replace("-idx", ".idx")];
    let folders: Vec<_> = folder.iter().flat_map(|folder| [folder.clone(), folder.replace('_', "-")]).collect();

    let folders = || roots().flat_map(|root| folders.iter().map(move |folder| root.join(folder)));
    let copies = folders().flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    // The folder of an archive that is not there stands for what the archive unpacks to.
    let is_archive = [".tar", ".tgz", ".zip"].iter().any(|end| unpacked.ends_with(end));
    let is_filled =
        |folder: &PathBuf| is_archive && std::fs::read_dir(folder).is_ok_and(|mut all| all.next().is_some());
    copies.chain(in_cache(url, checksum)).find(|path| path.is_file()).or_else(|| folders().find(is_filled))
}

/// Like [`find`], with all matches of a pattern.
pub fn find_all(file: &DataFile) -> Option<Vec<PathBuf>> {
    if let DataFile::Pattern(path) = file { pattern::expand(path).ok() } else { find(file).map(|path| vec![path]) }
}

/// Tells whether a file is not here, and a download would bring it.
pub fn is_remote(file: &DataFile) -> bool {
    match file {
        DataFile::Inside { archive, .. } => is_remote(archive),
        _ => {
            matches!(file, DataFile::Download { .. } | DataFile::Hub(_) | DataFile::HubTokenizer { .. })
                && find(file).is_none()
        }
    }
}

/// Returns the path of a file, which is downloaded or unpacked first if need be.
pub fn obtain(file: &Located<DataFile>, observer: Observer) -> Result<NamedFile> {
    let path = match (find(file), &file.value) {
        (_, DataFile::Inside { archive, path }) => {
            let archive = obtain(&Located::new(DataFile::clone(archive), &file.span), observer)?;
            archive::part(&archive, path, observer)
        }
        (Some(path), _) => Ok(path),
        (None, DataFile::Local(path) | DataFile::Pattern(path)) => Err(missing(path).at(&file.span)),
        (None, DataFile::Installed(path)) => Err(not_installed(path).at(&file.span)),
        (None, DataFile::Hub(split)) => hub_dataset::obtain(split, observer).map_err(|error| error.at(&file.span)),
        (None, DataFile::HubTokenizer { name, revision }) => {
            hub::HubModel { name, revision }.obtain_tokenizer(observer).map_err(|error| error.at(&file.span))
        }
        (None, DataFile::Download { urls, checksum, folder }) => {
            let url = &urls[0];
            let kept = in_cache(url, checksum);
            let fetched = (kept.clone()).ok_or_else(|| cache::no_home("XDG_CACHE_HOME")).and_then(|path| {
                let urls = Vec::from_iter(urls.iter().map(|url| address::unmasked(url)));
                download::fetch(&http::Requests::default(), &urls, Some(checksum), &path, observer).map(|()| path)
            });
            fetched.map_err(|cause| {
                let or_mirrors = if urls.len() > 1 { " or its mirrors; at the last that was tried" } else { "" };
                let message = format!("cannot download {}{or_mirrors}: {cause}", address::bare(url));
                let mut error = Diagnostic::error(Code::Download, message).at(&file.span);
                if urls.iter().any(|url| address::unmasked(url) != *url) {
                    error = error.note("its credentials or its query were not stored, and `***` stands where they go");
                }
                let copy = folder.as_ref().map(|folder| format!("$EXP_DATA/{folder}/{}", file_name(url)));
                let copy = copy.or(kept.map(|path| path.display().to_string()));
                copy.into_iter().fold(error, |error, copy| error.help(format!("a copy is used if it is at {copy}")))
            })
        }
    };
    Ok(Located::new(path?, &file.span))
}

/// Obtains each file that a pattern stands for, or the one file that anything else does.
pub fn obtain_all(file: &Located<DataFile>, observer: Observer) -> Result<Vec<NamedFile>> {
    let DataFile::Pattern(path) = &file.value else { return Ok(vec![obtain(file, observer)?]) };
    let paths = pattern::expand(path).map_err(|cause| {
        Diagnostic::error(Code::DataMissing, format!("the pattern {} {cause}", path.display())).at(&file.span)
    })?;
    paths.into_iter().map(|path| obtain(&Located::new(DataFile::Local(path), &file.span), observer)).collect()
}

fn not_installed(path: &Path) -> Diagnostic {
    let roots: Vec<_> = roots().map(|root| root.display().to_string()).collect();
    Diagnostic::error(Code::DataMissing, format!("there is no {} in {}", path.display(), roots.join(" or ")))
        .help("set EXP_DATA to the folder that has it")
}

fn missing(path: &Path) -> Diagnostic {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    Diagnostic::no_file(Code::DataMissing, path)
        .suggest(&path.file_name().unwrap_or_default().to_string_lossy(), names_in(folder).iter().map(String::as_str))
}
