//! Leases, which need no file locks and no clocks that agree.
//!
//! A lease is an empty file `NAME.HOLDER.NUMBER`, whose time its holder changes now and then. Whoever wants a name
//! first makes such a file and then looks for others, so of two that try at once at least one sees the other. No file's
//! name is used twice, so anybody may remove one whose holder is dead.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use super::files::entries;
use super::holder::Holder;

const BETWEEN_RENEWALS: Duration = Duration::from_secs(3);
/// A lease has expired once it has been watched for so long without a change.
const TERM: Duration = Duration::from_secs(60);
/// A lease whose time looks this `OLD` is still watched for the `SHORT_TERM`, since a clock may be wrong.
const OLD: Duration = Duration::from_secs(600);
const SHORT_TERM: Duration = Duration::from_secs(15);

/// What is known about whether a lease's holder still lives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseState {
    Live,
    /// The lease is another machine's, and has not been seen to change yet. It `is_fresh` if its time is recent.
    Unsure {
        is_fresh: bool,
    },
    Dead,
}

/// A lease of any process, as it was found in the folder.
pub struct LeaseFile {
    pub name: String,
    pub path: PathBuf,
    holder: Holder,
}

/// A lease's modification `time`, and `since` when this process has seen it unchanged.
struct LastSeen {
    time: SystemTime,
    since: Instant,
    has_changed: bool,
}

impl LastSeen {
    fn state(&self, watched: Duration, now: SystemTime) -> LeaseState {
        let apart = now.duration_since(self.time).unwrap_or_else(|ahead| ahead.duration());
        let looks_old = apart > OLD && !self.has_changed;
        match watched >= if looks_old { SHORT_TERM } else { TERM } {
            true => LeaseState::Dead,
            false if self.has_changed => LeaseState::Live,
            false => LeaseState::Unsure { is_fresh: apart < TERM },
        }
    }
}

/// The leases of one folder, as one process holds and watches them.
pub struct Leases {
    folder: PathBuf,
    held: Mutex<HashSet<PathBuf>>,
    watched: Mutex<HashMap<PathBuf, LastSeen>>,
    /// The first lease that was taken away because this process was silent for too long.
    lost: OnceLock<PathBuf>,
    is_renewing: Mutex<bool>,
}

/// A lease that this process holds. Dropping it gives it up.
pub struct Claim {
    all: Arc<Leases>,
    pub(super) path: PathBuf,
}

impl Drop for Claim {
    fn drop(&mut self) {
        locked(&self.all.held).remove(&self.path);
        _ = fs::remove_file(&self.path);
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Leases {
    pub fn new(folder: PathBuf) -> Arc<Self> {
        let (held, watched, lost, is_renewing) = Default::default();
        Arc::new(Self { folder, held, watched, lost, is_renewing })
    }

    /// Creates a lease, without checking who else has one of this `name`.
    pub fn take(self: &Arc<Self>, name: &str) -> io::Result<Claim> {
        static NUMBER: AtomicU64 = AtomicU64::new(0);
        self.start_renewing()?;
        let path = self.folder.join(format!("{name}.{}.{}", Holder::own(), NUMBER.fetch_add(1, Ordering::Relaxed)));
        File::create_new(&path)?;
        locked(&self.held).insert(path.clone());
        Ok(Claim { all: Arc::clone(self), path })
    }

    fn start_renewing(self: &Arc<Self>) -> io::Result<()> {
        let (mut is_renewing, all) = (locked(&self.is_renewing), Arc::downgrade(self));
        if !*is_renewing {
            std::thread::Builder::new().name("leases".into()).spawn(move || {
                while all.upgrade().map(|all| all.renew()).is_some() {
                    std::thread::sleep(BETWEEN_RENEWALS);
                }
            })?;
            *is_renewing = true;
        }
        Ok(())
    }

    /// Touches every lease that is held. That writes no byte, so it works on a full disk.
    fn renew(&self) {
        for path in locked(&self.held).iter() {
            let renewed = File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now()));
            if renewed.is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                _ = self.lost.set(path.clone());
            }
        }
    }

    pub fn lost(&self) -> Option<&Path> {
        self.lost.get().map(PathBuf::as_path)
    }

    pub fn list(&self) -> impl Iterator<Item = LeaseFile> + use<> {
        entries(&self.folder).filter_map(|(name, path)| {
            let [name, holder, _] = Vec::from_iter(name.split('.'))[..] else { return None };
            Some(LeaseFile { name: name.into(), holder: Holder::parse(holder)?, path })
        })
    }

    pub fn state(&self, LeaseFile { path, holder, .. }: &LeaseFile) -> LeaseState {
        if let Some(is_alive) = holder.is_alive() {
            return if is_alive { LeaseState::Live } else { LeaseState::Dead };
        }
        // Opening it makes NFS ask the server, and not its own cache.
        let time = match File::open(path).and_then(|file| file.metadata()).or_else(|_| path.metadata()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return LeaseState::Dead,
            metadata => metadata.and_then(|metadata| metadata.modified()).unwrap_or(SystemTime::UNIX_EPOCH),
        };
        let (mut watched, since) = (locked(&self.watched), Instant::now());
        let watch = watched.entry(path.clone()).or_insert(LastSeen { time, since, has_changed: false });
        if watch.time != time {
            *watch = LastSeen { time, since, has_changed: true };
        }
        watch.state(watch.since.elapsed(), SystemTime::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_of_another_machine_expires_only_by_being_watched() {
        let (now, hours) = (SystemTime::now(), Duration::from_secs(7200));
        let state =
            |time, has_changed, watched| LastSeen { time, since: Instant::now(), has_changed }.state(watched, now);
        assert_eq!(state(now, false, SHORT_TERM), LeaseState::Unsure { is_fresh: true });
        assert_eq!(state(now, false, TERM), LeaseState::Dead);
        for skewed in [now - hours, now + hours] {
            assert_eq!(state(skewed, false, Duration::ZERO), LeaseState::Unsure { is_fresh: false });
            assert_eq!(state(skewed, false, SHORT_TERM), LeaseState::Dead);
            assert_eq!(
                [SHORT_TERM, TERM].map(|watched| state(skewed, true, watched)),
                [LeaseState::Live, LeaseState::Dead]
            );
        }
    }

    #[test]
    fn a_renewal_is_seen_and_so_is_a_loss() {
        let folder = tempfile::tempdir().unwrap();
        let (all, theirs) = (Leases::new(folder.path().into()), folder.path().join("a.elsewhere-1-1.0"));
        File::create(&theirs).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let found = all.list().next().unwrap();
        assert_eq!(all.state(&found), LeaseState::Unsure { is_fresh: false });
        locked(&all.held).insert(theirs.clone());
        all.renew();
        assert_eq!((all.state(&found), all.lost()), (LeaseState::Live, None));
        fs::remove_file(&theirs).unwrap();
        all.renew();
        assert_eq!(all.lost(), Some(&*theirs));
    }
}
