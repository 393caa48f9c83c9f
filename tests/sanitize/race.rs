//! A planted data race, which shows that the sanitizer can find one.

use super::disjoint::Disjoint;
use super::thread_pool::ThreadPool;

#[test]
#[ignore = "a data race on purpose, which tests/sanitize/run expects to be reported"]
fn two_tasks_that_write_one_element_race() {
    let (mut values, both) = ([0.0], std::sync::Barrier::new(2));
    let output = Disjoint::new(&mut values);
    ThreadPool::new(2).run(2, &|task| {
        both.wait();
        // The sanitizer can miss two writes at the very same time. Sleeping parts them without ordering them.
        std::thread::sleep(std::time::Duration::from_millis(20 * task as u64));
        // SAFETY: there is none, which is the point.
        unsafe { output.slice(0..1)[0] = 1.0 + task as f32 };
    });
    assert!(values[0] >= 1.0);
}
