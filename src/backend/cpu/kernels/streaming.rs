//! Non-temporal stores, which write to memory without first fetching the lines from there or from another core's cache.

/// Copies past the caches. Other threads see the values once this one has called [`finish`].
#[cfg(target_arch = "x86_64")]
pub fn copy(from: &[f32], to: &mut [f32]) {
    use std::arch::x86_64::{__m128, _mm_loadu_ps, _mm_stream_ps};
    // SAFETY: any four floats are a vector.
    let (before, vectors, after) = unsafe { to.align_to_mut::<__m128>() };
    let (first, rest) = from.split_at(before.len());
    let (whole, last) = rest.split_at(4 * vectors.len());
    before.copy_from_slice(first);
    after.copy_from_slice(last);
    for (to, from) in vectors.iter_mut().zip(whole.chunks_exact(4)) {
        // SAFETY: SSE is part of x86-64, and the target is aligned.
        unsafe { _mm_stream_ps(std::ptr::from_mut(to).cast(), _mm_loadu_ps(from.as_ptr())) };
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub fn copy(from: &[f32], to: &mut [f32]) {
    to.copy_from_slice(from);
}

/// Orders this thread's copies before all that it writes afterwards.
pub fn finish() {
    // SAFETY: SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
