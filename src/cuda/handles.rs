//! The driver's objects, each given back when it is dropped. They belong to the GPU that is current on this thread.

use std::any::Any;

use cudarc::driver::{result, sys};

use super::launch::Span;
use super::{Fault, Result};

/// Waits for all that the GPU was told to do.
pub fn finish() -> Result<()> {
    Ok(result::ctx::synchronize()?)
}

/// `len` floats on the device.
pub struct Memory {
    pub address: u64,
    pub(super) len: usize,
    /// Without one it is the driver's.
    owner: Option<Box<dyn Any>>,
}

impl Memory {
    pub fn zeros(len: usize) -> Result<Self> {
        // SAFETY: nothing reads the memory before it is cleared.
        let address = unsafe { result::malloc_sync(len.max(1) * size_of::<f32>())? };
        Self { address, len, owner: None }.cleared()
    }

    /// Clears memory that `owner` keeps allocated. The driver refuses an address that is not the device's.
    pub fn borrow(address: u64, len: usize, owner: impl Any) -> Result<Self> {
        // It may have been allocated on another stream.
        finish()?;
        Self { address, len, owner: Some(Box::new(owner)) }.cleared()
    }

    fn cleared(self) -> Result<Self> {
        // SAFETY: only device memory is written, which no Rust reference points to.
        unsafe { result::memset_d8_sync(self.address, 0, self.len * size_of::<f32>())? };
        finish().map(|()| self)
    }

    pub fn span(&self, len: usize) -> Span {
        assert!(len <= self.len);
        Span::at(self.address, len)
    }

    /// Sets the start, once all work is done.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.len * size_of::<f32>());
        finish()?;
        // SAFETY: the bytes fit.
        unsafe { result::memcpy_htod_sync(self.address, bytes)? };
        finish()
    }

    /// The first `len`, once all work is done.
    pub fn read(&self, len: usize) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.span(len).len];
        finish()?;
        // SAFETY: there are that many on the device.
        unsafe { result::memcpy_dtoh_sync(&mut values, self.address)? };
        Ok(values)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        _ = finish();
        if self.owner.is_none() {
            // SAFETY: it was allocated in `zeros`, and no work is left that uses it.
            _ = unsafe { result::free_sync(self.address) };
        }
    }
}

pub struct Stream(pub sys::CUstream);

impl Stream {
    pub fn new() -> Result<Self> {
        Ok(Self(result::stream::create(result::stream::StreamKind::NonBlocking)?))
    }

    /// What is put on this stream from now on comes after `event`.
    pub fn follow(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { result::stream::wait_event(self.0, event.0, sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT) }
            .map_err(Fault::from)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and the driver lets its work finish.
        _ = unsafe { result::stream::destroy(self.0) };
    }
}

/// A point in a stream. One that was never marked has been reached.
pub struct Event(sys::CUevent);

impl Event {
    pub fn new() -> Result<Self> {
        Ok(Self(result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?))
    }

    pub fn mark(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { result::event::record(self.0, stream.0) }.map_err(Fault::from)
    }

    pub fn is_reached(&self) -> bool {
        // SAFETY: it is alive.
        unsafe { result::event::query(self.0).is_ok() }
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: it is alive.
        unsafe { result::event::synchronize(self.0) }.map_err(Fault::from)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        _ = unsafe { result::event::destroy(self.0) };
    }
}
