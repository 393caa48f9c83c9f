//! Several nodes, and jobs. The tests that are ignored need both MPIs, and run under `tests/cluster/with-slurm`.

mod jobs;
mod prediction;
mod ranks;
mod scripts;

use std::time::{Duration, Instant};

#[track_caller]
fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(120), "it never came about");
        std::thread::sleep(Duration::from_millis(20));
    }
}
