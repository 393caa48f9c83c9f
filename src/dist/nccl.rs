//! Exchanges through NCCL: gradients, statistics and sharded weights go from GPU to GPU, and never reach main memory.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use crate::backend::cuda::driver::{AllReduce, Communicator, DeviceSlice, Memory, nccl_version};
use crate::backend::cuda::{CudaBackend, Recorder, Recording, StatisticsPool};
use crate::backend::error::RunResult;
use crate::backend::step::Step;
use crate::backend::{Buffer, Operand};
use crate::ir::program::loops::BatchSizes;
use crate::ir::program::{Exchange, Op, Updates, ValueId};
use crate::runtime::setup::TrainingSetup;
use crate::spec::Place;

/// The GPUs of the replicas of a `part`, if all of them are on CUDA in one node and average their gradients.
fn group(place: &Place, part: usize) -> Option<Vec<usize>> {
    let replicas = place.devices[part..].iter().step_by(place.parts);
    let gpus = replicas.map(|own| own.index.filter(|_| own.has_our_cuda_kernels())).collect::<Option<Vec<_>>>()?;
    (place.nodes == 1 && place.server.is_none() && gpus.len() > 1).then_some(gpus)
}

/// Says whether the gradients of `place` go through NCCL or main memory, because the two round differently.
pub fn route(place: &Place) -> Option<String> {
    (0..place.parts).find_map(|part| group(place, part))?;
    Some(nccl_version().map_or("main memory".into(), |version| format!("NCCL {version}")))
}

/// Makes a communicator for each device that all-reduces through NCCL. Without NCCL, none does.
pub fn connect(setup: TrainingSetup) -> RunResult<Vec<Option<Communicator>>> {
    let parts = setup.place.parts;
    let mut all = Vec::from_iter(setup.place.devices.iter().map(|_| None));
    for part in (0..parts).filter(|_| matches!(setup.parallelism().updates, Updates::Replicas(_))) {
        let Some(gpus) = group(setup.place, part) else { continue };
        for (own, communicator) in all[part..].iter_mut().step_by(parts).zip(Communicator::all(&gpus)?) {
            *own = Some(communicator);
        }
    }
    Ok(all)
}

/// Some gradients that are all-reduced together, in one buffer on the GPU.
pub struct Bucket {
    /// Copies the gradients into the sum, each times the replica's share.
    filling: Recording,
    sum: AllReduce,
}

impl Bucket {
    /// It may allocate pinned memory, which waits for every GPU.
    pub fn fill(&self, cuda: &CudaBackend, share: f32) -> RunResult<()> {
        cuda.replay(&self.filling, &Step { is_first: true, share, ..Step::default() })
    }
}

/// The buffer through which a sharded weight is gathered, and its gradient scattered.
struct ShardBuffer {
    /// It has room for the longest weight, padded to a multiple of the number of GPUs.
    all: Memory,
    zeros: Memory,
}

/// One worker's buckets, with the all-reduces that it has started on them.
pub struct Buckets {
    /// It is dropped first, because freeing memory waits for the GPU.
    communicator: Communicator,
    /// The buckets, by the value of their first gradient.
    known: HashMap<usize, Rc<Bucket>>,
    under_way: VecDeque<Rc<Bucket>>,
    /// What copies a sharded gradient into the staging buffer, by the gradient's address and length.
    fillings: HashMap<(u64, usize), Recording>,
    staging: Option<ShardBuffer>,
    /// The pools of batch-norm, by the addresses and lengths of what they write.
    pools: HashMap<Vec<(u64, usize)>, Rc<StatisticsPool>>,
}

fn memory(operand: &Operand<Buffer>) -> (&Memory, usize) {
    (operand.tensor.memory(), operand.len)
}

const SHARDED: &str = "a sharded worker has a staging buffer";

impl Buckets {
    pub fn new(communicator: Communicator) -> Self {
        Self {
            communicator,
            known: HashMap::new(),
            under_way: VecDeque::new(),
            fillings: HashMap::new(),
            staging: None,
            pools: HashMap::new(),
        }
    }

    /// Makes room for sharded weights, of which the `longest` has so many elements.
    pub fn prepare_for_shards(&mut self, longest: usize) -> RunResult<()> {
        let gpus = self.communicator.gpus();
        self.staging =
            Some(ShardBuffer { all: Memory::zeros(longest.next_multiple_of(gpus))?, zeros: Memory::zeros(gpus)? });
        Ok(())
    }

    /// Drops the buckets, which hold only for one program and its buffers.
    pub fn forget(&mut self) {
        self.known.clear();
        self.fillings.clear();
        self.pools.clear();
    }

    /// Finds or makes a bucket. It may allocate and compile, so no GPU may be waiting for another yet.
    pub fn bucket(
        &mut self,
        cuda: &CudaBackend,
        first: ValueId,
        gradients: &[Operand<Buffer>],
    ) -> RunResult<Rc<Bucket>> {
        if let Some(known) = self.known.get(&first.0) {
            return Ok(Rc::clone(known));
        }
        let sum = AllReduce::new(gradients.iter().map(|gradient| gradient.len).sum())?;
        let (mut recorder, mut address) = (Recorder::new(cuda.gpu.target, BatchSizes::default()), sum.memory.address);
        for (memory, len) in gradients.iter().map(memory) {
            recorder.add(&Op::Accumulate, &[memory.span(len)], &[DeviceSlice::at(address, len)]);
            address += (len * size_of::<f32>()) as u64;
        }
        let bucket = Rc::new(Bucket { filling: cuda.record(recorder)?, sum });
        self.known.insert(first.0, Rc::clone(&bucket));
        Ok(bucket)
    }

    /// Each replica must have filled its own bucket by now.
    pub fn start_all_reduce(&mut self, cuda: &CudaBackend, bucket: Rc<Bucket>) -> RunResult<()> {
        bucket.sum.start(&cuda.gpu, &self.communicator)?;
        self.under_way.push_back(bucket);
        Ok(())
    }

    /// Copies the result of the oldest all-reduce into the `gradients`.
    pub fn finish_all_reduce(&mut self, cuda: &CudaBackend, gradients: &[Operand<Buffer>]) -> RunResult<()> {
        let oldest = self.under_way.pop_front().expect("an all-reduce is started before it is finished");
        oldest.sum.copy_out(&cuda.gpu, &Vec::from_iter(gradients.iter().map(memory)))
    }

    /// Finds or makes the pool for an `exchange` of statistics. It may allocate and compile.
    pub fn statistics_pool(
        &mut self,
        cuda: &CudaBackend,
        exchange: Exchange,
        reads: &[Operand<Buffer>],
        writes: &[Operand<Buffer>],
    ) -> RunResult<Rc<StatisticsPool>> {
        let key = writes.iter().map(memory).map(|(memory, len)| (memory.address, len)).collect();
        Ok(Rc::clone(match self.pools.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let size = [self.communicator.gpus(), reads.iter().map(|own| own.len).sum()];
                let writes = Vec::from_iter(writes.iter().map(memory).map(|(memory, len)| memory.span(len)));
                new.insert(Rc::new(StatisticsPool::new(&cuda.gpu, exchange, size, &writes)?))
            }
        }))
    }

    pub fn gather_statistics(
        &self,
        cuda: &CudaBackend,
        pool: &StatisticsPool,
        own: &[Operand<Buffer>],
    ) -> RunResult<()> {
        pool.gather(&cuda.gpu, &self.communicator, &Vec::from_iter(own.iter().map(memory)))
    }

    pub fn gather_shards(&self, cuda: &CudaBackend, slice: &Operand<Buffer>, whole: &Operand<Buffer>) -> RunResult<()> {
        let ShardBuffer { all, .. } = self.staging.as_ref().expect(SHARDED);
        self.communicator.all_gather(&cuda.gpu, [slice, whole].map(memory), all)
    }

    /// Copies a whole `gradient` times the replica's `share` into the staging buffer. It may allocate and compile.
    pub fn stage(&mut self, cuda: &CudaBackend, gradient: &Operand<Buffer>, share: f32) -> RunResult<()> {
        let (ShardBuffer { all, zeros }, (from, len)) = (self.staging.as_ref().expect(SHARDED), memory(gradient));
        let filling = match self.fillings.entry((from.address, len)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let mut recorder = Recorder::new(cuda.gpu.target, BatchSizes::default());
                recorder.add(&Op::Accumulate, &[from.span(len)], &[all.span(len)]);
                // The padding of the last slice counts in the gradient's norm.
                if let padding @ 1.. = len.next_multiple_of(self.communicator.gpus()) - len {
                    let end = all.address + (len * size_of::<f32>()) as u64;
                    recorder.add(&Op::Accumulate, &[zeros.span(padding)], &[DeviceSlice::at(end, padding)]);
                }
                new.insert(cuda.record(recorder)?)
            }
        };
        cuda.replay(filling, &Step { is_first: true, share, ..Step::default() })
    }

    /// Each replica must have staged its gradient by now.
    pub fn scatter_gradient(&self, cuda: &CudaBackend, slice: &Operand<Buffer>) -> RunResult<()> {
        self.communicator.reduce_scatter(&cuda.gpu, &self.staging.as_ref().expect(SHARDED).all, memory(slice))
    }
}
