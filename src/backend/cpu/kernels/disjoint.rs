//! Shared mutable output for tasks that write to disjoint parts of it.

use std::marker::PhantomData;
use std::ops::Range;

/// A mutable slice that can be copied to several tasks, each of which must keep to places of its own.
#[derive(Clone, Copy)]
pub struct Disjoint<'a, T = f32> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the memory is reached only through unsafe code that promises not to overlap with other threads.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T: Copy> Disjoint<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn as_ptr(self) -> *mut T {
        self.start
    }

    /// The same output without its first `count` elements.
    pub fn skip(self, count: usize) -> Self {
        assert!(count <= self.len);
        Self { start: self.start.wrapping_add(count), len: self.len - count, borrow: PhantomData }
    }

    /// # Safety
    /// Nothing else may touch `range` while the slice lives.
    #[inline(always)]
    pub unsafe fn slice(self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and the caller vouches that it is not shared.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
