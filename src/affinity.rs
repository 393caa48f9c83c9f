//! CPU affinity: which cores a thread may run on. The threads that it starts inherit them.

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
