//! Where a data file is on this machine.

use std::path::{Path, PathBuf};

use super::download;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Event, Observer};
use crate::spec::{Checksum, DataFile, Located};

const SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/share/datasets", "/usr/share/datasets"];

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn roots() -> impl Iterator<Item = PathBuf> {
    variable("EXP_DATA").into_iter().chain(SYSTEM_FOLDERS.map(PathBuf::from))
}

/// The last part of an address, made safe as a file name.
fn file_name(url: &str) -> String {
    let last = url.split(['?', '#']).next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let name: String = last.chars().filter(|&c| c.is_ascii_alphanumeric() || "._-".contains(c)).collect();
    if name.trim_matches('.').is_empty() { "file".into() } else { name }
}

/// Our folder in the user's cache.
pub fn cache() -> Option<PathBuf> {
    Some(variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("exp"))
}

fn in_cache(url: &str, (Checksum::Sha256(digits) | Checksum::Md5(digits)): &Checksum) -> Option<PathBuf> {
    Some(cache()?.join("downloads").join(digits).join(file_name(url)))
}

/// The path of a file that is here already.
pub fn find(file: &DataFile) -> Option<PathBuf> {
    let (url, checksum, folder) = match file {
        DataFile::Local(path) => return path.exists().then(|| path.clone()),
        DataFile::Installed(path) => return roots().map(|root| root.join(path)).find(|path| path.exists()),
        DataFile::Download { url, checksum, folder } => (url, checksum, folder),
    };
    // Debian writes `fashion-mnist`; some archives of MNIST unpack to `train-images.idx3-ubyte`.
    let name = file_name(url);
    let unpacked = name.strip_suffix(".gz").unwrap_or(&name);
    let names = [name.clone(), unpacked.to_string(), unpacked.replace("-idx", ".idx")];
    let folders: Vec<_> = folder.iter().flat_map(|folder| [folder.clone(), folder.replace('_', "-")]).collect();

    let folders = roots().flat_map(|root| folders.iter().map(move |folder| root.join(folder)));
    let copies = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    copies.chain(in_cache(url, checksum)).find(|path| path.is_file())
}

/// The path of a file, which is downloaded first if need be.
pub fn obtain(file: &Located<DataFile>, observer: Observer) -> Result<Located<PathBuf>> {
    let path = match (find(file), &file.value) {
        (Some(path), _) => path,
        (None, DataFile::Local(path)) => return Err(missing(path).at(&file.span)),
        (None, DataFile::Installed(path)) => return Err(not_installed(path).at(&file.span)),
        (None, DataFile::Download { url, checksum, folder }) => {
            observer(Event::Downloading { url });
            let fetched = in_cache(url, checksum)
                .ok_or_else(|| "there is no home folder to keep it in; set XDG_CACHE_HOME".to_string())
                .and_then(|path| download::fetch(url, checksum, &path).map(|()| path));
            fetched.map_err(|cause| {
                let error = Diagnostic::error(Code::Download, format!("cannot download {url}: {cause}")).at(&file.span);
                match folder {
                    Some(folder) => {
                        error.help(format!("a copy is used if it is at $EXP_DATA/{folder}/{}", file_name(url)))
                    }
                    None => error,
                }
            })?
        }
    };
    Ok(Located::new(path, &file.span))
}

/// For a file that is not here, and that no download would bring.
pub fn absence(file: &Located<DataFile>) -> Option<Diagnostic> {
    let fault = match &file.value {
        _ if find(file).is_some() => None,
        DataFile::Local(path) => Some(missing(path)),
        DataFile::Installed(path) => Some(not_installed(path)),
        DataFile::Download { .. } => None,
    };
    fault.map(|fault| fault.at(&file.span))
}

fn not_installed(path: &Path) -> Diagnostic {
    let roots: Vec<_> = roots().map(|root| root.display().to_string()).collect();
    Diagnostic::error(Code::DataMissing, format!("there is no {} in {}", path.display(), roots.join(" or ")))
        .help("set EXP_DATA to the folder that has it")
}

fn missing(path: &Path) -> Diagnostic {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().take(1000);
    let mut neighbours: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    neighbours.sort();
    Diagnostic::error(Code::DataMissing, format!("there is no file {}", path.display()))
        .help("a path is relative to the file that names it")
        .suggest(&path.file_name().unwrap_or_default().to_string_lossy(), neighbours.iter().map(String::as_str))
}
