//! Catches the signals on which a run saves a checkpoint and exits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[cfg(unix)]
use signal_hook::consts::SIGHUP;
pub use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// The signal that Slurm sends ahead of a job's time limit.
#[cfg(unix)]
pub const WARNING: i32 = signal_hook::consts::SIGUSR1;
#[cfg(not(unix))]
pub const WARNING: i32 = SIGTERM;

/// Remembers the last signal that has asked this process to stop.
#[derive(Default)]
pub struct Signals {
    /// The number of the last signal, or 0.
    number: Arc<AtomicUsize>,
    is_embedded: bool,
}

impl Signals {
    /// Creates the state for a run inside another program, which keeps its own signal handlers.
    pub fn embedded() -> Self {
        Self { is_embedded: true, ..Self::default() }
    }

    /// Acts as if the `signal` had arrived.
    pub fn simulate(&self, signal: i32) {
        self.number.store(signal as usize, SeqCst);
    }

    pub fn is_warned(&self) -> bool {
        self.number.load(SeqCst) == WARNING as usize
    }

    /// Installs handlers for the whole process. A second SIGINT, or a signal that cannot be caught, ends it at once.
    pub fn catch(&self) {
        if self.is_embedded {
            return;
        }
        let was_interrupted = Arc::default();
        _ = flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, Arc::clone(&was_interrupted));
        _ = flag::register(SIGINT, was_interrupted);
        #[cfg_attr(not(unix), allow(unused_mut))]
        let mut signals = vec![SIGINT, SIGTERM];
        #[cfg(unix)]
        signals.extend([WARNING, SIGHUP].into_iter().filter(|&signal| signal != SIGHUP || !is_ignored(signal)));
        for signal in signals {
            _ = flag::register_usize(signal, Arc::clone(&self.number), signal as usize);
        }
    }

    /// Shares the signal's number, so that a message from another MPI rank can set it.
    pub fn number(&self) -> Arc<AtomicUsize> {
        Arc::clone(&self.number)
    }

    pub fn received(&self) -> Option<u8> {
        u8::try_from(self.number.load(SeqCst)).ok().filter(|&signal| signal != 0)
    }
}

/// Whether this process was started with `signal` ignored, as `nohup` does with SIGHUP.
#[cfg(unix)]
fn is_ignored(signal: i32) -> bool {
    let mask = super::probe::entry("/proc/self/status", "SigIgn").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
