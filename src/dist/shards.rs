//! The two collectives of sharded training. Both go through the stages of the all-reduce, of which the first decides
//! the most about which slice is a worker's own.

use super::all_reduce::{ReplicaGroup, mean, samples};
use crate::backend::Backend;
use crate::backend::error::RunResult;
use crate::transport::{Parcel, Topic, WorkerLink};

/// Returns the number of a worker's slice.
pub fn own_slice(groups: &[ReplicaGroup]) -> usize {
    groups.iter().fold(0, |before, group| before * group.len() + group.own)
}

/// Returns parcels that together are all replicas' slices, in order.
pub fn all_gather(groups: &[ReplicaGroup], link: &WorkerLink, own: Parcel) -> RunResult<Vec<Parcel>> {
    let mut all = vec![own];
    for group in groups.iter().rev() {
        let own = match &all[..] {
            [only] => only.clone(),
            several => Parcel::new(Vec::from_iter(several.iter().map(Parcel::values)).concat(), 0),
        };
        group.send(link, Topic::Urgent, |_| own.clone());
        all = group.gather(link, Topic::Urgent)?;
    }
    Ok(all)
}

/// Returns its own slice of the mean of all replicas' values, whose number is a multiple of that of the replicas.
pub fn reduce_scatter(
    groups: &[ReplicaGroup],
    link: &WorkerLink,
    backend: &Backend,
    mut own: Parcel,
) -> RunResult<Parcel> {
    for group in groups {
        group.send(link, Topic::Urgent, |at| own.slice(group.slice(own.values().len(), at)));
        let all = group.gather(link, Topic::Urgent)?;
        let mut means = vec![0.0; all[0].values().len()];
        backend.on_host(|cpu| mean(cpu, &all, 0..means.len(), &mut means));
        own = Parcel::new(means, samples(&all));
    }
    Ok(own)
}
