//! Data and pipeline parallelism: how the samples and the layers of a step are divided among workers.

use std::ops::Range;
use std::sync::Arc;

use crate::spec::{Device, Isa, Machine, Place, Precision, Training};

/// The most nodes that exchange with each other directly, unless their number is prime.
const MOST_PEERS: usize = 8;

/// The group size at each stage of a hierarchical all-reduce: a node's replicas first, then a few nodes at a time.
pub fn all_reduce_stages(place: &Place) -> Vec<usize> {
    let (mut stages, mut nodes) = (vec![place.devices.len() / place.parts], place.nodes);
    while let Some(size) = (2..=MOST_PEERS).rev().chain(MOST_PEERS..=nodes).find(|&size| nodes.is_multiple_of(size)) {
        stages.push(size);
        nodes /= size;
    }
    stages.retain(|&size| size > 1);
    stages
}

/// Which worker turns a gradient into an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Updates {
    /// The worker that computed the gradient applies it.
    Own,
    /// Each of this many replicas applies the mean of all their gradients.
    Replicas(usize),
    Server,
}

/// How a training is divided. Gradient accumulation cuts a batch into *micro-batches*. A pipeline cuts each of those
/// into *chunks*, which the language calls `micro_batches`. Replicas then take a *share* of each chunk.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parallelism {
    pub updates: Updates,
    pub parts: usize,
    /// For each layer, the part of the model that has it. With one part it may be empty.
    pub cut: Arc<[usize]>,
    /// Whether a batch takes several steps, whose gradients are summed.
    pub accumulates: bool,
    /// The most samples in a chunk, which is one step of all replicas together.
    chunk_samples: usize,
    /// The most chunks in a micro-batch. Without a pipeline it is 1.
    pub pipeline_chunks: usize,
    /// Whether each replica keeps only a slice of the weights and of their state.
    is_sharded: bool,
    /// How many of the [levels](super::RECOMPUTE_LEVELS) of activations the backward pass computes again.
    pub recomputed: usize,
    /// If the workers are CPUs that keep activations in bf16, the lowest of their instruction sets.
    pub bf16_on_cpu: Option<Isa>,
    /// Whether the workers are the CPUs of one node, each with all of the model, and may fuse.
    pub shares_memory: bool,
}

impl Parallelism {
    pub fn new(place: &Place, training: &Training) -> Self {
        let updates = match place.replicas() {
            _ if place.server.is_some() => Updates::Server,
            1 => Updates::Own,
            replicas => Updates::Replicas(replicas),
        };
        let chunk_samples = training.micro_batch.div_ceil(place.micro_batches);
        let (accumulates, pipeline_chunks) =
            (chunk_samples < training.batch, training.micro_batch.div_ceil(chunk_samples));
        Self {
            updates,
            parts: place.parts,
            accumulates,
            pipeline_chunks,
            is_sharded: place.is_sharded,
            ..Self::none(chunk_samples)
        }
    }

    /// Like [`Self::new`], on a `machine`. A pipeline keeps all in f32, so that where it is cut changes no bit.
    pub fn on(machine: &Machine, place: &Place, training: &Training) -> Self {
        let fuses = |device: &Device| device.has_our_cpu_kernels() && !device.is_unfused;
        let is_whole_on_cpus = place.parts == 1 && place.devices.iter().all(fuses);
        let narrows = *training.precision == Precision::Bf16 && is_whole_on_cpus;
        let shares_memory = is_whole_on_cpus && place.nodes == 1;
        let isa = place.devices.iter().map(|device| machine.threads_and_isa(device).1).min();
        Self { bf16_on_cpu: isa.filter(|_| narrows), shares_memory, ..Self::new(place, training) }
    }

    pub fn cut_at(&self, cut: Arc<[usize]>) -> Self {
        Self { cut, ..self.clone() }
    }

    pub fn recomputing(&self, level: usize) -> Self {
        Self { recomputed: level, ..self.clone() }
    }

    /// The number of slices that the weights are cut into, if they are.
    pub fn shards(&self) -> Option<usize> {
        Some(self.replicas()).filter(|&count| self.is_sharded && count > 1)
    }

    /// Puts all samples on one device, in one step.
    pub fn none(samples: usize) -> Self {
        let (updates, cut) = (Updates::Own, Arc::default());
        Self {
            updates,
            parts: 1,
            cut,
            accumulates: false,
            chunk_samples: samples,
            pipeline_chunks: 1,
            is_sharded: false,
            recomputed: 0,
            bf16_on_cpu: None,
            shares_memory: false,
        }
    }

    pub fn replicas(&self) -> usize {
        if let Updates::Replicas(count) = self.updates { count } else { 1 }
    }

    /// The most samples that all replicas together have in one step.
    pub fn whole_batch(&self) -> usize {
        self.chunk_samples
    }

    /// The most samples that a worker has in one step.
    pub fn samples(&self) -> usize {
        self.chunk_samples.div_ceil(self.replicas())
    }

    /// One replica's share of each chunk of a micro-batch. An empty share still starts at a sample of its chunk.
    pub fn shares(&self, micro_batch: Range<usize>, replica: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (most, replicas, end) = (self.chunk_samples, self.replicas(), micro_batch.end);
        micro_batch.step_by(most).map(move |start| {
            let len = most.min(end - start);
            start + len * replica / replicas..start + len * (replica + 1) / replicas
        })
    }

    /// How many samples of its chunk come before and after a `share` of this micro-batch.
    pub fn others(&self, micro_batch: Range<usize>, share: Range<usize>) -> [usize; 2] {
        let before = (share.start - micro_batch.start) % self.chunk_samples;
        [before, micro_batch.end.min(share.start - before + self.chunk_samples) - share.end]
    }

    /// The samples of each chunk that `count` consecutive replicas read, with those that fill in for empty shares.
    pub fn spans(&self, micro_batch: Range<usize>, first: usize, count: usize) -> Vec<Range<usize>> {
        let ends = self.shares(micro_batch.clone(), first).zip(self.shares(micro_batch, first + count - 1));
        ends.map(|(first, last)| first.start..last.end.max(last.start + 1)).collect()
    }

    pub(super) fn part_of(&self, layer: usize) -> usize {
        self.cut.get(layer).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stages_cover_all_replicas_in_small_groups() {
        let of = |workers, nodes| {
            let devices = vec![Default::default(); workers];
            all_reduce_stages(&Place { devices, nodes, ..crate::spec::Device::default().into() })
        };
        assert_eq!(
            [of(3, 1), of(1, 4), of(2, 12), of(1, 1024), of(1, 22)],
            [&[3][..], &[4], &[2, 6, 2], &[8, 8, 8, 2], &[2, 11]]
        );
    }

    #[test]
    fn each_sample_is_in_one_share() {
        for (replicas, chunk_samples, len) in
            (2..6).flat_map(|r| (1..9).flat_map(move |m| (1..20).map(move |n| (r, m, n))))
        {
            let parallelism = Parallelism { updates: Updates::Replicas(replicas), ..Parallelism::none(chunk_samples) };
            let shares = Vec::from_iter((0..replicas).flat_map(|replica| parallelism.shares(7..7 + len, replica)));
            assert!(shares.iter().all(|share| share.len() <= parallelism.samples() && share.start < 7 + len));
            let mut samples = Vec::from_iter(shares.into_iter().flatten());
            samples.sort_unstable();
            assert_eq!(samples, Vec::from_iter(7..7 + len));
        }
    }
}
