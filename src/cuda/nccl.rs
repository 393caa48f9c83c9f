//! Sums over several GPUs through NCCL, on a stream of their own, so that they overlap the kernels that follow.

use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::result as driver;
use cudarc::nccl::result::{self, NcclError};
use cudarc::nccl::sys;

use super::device::Gpu;
use super::handles::{Event, Memory, Stream};
use super::{Fault, Result};

impl From<NcclError> for Fault {
    fn from(error: NcclError) -> Self {
        let remedy = "without libnccl on the library path, gradients go through main memory";
        Fault::Other(format!("NCCL says {:?}; `NCCL_DEBUG=WARN` tells more, and {remedy}", error.0))
    }
}

struct Handle(sys::ncclComm_t);

// SAFETY: NCCL lets any thread use a communicator, one at a time.
unsafe impl Send for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        _ = unsafe { result::comm_abort(self.0) };
    }
}

/// One GPU's end of a group. Dropping it ends the whole group, so that no GPU goes on waiting for one that has failed.
pub struct Communicator {
    group: Arc<[Mutex<Option<Handle>>]>,
    rank: usize,
}

impl Communicator {
    /// One for each of the `gpus`, or none if NCCL is not installed.
    pub fn all(gpus: &[usize]) -> Result<Vec<Self>> {
        // SAFETY: it only tries to open the library, which is NVIDIA's.
        if !unsafe { sys::is_culib_present() } {
            return Ok(Vec::new());
        }
        let gpus = Vec::from_iter(gpus.iter().map(|&gpu| gpu as i32));
        let mut handles = vec![std::ptr::null_mut(); gpus.len()];
        // SAFETY: both lists have the length that it is told.
        unsafe { result::comm_init_all(handles.as_mut_ptr(), gpus.len() as i32, gpus.as_ptr())? };
        let group: Arc<[_]> = handles.into_iter().map(|handle| Mutex::new(Some(Handle(handle)))).collect();
        Ok((0..gpus.len()).map(|rank| Self { group: Arc::clone(&group), rank }).collect())
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // Each may wait until the others have been told as well.
        std::thread::scope(|scope| {
            for handle in self.group.iter().filter_map(|own| own.lock().unwrap_or_else(PoisonError::into_inner).take())
            {
                _ = std::thread::Builder::new().spawn_scoped(scope, move || drop(handle));
            }
        });
    }
}

/// Memory that is summed where it is.
pub struct Sum {
    pub memory: Memory,
    stream: Stream,
    filled: Event,
    summed: Event,
}

impl Sum {
    pub fn new(len: usize) -> Result<Self> {
        Ok(Self { memory: Memory::zeros(len)?, stream: Stream::new()?, filled: Event::new()?, summed: Event::new()? })
    }

    /// After the GPU's work so far. Each GPU of the group must start one of the same length.
    pub fn start(&self, gpu: &Gpu, communicator: &Communicator) -> Result<()> {
        self.filled.mark(&gpu.stream)?;
        self.stream.follow(&self.filled)?;
        let (values, len) = (self.memory.address as *mut std::ffi::c_void, self.memory.len);
        let (kind, sum) = (sys::ncclDataType_t::ncclFloat32, sys::ncclRedOp_t::ncclSum);
        let handle = communicator.group[communicator.rank].lock().unwrap_or_else(PoisonError::into_inner);
        let Handle(handle) = handle.as_ref().ok_or(Fault::Other("another GPU has left the group".into()))?;
        // SAFETY: the memory has that length, and is only freed once the GPU has no work left.
        unsafe { result::all_reduce(values, values, len, kind, sum, *handle, self.stream.0.cast())? };
        self.summed.mark(&self.stream)
    }

    /// Copies it to the start of each of `parts` in turn, before the GPU's next work.
    pub fn spread(&self, gpu: &Gpu, parts: &[(&Memory, usize)]) -> Result<()> {
        gpu.stream.follow(&self.summed)?;
        assert_eq!(parts.iter().map(|&(memory, len)| memory.span(len).len).sum::<usize>(), self.memory.len);
        parts.iter().try_fold(self.memory.address, |from, &(to, len)| {
            // SAFETY: both sides are long enough, as has just been checked.
            unsafe { driver::memcpy_dtod_async(to.address, from, len * size_of::<f32>(), gpu.stream.0)? };
            Ok::<_, Fault>(from + (len * size_of::<f32>()) as u64)
        })?;
        Ok(())
    }
}
