//! Rehearses jobs for more threads than this machine has: one thread runs and times each task, and works out how long the
//! [pool](super::thread_pool) would have taken.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::denormals::FlushDenormals;
use super::thread_pool::{TEAM, share, team_of};

/// The seconds that starting and ending a job are taken to cost: about ten moves of a cache line between distant cores.
const BARRIER: f64 = 2e-6;

/// Stands in for a pool of some number of threads.
pub struct Rehearsal {
    pub threads: usize,
    saved: Mutex<f64>,
    busy: AtomicBool,
}

impl Rehearsal {
    pub fn new(threads: usize) -> Self {
        Self { threads, saved: Mutex::new(0.0), busy: AtomicBool::new(false) }
    }

    pub fn is_busy(&self) -> bool {
        self.busy.load(Relaxed)
    }

    pub fn run(&self, count: usize, task: &dyn Fn(usize)) {
        let _flushed = FlushDenormals::on_this_thread();
        if count <= 1 || self.threads == 1 || self.busy.swap(true, Relaxed) {
            return (0..count).for_each(task);
        }
        let started = Instant::now();
        let timed = |index: usize| {
            let started = Instant::now();
            task(index);
            started.elapsed().as_secs_f64()
        };
        let in_parallel = BARRIER + makespan(&Vec::from_iter((0..count).map(timed)), self.threads);
        self.busy.store(false, Relaxed);
        *self.saved.lock().expect("no task runs under the lock") += started.elapsed().as_secs_f64() - in_parallel;
    }

    /// By how many seconds the threads would have been ahead of this one by now.
    pub fn seconds_saved(&self) -> f64 {
        *self.saved.lock().expect("no task runs under the lock")
    }
}

/// When the last of tasks with these `durations` would end, if the `threads` took them as the pool's do.
fn makespan(durations: &[f64], threads: usize) -> f64 {
    let mut last = 0.0;
    for first in (0..threads).step_by(TEAM) {
        let mut shares =
            Vec::from_iter(team_of(first, threads).map(|own| share(durations.len(), threads, own..own + 1)));
        let mut free_at = vec![0.0f64; shares.len()];
        loop {
            // Of threads that are free at once, those with tasks of their own go first.
            let urgency = |thread: usize| (free_at[thread], shares[thread].is_empty());
            let thread =
                (1..shares.len()).fold(0, |best, next| if urgency(next) < urgency(best) { next } else { best });
            let Some(task) = (thread..shares.len()).chain(0..thread).find_map(|owner| shares[owner].next()) else {
                break;
            };
            free_at[thread] += durations[task];
            last = free_at[thread].max(last);
        }
    }
    last
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_go_in_waves_and_are_stolen_only_within_a_team() {
        assert_eq!(makespan(&[1.0; 192], 192), 1.0);
        assert_eq!(makespan(&[1.0; 193], 192), 2.0);
        assert_eq!(makespan(&[1.0; 5], 192), 1.0);
        assert_eq!(makespan(&[3.0, 1.0, 1.0, 1.0], 2), 3.0);
        assert_eq!(makespan(&[&[2.0; 2 * TEAM][..], &[0.0; 2 * TEAM]].concat(), 2 * TEAM), 4.0);
    }
}
