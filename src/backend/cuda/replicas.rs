//! Pools batch-norm's statistics over several GPUs: NCCL gathers those of all replicas, and each GPU joins them itself.

use super::driver::Arg::{self, Float, In, Int, Out};
use super::driver::{Communicator, CudaGraph, DeviceSlice, KernelFile, LaunchQueue, Memory, OpenGpu};
use crate::backend::error::RunResult;
use crate::ir::program::Exchange;

/// The buffer and the graph for one exchange of statistics, on given tensors.
pub struct StatisticsPool {
    gathered: Memory,
    joining: CudaGraph,
}

impl StatisticsPool {
    /// Prepares an `exchange` between so many `gpus`, each of which gives `len` values.
    pub fn new(gpu: &OpenGpu, exchange: Exchange, [gpus, len]: [usize; 2], writes: &[DeviceSlice]) -> RunResult<Self> {
        let (gathered, mut queue) = (Memory::zeros(gpus * len)?, LaunchQueue::new(gpu.target));
        let samples = queue.variable(gpus.div_ceil(2));
        let replicas =
            |first| Arg::fields(vec![In(samples), In(gathered.span(gpus * len).skip(first)), Int(gpus), Int(len)]);
        if let Exchange::Moments { momentum, positions } = exchange {
            let mut args = vec![replicas(0)];
            args.extend(writes.iter().copied().map(Out).chain([Float(momentum as f32), Int(positions)]));
            queue.each_of(1, KernelFile::BatchNorm, "pool_replicas", args, len / 2);
        } else {
            let mut first = 0;
            for &mean in writes {
                queue.each_of(1, KernelFile::BatchNorm, "average_replicas", vec![replicas(first), Out(mean)], mean.len);
                first += mean.len;
            }
        }
        Ok(Self { joining: gpu.record(&queue)?, gathered })
    }

    /// Starts to gather this GPU's `own` values and those of the others. It neither allocates nor waits.
    pub fn gather(&self, gpu: &OpenGpu, communicator: &Communicator, own: &[(&Memory, usize)]) -> RunResult<()> {
        communicator.all_gather_parts(gpu, own, &self.gathered)
    }

    /// Joins what was gathered, given each replica's `samples`. It may allocate pinned memory, which waits for every GPU.
    pub fn join(&self, gpu: &OpenGpu, samples: &[usize]) -> RunResult<()> {
        gpu.replay(&self.joining, |words| words.iter_mut().zip(samples).for_each(|(to, &own)| *to = own as f32))
    }
}
