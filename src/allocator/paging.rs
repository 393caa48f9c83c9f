//! Paging: while a large dataset is read, large blocks are mapped from files, which the system can write out and drop.
//!
//! Nothing here may allocate. A file has no name, so it is gone with its block, even if the process is killed.

use std::cell::Cell;
use std::ffi::CString;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock, PoisonError};

/// Smaller blocks stay in memory.
const LEAST_BYTES: usize = 256 << 10;
/// Linux lets a process have about twice as many mappings.
const MOST_BLOCKS: usize = 32 << 10;
const PAGE_BYTES: usize = 4096;

static FOLDER: OnceLock<CString> = OnceLock::new();
/// The addresses of the mapped blocks are the first `COUNT` of these.
static BLOCKS: Mutex<[usize; MOST_BLOCKS]> = Mutex::new([0; MOST_BLOCKS]);
static COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_PAGING: Cell<bool> = const { Cell::new(false) };
}

/// Switches paging into a `folder` on or off for this thread, and returns whether it was on. The first folder counts.
pub fn set(folder: Option<&Path>) -> bool {
    let folder = folder.and_then(|path| CString::new(path.as_os_str().as_encoded_bytes()).ok());
    IS_PAGING.replace(folder.map(|path| FOLDER.get_or_init(|| path)).is_some())
}

/// Does some `work` with paging on for this thread, if a folder has been set.
pub fn during<T>(work: impl FnOnce() -> T) -> T {
    let was_on = IS_PAGING.replace(FOLDER.get().is_some());
    let result = work();
    IS_PAGING.set(was_on);
    result
}

/// Whether a block of this `size`, asked for on this thread now, is to be mapped.
#[inline]
pub(super) fn applies(size: usize, align: usize) -> bool {
    size >= LEAST_BYTES && align <= PAGE_BYTES && IS_PAGING.get() && COUNT.load(Relaxed) < MOST_BLOCKS / 2
}

/// Maps a block of zeros. It gives null if the disk has no room for it.
pub(super) fn map(size: usize) -> *mut u8 {
    let block = FOLDER.get().map_or(std::ptr::null_mut(), |folder| map_file(folder.as_bytes(), size));
    if !block.is_null() {
        let mut blocks = BLOCKS.lock().unwrap_or_else(PoisonError::into_inner);
        blocks[COUNT.fetch_add(1, Release)] = block.addr();
    }
    block
}

#[inline]
pub(super) fn is_mapped(block: *mut u8, size: usize) -> bool {
    size >= LEAST_BYTES && COUNT.load(Acquire) > 0 && {
        let blocks = BLOCKS.lock().unwrap_or_else(PoisonError::into_inner);
        blocks[..COUNT.load(Acquire)].contains(&block.addr())
    }
}

/// # Safety
/// The `block` must be [mapped](is_mapped) with this `size`, and nothing may use it any more.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) unsafe fn unmap(block: *mut u8, size: usize) {
    let mut blocks = BLOCKS.lock().unwrap_or_else(PoisonError::into_inner);
    let last = COUNT.fetch_sub(1, Release) - 1;
    if let Some(at) = blocks[..last].iter().position(|&own| own == block.addr()) {
        blocks[at] = blocks[last];
    }
    #[cfg(target_os = "linux")]
    // SAFETY: the contract is the same.
    unsafe {
        libc::munmap(block.cast(), size)
    };
}

#[cfg(target_os = "linux")]
fn map_file(folder: &[u8], size: usize) -> *mut u8 {
    const NAME: &[u8] = b"/XXXXXX";
    let mut path = [0u8; libc::PATH_MAX as usize];
    if folder.len() + NAME.len() >= path.len() {
        return std::ptr::null_mut();
    }
    path[..folder.len()].copy_from_slice(folder);
    path[folder.len()..][..NAME.len()].copy_from_slice(NAME);
    // SAFETY: the path ends in a zero, and the file is new and ours alone. With its room reserved, no write can fail.
    unsafe {
        let file = libc::mkostemp(path.as_mut_ptr().cast(), libc::O_CLOEXEC);
        if file < 0 {
            return std::ptr::null_mut();
        }
        libc::unlink(path.as_ptr().cast());
        let block = match libc::posix_fallocate(file, 0, size as libc::off_t) {
            0 => libc::mmap(std::ptr::null_mut(), size, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, file, 0),
            _ => libc::MAP_FAILED,
        };
        libc::close(file);
        if block == libc::MAP_FAILED { std::ptr::null_mut() } else { block.cast() }
    }
}

#[cfg(not(target_os = "linux"))]
fn map_file(_: &[u8], _: usize) -> *mut u8 {
    std::ptr::null_mut()
}
