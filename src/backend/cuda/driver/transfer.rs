//! Asynchronous copies between host and device, which go through pinned staging buffers.

use std::rc::Rc;

use cudarc::driver::result;

use super::device::OpenGpu;
use super::handles::{Memory, Staging};
use super::packs::PackedRead;
use crate::backend::error::RunResult;

/// From this many floats on, an upload overlaps the work before it.
const LONG_UPLOAD: usize = 1 << 16;

/// An asynchronous read from the device, which may still be under way.
pub enum PendingRead {
    Staged(Rc<Staging>, usize),
    Packed(PackedRead),
}

impl PendingRead {
    pub fn wait(self) -> RunResult<Vec<f32>> {
        match self {
            PendingRead::Staged(staging, len) => {
                staging.free.wait()?;
                // SAFETY: the copy is over, and no other is started while this holds the buffer.
                Ok(unsafe { std::slice::from_raw_parts(staging.host, len) }.to_vec())
            }
            PendingRead::Packed(read) => read.wait(),
        }
    }
}

impl OpenGpu {
    /// Finds or makes a buffer that nothing uses. The pool grows to the most copies that are under way at one time.
    fn staging(&self, len: usize) -> RunResult<Rc<Staging>> {
        let len = if len < LONG_UPLOAD { len.next_power_of_two().max(1024) } else { len.next_multiple_of(LONG_UPLOAD) };
        let mut all = self.stagings.borrow_mut();
        let is_free =
            |one: &Rc<Staging>| one.len == len && Rc::strong_count(one) == 1 && matches!(one.free.query(), Ok(true));
        let staging = match all.iter().position(is_free) {
            Some(index) => all.remove(index),
            None => Rc::new(Staging::new(len)?),
        };
        Ok(Rc::clone(all.push_mut(staging)))
    }

    /// Writes the first `len` floats of `to`, after the work so far and before what follows.
    pub fn upload(&self, to: &Memory, len: usize, fill: impl FnOnce(&mut [f32])) -> RunResult<()> {
        let len = to.span(len).len;
        if let Some(member) = self.member_if(|member| member.takes_copy(len))? {
            member.upload(to.address, len, fill);
            return Ok(());
        }
        let staging = self.staging(len)?;
        // SAFETY: the buffer is long enough, and nothing else uses it.
        let values = unsafe { std::slice::from_raw_parts_mut(staging.host, len) };
        fill(values);
        let on_device =
            (len >= LONG_UPLOAD).then(|| staging.on_device.get_or_init(|| Memory::zeros(staging.len).ok()).as_ref());
        let Some(&Memory { address: on_device, .. }) = on_device.flatten() else {
            // SAFETY: the values fit, and stay as they are until `free` is reached.
            unsafe { result::memcpy_htod_async(to.address, values, self.stream.0)? };
            return staging.free.record(&self.stream);
        };
        // SAFETY: as above, and `on_device` is as long as the buffer.
        unsafe {
            result::memcpy_htod_async(on_device, values, self.uploads.0)?;
            staging.free.record(&self.uploads)?;
            self.stream.wait_for(&staging.free)?;
            result::memcpy_dtod_async(to.address, on_device, size_of_val(values), self.stream.0)?;
        }
        staging.free.record(&self.stream)
    }

    /// Starts to read the first `len` floats of `from`, as the work so far leaves them.
    pub fn download(&self, from: &Memory, len: usize) -> RunResult<PendingRead> {
        let len = from.span(len).len;
        if let Some(member) = self.member_if(|member| member.takes_copy(len))? {
            return Ok(PendingRead::Packed(member.download(from.address, len)));
        }
        let staging = self.staging(len)?;
        // SAFETY: both sides are long enough, and nothing reads the buffer until `free` is reached.
        unsafe {
            result::memcpy_dtoh_async(std::slice::from_raw_parts_mut(staging.host, len), from.address, self.stream.0)?
        };
        staging.free.record(&self.stream)?;
        Ok(PendingRead::Staged(staging, len))
    }
}
