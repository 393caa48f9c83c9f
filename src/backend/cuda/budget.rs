//! Counts what a trial has taken of the GPU memory that its spec allows.

use std::cell::Cell;
use std::rc::Rc;

/// The bytes that are allowed, and those that are taken.
pub struct MemoryBudget {
    limit: u64,
    taken: Rc<Cell<u64>>,
}

/// Counts some bytes as taken until it is dropped.
pub struct Reservation(Rc<Cell<u64>>, u64);

impl MemoryBudget {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit: limit.unwrap_or(u64::MAX), taken: Rc::default() }
    }

    pub fn reserve(&self, bytes: u64) -> Reservation {
        self.taken.update(|taken| taken + bytes);
        Reservation(Rc::clone(&self.taken), bytes)
    }

    pub fn left(&self) -> u64 {
        self.limit.saturating_sub(self.taken.get())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.update(|taken| taken - self.1);
    }
}
