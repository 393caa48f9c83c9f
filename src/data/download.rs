//! Fetches one file. It appears under its name only once it is whole and has the right checksum.

use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use md5::Md5;
use sha2::{Digest, Sha256};

use crate::spec::Checksum;

const PATIENCE: Duration = Duration::from_secs(30);

/// An error is its cause, in words.
pub fn fetch(url: &str, checksum: &Checksum, path: &Path) -> Result<(), String> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let unwritable = |error: std::io::Error| format!("cannot write in {}: {error}", folder.display());
    let config = ureq::config::Config::builder().timeout_resolve(Some(PATIENCE)).timeout_connect(Some(PATIENCE));
    let agent = config.timeout_per_read(Some(PATIENCE)).build().new_agent();
    let mut body = agent.get(url).call().map_err(|error| error.to_string())?.into_body().into_reader();

    std::fs::create_dir_all(folder).map_err(unwritable)?;
    let mut file = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?;
    let (expected, found) = match checksum {
        Checksum::Sha256(digits) => (digits, copy::<Sha256>(&mut body, &mut file)),
        Checksum::Md5(digits) => (digits, copy::<Md5>(&mut body, &mut file)),
    };
    let found = found.map_err(|error| error.to_string())?;
    if found != *expected {
        return Err(format!("its checksum is {found}, not {expected}"));
    }
    file.as_file().sync_all().map_err(unwritable)?;
    file.persist(path).map(drop).map_err(|error| unwritable(error.error))
}

/// Returns the hash of what was copied.
fn copy<Hasher: Digest>(from: &mut impl Read, to: &mut impl Write) -> std::io::Result<String> {
    let (mut hasher, mut buffer) = (Hasher::new(), vec![0; 1 << 16]);
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            count => {
                hasher.update(&buffer[..count]);
                to.write_all(&buffer[..count])?;
            }
        }
    }
}
