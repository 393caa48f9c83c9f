//! Rehearses jobs for more threads than this machine has: one thread runs and times each task, and works out how long the
//! [pool](super::thread_pool) would have taken.
//!
//! A job lasts as long as its slowest thread, so one interruption of one task would count in full. A step is therefore
//! rehearsed several times, and each task counts with its best time so far.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use super::denormals::FlushDenormals;
use super::thread_pool::{TEAM, share, team_of};

/// The seconds that starting and ending a job are taken to cost: about ten moves of a cache line between distant cores.
const BARRIER: f64 = 2e-6;

/// Stands in for a pool of some number of threads.
pub struct Rehearsal {
    pub threads: usize,
    record: Mutex<RehearsedJobs>,
    busy: AtomicBool,
}

/// What is known of the jobs that have been rehearsed.
#[derive(Default)]
struct RehearsedJobs {
    /// For each job of the step, the least seconds of each of its tasks.
    best: Vec<Vec<f64>>,
    /// The number of the next job.
    next: usize,
    saved: f64,
}

impl RehearsedJobs {
    /// Takes the `durations` of the next job's tasks, and returns the best of each.
    fn improve(&mut self, durations: Vec<f64>) -> &[f64] {
        self.next += 1;
        if self.best.len() < self.next {
            self.best.push(Vec::new());
        }
        let best = &mut self.best[self.next - 1];
        if best.len() == durations.len() {
            best.iter_mut().zip(durations).for_each(|(best, duration)| *best = best.min(duration));
        } else {
            *best = durations;
        }
        best
    }
}

impl Rehearsal {
    pub fn new(threads: usize) -> Self {
        Self { threads, record: Mutex::default(), busy: AtomicBool::new(false) }
    }

    fn record(&self) -> MutexGuard<'_, RehearsedJobs> {
        self.record.lock().expect("no task runs under the lock")
    }

    /// The jobs that follow are those of the last step again.
    pub fn repeat_step(&self) {
        self.record().next = 0;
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
        let (durations, mut record) = ((0..count).map(timed).collect(), self.record());
        let in_parallel = BARRIER + makespan(record.improve(durations), self.threads);
        self.busy.store(false, Relaxed);
        record.saved += started.elapsed().as_secs_f64() - in_parallel;
    }

    /// By how many seconds the threads would have been ahead of this one by now.
    pub fn seconds_saved(&self) -> f64 {
        self.record().saved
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
    fn each_task_counts_with_its_best_time_in_the_same_job_of_earlier_steps() {
        let mut jobs = RehearsedJobs::default();
        jobs.improve(vec![1.0, 9.0]);
        assert_eq!(jobs.improve(vec![5.0, 5.0]), [5.0, 5.0]);
        jobs.next = 0;
        assert_eq!(jobs.improve(vec![9.0, 2.0]), [1.0, 2.0]);
        assert_eq!(jobs.improve(vec![7.0; 3]), [7.0; 3]);
    }

    #[test]
    fn tasks_go_in_waves_and_are_stolen_only_within_a_team() {
        assert_eq!(makespan(&[1.0; 192], 192), 1.0);
        assert_eq!(makespan(&[1.0; 193], 192), 2.0);
        assert_eq!(makespan(&[1.0; 5], 192), 1.0);
        assert_eq!(makespan(&[3.0, 1.0, 1.0, 1.0], 2), 3.0);
        assert_eq!(makespan(&[&[2.0; 2 * TEAM][..], &[0.0; 2 * TEAM]].concat(), 2 * TEAM), 4.0);
    }
}
