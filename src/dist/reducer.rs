//! Gradient all-reduce across nodes, as a reduce-scatter and an all-gather that overlap with the backward pass.
//!
//! In each stage a member takes the mean of one slice of what it has, and the next stage has only that slice. The
//! slices then come together again, in the opposite order. So a node sends less than twice the bucket, however many
//! nodes there are.

use super::all_reduce::{ReplicaGroup, mean, samples};
use crate::affinity::Pinned;
use crate::backend::cpu::kernels::Cpu;
use crate::backend::error::RunResult;
use crate::runtime::setup::TrainingSetup;
use crate::transport::{Parcel, ParcelPool, Topic, WorkerLink};

/// The state of the thread that all-reduces buckets of gradients beside one worker.
pub struct Reducer<'a> {
    link: WorkerLink<'a>,
    groups: Vec<ReplicaGroup>,
    cpu: Cpu,
    parcels: ParcelPool,
    _pinned: Pinned,
}

impl<'a> Reducer<'a> {
    pub fn new(setup: TrainingSetup<'a>, device: usize, link: WorkerLink<'a>) -> Self {
        let (_, isa) = setup.machine.threads_and_isa(&setup.place.devices[device]);
        let (groups, _pinned) = (ReplicaGroup::all(setup.place, link.rank), Pinned::to(&setup.cores[device]));
        Self { link, groups, cpu: Cpu::new(isa, 1), parcels: ParcelPool::default(), _pinned }
    }

    /// All-reduces a `bucket`, and sends this reducer's slice of the mean to each worker of the first group.
    pub fn reduce(&mut self, bucket: &Parcel) -> RunResult<()> {
        self.reduce_from(0, bucket, Topic::Reduced)
    }

    fn reduce_from(&mut self, stage: usize, parcel: &Parcel, topic: Topic) -> RunResult<()> {
        let group = &self.groups[stage];
        group.send(&self.link, Topic::Reducing, |at| parcel.slice(group.slice(parcel.values().len(), at)));
        let all = group.gather(&self.link, Topic::Reducing)?;
        let len = all[0].values().len();
        let mut own = self.parcels.pack(len, samples(&all), |to| mean(&self.cpu, &all, 0..len, to));
        drop(all);
        if stage + 1 < self.groups.len() {
            self.reduce_from(stage + 1, &own, Topic::Reducing)?;
            let slices = self.groups[stage + 1].gather(&self.link, Topic::Reducing)?;
            own = self.parcels.pack(len, 0, |mut to| {
                for slice in slices.iter().map(Parcel::values) {
                    to.split_off_mut(..slice.len()).expect("the slices make up the whole").copy_from_slice(slice);
                }
            });
        }
        self.groups[stage].send(&self.link, topic, |_| own.clone());
        Ok(())
    }
}
