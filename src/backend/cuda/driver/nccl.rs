//! Collectives between GPUs through NCCL. An all-reduce has a stream of its own, so that it overlaps the kernels that
//! follow. The other collectives are on the GPU's stream, because the next kernel needs their result.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use cudarc::driver::result as driver;
use libloading::Library;

use super::device::OpenGpu;
use super::handles::{CudaEvent, Memory, Stream};
use super::libraries;
use crate::backend::error::{RunError, RunResult};

/// pip's wheel has only the first name.
const NAMES: [&str; 2] = ["libnccl.so.2", "libnccl.so"];
/// These are the numbers that `nccl.h` gives the data type and the operation.
const FLOAT_32: c_int = 7;
const SUM: c_int = 0;
/// A call that has not returned by then waits for a GPU that has left.
const LONGEST_CALL: Duration = Duration::from_secs(2);

type Comm = *mut c_void;
type Reduce = unsafe extern "C" fn(*const c_void, *mut c_void, usize, c_int, c_int, Comm, *mut c_void) -> c_int;

struct Nccl {
    /// The version as a number, such as 22705 for 2.27.5.
    version: c_int,
    init_all: unsafe extern "C" fn(*mut Comm, c_int, *const c_int) -> c_int,
    all_reduce: Reduce,
    reduce_scatter: Reduce,
    all_gather: unsafe extern "C" fn(*const c_void, *mut c_void, usize, c_int, Comm, *mut c_void) -> c_int,
    abort: unsafe extern "C" fn(Comm) -> c_int,
    /// The functions live as long as this does.
    _library: Library,
}

static NCCL: LazyLock<Option<Nccl>> =
    LazyLock::new(|| NAMES.map(PathBuf::from).into_iter().chain(libraries::installed("nccl")).find_map(Nccl::load));

impl Nccl {
    fn load(name: PathBuf) -> Option<Self> {
        // SAFETY: the library is NVIDIA's, and each function has the type that `nccl.h` gives it.
        unsafe {
            let (library, mut version) = (Library::new(&name).ok()?, 0);
            library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("ncclGetVersion").ok()?(&mut version);
            Some(Self {
                version,
                init_all: *library.get("ncclCommInitAll").ok()?,
                all_reduce: *library.get("ncclAllReduce").ok()?,
                reduce_scatter: *library.get("ncclReduceScatter").ok()?,
                all_gather: *library.get("ncclAllGather").ok()?,
                abort: *library.get("ncclCommAbort").ok()?,
                _library: library,
            })
        }
    }
}

/// Returns `None` if NCCL is not installed.
pub fn nccl_version() -> Option<String> {
    NCCL.as_ref().map(|Nccl { version, .. }| format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100))
}

fn check(status: c_int) -> RunResult<()> {
    let remedy = "without libnccl, gradients go through main memory";
    match status {
        0 => Ok(()),
        _ => Err(RunError::Device(format!("NCCL has the status {status}; `NCCL_DEBUG=WARN` tells more, and {remedy}"))),
    }
}

struct CommHandle {
    comm: Comm,
    /// This lock is held during a call.
    in_use: Mutex<()>,
    is_aborted: AtomicBool,
}

// SAFETY: NCCL lets any thread use a communicator, one at a time, and another abort it meanwhile.
unsafe impl Send for CommHandle {}
// SAFETY: as above.
unsafe impl Sync for CommHandle {}

impl CommHandle {
    /// Aborts the communicator. A call that is under way gets time to return; one that never would is ended.
    fn abort(&self, nccl: &Nccl) {
        if !self.is_aborted.swap(true, SeqCst) {
            let started = Instant::now();
            while self.in_use.try_lock().is_err() && started.elapsed() < LONGEST_CALL {
                std::thread::sleep(Duration::from_millis(1));
            }
            // SAFETY: no call starts any more, and none is about to.
            unsafe { (nccl.abort)(self.comm) };
        }
    }
}

/// One GPU's end of a group. Dropping it ends the whole group, so that no GPU goes on waiting for one that has failed.
pub struct Communicator {
    nccl: &'static Nccl,
    group: Arc<[CommHandle]>,
    rank: usize,
}

impl Communicator {
    /// Makes one for each of the `gpus`, or none if NCCL is not installed.
    pub fn all(gpus: &[usize]) -> RunResult<Vec<Self>> {
        let Some(nccl) = NCCL.as_ref() else { return Ok(Vec::new()) };
        let gpus = Vec::from_iter(gpus.iter().map(|&gpu| gpu as c_int));
        let mut comms = vec![std::ptr::null_mut(); gpus.len()];
        // SAFETY: both lists have the length that it is told.
        check(unsafe { (nccl.init_all)(comms.as_mut_ptr(), gpus.len() as c_int, gpus.as_ptr()) })?;
        let handle = |comm| CommHandle { comm, in_use: Mutex::new(()), is_aborted: AtomicBool::new(false) };
        let group: Arc<[_]> = comms.into_iter().map(handle).collect();
        Ok((0..gpus.len()).map(|rank| Self { nccl, group: Arc::clone(&group), rank }).collect())
    }

    pub fn gpus(&self) -> usize {
        self.group.len()
    }

    fn call(&self, function: impl FnOnce(&Nccl, Comm) -> c_int) -> RunResult<()> {
        let handle = &self.group[self.rank];
        let _in_use = handle.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        if handle.is_aborted.load(SeqCst) {
            return Err(RunError::Device("another GPU has left the group".into()));
        }
        check(function(self.nccl, handle.comm))
    }

    /// Joins each GPU's `slice` in `all`, and copies the start of that to `whole`. Both come with their lengths.
    pub fn all_gather(&self, gpu: &OpenGpu, [slice, whole]: [(&Memory, usize); 2], all: &Memory) -> RunResult<()> {
        let ((slice, len), (whole, whole_len), stream) = (slice, whole, gpu.stream.0);
        assert!(len <= slice.len && len * self.gpus() <= all.len && whole_len <= whole.len.min(all.len));
        let (from, to) = (slice.address as *const c_void, all.address as *mut c_void);
        // SAFETY: all three are long enough, and memory is only freed once the GPU has no work left.
        unsafe {
            self.call(|nccl, comm| (nccl.all_gather)(from, to, len, FLOAT_32, comm, stream.cast()))?;
            Ok(driver::memcpy_dtod_async(whole.address, all.address, whole_len * size_of::<f32>(), stream)?)
        }
    }

    /// Fills `all` with the `parts` of the first GPU, then with those of the second, and so on.
    pub fn all_gather_parts(&self, gpu: &OpenGpu, parts: &[(&Memory, usize)], all: &Memory) -> RunResult<()> {
        let (len, stream) = (parts.iter().map(|&(memory, len)| memory.span(len).len).sum::<usize>(), gpu.stream.0);
        assert_eq!(len * self.gpus(), all.len);
        let own = all.address + (self.rank * len * size_of::<f32>()) as u64;
        let mut next = own;
        for &(part, len) in parts {
            // SAFETY: both sides are long enough, as has just been checked.
            unsafe { driver::memcpy_dtod_async(next, part.address, len * size_of::<f32>(), stream)? };
            next += (len * size_of::<f32>()) as u64;
        }
        let (from, to) = (own as *const c_void, all.address as *mut c_void);
        // SAFETY: as in `all_gather`. NCCL gathers in place if a GPU's values are where they belong.
        self.call(|nccl, comm| unsafe { (nccl.all_gather)(from, to, len, FLOAT_32, comm, stream.cast()) })
    }

    /// Sums `all` over the GPUs, of which each gets its own `slice` of `len` values.
    pub fn reduce_scatter(&self, gpu: &OpenGpu, all: &Memory, (slice, len): (&Memory, usize)) -> RunResult<()> {
        assert!(len <= slice.len && len * self.gpus() <= all.len);
        let (from, to) = (all.address as *const c_void, slice.address as *mut c_void);
        // SAFETY: as in `all_gather`.
        self.call(|nccl, comm| unsafe {
            (nccl.reduce_scatter)(from, to, len, FLOAT_32, SUM, comm, gpu.stream.0.cast())
        })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // Each abort may block until the others have begun, so each has a thread.
        std::thread::scope(|scope| {
            for handle in self.group.iter() {
                _ = std::thread::Builder::new().spawn_scoped(scope, || handle.abort(self.nccl));
            }
        });
    }
}

/// A buffer that NCCL sums in place over all GPUs of a group.
pub struct AllReduce {
    pub memory: Memory,
    stream: Stream,
    filled: CudaEvent,
    summed: CudaEvent,
}

impl AllReduce {
    pub fn new(len: usize) -> RunResult<Self> {
        Ok(Self {
            memory: Memory::zeros(len)?,
            stream: Stream::new()?,
            filled: CudaEvent::new()?,
            summed: CudaEvent::new()?,
        })
    }

    /// Starts the sum after the GPU's work so far. Each GPU of the group must start one of the same length.
    pub fn start(&self, gpu: &OpenGpu, communicator: &Communicator) -> RunResult<()> {
        self.filled.record(&gpu.stream)?;
        self.stream.wait_for(&self.filled)?;
        let (values, len) = (self.memory.address as *mut c_void, self.memory.len);
        // SAFETY: the memory has that length, and is only freed once the GPU has no work left.
        communicator.call(|nccl, comm| unsafe {
            (nccl.all_reduce)(values, values, len, FLOAT_32, SUM, comm, self.stream.0.cast())
        })?;
        self.summed.record(&self.stream)
    }

    /// Copies consecutive runs of the sum to the start of each of `parts`, before the GPU's next work.
    pub fn copy_out(&self, gpu: &OpenGpu, parts: &[(&Memory, usize)]) -> RunResult<()> {
        gpu.stream.wait_for(&self.summed)?;
        assert_eq!(parts.iter().map(|&(memory, len)| memory.span(len).len).sum::<usize>(), self.memory.len);
        let mut from = self.memory.address;
        for &(to, len) in parts {
            // SAFETY: both sides are long enough, as has just been checked.
            unsafe { driver::memcpy_dtod_async(to.address, from, len * size_of::<f32>(), gpu.stream.0)? };
            from += (len * size_of::<f32>()) as u64;
        }
        Ok(())
    }
}
