//! The global allocator, which reports running out of memory where Rust would abort. It is a module of `main.rs`, so a
//! program that uses the library keeps its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

/// The system's allocator, except that a failed allocation ends the process with a diagnostic.
pub struct Allocator;

// SAFETY: each call goes to `System` as it is, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` asks for.
        granted(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.realloc(block, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline]
fn granted(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() { give_up(size) } else { block }
}

/// It allocates nothing and takes no lock, since another thread may have run out while it held one. What is stored is
/// safe: the store outlives a process that is killed at any point.
#[cold]
fn give_up(size: usize) -> ! {
    static IS_ENDING: AtomicBool = AtomicBool::new(false);
    while IS_ENDING.swap(true, Ordering::Relaxed) {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    let power = (size.max(1).ilog2() / 10).min(4);
    let (amount, unit) =
        (size as f64 / f64::from(1 << 10).powi(power.cast_signed()), ["B", "KiB", "MiB", "GiB", "TiB"][power as usize]);
    let mut message = std::io::Cursor::new([0; 512]);
    _ = writeln!(
        message,
        "error[exp::place::memory]: out of memory: the system refused {amount:.1} {unit} more\n  \
         help: try a smaller `batch` or `accumulate` to split it, fewer `--threads`, `cache = none` or less data, \
         or allow more memory (`ulimit -v`, Slurm's `--mem`). A run carries on from its last checkpoint"
    );
    exit_saying(&message.get_ref()[..message.position() as usize])
}

#[cfg(unix)]
fn exit_saying(message: &[u8]) -> ! {
    // SAFETY: the pointer and the length are those of one slice. `_exit` runs no handler that could allocate.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::_exit(1)
    }
}

#[cfg(not(unix))]
fn exit_saying(message: &[u8]) -> ! {
    _ = std::io::stderr().write_all(message);
    std::process::exit(1)
}
