//! Gradient all-reduce through main memory: the groups of replicas, and the weighted mean that they take.
//!
//! All replicas add the same terms in the same order, so all get the same bits, whichever arrived first. `exchange`
//! starts and ends each bucket's all-reduce, `reducer` carries it across nodes, and `nccl` keeps it on the GPUs.

use std::ops::Range;

use crate::backend::cpu::kernels::{Cpu, optimizer};
use crate::backend::error::RunResult;
use crate::ir::program::all_reduce_stages;
use crate::spec::Place;
use crate::transport::{Parcel, Topic, WorkerLink};

/// The workers that hold the same part of the model and take part in one stage of an all-reduce.
#[derive(Clone)]
pub struct ReplicaGroup {
    ranks: Vec<usize>,
    /// Where this worker is among them.
    pub own: usize,
}

impl ReplicaGroup {
    /// The groups of the worker with this `rank`, one for each stage of the all-reduce.
    pub fn all(place: &Place, rank: usize) -> Vec<Self> {
        let group = |stride: &mut usize, size: usize| {
            let stride = std::mem::replace(stride, *stride * size);
            let own = rank / stride % size;
            Some(Self { ranks: (0..size).map(|at| rank - own * stride + at * stride).collect(), own })
        };
        all_reduce_stages(place).into_iter().scan(place.parts, group).collect()
    }

    pub fn len(&self) -> usize {
        self.ranks.len()
    }

    /// The range of `len` values that the member `at` reduces.
    pub fn slice(&self, len: usize, at: usize) -> Range<usize> {
        len * at / self.len()..len * (at + 1) / self.len()
    }

    /// Sends each member the `parcel` for its index. Each starts with its neighbour, so that none is everyone's first.
    pub fn send(&self, link: &WorkerLink, topic: Topic, parcel: impl Fn(usize) -> Parcel) {
        (self.own + 1..self.len()).chain(0..=self.own).for_each(|at| link.send(self.ranks[at], topic, parcel(at)));
    }

    /// Receives one parcel from each member, in their order.
    pub fn gather(&self, link: &WorkerLink, topic: Topic) -> RunResult<Vec<Parcel>> {
        self.ranks.iter().map(|&rank| Ok(link.receive(rank, topic)?)).collect()
    }
}

pub fn samples(parcels: &[Parcel]) -> usize {
    parcels.iter().map(|parcel| parcel.samples).sum()
}

/// Lists the values of each parcel that has samples, with its share of all samples.
pub fn shares(parcels: &[Parcel]) -> impl Iterator<Item = (f64, &[f32])> {
    let total = samples(parcels) as f64;
    parcels
        .iter()
        .filter(|parcel| parcel.samples > 0)
        .map(move |parcel| (parcel.samples as f64 / total, parcel.values()))
}

/// Writes the mean of the `parcels`, weighted by their samples. If none has any, `to` is left as it is and is not used.
pub fn mean(cpu: &Cpu, parcels: &[Parcel], range: Range<usize>, to: &mut [f32]) {
    let terms = Vec::from_iter(shares(parcels).map(|(share, values)| (share as f32, &values[range.clone()])));
    if !terms.is_empty() {
        optimizer::weighted_sum(cpu, &terms, to);
    }
}

/// Gradients that have come from other workers, and are still in their parcels.
#[derive(Default)]
pub struct ReceivedGradients {
    /// The runs of elements follow each other. Each is the [`mean`] of its parcels, or else is its only parcel.
    runs: Vec<Vec<Parcel>>,
}

impl ReceivedGradients {
    /// Takes the parcels of all replicas, for each run.
    pub fn means_of(runs: Vec<Vec<Parcel>>) -> Self {
        Self { runs }
    }

    /// Takes parcels whose values are final.
    pub fn joining(parcels: Vec<Parcel>) -> Self {
        Self { runs: parcels.into_iter().map(|parcel| vec![parcel]).collect() }
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| run[0].values().len()).sum()
    }

    /// Removes the first `len` elements, and returns them.
    pub fn split_off_first(&mut self, mut len: usize) -> Self {
        let mut runs = Vec::new();
        while len > 0 {
            let all = self.runs[0][0].values().len();
            if all <= len {
                runs.push(self.runs.remove(0));
            } else {
                runs.push(self.runs[0].iter().map(|parcel| parcel.slice(0..len)).collect());
                self.runs[0].iter_mut().for_each(|parcel| *parcel = parcel.slice(len..all));
            }
            len -= len.min(all);
        }
        Self { runs }
    }

    /// Writes the elements in a `range`.
    pub fn write(&self, cpu: &Cpu, range: Range<usize>, to: &mut [f32]) {
        let mut start = 0;
        for run in &self.runs {
            let end = start + run[0].values().len();
            let (first, last) = (start.max(range.start), end.min(range.end));
            if first < last {
                let (own, to) = (first - start..last - start, &mut to[first - range.start..last - range.start]);
                match &run[..] {
                    [only] => cpu.copy(&only.values()[own], to),
                    all => mean(cpu, all, own, to),
                }
            }
            start = end;
        }
    }
}

/// Pools batch-norm's moments over all replicas, column by column. Each parcel holds means and then variances.
pub fn pool_moments(parcels: &[Parcel]) -> Vec<[f64; 2]> {
    let width = parcels[0].values().len() / 2;
    let of_column = |column: usize| {
        let each =
            || shares(parcels).map(|(share, own)| (share, f64::from(own[column]), f64::from(own[width + column])));
        let mean: f64 = each().map(|(share, own, _)| share * own).sum();
        [mean, each().map(|(share, own, variance)| share * (variance + (own - mean) * (own - mean))).sum()]
    };
    (0..width).map(of_column).collect()
}
