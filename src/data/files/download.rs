//! Downloads one file, resuming earlier attempts. It gets its name only once it is whole and has the right checksum.

use std::fs;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use md5::Md5;
use reqwest::header::{CONTENT_RANGE, RANGE};
use reqwest::{Method, StatusCode};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::cache::{self, unwritable};
use super::http::{self, HttpError, Requests};
use crate::diagnostic::address;
use crate::record::{Event, Observer};
use crate::spec::Checksum;

const PART: &str = ".part";
/// A partial download that has not grown for so long is deleted.
const ABANDONED: Duration = Duration::from_secs(900);

struct Download<'a> {
    requests: &'a Requests,
    checksum: Option<&'a Checksum>,
    folder: &'a Path,
    /// The bytes so far go to this partial file, to which no other process writes.
    part: NamedTempFile,
    /// The partial file has never had more bytes than this.
    longest: u64,
    observer: Observer<'a>,
}

/// Downloads to `path` from any of the `addresses`, which are mirrors. An error is its cause, in words.
pub fn fetch(
    requests: &Requests,
    addresses: &[String],
    checksum: Option<&Checksum>,
    path: &Path,
    observer: Observer,
) -> Result<(), String> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let prefix = format!(".{}.", path.file_name().unwrap_or_default().display());
    let cannot_write = |error: io::Error| unwritable(folder, &error);
    fs::create_dir_all(folder).map_err(cannot_write)?;
    let earlier = parts(folder, &prefix);
    let mut part = cache::drafts().prefix(&prefix).suffix(PART).tempfile_in(folder).map_err(cannot_write)?;
    // Only a checksum shows that two parts are of one file. The part is copied, as its writer may be at work.
    if let Some(mut longest) = earlier.last().filter(|_| checksum.is_some()).and_then(|own| fs::File::open(own).ok()) {
        io::copy(&mut longest, &mut part).map_err(cannot_write)?;
    }
    let is_abandoned = |path: &&PathBuf| {
        fs::metadata(path).and_then(|own| own.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age > ABANDONED))
    };
    earlier.iter().filter(is_abandoned).for_each(|path| _ = fs::remove_file(path));

    let mut download = Download { requests, checksum, folder, part, longest: 0, observer };
    let mut last = None;
    let outcome = http::with_retries(addresses, observer, |url| {
        if last.replace(url.to_string()).is_none_or(|last| last != url) {
            observer(Event::Downloading { url: &address::bare(url), after: None });
        }
        download.attempt(url)
    });
    let mut part = download.part;
    if outcome.is_err() {
        let is_worth_keeping = checksum.is_some() && part.stream_position().is_ok_and(|len| len > 0);
        part.disable_cleanup(is_worth_keeping);
    } else if let Err(error) = part.as_file().sync_all().and_then(|()| Ok(part.persist(path)?)) {
        // Another process may have been first, and have removed this part.
        return if path.is_file() { Ok(()) } else { Err(cannot_write(error)) };
    } else {
        parts(folder, &prefix).iter().for_each(|path| _ = fs::remove_file(path));
    }
    outcome
}

/// Lists the partial downloads of one file, the longest last.
fn parts(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let is_a_part = |entry: &fs::DirEntry| {
        entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(PART))
    };
    let mut all = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().filter(is_a_part));
    all.sort_by_cached_key(|entry| entry.metadata().map_or(0, |own| own.len()));
    all.iter().map(fs::DirEntry::path).collect()
}

impl Download<'_> {
    fn attempt(&mut self, url: &str) -> Result<(), HttpError> {
        let folder = self.folder;
        let cannot_write = |error: io::Error| HttpError::Permanent(unwritable(folder, &error));
        let have = if self.checksum.is_some() { self.part.stream_position().map_err(cannot_write)? } else { 0 };
        let range = (have > 0).then(|| (RANGE, format!("bytes={have}-")));
        let mut response = self.requests.send(Method::GET, url, range, |_| false)?;
        let is_the_rest =
            http::header(&response, CONTENT_RANGE).is_some_and(|range| range.starts_with(&format!("bytes {have}-")));
        let start = match response.status() {
            StatusCode::OK => 0,
            StatusCode::PARTIAL_CONTENT if is_the_rest => have,
            // The partial file may be whole already.
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if have > 0 => return self.verify(true),
            _ => return Err(http::refusal(&response)),
        };
        self.truncate(start).map_err(cannot_write)?;

        let (total, mut done) = (response.content_length().map(|rest| start + rest), start);
        let mut buffer = vec![0; 1 << 16];
        loop {
            let count = match response.read(&mut buffer) {
                Ok(0) => return self.verify(start > 0),
                Ok(count) => count,
                Err(error) if done > self.longest.max(start) => {
                    self.longest = done;
                    return Err(HttpError::Interrupted(http::cause(&error)));
                }
                Err(error) => return Err(HttpError::Transient(http::cause(&error))),
            };
            self.part.write_all(&buffer[..count]).map_err(cannot_write)?;
            done += count as u64;
            (self.observer)(Event::Working { what: "downloading", done, total, counts_bytes: true });
        }
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.part.as_file().set_len(len)?;
        self.part.seek(io::SeekFrom::Start(len)).map(drop)
    }

    /// Empties the partial file if its checksum is wrong. Where it `is_resumed`, the next attempt may do better.
    fn verify(&mut self, is_resumed: bool) -> Result<(), HttpError> {
        let folder = self.folder;
        let cannot_write = |error: io::Error| HttpError::Permanent(unwritable(folder, &error));
        let (expected, found) = match self.checksum {
            None => return Ok(()),
            Some(Checksum::Md5(digits)) => (digits, hash::<Md5>(self.part.as_file())),
            Some(Checksum::Sha256(digits)) => (digits, hash::<Sha256>(self.part.as_file())),
        };
        let found = found.map_err(cannot_write)?;
        if found == *expected {
            return Ok(());
        }
        self.truncate(0).map_err(cannot_write)?;
        let cause = format!("its checksum is {found}, not {expected}");
        Err(if is_resumed { HttpError::Transient(cause) } else { HttpError::Permanent(cause) })
    }
}

fn hash<Hasher: Digest>(mut file: &fs::File) -> io::Result<String> {
    file.rewind()?;
    let (mut hasher, mut buffer) = (Hasher::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            count => hasher.update(&buffer[..count]),
        }
    }
}
