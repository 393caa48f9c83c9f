//! Fetches one file. It appears under its name only once it is whole and has the right checksum.

use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use md5::Md5;
use sha2::{Digest, Sha256};

use crate::record::{Event, Observer};
use crate::spec::Checksum;

const PATIENCE: Duration = Duration::from_secs(30);
/// Before each further attempt.
const PAUSES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(2)];

/// With its cause, in words.
enum Failure {
    Passing(String),
    Lasting(String),
}

/// An error is its cause, in words. ureq takes the proxy from `ALL_PROXY`, `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
pub fn fetch(url: &str, checksum: &Checksum, path: &Path, observer: Observer) -> Result<(), String> {
    let config = ureq::config::Config::builder().timeout_resolve(Some(PATIENCE)).timeout_connect(Some(PATIENCE));
    let agent = config.timeout_per_read(Some(PATIENCE)).build().new_agent();
    let (mut pauses, mut after) = (PAUSES.into_iter(), None);
    loop {
        observer(Event::Downloading { url, after: after.as_deref() });
        after = match attempt(&agent, url, checksum, path, observer) {
            Ok(()) => return Ok(()),
            Err(Failure::Lasting(cause)) => return Err(cause),
            Err(Failure::Passing(cause)) => {
                std::thread::sleep(
                    pauses.next().ok_or_else(|| format!("{cause}, at the last of {} attempts", PAUSES.len() + 1))?,
                );
                Some(cause)
            }
        };
    }
}

fn attempt(
    agent: &ureq::Agent,
    url: &str,
    checksum: &Checksum,
    path: &Path,
    observer: Observer,
) -> Result<(), Failure> {
    use ureq::Error::{BadUri, Http, InvalidProxyUrl, Rustls, StatusCode, TooManyRedirects};
    let body = agent.get(url).call().map_err(|error| match error {
        StatusCode(408 | 429 | 500..) => Failure::Passing(error.to_string()),
        StatusCode(_) | BadUri(_) | Http(_) | InvalidProxyUrl | Rustls(_) | TooManyRedirects => {
            Failure::Lasting(error.to_string())
        }
        _ => Failure::Passing(error.to_string()),
    });
    let body = body?.into_body();

    let folder = path.parent().unwrap_or(Path::new("."));
    let unwritable = |error: std::io::Error| Failure::Lasting(format!("cannot write in {}: {error}", folder.display()));
    std::fs::create_dir_all(folder).map_err(unwritable)?;
    let mut file = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?;
    let (total, mut done) = (body.content_length(), 0);
    let mut keep = |bytes: &[u8]| {
        done += bytes.len() as u64;
        observer(Event::Working { what: "downloading", done, total, counts_bytes: true });
        file.write_all(bytes).map_err(unwritable)
    };
    let (expected, found) = match checksum {
        Checksum::Sha256(digits) => (digits, copy::<Sha256>(body.into_reader(), &mut keep)?),
        Checksum::Md5(digits) => (digits, copy::<Md5>(body.into_reader(), &mut keep)?),
    };
    if found != *expected {
        return Err(Failure::Lasting(format!("its checksum is {found}, not {expected}")));
    }
    file.as_file().sync_all().map_err(unwritable)?;
    file.persist(path).map(drop).map_err(|error| unwritable(error.error))
}

/// Returns the hash of what was copied.
fn copy<Hasher: Digest>(
    mut from: impl Read,
    keep: &mut impl FnMut(&[u8]) -> Result<(), Failure>,
) -> Result<String, Failure> {
    let (mut hasher, mut buffer) = (Hasher::new(), vec![0; 1 << 16]);
    loop {
        match from.read(&mut buffer).map_err(|error| Failure::Passing(error.to_string()))? {
            0 => return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            count => {
                hasher.update(&buffer[..count]);
                keep(&buffer[..count])?;
            }
        }
    }
}
