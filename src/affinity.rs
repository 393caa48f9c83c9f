//! CPU affinity: which cores a thread may run on. The threads that it starts inherit them.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

/// Pins this thread to some cores until it is dropped. If the system refuses, that only costs speed.
pub struct Pinned(Vec<usize>);

impl Pinned {
    /// With no `cores`, nothing changes.
    pub fn to(cores: &[usize]) -> Self {
        let before = if cores.is_empty() { Vec::new() } else { allowed() };
        allow(cores);
        Self(before)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        allow(&self.0);
    }
}

use system::allow;

/// The cores that this thread may run on. The list is empty where they are unknown.
pub fn allowed() -> Vec<usize> {
    system::allowed_for(0)
}

/// The NUMA domain of a core, where the system tells it.
pub fn domain_of(core: usize) -> Option<usize> {
    // Asking takes a system call or three for each core, and pools are made often.
    static KNOWN: Mutex<BTreeMap<usize, Option<usize>>> = Mutex::new(BTreeMap::new());
    *KNOWN.lock().unwrap_or_else(PoisonError::into_inner).entry(core).or_insert_with(|| {
        let mut entries = std::fs::read_dir(format!("/sys/devices/system/cpu/cpu{core}")).ok()?.flatten();
        entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
    })
}

/// The cores that this thread may run on, in one list for each NUMA domain.
pub fn domains() -> Vec<Vec<usize>> {
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    for core in allowed() {
        domains.entry(domain_of(core)).or_default().push(core);
    }
    domains.into_values().collect()
}

/// Gives this thread the cores of the parent process, permanently.
pub fn inherit_from_parent_process() {
    #[cfg(unix)]
    allow(&system::allowed_for(std::os::unix::process::parent_id()));
}

#[cfg(target_os = "linux")]
mod system {
    const BYTES: usize = size_of::<libc::cpu_set_t>();

    /// A `process` of 0 stands for this thread.
    pub fn allowed_for(process: u32) -> Vec<usize> {
        // SAFETY: a set is plain bits, the call is told its size, and each core that is asked for lies within it.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sched_getaffinity(process as libc::pid_t, BYTES, &mut set);
            (0..8 * BYTES).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
        }
    }

    pub fn allow(cores: &[usize]) {
        if !cores.is_empty() {
            // SAFETY: as above.
            unsafe {
                let mut set = std::mem::zeroed();
                cores.iter().filter(|&&core| core < 8 * BYTES).for_each(|&core| libc::CPU_SET(core, &mut set));
                libc::sched_setaffinity(0, BYTES, &set);
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn allowed_for(_: u32) -> Vec<usize> {
        Vec::new()
    }

    pub fn allow(_: &[usize]) {}
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_new_thread_inherits_the_cores_and_the_old_ones_come_back() {
        let all = allowed();
        let pinned = Pinned::to(&all[..1]);
        assert_eq!(std::thread::spawn(allowed).join().unwrap(), all[..1]);
        drop(pinned);
        assert_eq!(allowed(), all);
    }
}
