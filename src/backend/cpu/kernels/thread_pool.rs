//! A thread pool for jobs that last microseconds. Workers spin between kernels, and sleep only when none comes.
//!
//! Each thread starts on its own share of a job's tasks, so that consecutive kernels find their data in the same core's
//! cache, and then steals from the others' shares.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::denormals::FlushDenormals;

const SPINS_BEFORE_YIELD: u32 = 256;
const IDLE_BEFORE_SLEEP: Duration = Duration::from_millis(2);

struct ParallelFor<'a> {
    count: usize,
    task: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn std::any::Any + Send>>>,
}

/// A counter that is alone on its cache line, which avoids false sharing.
#[derive(Default)]
#[repr(align(128))]
struct PaddedCounter(AtomicUsize);

#[derive(Default)]
struct PoolState {
    /// It goes up by one with each job.
    round: PaddedCounter,
    /// It is null between jobs. A worker may follow it only while that worker is counted in `inside`.
    job: AtomicPtr<ParallelFor<'static>>,
    inside: PaddedCounter,
    /// How many tasks of each thread's share have been taken.
    taken: Vec<PaddedCounter>,
    closing: AtomicBool,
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
        let taken = (0..count.max(1)).map(|_| PaddedCounter::default()).collect();
        let shared = Arc::new(PoolState { taken, ..PoolState::default() });
        // A thread that the system refuses costs only speed: the others take over its share.
        let spawn = |index| {
            let shared = Arc::clone(&shared);
            thread::Builder::new().name(format!("kernel {index}")).spawn(move || shared.serve(index)).ok()
        };
        Self { workers: (1..count).filter_map(spawn).collect(), shared, busy: AtomicBool::new(false) }
    }

    pub fn count(&self) -> usize {
        self.shared.taken.len()
    }

    /// Calls `task` once with each number below `count`, and returns when all calls have.
    pub fn run(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let _flushed = FlushDenormals::on_this_thread();
        if count <= 1 || self.workers.is_empty() || self.busy.swap(true, SeqCst) {
            return (0..count).for_each(task);
        }
        let shared = &*self.shared;
        let job = ParallelFor { count, task, panic: Mutex::new(None) };
        shared.taken.iter().for_each(|taken| taken.0.store(0, Relaxed));
        shared.job.store((&raw const job).cast_mut().cast(), SeqCst);
        shared.round.0.fetch_add(1, SeqCst);
        self.workers.iter().for_each(|worker| worker.thread().unpark());

        shared.work(&job, 0);
        shared.job.store(std::ptr::null_mut(), SeqCst);
        let mut spins = 0;
        while shared.inside.0.load(SeqCst) != 0 {
            relax(&mut spins);
        }
        self.busy.store(false, SeqCst);
        if let Ok(Some(panic)) = job.panic.into_inner() {
            resume_unwind(panic);
        }
    }
}

impl PoolState {
    fn serve(&self, index: usize) {
        let _flushed = FlushDenormals::on_this_thread();
        let mut seen = 0;
        loop {
            let (idle, mut spins) = (Instant::now(), 0);
            while self.round.0.load(SeqCst) == seen {
                if spins >= SPINS_BEFORE_YIELD && idle.elapsed() > IDLE_BEFORE_SLEEP {
                    thread::park();
                }
                relax(&mut spins);
            }
            seen = self.round.0.load(SeqCst);
            if self.closing.load(SeqCst) {
                return;
            }
            self.inside.0.fetch_add(1, SeqCst);
            // SAFETY: `run` clears the pointer and then waits for `inside` to be zero before it drops the job.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                self.work(job, index);
            }
            self.inside.0.fetch_sub(1, SeqCst);
        }
    }

    /// Returns when every task has been taken. A panic is kept for the caller of `run`.
    fn work(&self, job: &ParallelFor, index: usize) {
        let threads = self.taken.len();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for owner in (index..threads).chain(0..index) {
                let (start, end) = (job.count * owner / threads, job.count * (owner + 1) / threads);
                loop {
                    let task = start + self.taken[owner].0.fetch_add(1, Relaxed);
                    if task >= end {
                        break;
                    }
                    (job.task)(task);
                }
            }
        }));
        if let (Err(panic), Ok(mut slot)) = (outcome, job.panic.lock()) {
            *slot = Some(panic);
        }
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
        self.shared.closing.store(true, SeqCst);
        self.shared.round.0.fetch_add(1, SeqCst);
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
    fn every_task_runs_once() {
        let threads = ThreadPool::new(3);
        for count in (0..40).cycle().take(2000) {
            let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
            threads.run(count, &|task| _ = runs[task].fetch_add(1, SeqCst));
            assert!(runs.iter().all(|runs| runs.load(SeqCst) == 1));
        }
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
