//! Shared mutable output for tasks that write to disjoint parts of it.

use std::marker::PhantomData;
use std::ops::Range;

/// A mutable slice that can be copied to several tasks, each of which must keep to places of its own.
#[derive(Clone, Copy)]
pub struct Disjoint<'a> {
    start: *mut f32,
    len: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: the memory is reached only through unsafe code that promises not to overlap with other threads.
unsafe impl Sync for Disjoint<'_> {}

impl<'a> Disjoint<'a> {
    pub fn new(slice: &'a mut [f32]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn as_ptr(self) -> *mut f32 {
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
    pub unsafe fn slice(self, range: Range<usize>) -> &'a mut [f32] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and the caller vouches that it is not shared.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }

    /// Like [`Self::slice`], where each float holds two elements of 16 bits.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn halves(self, range: Range<usize>) -> &'a mut [u16] {
        assert!(range.start <= range.end && range.end <= 2 * self.len);
        // SAFETY: the range is in bounds, and the caller vouches that it is not shared.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast::<u16>().add(range.start), range.len()) }
    }
}
