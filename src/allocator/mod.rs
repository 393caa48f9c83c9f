//! The global allocator, which keeps large datasets on the disk, and reports running out of memory where Rust would abort.

pub mod paging;

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

/// The allocator of the `exp` binary. A program that makes it its `#[global_allocator]` can read tables that are larger
/// than memory, and ends with a diagnostic if an allocation fails.
pub struct Allocator;

// SAFETY: a block is either the system's or a mapping of its own, which is aligned to a page. No call unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` asks for.
        paged(layout).unwrap_or_else(|| granted(unsafe { System.alloc(layout) }, layout.size()))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        paged(layout).unwrap_or_else(|| granted(unsafe { System.alloc_zeroed(layout) }, layout.size()))
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above. The new block is another one, and each has room for the smaller size.
        unsafe {
            if !paging::applies(size, layout.align()) && !paging::is_mapped(block, layout.size()) {
                return granted(System.realloc(block, layout, size), size);
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            new.copy_from_nonoverlapping(block, size.min(layout.size()));
            self.dealloc(block, layout);
            new
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block goes back to where it has come from.
        unsafe {
            if paging::is_mapped(block, layout.size()) {
                paging::unmap(block, layout.size())
            } else {
                System.dealloc(block, layout)
            }
        }
    }
}

#[inline]
fn paged(layout: Layout) -> Option<*mut u8> {
    const NO_ROOM: &[u8] =
        b"error[exp::place::memory]: the cache has no room for a dataset that is kept on the disk\n  \
        help: XDG_CACHE_HOME moves the cache, and `cache = memory` does without it\n";
    let block = paging::applies(layout.size(), layout.align()).then(|| paging::map(layout.size()))?;
    if block.is_null() { exit_saying(NO_ROOM) } else { Some(block) }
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
