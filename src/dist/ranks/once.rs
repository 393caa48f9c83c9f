//! Ranks that have not met, or can no longer reach each other, would each print the same error. The first to create a
//! marker file for it in the cache prints it for all.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use crate::spec::Digest;
use crate::transport::mpi::Launched;

const MARKER_LIFETIME: Duration = Duration::from_secs(600);

/// Whether this process is to print the `error`, because no other rank of its launch has printed the same.
pub fn is_first_to_say(error: &str) -> bool {
    let Some((launched, cache)) = Launched::find().filter(|launched| launched.size > 1).zip(crate::data::cache())
    else {
        return true;
    };
    let (folder, rank) = (cache.join("ranks"), launched.rank.to_string());
    _ = fs::create_dir_all(&folder);
    sweep(&folder);
    let marker = folder.join(Digest::of_json(&(launched.identity(), error)).to_string());
    match File::create_new(&marker) {
        Ok(mut file) => {
            _ = file.write_all(rank.as_bytes());
            true
        }
        // A rank may be a script that runs the same command twice.
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            fs::read(marker).is_ok_and(|by| by == rank.as_bytes())
        }
        Err(_) => true,
    }
}

fn sweep(folder: &Path) {
    for marker in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = marker.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > MARKER_LIFETIME) {
            _ = fs::remove_file(marker.path());
        }
    }
}
