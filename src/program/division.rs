//! How the samples and the layers of a step are divided among workers.

use std::ops::Range;
use std::sync::Arc;

use crate::spec::{Place, Training};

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

    pub(super) fn part_of(&self, layer: usize) -> usize {
        self.cut.get(layer).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
