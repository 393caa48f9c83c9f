//! Means over replicas. All add the same terms in the same order, so all get the same bits, whichever came first.

use std::ops::Range;

use crate::comm::{Link, Parcel, Topic};
use crate::kernels::{Cpu, optimizer};
use crate::program::stages;
use crate::runtime::fault;
use crate::spec::Place;

/// Workers that have the same part of the model, and take a mean together.
#[derive(Clone)]
pub struct Group {
    ranks: Vec<usize>,
    /// Where this worker is among them.
    pub own: usize,
}

impl Group {
    /// Those of the worker with this `rank`, one for each stage.
    pub fn all(place: &Place, rank: usize) -> Vec<Self> {
        let group = |stride: &mut usize, size: usize| {
            let stride = std::mem::replace(stride, *stride * size);
            let own = rank / stride % size;
            Some(Self { ranks: (0..size).map(|at| rank - own * stride + at * stride).collect(), own })
        };
        stages(place).into_iter().scan(place.parts, group).collect()
    }

    pub fn len(&self) -> usize {
        self.ranks.len()
    }

    /// Of `len` values, those whose mean the member `at` takes.
    pub fn slice(&self, len: usize, at: usize) -> Range<usize> {
        len * at / self.len()..len * (at + 1) / self.len()
    }

    /// Each member gets the `parcel` for its place. The members start with different ones, so that none is everyone's first.
    pub fn send(&self, link: &Link, topic: Topic, parcel: impl Fn(usize) -> Parcel) {
        (self.own + 1..self.len()).chain(0..=self.own).for_each(|at| link.send(self.ranks[at], topic, parcel(at)));
    }

    /// One from each member, in their order.
    pub fn gather(&self, link: &Link, topic: Topic) -> Vec<Parcel> {
        self.ranks.iter().map(|&rank| fault::or_leave(link.receive(rank, topic))).collect()
    }
}

pub fn samples(parcels: &[Parcel]) -> usize {
    parcels.iter().map(|parcel| parcel.samples).sum()
}

/// Each parcel that counts with its share of the samples.
fn shares(parcels: &[Parcel]) -> impl Iterator<Item = (f64, &[f32])> {
    let total = samples(parcels) as f64;
    parcels
        .iter()
        .filter(|parcel| parcel.samples > 0)
        .map(move |parcel| (parcel.samples as f64 / total, parcel.values()))
}

/// Where no parcel counts, it leaves `to` as it is, and that does not count either.
pub fn mean(cpu: &Cpu, parcels: &[Parcel], range: Range<usize>, to: &mut [f32]) {
    let terms = Vec::from_iter(shares(parcels).map(|(share, values)| (share as f32, &values[range.clone()])));
    if !terms.is_empty() {
        optimizer::weighted_sum(cpu, &terms, to);
    }
}

/// From means and then variances: each column's mean and variance over all their samples.
pub fn pooled(parcels: &[Parcel]) -> Vec<[f64; 2]> {
    let width = parcels[0].values().len() / 2;
    let of_column = |column: usize| {
        let each =
            || shares(parcels).map(|(share, own)| (share, f64::from(own[column]), f64::from(own[width + column])));
        let mean: f64 = each().map(|(share, own, _)| share * own).sum();
        [mean, each().map(|(share, own, variance)| share * (variance + (own - mean) * (own - mean))).sum()]
    };
    (0..width).map(of_column).collect()
}
