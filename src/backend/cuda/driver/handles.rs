//! RAII handles for the driver's memory, streams and events. They belong to the GPU that is current on this thread.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Weak;

use cudarc::driver::{result, sys};

use super::slice::DeviceSlice;
use crate::backend::error::{RunError, RunResult};

thread_local! {
    /// The streams that this thread has made. None of them leaves it.
    static STREAMS: RefCell<Vec<sys::CUstream>> = const { RefCell::new(Vec::new()) };
    static DELEGATES: RefCell<Vec<Weak<dyn Delegate>>> = const { RefCell::new(Vec::new()) };
}

/// Something that passes this thread's work on to the streams of another.
pub trait Delegate {
    /// Waits for all that it has been given.
    fn finish(&self) -> RunResult<()>;
}

/// Makes [`finish`] on this thread wait for the `delegate` too, for as long as that lives.
pub fn register(delegate: Weak<dyn Delegate>) {
    DELEGATES.with_borrow_mut(|all| {
        all.retain(|other| other.strong_count() > 0);
        all.push(delegate);
    });
}

/// Makes a GPU the current one of this thread.
pub fn make_current(ordinal: usize) -> RunResult<()> {
    let device = result::device::get(ordinal as i32)?;
    // SAFETY: the driver has just named the device. burn uses this primary context too, and it is never released.
    Ok(unsafe { result::ctx::set_current(result::primary_ctx::retain(device)?) }?)
}

/// Waits for all the work that this thread has given the device, but not for that of trials beside it.
pub fn finish() -> RunResult<()> {
    let delegates = DELEGATES.with_borrow(|all| Vec::from_iter(all.iter().filter_map(Weak::upgrade)));
    let delegated = delegates.iter().map(|delegate| delegate.finish()).fold(Ok(()), Result::and);
    // The null stream has the copies and the clearing that name no stream.
    let streams = STREAMS.with_borrow(|own| [&own[..], &[result::stream::null()]].concat());
    // SAFETY: a stream is listed only while it is alive.
    streams.into_iter().try_for_each(|stream| unsafe { result::stream::synchronize(stream) })?;
    delegated
}

/// An allocation of `len` floats on the device.
pub struct Memory {
    pub address: u64,
    pub(super) len: usize,
    /// What keeps the memory allocated. Without an owner, it came from the driver and is freed on drop.
    owner: Option<Box<dyn Any>>,
}

impl Memory {
    pub fn zeros(len: usize) -> RunResult<Self> {
        // SAFETY: nothing reads the memory before it is cleared.
        let address = unsafe { result::malloc_sync(len.max(1) * size_of::<f32>())? };
        Self { address, len, owner: None }.cleared()
    }

    /// Clears memory that `owner` has finished allocating. The driver refuses an address that is not the device's.
    pub fn borrow(address: u64, len: usize, owner: impl Any) -> RunResult<Self> {
        Self { address, len, owner: Some(Box::new(owner)) }.cleared()
    }

    fn cleared(self) -> RunResult<Self> {
        // SAFETY: only device memory is written, which no Rust reference points to.
        unsafe { result::memset_d8_sync(self.address, 0, self.len * size_of::<f32>())? };
        finish().map(|()| self)
    }

    pub fn span(&self, len: usize) -> DeviceSlice {
        assert!(len <= self.len);
        DeviceSlice::at(self.address, len)
    }

    /// Copies `bytes` to the start of the memory, once all work is done.
    pub fn write(&self, bytes: &[u8]) -> RunResult<()> {
        assert!(bytes.len() <= self.len * size_of::<f32>());
        finish()?;
        // SAFETY: the bytes fit.
        unsafe { result::memcpy_htod_sync(self.address, bytes)? };
        finish()
    }

    /// Reads the first `len` floats, once all work is done.
    pub fn read(&self, len: usize) -> RunResult<Vec<f32>> {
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

/// Memory that is written once, and that the trials on several threads then read.
pub struct ReadOnlyMemory(Memory);

// SAFETY: it has no owner that is tied to a thread, and only its address is ever read.
unsafe impl Send for ReadOnlyMemory {}
// SAFETY: as above.
unsafe impl Sync for ReadOnlyMemory {}

impl ReadOnlyMemory {
    pub fn new(bytes: &[u8]) -> RunResult<Self> {
        let memory = Memory::zeros(bytes.len().div_ceil(size_of::<f32>()))?;
        memory.write(bytes).map(|()| Self(memory))
    }

    /// It may be longer than any tensor, so its length is left unsaid.
    pub fn start(&self) -> DeviceSlice {
        self.0.span(0)
    }
}

/// A non-blocking CUDA stream.
pub struct Stream(pub sys::CUstream);

impl Stream {
    pub fn new() -> RunResult<Self> {
        let stream = result::stream::create(result::stream::StreamKind::NonBlocking)?;
        STREAMS.with_borrow_mut(|own| own.push(stream));
        Ok(Self(stream))
    }

    /// What is put on this stream from now on comes after `event`.
    pub fn wait_for(&self, event: &CudaEvent) -> RunResult<()> {
        // SAFETY: both are alive.
        Ok(unsafe { result::stream::wait_event(self.0, event.0, sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT) }?)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        STREAMS.with_borrow_mut(|own| own.retain(|&other| other != self.0));
        // SAFETY: it is not used again. No later `finish` knows it, so its work must end here.
        unsafe {
            _ = result::stream::synchronize(self.0);
            _ = result::stream::destroy(self.0);
        }
    }
}

/// Returns a graph of what `work` puts on a stream. None of it runs, and the caller must destroy the graph.
pub fn capture(work: impl FnOnce(&Stream) -> RunResult<()>) -> RunResult<sys::CUgraph> {
    let stream = Stream::new()?;
    // SAFETY: the stream is alive, and no other thread knows it.
    unsafe {
        result::stream::begin_capture(stream.0, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let (worked, graph) = (work(&stream), result::stream::end_capture(stream.0)?);
        worked.map(|()| graph).inspect_err(|_| _ = result::graph::destroy(graph))
    }
}

/// A CUDA event, which marks a point in a stream. One that was never recorded counts as complete.
pub struct CudaEvent(sys::CUevent);

impl CudaEvent {
    pub fn new() -> RunResult<Self> {
        Ok(Self(result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?))
    }

    pub fn record(&self, stream: &Stream) -> RunResult<()> {
        // SAFETY: both are alive.
        unsafe { result::event::record(self.0, stream.0) }.map_err(RunError::from)
    }

    /// Whether it is complete.
    pub fn query(&self) -> RunResult<bool> {
        // SAFETY: it is alive.
        match unsafe { result::event::query(self.0) } {
            Err(error) if error.0 == sys::CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => Ok(status.map(|()| true)?),
        }
    }

    pub fn wait(&self) -> RunResult<()> {
        // SAFETY: it is alive.
        unsafe { result::event::synchronize(self.0) }.map_err(RunError::from)
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        _ = unsafe { result::event::destroy(self.0) };
    }
}

/// A pinned (page-locked) host buffer, through which an asynchronous copy goes.
pub struct Staging {
    pub(super) host: *mut f32,
    pub(super) len: usize,
    /// A long upload waits here until its target is free. If the device has no memory for that, it overlaps nothing.
    pub(super) on_device: std::cell::OnceCell<Option<Memory>>,
    /// This event follows the last copy that touches either buffer.
    pub(super) free: CudaEvent,
}

impl Staging {
    pub fn new(len: usize) -> RunResult<Self> {
        let free = CudaEvent::new()?;
        // SAFETY: the memory is initialised before anything else sees it.
        let host = unsafe {
            let host = result::malloc_host(len * size_of::<f32>(), 0)?.cast::<f32>();
            host.write_bytes(0, len);
            host
        };
        Ok(Self { host, len, on_device: Default::default(), free })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        _ = self.free.wait();
        // SAFETY: it was allocated in `new`, and no copy is under way.
        _ = unsafe { result::free_host(self.host.cast()) };
    }
}
