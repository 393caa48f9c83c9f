//! Copies to and from the device that the processor does not wait for. They go through page-locked buffers.

use std::rc::Rc;

use cudarc::driver::result;

use super::Result;
use super::device::Gpu;
use super::handles::{Event, Memory};

/// From this many floats on, an upload overlaps the work before it.
const LONG: usize = 1 << 16;

pub struct Staging {
    host: *mut f32,
    len: usize,
    /// Where a long upload waits until the buffer that it is for is free. Without room for that, it overlaps nothing.
    on_device: std::cell::OnceCell<Option<Memory>>,
    /// After the last copy that touches either.
    free: Event,
}

impl Staging {
    fn new(len: usize) -> Result<Self> {
        let free = Event::new()?;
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

/// Values on their way from the device.
pub struct Download(Rc<Staging>, usize);

impl Download {
    pub fn wait(self) -> Result<Vec<f32>> {
        self.0.free.wait()?;
        // SAFETY: the copy is over, and no other is started while this holds the buffer.
        Ok(unsafe { std::slice::from_raw_parts(self.0.host, self.1) }.to_vec())
    }
}

impl Gpu {
    /// One that nothing uses. There come to be as many as there are copies under way at one time.
    fn staging(&self, len: usize) -> Result<Rc<Staging>> {
        let (mut all, len) = (
            self.stagings.borrow_mut(),
            if len < LONG { len.next_power_of_two().max(1024) } else { len.next_multiple_of(LONG) },
        );
        let is_free = |one: &Rc<Staging>| one.len == len && Rc::strong_count(one) == 1 && one.free.is_reached();
        let staging = match all.iter().position(is_free) {
            Some(index) => all.remove(index),
            None => Rc::new(Staging::new(len)?),
        };
        Ok(Rc::clone(all.push_mut(staging)))
    }

    /// Sets the first `len` of `to` after the work so far, and before what follows.
    pub fn upload(&self, to: &Memory, len: usize, fill: impl FnOnce(&mut [f32])) -> Result<()> {
        let staging = self.staging(to.span(len).len)?;
        // SAFETY: the buffer is long enough, and nothing else uses it.
        let values = unsafe { std::slice::from_raw_parts_mut(staging.host, len) };
        fill(values);
        let on_device =
            (len >= LONG).then(|| staging.on_device.get_or_init(|| Memory::zeros(staging.len).ok()).as_ref());
        let Some(&Memory { address: on_device, .. }) = on_device.flatten() else {
            // SAFETY: the values fit, and stay as they are until `free` is reached.
            unsafe { result::memcpy_htod_async(to.address, values, self.stream.0)? };
            return staging.free.mark(&self.stream);
        };
        // SAFETY: as above, and `on_device` is as long as the buffer.
        unsafe {
            result::memcpy_htod_async(on_device, values, self.uploads.0)?;
            staging.free.mark(&self.uploads)?;
            self.stream.follow(&staging.free)?;
            result::memcpy_dtod_async(to.address, on_device, size_of_val(values), self.stream.0)?;
        }
        staging.free.mark(&self.stream)
    }

    /// The first `len` of `from`, as the work so far leaves them.
    pub fn download(&self, from: &Memory, len: usize) -> Result<Download> {
        let staging = self.staging(from.span(len).len)?;
        // SAFETY: both sides are long enough, and nothing reads the buffer until `free` is reached.
        unsafe {
            result::memcpy_dtoh_async(std::slice::from_raw_parts_mut(staging.host, len), from.address, self.stream.0)?
        };
        staging.free.mark(&self.stream)?;
        Ok(Download(staging, len))
    }
}
