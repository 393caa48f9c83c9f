//! Downloads models from the Hugging Face Hub, into the cache of its own clients, so each finds what the other fetched.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::blocking::Response;
use reqwest::{Method, StatusCode};

use super::http::{self, HttpError, Requests};
use super::local::variable;
use super::{cache, download};
use crate::diagnostic::{Code, Diagnostic, Result, address};
use crate::record::Observer;
use crate::spec::Checksum;

pub const WEIGHTS: &str = "model.safetensors";
/// These files describe a model, which may lack them.
pub const DESCRIPTIONS: [&str; 2] = ["config.json", "preprocessor_config.json"];

/// A tokenizer is the first of these files. The others may have its chat template.
pub const TOKENIZER_FILES: [&str; 3] = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"];
/// This says how a language model is sampled.
pub const GENERATION: &str = "generation_config.json";

/// This names a model on the Hub. The front end has made sure that both fields are safe in a path and in an address.
pub struct HubModel<'a> {
    pub name: &'a str,
    pub revision: &'a str,
}

/// The Hub identifies a file by its commit and its ETag.
struct HubFile {
    commit: String,
    tag: String,
}

fn text(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_string_lossy().trim().into())
}

/// Makes the settings of requests, whose timeout in seconds is in the environment `variable`.
pub(super) fn requests(variable: &str) -> Requests {
    let seconds = text(variable).and_then(|seconds| seconds.parse::<u32>().ok()).unwrap_or(0);
    Requests { timeout: Duration::from_secs(seconds.into()), authorization: authorization() }
}

pub(super) fn is_offline() -> bool {
    text("HF_HUB_OFFLINE").is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

pub(super) fn is_a_hash(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn home() -> Option<PathBuf> {
    variable("HF_HOME").or_else(|| Some(cache::folder()?.with_file_name("huggingface")))
}

/// Returns the folder in which the cache keeps one of the `models` or `datasets`.
pub(super) fn repository(kind: &str, name: &str) -> Option<PathBuf> {
    let cache = variable("HF_HUB_CACHE").or_else(|| Some(home()?.join("hub")))?;
    Some(cache.join(format!("{kind}--{}", name.replace('/', "--"))))
}

pub(super) fn endpoint() -> String {
    text("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()).trim_end_matches('/').into()
}

fn authorization() -> Option<String> {
    let saved = || fs::read_to_string(variable("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?).ok();
    let token = text("HF_TOKEN").or_else(saved).filter(|token| !token.trim().is_empty())?;
    Some(format!("Bearer {}", token.trim()))
}

fn with_folder(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<(), String> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| make(path));
    made.map_err(|error| format!("cannot write {}: {error}", path.display()))
}

fn listed(response: &Response) -> Option<HubFile> {
    let header = |name: &str| http::header(response, name);
    let commit = header("x-repo-commit").filter(|commit| is_a_hash(commit, 40))?;
    let tag = header("x-linked-etag").or(header("etag"))?.trim_start_matches("W/").trim_matches('"');
    let is_plain = !tag.is_empty() && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_plain.then(|| HubFile { commit: commit.into(), tag: tag.into() })
}

/// Asks the Hub about a file, which the model may lack. A model that has been renamed is found by a redirect.
fn ask(endpoint: &str, url: &str) -> Result<Option<HubFile>, HttpError> {
    let response = requests("HF_HUB_ETAG_TIMEOUT").send(Method::HEAD, url, None, |own| listed(own).is_some())?;
    match response.status() {
        StatusCode::NOT_FOUND => Ok(None),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(HttpError::Permanent(
            "the hub has no such model, or wants a token for it in HF_TOKEN or the file of HF_TOKEN_PATH".into(),
        )),
        status if status.is_client_error() || status.is_server_error() => Err(http::refusal(&response)),
        _ => listed(&response).map(Some).ok_or_else(|| {
            let endpoint = address::bare(endpoint);
            HttpError::Permanent(format!("{endpoint} does not answer as the hub does, with a commit and an ETag"))
        }),
    }
}

impl HubModel<'_> {
    fn folder(&self) -> Option<PathBuf> {
        repository("models", self.name)
    }

    /// Returns the commit that the cache has for the revision. A branch stays at it, so that a result does not change
    /// with the Hub.
    pub fn known_commit(&self) -> Option<String> {
        let commit =
            fs::read_to_string(self.folder()?.join("refs").join(self.revision)).unwrap_or(self.revision.into());
        Some(commit.trim()).filter(|commit| is_a_hash(commit, 40)).map(String::from)
    }

    /// Returns that commit, if its weights are here.
    fn commit(&self, folder: &Path) -> Option<String> {
        self.known_commit().filter(|commit| folder.join("snapshots").join(commit).join(WEIGHTS).is_file())
    }

    /// Returns what the cache knows of a file: its path, or that the model has none.
    pub fn cached(&self, file: &str) -> Option<Option<PathBuf>> {
        let (folder, commit) = (self.folder()?, self.known_commit()?);
        let path = folder.join("snapshots").join(&commit).join(file);
        Self::is_settled(&folder, &commit, file).then(|| path.is_file().then_some(path))
    }

    /// Returns one file, which is downloaded if need be. Offline, the model lacks what the cache does.
    pub fn file(&self, file: &str, observer: Observer) -> Result<Option<PathBuf>> {
        if let Some(known) = self.cached(file).or(is_offline().then_some(None)) {
            return Ok(known);
        }
        let fetch = || {
            let (folder, known) = (self.folder().ok_or_else(|| cache::no_home("HF_HOME"))?, self.known_commit());
            match (self.fetch_one(&folder, known.as_deref().unwrap_or(self.revision), file, observer)?, known) {
                (Some(commit), None) => {
                    with_folder(&folder.join("refs").join(self.revision), |path| fs::write(path, commit))
                }
                (None, Some(commit)) => {
                    with_folder(&folder.join(".no_exist").join(commit).join(file), |path| fs::write(path, ""))
                }
                _ => Ok(()),
            }
        };
        fetch().map(|()| self.cached(file).flatten()).map_err(|cause| {
            Diagnostic::error(Code::Download, format!("cannot download the {file} of {}: {cause}", self.name))
                .help("a folder with a copy can take the place of `hub(…)`, and HF_ENDPOINT names a mirror")
        })
    }

    /// The error for a `file` that is needed, and that [`Self::file`] does not give.
    pub fn lacks(&self, file: &str) -> Diagnostic {
        let message = match is_offline() && self.cached(file).is_none() {
            true => format!("HF_HUB_OFFLINE is set, and the cache has no {file} of {}", self.name),
            false => format!("the hub has no {file} for {} at {}", self.name, self.revision),
        };
        Diagnostic::error(Code::Download, message)
    }

    /// Returns the model's tokenizer, if nothing of it is left to fetch.
    pub fn find_tokenizer(&self) -> Option<PathBuf> {
        let is_whole = is_offline() || TOKENIZER_FILES.iter().all(|file| self.cached(file).is_some());
        self.cached(TOKENIZER_FILES[0]).flatten().filter(|_| is_whole)
    }

    pub fn obtain_tokenizer(&self, observer: Observer) -> Result<PathBuf> {
        let tokenizer = self.file(TOKENIZER_FILES[0], observer)?.ok_or_else(|| self.lacks(TOKENIZER_FILES[0]))?;
        TOKENIZER_FILES[1..].iter().try_for_each(|file| self.file(file, observer).map(drop)).map(|()| tokenizer)
    }

    fn is_settled(folder: &Path, commit: &str, file: &str) -> bool {
        ["snapshots", ".no_exist"].iter().any(|subfolder| folder.join(subfolder).join(commit).join(file).is_file())
    }

    /// Tells for each of the [`DESCRIPTIONS`] whether the cache has it or knows that the model has none.
    pub fn settled_descriptions(&self) -> [bool; 2] {
        let kept = self.folder().and_then(|folder| Some((self.commit(&folder)?, folder)));
        DESCRIPTIONS.map(|file| kept.as_ref().is_some_and(|(commit, folder)| Self::is_settled(folder, commit, file)))
    }

    /// Returns the file of the model's weights, if nothing is left to fetch.
    pub fn find(&self) -> Option<PathBuf> {
        let folder = self.folder()?;
        let commit = self.commit(&folder)?;
        let is_whole = is_offline() || DESCRIPTIONS.iter().all(|file| Self::is_settled(&folder, &commit, file));
        is_whole.then(|| folder.join("snapshots").join(commit).join(WEIGHTS))
    }

    pub fn obtain(&self, observer: Observer) -> Result<PathBuf> {
        let error = |cause| Diagnostic::error(Code::Download, format!("cannot download {}: {cause}", self.name));
        let folder = self.folder().ok_or_else(|| error(cache::no_home("HF_HOME")))?;
        match self.find() {
            Some(file) => Ok(file),
            None if is_offline() => {
                Err(error("HF_HUB_OFFLINE is set".into()).note(format!("its weights are not in {}", folder.display())))
            }
            None => self.fetch(&folder, observer).map_err(|cause| match self.commit(&folder) {
                Some(_) => error(cause).note("its weights are here, and only its description is missing"),
                None => error(cause).help("`weights(file)` takes a copy, and HF_ENDPOINT names a mirror"),
            }),
        }
    }

    fn fetch(&self, folder: &Path, observer: Observer) -> Result<PathBuf, String> {
        let commit = match self.commit(folder) {
            Some(commit) => commit,
            None => {
                let lacking = || format!("the hub has no {WEIGHTS} for it at {}", self.revision);
                let commit = self.fetch_one(folder, self.revision, WEIGHTS, observer)?.ok_or_else(lacking)?;
                with_folder(&folder.join("refs").join(self.revision), |path| fs::write(path, &commit))?;
                commit
            }
        };
        for file in DESCRIPTIONS.into_iter().filter(|file| !Self::is_settled(folder, &commit, file)) {
            if self.fetch_one(folder, &commit, file, observer)?.is_none() {
                with_folder(&folder.join(".no_exist").join(&commit).join(file), |path| fs::write(path, ""))?;
            }
        }
        Ok(folder.join("snapshots").join(commit).join(WEIGHTS))
    }

    /// Downloads one file into the cache. Returns its commit, unless the model lacks the file.
    pub(super) fn fetch_one(
        &self,
        folder: &Path,
        revision: &str,
        file: &str,
        observer: Observer,
    ) -> Result<Option<String>, String> {
        let endpoint = &endpoint();
        let urls = [format!("{endpoint}/{}/resolve/{}/{file}", self.name, revision.replace('/', "%2F"))];

        let Some(HubFile { commit, tag }) = http::with_retries(&urls, observer, |url| ask(endpoint, url))? else {
            return Ok(None);
        };
        let blob = folder.join("blobs").join(&tag);
        if !blob.is_file() {
            // A large file's tag is its SHA-256.
            let checksum = is_a_hash(&tag, 64).then(|| Checksum::Sha256(tag.to_lowercase()));
            download::fetch(&requests("HF_HUB_DOWNLOAD_TIMEOUT"), &urls, checksum.as_ref(), &blob, observer)?;
        }
        let link = |path: &Path| {
            _ = fs::remove_file(path);
            #[cfg(unix)]
            if std::os::unix::fs::symlink(
                PathBuf::from("../".repeat(2 + file.matches('/').count())).join("blobs").join(&tag),
                path,
            )
            .is_ok()
            {
                return Ok(());
            }
            // Another process may have been first.
            if path.is_file() { Ok(()) } else { fs::copy(&blob, path).map(drop) }
        };
        with_folder(&folder.join("snapshots").join(&commit).join(file), link).map(|()| Some(commit))
    }
}
