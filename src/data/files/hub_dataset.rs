//! Downloads the Parquet files of one split of a dataset on the Hugging Face Hub.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use reqwest::{Method, StatusCode};
use serde::Deserialize;

use super::cache;
use super::http::{self, HttpError};
use super::hub::{self, HubModel};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::Observer;
use crate::spec::{Digest, HubSplit};

const FOLDER: &str = "hub-splits";

/// What the Hub says about a dataset: its commit and its files.
#[derive(Deserialize)]
struct HubListing {
    sha: String,
    siblings: Vec<ListedFile>,
}

#[derive(Deserialize)]
struct ListedFile {
    rfilename: String,
}

fn folder_name(HubSplit { name, revision, config, split }: &HubSplit) -> String {
    let digest = Digest::of(&(name, revision, config, split)).to_string();
    format!("{}-{split}-{}", name.replace('/', "--"), &digest[..8])
}

/// Returns the folder with the split's parts, if it is here. A branch stays at the commit that was downloaded.
pub fn find(split: &HubSplit) -> Option<PathBuf> {
    let folder = cache::folder()?.join(FOLDER).join(folder_name(split));
    folder.is_dir().then_some(folder)
}

pub fn obtain(split: &HubSplit, observer: Observer) -> Result<PathBuf> {
    let error = |cause: String| Diagnostic::error(Code::Download, format!("cannot download {}: {cause}", split.name));
    if hub::is_offline() {
        return Err(error("HF_HUB_OFFLINE is set".into()));
    }
    let urls =
        [format!("{}/api/datasets/{}/revision/{}", hub::endpoint(), split.name, split.revision.replace('/', "%2F"))];
    let listing = http::with_retries(&urls, observer, list).map_err(error)?;
    let parts = choose(split, &listing)?;
    fetch(split, &listing.sha, &parts, observer).map_err(error)
}

fn list(url: &str) -> Result<HubListing, HttpError> {
    let response = hub::requests("HF_HUB_ETAG_TIMEOUT").send(Method::GET, url, None, |_| false)?;
    match response.status() {
        StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(HttpError::Permanent(
            "the hub has no such dataset or revision, or wants a token for it in HF_TOKEN".into(),
        )),
        status if !status.is_success() => Err(http::refusal(&response)),
        _ => (serde_json::from_slice::<HubListing>(&response.bytes()?).ok())
            .filter(|listing| hub::is_a_hash(&listing.sha, 40))
            .ok_or_else(|| HttpError::Permanent("the server does not list its files as the hub does".into())),
    }
}

/// Returns the config and the split of a Parquet file. The Hub's layouts are `CONFIG/SPLIT-00000-of-00002.parquet`,
/// `CONFIG/SPLIT.parquet` and `CONFIG/SPLIT/0000.parquet`.
fn place_of(path: &str) -> Option<(&str, &str)> {
    let is_plain = |part: &str| {
        !part.starts_with('.')
            && !part.is_empty()
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let stem = path.strip_suffix(".parquet").filter(|_| path.split('/').all(is_plain))?;
    let (folder, name) = stem.rsplit_once('/').unwrap_or(("", stem));
    match name.starts_with(|first: char| first.is_ascii_digit()) {
        true => Some(folder.rsplit_once('/').unwrap_or(("", folder))),
        false => Some((folder, name.split('-').next()?)),
    }
}

/// Returns the files of the split, in order.
fn choose<'a>(wanted: &HubSplit, listing: &'a HubListing) -> Result<Vec<&'a str>> {
    let mut configs: BTreeMap<&str, BTreeMap<&str, Vec<&str>>> = BTreeMap::new();
    for ListedFile { rfilename } in &listing.siblings {
        if let Some((config, split)) = place_of(rfilename) {
            configs.entry(config).or_default().entry(split).or_default().push(rfilename);
        }
    }
    let refuse = |what: String, choices: Vec<&str>| {
        Diagnostic::error(Code::DataMissing, format!("{} {what}", wanted.name))
            .note(format!("it has {}", choices.join(", ")))
    };
    let names = Vec::from_iter(configs.keys().copied());
    let splits = match (&wanted.config, &names[..]) {
        (_, []) => {
            let error = Diagnostic::error(Code::DataMissing, format!("{} has no Parquet files", wanted.name));
            return Err(
                error.help("the hub keeps a converted copy of most datasets, at `revision = \"refs/convert/parquet\"`")
            );
        }
        (None, [only]) => &configs[only],
        (None, [first, ..]) => {
            return Err(refuse("has several configs".into(), names.clone())
                .help(format!("choose one, as in `config = \"{first}\"`")));
        }
        (Some(config), _) => {
            configs.get(&**config).ok_or_else(|| refuse(format!("has no config `{config}`"), names))?
        }
    };
    let lacking = || refuse(format!("has no split `{}`", wanted.split), splits.keys().copied().collect());
    let mut parts = splits.get(&*wanted.split).ok_or_else(lacking)?.clone();
    parts.sort_unstable();
    Ok(parts)
}

/// Downloads the `parts` into the cache of the Hub's own clients, and gathers them in a folder of their own.
fn fetch(split: &HubSplit, commit: &str, parts: &[&str], observer: Observer) -> Result<PathBuf, String> {
    let repository = hub::repository("datasets", &split.name).ok_or_else(|| cache::no_home("HF_HOME"))?;
    let (name, all) = (format!("datasets/{}", split.name), cache::subfolder(FOLDER)?);
    let unwritable = |error: std::io::Error| format!("cannot write in {}: {error}", all.display());
    let draft = tempfile::tempdir_in(&all).map_err(unwritable)?;
    for part in parts {
        let fetched = HubModel { name: &name, revision: commit }.fetch_one(&repository, commit, part, observer)?;
        let file =
            repository.join("snapshots").join(fetched.ok_or_else(|| format!("the hub lists {part}, but lacks it"))?);
        let (file, own) = (fs::canonicalize(file.join(part)), Path::new(part).file_name().unwrap_or_default());
        let (file, own) = (file.map_err(unwritable)?, draft.path().join(own));
        fs::hard_link(&file, &own).or_else(|_| fs::copy(&file, &own).map(drop)).map_err(unwritable)?;
    }
    let folder = all.join(folder_name(split));
    // Another process may have been first.
    match fs::rename(draft.path(), &folder) {
        Err(error) if !folder.is_dir() => Err(unwritable(error)),
        _ => Ok(folder),
    }
}
