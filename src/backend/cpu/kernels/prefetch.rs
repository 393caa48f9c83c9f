//! Fetches what a task needs next into the second-level cache, a little at a time, while it multiplies.

use std::ops::Range;

use super::elements::Addresses;
use super::vector::prefetch_far;
use super::{Cpu, Matrix};

const CACHE_LINE: usize = 64;
/// About this many floats stay in a core's second-level cache from one kernel to the next.
const CACHED_FLOATS: usize = 256 * 1024;

/// Whether tensors of this many floats in all are too large to be in the threads' caches already.
pub fn prefetch_pays(cpu: &Cpu, floats: usize) -> bool {
    floats > cpu.threads() * CACHED_FLOATS
}

/// Ranges of memory that are yet to be fetched. Their addresses need not be valid.
#[derive(Default)]
pub struct PrefetchQueue {
    /// The first address and the number of cache lines of each range.
    ranges: Vec<(*const u8, usize)>,
    lines: usize,
    next_range: usize,
    current: (*const u8, usize),
    at_once: usize,
}

impl PrefetchQueue {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.ranges.clear();
        (self.lines, self.next_range, self.current.1) = (0, 0, 0);
    }

    #[inline(always)]
    pub fn push(&mut self, start: *const u8, bytes: usize) {
        let lines = (start.addr() % CACHE_LINE + bytes).div_ceil(CACHE_LINE);
        self.ranges.push((start, lines));
        self.lines += lines;
    }

    pub fn push_floats(&mut self, start: *const f32, len: usize) {
        self.push(start.cast(), len * size_of::<f32>());
    }

    #[inline(always)]
    pub fn push_elements(&mut self, tensor: Addresses, elements: Range<usize>) {
        let (start, bytes) = tensor.of(elements);
        self.push(start, bytes);
    }

    pub fn push_matrix(&mut self, matrix: Matrix) {
        let Matrix { data, rows, columns, stride, .. } = if matrix.transposed { matrix.transpose() } else { matrix };
        if stride == columns {
            return self.push_floats(data.as_ptr(), rows * columns);
        }
        for row in 0..rows {
            self.push_floats(data.as_ptr().wrapping_add(row * stride), columns);
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.lines == 0
    }

    /// Shares the lines out among this many calls of [`Self::fetch_some`]. No call fetches more than `most_at_once`,
    /// so the last lines may never be fetched.
    pub fn spread_over(&mut self, calls: usize, most_at_once: usize) {
        self.at_once = self.lines.div_ceil(calls.max(1)).min(most_at_once);
    }

    #[inline(always)]
    pub fn fetch_some(&mut self) {
        let (mut address, mut left) = self.current;
        for _ in 0..self.at_once {
            if left == 0 {
                let Some(&range) = self.ranges.get(self.next_range) else { break };
                (address, left) = range;
                self.next_range += 1;
            }
            prefetch_far(address);
            (address, left) = (address.wrapping_add(CACHE_LINE), left.saturating_sub(1));
        }
        self.current = (address, left);
    }
}
