//! A thread pool for jobs that last microseconds. Workers spin between kernels, and sleep only when none comes.
//!
//! Each thread starts on its own share of a job's tasks, so that consecutive kernels find their data in the same core's
//! cache, and then steals from the others of its [team](TEAM). No cache line is written by more than a team and the
//! caller, so a job on hundreds of threads does not wait for one counter.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::denormals::FlushDenormals;
use crate::affinity::{self, Pinned};

const SPINS_BEFORE_YIELD: u32 = 256;
const IDLE_BEFORE_SLEEP: Duration = Duration::from_millis(2);
/// This many neighbouring threads steal from each other, and count their finished tasks together.
pub const TEAM: usize = 16;
/// A [`Ticket`] has this many bits for a number of tasks.
const COUNT_BITS: u32 = 20;
const MOST_TASKS: usize = (1 << COUNT_BITS) - 1;

/// The tasks, of this `count`, on which these `owners` start.
pub fn share(count: usize, threads: usize, owners: Range<usize>) -> Range<usize> {
    count * owners.start / threads..count * owners.end / threads
}

/// The threads of the team that the thread `index` is in.
pub fn team_of(index: usize, threads: usize) -> Range<usize> {
    index / TEAM * TEAM..threads.min(index / TEAM * TEAM + TEAM)
}

struct ParallelFor<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn std::any::Any + Send>>>,
}

/// A job's number and a number of its tasks, in one word. Those of a later job compare as greater.
#[derive(Clone, Copy, PartialEq)]
struct Ticket(u64);

impl Ticket {
    fn count(self) -> usize {
        self.0 as usize & MOST_TASKS
    }

    fn with_count(self, count: usize) -> Self {
        Self(self.0 >> COUNT_BITS << COUNT_BITS | count as u64)
    }

    fn of_next_job(self, count: usize) -> Self {
        Self(self.0 + (1 << COUNT_BITS)).with_count(count)
    }
}

/// A value that is alone on its cache line, which avoids false sharing.
#[derive(Default)]
#[repr(align(128))]
struct OwnLine<T>(T);

/// The newest job.
#[derive(Default)]
struct Announcement {
    /// A [`Ticket`] with all of its tasks.
    ticket: AtomicU64,
    /// A thread may follow this only while it holds an unfinished task.
    job: AtomicPtr<ParallelFor<'static>>,
    closing: AtomicBool,
}

#[derive(Default)]
struct PoolState {
    newest: OwnLine<Announcement>,
    /// For each thread's share, a [`Ticket`] with the tasks that have been taken. One of an earlier job stands for none.
    taken: Vec<OwnLine<AtomicU64>>,
    /// For each team, the tasks of its shares that have finished.
    finished: Vec<OwnLine<AtomicUsize>>,
    sleepers: OwnLine<AtomicUsize>,
}

/// Runs one parallel loop at a time. A loop that starts inside a task runs on that task's thread.
pub struct ThreadPool {
    shared: Arc<PoolState>,
    workers: Vec<JoinHandle<()>>,
    busy: AtomicBool,
}

impl ThreadPool {
    /// The calling thread is one of `count`.
    pub fn new(count: usize) -> Self {
        let count = count.max(1);
        let taken = (0..count).map(|_| OwnLine::default()).collect();
        let finished = (0..count.div_ceil(TEAM)).map(|_| OwnLine::default()).collect();
        let shared = Arc::new(PoolState { taken, finished, ..PoolState::default() });
        let domains = if count > 1 { affinity::domains() } else { Vec::new() };
        // A thread that the system refuses costs only speed: the others take over its share.
        let spawn = |index| {
            let (shared, cores) = (Arc::clone(&shared), home(&domains, index, count).to_vec());
            let serve = move || {
                let _pinned = Pinned::to(&cores);
                shared.serve(index)
            };
            thread::Builder::new().name(format!("kernel {index}")).spawn(serve).ok()
        };
        Self { workers: (1..count).filter_map(spawn).collect(), shared, busy: AtomicBool::new(false) }
    }

    pub fn count(&self) -> usize {
        self.shared.taken.len()
    }

    /// Calls `task` once with each number below `count`, and returns when all calls have.
    pub fn run(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        if count > MOST_TASKS {
            self.run(MOST_TASKS, task);
            return self.run(count - MOST_TASKS, &|index| task(MOST_TASKS + index));
        }
        let _flushed = FlushDenormals::on_this_thread();
        if count <= 1 || self.workers.is_empty() || self.is_busy() || self.busy.swap(true, Acquire) {
            return (0..count).for_each(task);
        }
        let (shared, newest, threads) = (&*self.shared, &self.shared.newest.0, self.count());
        let job = ParallelFor { task, panic: Mutex::new(None) };
        let ticket = Ticket(newest.ticket.load(Relaxed)).of_next_job(count);
        newest.job.store((&raw const job).cast_mut().cast(), Relaxed);
        newest.ticket.store(ticket.0, SeqCst);
        if shared.sleepers.0.load(SeqCst) > 0 {
            self.workers.iter().for_each(|worker| worker.thread().unpark());
        }

        for (first, finished) in (0..threads).step_by(TEAM).zip(&shared.finished) {
            let (all, mut spins) = (share(count, threads, team_of(first, threads)).len(), 0);
            // This thread helps any team that is not done, so the job ends even if no worker comes.
            if finished.0.load(Relaxed) < all {
                shared.work(ticket, first);
            }
            while finished.0.load(Acquire) < all {
                relax(&mut spins);
            }
            finished.0.store(0, Relaxed);
        }
        self.busy.store(false, Release);
        if let Ok(Some(panic)) = job.panic.into_inner() {
            resume_unwind(panic);
        }
    }

    /// Whether a job is under way, so that a new one would run on the calling thread.
    pub fn is_busy(&self) -> bool {
        self.busy.load(Relaxed)
    }
}

/// The cores that the thread `index` of this `count` is pinned to, given those of each NUMA domain. Threads that cannot
/// all be in one domain fill the domains in order. Each then keeps the pages that its shares have touched first near it.
fn home(domains: &[Vec<usize>], index: usize, count: usize) -> &[usize] {
    if domains.len() < 2 || domains.iter().any(|cores| count <= cores.len()) {
        return &[];
    }
    let mut position = index * domains.iter().map(Vec::len).sum::<usize>() / count;
    for cores in domains {
        if position < cores.len() {
            return cores;
        }
        position -= cores.len();
    }
    &[]
}

impl PoolState {
    fn serve(&self, index: usize) {
        let (_flushed, newest) = (FlushDenormals::on_this_thread(), &self.newest.0);
        let mut seen = 0;
        loop {
            let (idle, mut spins) = (Instant::now(), 0);
            while newest.ticket.load(Relaxed) == seen {
                if spins >= SPINS_BEFORE_YIELD && idle.elapsed() > IDLE_BEFORE_SLEEP {
                    self.sleepers.0.fetch_add(1, SeqCst);
                    if newest.ticket.load(SeqCst) == seen {
                        thread::park();
                    }
                    self.sleepers.0.fetch_sub(1, SeqCst);
                }
                relax(&mut spins);
            }
            seen = newest.ticket.load(Acquire);
            if newest.closing.load(Relaxed) {
                return;
            }
            self.work(Ticket(seen), index);
        }
    }

    /// Returns when every task of the team of the thread `index` has been taken. A panic is kept for the caller of `run`.
    fn work(&self, ticket: Ticket, index: usize) {
        let (threads, mut done) = (self.taken.len(), 0);
        let team = team_of(index, threads);
        for owner in (index..team.end).chain(team.start..index) {
            let tasks = share(ticket.count(), threads, owner..owner + 1);
            while let Some(taken) = self.take(ticket, owner, tasks.len()) {
                // SAFETY: `run` neither drops nor replaces the job before this task is counted as finished.
                let job = unsafe { &*self.newest.0.job.load(Relaxed) };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (job.task)(tasks.start + taken)))
                    && let Ok(mut slot) = job.panic.lock()
                {
                    *slot = Some(panic);
                }
                done += 1;
            }
        }
        if done > 0 {
            self.finished[index / TEAM].0.fetch_add(done, Release);
        }
    }

    /// Takes one of the `len` tasks in an owner's share, and returns how many were taken before. A job that has ended has none.
    fn take(&self, ticket: Ticket, owner: usize, len: usize) -> Option<usize> {
        let (none, all) = (ticket.with_count(0).0, ticket.with_count(len).0);
        let one_more = |taken: u64| (taken.max(none) < all).then(|| taken.max(none) + 1);
        let before = self.taken[owner].0.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        Some(Ticket(before.max(none)).count())
    }
}

/// Spins at first, then lets another thread have the core, in case there are more threads than cores.
fn relax(spins: &mut u32) {
    if *spins < SPINS_BEFORE_YIELD {
        *spins += 1;
        std::hint::spin_loop();
    } else {
        thread::yield_now();
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        let newest = &self.shared.newest.0;
        newest.closing.store(true, Relaxed);
        newest.ticket.store(Ticket(newest.ticket.load(Relaxed)).of_next_job(0).0, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_in_one_team_or_in_several() {
        for (threads, jobs) in [(3, 2000), (2 * TEAM + 5, 200)] {
            let pool = ThreadPool::new(threads);
            for count in (0..100).cycle().take(jobs).chain([MOST_TASKS + 2]) {
                let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                pool.run(count, &|task| _ = runs[task].fetch_add(1, Relaxed));
                assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
            }
        }
    }

    #[test]
    fn workers_that_have_gone_to_sleep_come_back() {
        let (pool, all) = (ThreadPool::new(3), std::sync::Barrier::new(3));
        while pool.shared.sleepers.0.load(SeqCst) < 2 {
            thread::sleep(IDLE_BEFORE_SLEEP);
        }
        pool.run(3, &|_| _ = all.wait());
    }

    #[test]
    fn only_threads_that_overflow_a_numa_domain_are_pinned_and_they_fill_the_domains_in_order() {
        let domains = [vec![0, 1, 4, 5], vec![2, 3]];
        let homes =
            |count: usize| Vec::from_iter((0..count).map(|index| home(&domains, index, count).first().copied()));
        assert_eq!(homes(6), [0, 0, 0, 0, 2, 2].map(Some));
        assert_eq!(homes(4), [None; 4]);
        assert!(home(&domains[..1], 7, 8).is_empty());
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_usable() {
        let threads = ThreadPool::new(2);
        assert!(catch_unwind(AssertUnwindSafe(|| threads.run(8, &|task| assert_ne!(task, 7)))).is_err());
        let runs = AtomicUsize::new(0);
        threads.run(8, &|_| _ = runs.fetch_add(1, SeqCst));
        assert_eq!(runs.load(SeqCst), 8);
    }

    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    #[test]
    fn tasks_flush_denormals_and_the_caller_afterwards_does_not() {
        let denormal = || (std::hint::black_box(f32::MIN_POSITIVE) / std::hint::black_box(4.0)).to_bits();
        ThreadPool::new(2).run(64, &|_| assert_eq!(denormal(), 0));
        assert_ne!(denormal(), 0);
    }
}
