//! The device cache: a dataset that stays on the GPU, so that a batch costs only the copy of its samples' indices and draws.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use super::augment;
use super::budget::{MemoryBudget, Reservation};
use super::driver::Arg::{Absent, In, Out};
use super::driver::{CudaGraph, KernelFile, LaunchQueue, Memory, OpenGpu, ReadOnlyMemory};
use crate::backend::error::RunResult;
use crate::data::{GpuStep, MicroBatch, Normalizer, Split};
use crate::spec::Digest;

/// A GPU's number, and the digest of a source of samples.
type SourceOnGpu = (usize, Digest);

/// The samples that trials have on the GPUs now. Those that run side by side share them.
static UPLOADED: LazyLock<Mutex<HashMap<SourceOnGpu, Weak<ReadOnlyMemory>>>> = LazyLock::new(Mutex::default);

/// What a graph that makes samples is for: the address that it fills, their number, and whether it augments them.
type Purpose = (u64, usize, bool);

/// All samples of one source in a GPU's memory, not yet normalised.
pub struct DeviceCache {
    /// For each element of a sample, its mean and its reciprocal deviation. Dropping it waits for the graphs.
    normalizer: [Memory; 2],
    samples: Arc<ReadOnlyMemory>,
    _reservation: Reservation,
    has_bytes: bool,
    /// The number of elements in a sample.
    width: usize,
    graphs: RefCell<HashMap<Purpose, CudaGraph>>,
}

impl DeviceCache {
    /// Puts the whole source of `split` on the GPU, unless it has more than `most_bytes`.
    pub fn new(
        gpu: &OpenGpu,
        budget: &MemoryBudget,
        split: &Split,
        normalizer: &Normalizer,
        most_bytes: u64,
    ) -> RunResult<Option<Self>> {
        let Some(held) = split.source().dense(most_bytes) else { return Ok(None) };
        let (width, has_bytes) = (split.source().shape.elements(), held.values.has_bytes());
        let samples = {
            let mut uploaded = UPLOADED.lock().unwrap_or_else(PoisonError::into_inner);
            let known = uploaded.entry((gpu.ordinal(), split.source().digest)).or_default();
            let samples = match known.upgrade() {
                Some(samples) => samples,
                None => Arc::new(ReadOnlyMemory::new(&held.values.raw(0..held.values.len()))?),
            };
            *known = Arc::downgrade(&samples);
            samples
        };
        let upload = |values: Vec<f32>| -> RunResult<Memory> {
            let memory = Memory::zeros(values.len())?;
            memory.write(bytemuck::cast_slice(&values)).map(|()| memory)
        };
        let [mean, scale] = normalizer.per_element(width);
        Ok(Some(Self {
            normalizer: [upload(mean)?, upload(scale)?],
            samples,
            _reservation: budget.reserve((held.values.len() * if has_bytes { 1 } else { size_of::<f32>() }) as u64),
            has_bytes,
            width,
            graphs: Default::default(),
        }))
    }

    /// Does what [`MicroBatch::write`] does, by these `steps`. The graph is kept for the address of `to`, so that memory
    /// must live for as long as it is given here, and always get the same steps.
    pub fn gather(&self, gpu: &OpenGpu, micro_batch: &MicroBatch, steps: &[GpuStep], to: &Memory) -> RunResult<()> {
        let (batch, mut graphs) = (&micro_batch.batch, self.graphs.borrow_mut());
        let indices = Vec::from_iter(batch.with_those_mixed_in(micro_batch.range.clone()));
        let graph = match graphs.entry((to.address, micro_batch.range.len(), !steps.is_empty())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let (mut queue, to) = (LaunchQueue::new(gpu.target), to.span(micro_batch.range.len() * self.width));
                let [mean, scale] = self.normalizer.each_ref().map(|values| In(values.span(self.width)));
                let sources = [In(queue.variable(indices.len().div_ceil(2))), In(self.samples.start())];
                let function = format!("take_samples<{}, {}>", self.width, self.has_bytes);
                if steps.is_empty() {
                    queue.each(
                        KernelFile::Samples,
                        &function,
                        [&sources[..], &[mean, scale, Out(to)]].concat(),
                        to.len,
                    );
                } else {
                    let pictures = augment::Pictures::new(&mut queue, batch.preprocessing.shape, indices.len());
                    let args = [&sources[..], &[Absent, Absent, Out(pictures.current)]].concat();
                    queue.each(KernelFile::Samples, &function, args, pictures.current.len);
                    let made = steps.iter().fold(pictures, |pictures, step| pictures.augment(&mut queue, step)).current;
                    let args = vec![In(made.skip(made.len - to.len)), mean, scale, Out(to)];
                    queue.each(KernelFile::Samples, &format!("normalize_samples<{}>", self.width), args, to.len);
                }
                vacant.insert(gpu.record(&queue)?)
            }
        };
        gpu.replay(graph, |words| {
            let (members, draws) = bytemuck::cast_slice_mut(words).split_at_mut(indices.len().next_multiple_of(2));
            for (member, &index) in members.iter_mut().zip(&indices) {
                *member = batch.preprocessing.split.member(batch.positions[index]);
            }
            batch.write_draws(steps, &indices, draws);
        })
    }
}
