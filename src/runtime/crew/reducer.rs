//! A thread beside each worker of several nodes, which takes the mean of a bucket while the backward pass goes on.
//!
//! In each stage a member takes the mean of one slice of what it has, and the next stage has only that slice. The slices then come
//! together again, in the opposite order. So a node sends less than twice the bucket, however many nodes there are.

use super::means::{Group, mean, samples};
use crate::comm::{Link, Parcel, Parcels, Topic};
use crate::kernels::Cpu;
use crate::kernels::cores::Pinned;
use crate::runtime::job::Job;

pub struct Reducer<'a> {
    link: Link<'a>,
    groups: Vec<Group>,
    cpu: Cpu,
    parcels: Parcels,
    _pinned: Pinned,
}

impl<'a> Reducer<'a> {
    pub fn new(job: Job<'a>, device: usize, link: Link<'a>) -> Self {
        let (_, isa) = job.machine.processor_of(&job.place.devices[device]);
        let (groups, _pinned) = (Group::all(job.place, link.rank()), Pinned::to(&job.cores[device]));
        Self { link, groups, cpu: Cpu::new(isa, 1), parcels: Parcels::default(), _pinned }
    }

    /// The workers of the first group each get its slice of the mean.
    pub fn reduce(&mut self, bucket: &Parcel) {
        self.share_out(0, bucket, Topic::Reduced);
    }

    fn share_out(&mut self, stage: usize, parcel: &Parcel, topic: Topic) {
        let group = &self.groups[stage];
        group.send(&self.link, Topic::Reducing, |at| parcel.slice(group.slice(parcel.values().len(), at)));
        let all = group.gather(&self.link, Topic::Reducing);
        let len = all[0].values().len();
        let mut own = self.parcels.pack(len, samples(&all), |to| mean(&self.cpu, &all, 0..len, to));
        drop(all);
        if stage + 1 < self.groups.len() {
            self.share_out(stage + 1, &own, Topic::Reducing);
            let slices = self.groups[stage + 1].gather(&self.link, Topic::Reducing);
            own = self.parcels.pack(len, 0, |mut to| {
                for slice in slices.iter().map(Parcel::values) {
                    to.split_off_mut(..slice.len()).expect("the slices make up the whole").copy_from_slice(slice);
                }
            });
        }
        self.groups[stage].send(&self.link, topic, |_| own.clone());
    }
}
