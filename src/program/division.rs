//! How the samples and the layers of a step are divided among workers.

use std::ops::Range;
use std::sync::Arc;

use crate::spec::{Place, Training};

/// The most nodes that exchange with each other directly, unless their number is prime.
const MOST_PEERS: usize = 8;

/// The sizes of the groups in which replicas take a mean, one after the other: those of a node, and then a few nodes at a time.
pub fn stages(place: &Place) -> Vec<usize> {
    let (mut stages, mut nodes) = (vec![place.devices.len() / place.parts], place.nodes);
    while let Some(size) = (2..=MOST_PEERS).rev().chain(MOST_PEERS..=nodes).find(|&size| nodes.is_multiple_of(size)) {
        stages.push(size);
        nodes /= size;
    }
    stages.retain(|&size| size > 1);
    stages
}

/// Who turns a gradient into an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Updates {
    /// The worker that has it.
    Own,
    /// Each of so many replicas, from the mean of all their gradients.
    Replicas(usize),
    Server,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Division {
    pub updates: Updates,
    pub parts: usize,
    /// For each layer, its part. With one part it may be empty.
    pub cut: Arc<[usize]>,
    /// Whether a batch takes several steps, whose gradients are summed.
    pub accumulates: bool,
    /// The most samples of one step, on all replicas together.
    micro_batch: usize,
    /// The most steps that a piece takes.
    pub micro_batches: usize,
}

impl Division {
    pub fn new(place: &Place, training: &Training) -> Self {
        let updates = match place.replicas() {
            _ if place.server.is_some() => Updates::Server,
            1 => Updates::Own,
            replicas => Updates::Replicas(replicas),
        };
        let micro_batch = training.piece.div_ceil(place.micro_batches);
        let (accumulates, micro_batches) = (micro_batch < training.batch, training.piece.div_ceil(micro_batch));
        Self { updates, parts: place.parts, cut: Arc::default(), accumulates, micro_batch, micro_batches }
    }

    pub fn cut_at(&self, cut: Arc<[usize]>) -> Self {
        Self { cut, ..self.clone() }
    }

    /// All on one device, in one step.
    pub fn none(samples: usize) -> Self {
        let (updates, cut) = (Updates::Own, Arc::default());
        Self { updates, parts: 1, cut, accumulates: false, micro_batch: samples, micro_batches: 1 }
    }

    /// That share a batch.
    pub fn replicas(&self) -> usize {
        if let Updates::Replicas(count) = self.updates { count } else { 1 }
    }

    /// The most that a worker has in one step.
    pub fn samples(&self) -> usize {
        self.micro_batch.div_ceil(self.replicas())
    }

    /// What one replica has of each micro-batch of a `piece`. An empty range starts at a sample of its micro-batch.
    pub fn shares(&self, piece: Range<usize>, replica: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (most, replicas, end) = (self.micro_batch, self.replicas(), piece.end);
        piece.step_by(most).map(move |start| {
            let len = most.min(end - start);
            start + len * replica / replicas..start + len * (replica + 1) / replicas
        })
    }

    /// What `count` replicas in a row have of each micro-batch, with the samples that stand in for empty shares.
    pub fn spans(&self, piece: Range<usize>, first: usize, count: usize) -> Vec<Range<usize>> {
        let ends = self.shares(piece.clone(), first).zip(self.shares(piece, first + count - 1));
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
            stages(&Place {
                devices: vec![Default::default(); workers],
                nodes,
                ..crate::spec::Device::default().into()
            })
        };
        assert_eq!(
            [of(3, 1), of(1, 4), of(2, 12), of(1, 1024), of(1, 22)],
            [&[3][..], &[4], &[2, 6, 2], &[8, 8, 8, 2], &[2, 11]]
        );
    }

    #[test]
    fn each_sample_is_in_one_share() {
        for (replicas, micro_batch, len) in
            (2..6).flat_map(|r| (1..9).flat_map(move |m| (1..20).map(move |n| (r, m, n))))
        {
            let division = Division { updates: Updates::Replicas(replicas), ..Division::none(micro_batch) };
            let shares = Vec::from_iter((0..replicas).flat_map(|replica| division.shares(7..7 + len, replica)));
            assert!(shares.iter().all(|share| share.len() <= division.samples() && share.start < 7 + len));
            let mut samples = Vec::from_iter(shares.into_iter().flatten());
            samples.sort_unstable();
            assert_eq!(samples, Vec::from_iter(7..7 + len));
        }
    }
}
