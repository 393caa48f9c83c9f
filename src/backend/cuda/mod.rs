//! The CUDA backend: our kernels on burn-cuda's device. burn owns the memory, and the kernels borrow it.

mod attention;
mod augment;
mod budget;
mod conv;
mod device_cache;
mod dispatch;
#[allow(unsafe_code)]
pub mod driver;
mod head_loss;
mod loops;
mod norm;
mod pooling;
mod recorder;
mod recurrence;
mod replicas;
mod variable;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Mutex, PoisonError};

use burn::tensor::Device;
use cubecl::client::Client;
use cubecl::cuda::{CudaDevice, CudaRuntime};

use budget::MemoryBudget;
use device_cache::DeviceCache;
pub use recorder::Recorder;
pub use replicas::StatisticsPool;

use super::error::{RunError, RunResult};
use super::step::Step;
use crate::data::{Normalizer, Split};
use crate::spec::{Digest, Precision};
use driver::{CudaGraph, Memory, OpenGpu};
use variable::Variable;

type CubeServer = <CudaRuntime as cubecl::__private::Runtime>::Server;

/// One open CUDA GPU, with the datasets that are cached on it.
pub struct CudaBackend {
    pub gpu: OpenGpu,
    device: Device,
    client: Client,
    /// The cache of each source of samples that was asked for, or `None` if it does not fit.
    caches: RefCell<HashMap<Digest, Option<Rc<DeviceCache>>>>,
    budget: MemoryBudget,
}

impl std::fmt::Debug for CudaBackend {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.gpu.target.fmt(f)
    }
}

/// Instructions on given buffers and for a given number of samples, ready to be replayed.
pub struct Recording {
    graph: CudaGraph,
    variables: Vec<Variable>,
}

/// Threads spin while they wait for burn's server of a `gpu`. With more trials than cores, it would hardly get to run.
fn in_turn<T>(gpu: usize, call_burn: impl FnOnce() -> T) -> T {
    static TURNS: [Mutex<()>; 16] = [const { Mutex::new(()) }; 16];
    let _turn = TURNS[gpu % TURNS.len()].lock().unwrap_or_else(PoisonError::into_inner);
    call_burn()
}

fn kernel_cache() -> Option<PathBuf> {
    crate::data::cache().map(|cache| cache.join("kernels"))
}

impl CudaBackend {
    /// Opens the GPU with this `index`. The `threads` compile its kernels.
    pub fn open(index: usize, precision: Precision, memory: Option<u64>, threads: usize) -> RunResult<Self> {
        let gpu = OpenGpu::open(index, precision, kernel_cache(), threads)?;
        let (device, client) =
            in_turn(index, || (Device::cuda(index), cubecl::Device::Cuda(CudaDevice::new(index)).client()));
        Ok(Self { gpu, device, client, caches: Default::default(), budget: MemoryBudget::new(memory) })
    }

    /// Returns the first result that a pack of trials gives, with the one that a lone trial gives, if any differ.
    pub fn compare_pack(&self) -> RunResult<Option<(f32, f32)>> {
        driver::compare_pack(|| OpenGpu::open(self.gpu.ordinal(), self.gpu.target.precision, kernel_cache(), 1))
    }

    pub fn zeros(&self, len: usize) -> RunResult<Memory> {
        let bytes = (len * size_of::<f32>()) as u64;
        let reservation = self.budget.reserve(bytes);
        let client = &self.client;
        let (handle, lease, synced) = in_turn(self.gpu.ordinal(), || {
            // Outside burn's pools it takes no more than its size, which is what the memory estimate counts.
            let handle = client.memory_dedicated_allocation((), |()| client.empty(bytes.max(1) as usize));
            let lease = client.get_resource::<CubeServer>(handle.clone());
            // burn allocates on a stream of its own.
            let synced = lease.is_ok().then(|| self.device.sync());
            (handle, lease, synced)
        });
        match lease {
            Ok(lease) => {
                synced.transpose().map_err(|error| RunError::Device(error.to_string()))?;
                Memory::borrow(lease.resource().ptr, len, (lease, handle, reservation))
            }
            Err(_) if self.gpu.free_bytes()? < bytes + (64 << 20) => Err(RunError::OutOfMemory),
            Err(error) => Err(RunError::Device(format!("burn-cuda cannot allocate {bytes} bytes: {error}"))),
        }
    }

    /// Frees the cached datasets and all that was dropped. A dataset returns when it is asked for, if it still fits.
    pub fn release_memory(&self) {
        self.caches.borrow_mut().clear();
        in_turn(self.gpu.ordinal(), || {
            self.device.memory_cleanup();
            _ = self.device.sync();
        });
    }

    /// The source of `split` on the GPU, if it fits in half of the free memory. A job's splits share one `normalizer`.
    pub fn device_cache(&self, split: &Split, normalizer: &Normalizer) -> RunResult<Option<Rc<DeviceCache>>> {
        let digest = split.source().digest;
        if let Some(known) = self.caches.borrow().get(&digest) {
            return Ok(known.clone());
        }
        let left = self.gpu.free_bytes()?.min(self.budget.left());
        let cache = DeviceCache::new(&self.gpu, &self.budget, split, normalizer, left / 2)?.map(Rc::new);
        self.caches.borrow_mut().insert(digest, cache.clone());
        Ok(cache)
    }

    pub fn record(&self, recorder: Recorder) -> RunResult<Recording> {
        Ok(Recording { graph: self.gpu.record(&recorder.queue)?, variables: recorder.variables })
    }

    pub fn replay(&self, recording: &Recording, step: &Step) -> RunResult<()> {
        self.gpu.replay(&recording.graph, |mut words| {
            for variable in &recording.variables {
                let own = words.split_off_mut(..2 * variable.pairs(step.samples));
                variable.write(step, own.expect("the queue was asked for each"));
            }
        })
    }
}

impl Drop for CudaBackend {
    /// The next trial, or another process, gets the memory.
    fn drop(&mut self) {
        self.release_memory();
    }
}
