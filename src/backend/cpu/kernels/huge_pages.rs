//! Puts large buffers on huge pages. A matmul walks down columns, which with small pages costs a page for each row.

/// Allocates zeros, and asks the system to keep them on huge pages where it does not do so unasked.
pub fn zeros(len: usize) -> Vec<f32> {
    let mut buffer = vec![0.0; len];
    advise(&mut buffer);
    buffer
}

#[cfg(target_os = "linux")]
fn advise(buffer: &mut [f32]) {
    const HUGE: usize = 2 << 20;
    let floats = HUGE / size_of::<f32>();
    let start = buffer.as_ptr().align_offset(HUGE);
    let aligned = buffer.get_mut(start..).unwrap_or_default();
    if aligned.len() >= floats {
        // SAFETY: the range lies within the buffer, whose contents this advice keeps. A refusal only costs speed.
        unsafe { libc::madvise(aligned.as_mut_ptr().cast(), aligned.len() / floats * HUGE, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise(_: &mut [f32]) {}
