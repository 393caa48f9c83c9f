//! Claims are the store's locks. They keep two runs from training the same trial, and keep `exp gc` and runs out of
//! each other's way. Each claim is a lease, which makes it work on network file systems.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use super::Store;
use super::files::entries;
use super::leases::{Claim, LeaseState};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::TrialId;

/// Each process that writes has a claim of the first name, and `exp gc` of the second. No trial's claim has either.
const WRITING: &str = "run";
const COLLECTING: &str = "gc";
/// This comes before the id of a trial that is in training.
const TRAINING: &str = "training-";
const BETWEEN_TRIES: Duration = Duration::from_millis(50);

/// Sleeps for a random time, so that two processes that have collided do not collide again.
fn pause() {
    sleep(BETWEEN_TRIES.mul_f64(0.5 + (RandomState::new().hash_one(()) % 100) as f64 / 100.0));
}

impl Store {
    fn lease(&self, name: &str) -> Result<Claim> {
        self.leases.take(name).map_err(|error| Diagnostic::io(Code::Store, "write in", &self.claims(), error))
    }

    /// Whether a lease other than `own` has this `name`. Dead ones are removed, so a waking holder sees its loss.
    fn is_taken(&self, name: &str, own: Option<&Claim>) -> bool {
        let (own, mut is_taken) = (own.map(|own| &own.path), false);
        for found in self.leases.list().filter(|found| found.name == name && Some(&found.path) != own) {
            match self.leases.state(&found) {
                LeaseState::Dead => _ = fs::remove_file(&found.path),
                LeaseState::Live | LeaseState::Unsure { .. } => is_taken = true,
            }
        }
        is_taken
    }

    fn try_to_claim(&self, name: &str) -> Result<Option<Claim>> {
        if self.is_taken(name, None) {
            return Ok(None);
        }
        let lease = self.lease(name)?;
        if self.is_taken(name, Some(&lease)) {
            drop(lease);
            pause();
            return Ok(None);
        }
        Ok(Some(lease))
    }

    /// Takes a claim, or returns `None` while another has it. If none can be written, the store [halts](Self::halt).
    pub fn claim(&self, name: &str) -> Option<Claim> {
        self.try_to_claim(name).unwrap_or_else(|error| {
            _ = self.fatal_error.set(error);
            None
        })
    }

    pub fn wait_for_claim(&self, name: &str) -> Result<Claim> {
        loop {
            match self.try_to_claim(name)? {
                Some(claim) => return Ok(claim),
                None => pause(),
            }
        }
    }

    /// Tells other processes that a trial is in training, for as long as the returned claim lives.
    pub fn announce(&self, id: &TrialId) -> Option<Claim> {
        self.try_to_claim(&format!("{TRAINING}{id}")).ok()?
    }

    /// Lists the trials that have been [announced](Self::announce).
    pub fn trials_in_training(&self) -> BTreeSet<TrialId> {
        let is_alive =
            |found: &_| matches!(self.leases.state(found), LeaseState::Live | LeaseState::Unsure { is_fresh: true });
        let alive = self.leases.list().filter(is_alive);
        alive.filter_map(|found| found.name.strip_prefix(TRAINING)?.to_string().try_into().ok()).collect()
    }

    /// Takes the claim that keeps `exp gc` out, and waits for one that is already at work.
    pub(super) fn enter(&self) -> Result<Claim> {
        let lease = self.lease(WRITING)?;
        while self.is_taken(COLLECTING, None) {
            pause();
        }
        Ok(lease)
    }

    /// Keeps other processes from writing for as long as the returned claim lives. It first watches the claims of other
    /// machines until they change or expire.
    pub fn claim_alone(&self) -> Result<Option<Claim>> {
        // A disk may be too full even for this, and then no run can begin either.
        let own = fs::create_dir_all(self.claims()).ok().and_then(|()| self.lease(COLLECTING).ok());
        loop {
            let others = self.leases.list().filter(|found| found.name != COLLECTING);
            let states = Vec::from_iter(others.map(|found| self.leases.state(&found)));
            if states.iter().any(|state| matches!(state, LeaseState::Live | LeaseState::Unsure { is_fresh: true })) {
                let message = format!("a run is using the store {}", self.root.display());
                return Err(Diagnostic::error(Code::Store, message).help("try again once it has ended"));
            } else if states.iter().all(|&state| state == LeaseState::Dead) {
                return Ok(own);
            }
            pause();
        }
    }

    /// Lists the claims of dead processes, and the empty lock files that the first release leaves behind.
    pub(super) fn dead_claims(&self) -> impl Iterator<Item = PathBuf> {
        let is_earlier = |(name, path): &(String, PathBuf)| {
            u64::from_str_radix(name, 16).is_ok() && path.metadata().is_ok_and(|file| file.len() == 0)
        };
        let earlier = entries(&self.claims()).filter(is_earlier).map(|(_, path)| path);
        let dead = self.leases.list().filter(|found| self.leases.state(found) == LeaseState::Dead);
        dead.map(|found| found.path).chain(earlier)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn only_one_has_a_claim_at_a_time() {
        let (root, inside) = (tempfile::tempdir().unwrap(), AtomicUsize::new(0));
        let contend = || {
            let store = Store::create(root.path()).unwrap();
            for _ in 0..10 {
                let _claim = store.wait_for_claim("a").unwrap();
                assert_eq!(inside.fetch_add(1, Ordering::SeqCst), 0);
                std::thread::yield_now();
                inside.fetch_sub(1, Ordering::SeqCst);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(contend)));
        assert_eq!(fs::read_dir(root.path().join("claims")).unwrap().count(), 0);
    }
}
