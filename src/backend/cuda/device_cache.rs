//! The device cache: a dataset that stays on the GPU, so that a batch costs only the copy of its samples' indices.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};

use super::driver::Arg::{In, Out};
use super::driver::{CudaGraph, KernelFile, LaunchQueue, Memory, OpenGpu};
use crate::backend::error::RunResult;
use crate::data::{Normalizer, Split};

/// All samples of one source in a GPU's memory, not yet normalised.
pub struct DeviceCache {
    samples: Memory,
    has_bytes: bool,
    /// The number of elements in a sample.
    width: usize,
    /// For each element of a sample, its mean and its reciprocal deviation.
    normalizer: [Memory; 2],
    /// The graphs that gather samples, by the address that they fill and the number of samples.
    graphs: RefCell<HashMap<(u64, usize), CudaGraph>>,
}

impl DeviceCache {
    /// Uploads the whole source of `split` into memory from `allocate`, unless it has more than `most_bytes`.
    pub fn new(
        split: &Split,
        normalizer: &Normalizer,
        most_bytes: u64,
        allocate: impl Fn(usize) -> RunResult<Memory>,
    ) -> RunResult<Option<Self>> {
        let Some(held) = split.source().dense(most_bytes) else { return Ok(None) };
        let width = split.source().shape.elements();
        let upload = |bytes: &[u8]| -> RunResult<Memory> {
            let memory = allocate(bytes.len().div_ceil(size_of::<f32>()))?;
            memory.write(bytes)?;
            Ok(memory)
        };
        let [mean, scale] = normalizer.per_element(width);
        Ok(Some(Self {
            samples: upload(&held.values.raw(0..held.values.len()))?,
            has_bytes: held.values.has_bytes(),
            width,
            normalizer: [upload(bytemuck::cast_slice(&mean))?, upload(bytemuck::cast_slice(&scale))?],
            graphs: Default::default(),
        }))
    }

    /// Does what [`Batch::write`](crate::data::Batch::write) does without augmentation. The graph is kept for the
    /// address of `to`, so that memory must live for as long as it is given here.
    pub fn gather(&self, gpu: &OpenGpu, split: &Split, positions: &[usize], to: &Memory) -> RunResult<()> {
        let (mut graphs, count) = (self.graphs.borrow_mut(), positions.len() * self.width);
        let graph = match graphs.entry((to.address, positions.len())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let mut queue = LaunchQueue::new(gpu.target);
                let [mean, scale] = self.normalizer.each_ref().map(|values| In(values.span(self.width)));
                // The dataset may be longer than any tensor, so its length is left unsaid.
                let members = In(queue.variable(positions.len().div_ceil(2)));
                let args = vec![members, In(self.samples.span(0)), mean, scale, Out(to.span(count))];
                let function = format!("take_samples<{}, {}>", self.width, self.has_bytes);
                queue.each(KernelFile::Layout, &function, args, count);
                vacant.insert(gpu.record(&queue)?)
            }
        };
        gpu.replay(graph, |words| {
            for (word, &position) in words.iter_mut().zip(positions) {
                *word = f32::from_bits(split.member(position));
            }
        })
    }
}
