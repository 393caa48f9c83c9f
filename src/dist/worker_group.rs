//! The worker group: the workers of one node, which take each step together.

use std::ops::Range;
use std::thread::Scope;

use super::actor::{Actor, Reply};
use super::all_reduce::ReplicaGroup;
use super::exchange::WorkerLinks;
use super::reducer::Reducer;
use super::report::StepReport;
use super::worker::{Worker, WorkerRole};
use crate::backend::error::RunResult;
use crate::data::{Batch, MicroBatch};
use crate::runtime::feed::Feed;
use crate::runtime::setup::TrainingSetup;
use crate::spec::Training;
use crate::transport::WorkerLink;

/// One worker for each device. The first is on the caller's thread, so a trial on one device starts no thread.
pub struct WorkerGroup<'a> {
    setup: TrainingSetup<'a>,
    /// The numbers of the workers' devices in the place.
    pub devices: Range<usize>,
    pub first: Worker<'a>,
    others: Vec<Actor<'a, Worker<'a>>>,
}

impl<'a> WorkerGroup<'a> {
    /// Opens the `devices`. If some updates are already `done`, the caller must still write the state.
    pub fn new(
        scope: &'a Scope<'a, '_>,
        setup: TrainingSetup<'a>,
        devices: Range<usize>,
        role: WorkerRole,
        done: usize,
    ) -> RunResult<Self> {
        #[cfg(feature = "cuda")]
        let mut communicators = super::nccl::connect(setup)?;
        // The workers of a parameter server do no all-reduce, and so have no use for other nodes.
        let share_batches = setup.place.server.is_none();
        let session = setup.session.filter(|_| share_batches);
        let links = WorkerLink::all(devices.len(), session, &setup.alarm.abort);
        let (mut first, mut others) = (None, Vec::new());
        for (device, link) in devices.clone().zip(links) {
            let reducer = session.map(|_| {
                let link = link.patient();
                Actor::spawn(scope, setup.alarm, ("reducer", device), move || Ok(Reducer::new(setup, device, link)))
            });
            let links = WorkerLinks {
                groups: if share_batches { ReplicaGroup::all(setup.place, link.rank) } else { Vec::new() },
                reducer: reducer.transpose()?,
                link,
                #[cfg(feature = "cuda")]
                nccl: communicators[device].take(),
            };
            let make = move || Worker::new(setup, device, role, links, done);
            if device == devices.start {
                first = Some(make);
            } else {
                others.push(Actor::spawn(scope, setup.alarm, ("worker", device), make)?);
            }
        }
        let first = setup.alarm.guard(devices.start, first.expect("a place has a device"))?;
        Ok(Self { setup, devices, first, others })
    }

    /// Has all workers do the `work` at the same time. The results are in the order of the devices.
    pub fn all<T: Send + 'a>(
        &mut self,
        work: impl Fn(&mut Worker<'a>) -> RunResult<T> + Clone + Send + 'a,
    ) -> RunResult<Vec<T>> {
        let replies = Vec::from_iter(self.others.iter().map(|other| other.ask(work.clone())));
        // The others may be waiting for the first, so its error aborts the job at once.
        let first = self.setup.alarm.guard(self.devices.start, || work(&mut self.first));
        [first].into_iter().chain(replies.into_iter().map(Reply::wait)).collect()
    }

    /// Like [`Self::all`], but joins the workers' reports into one.
    pub fn reports(
        &mut self,
        work: impl Fn(&mut Worker<'a>) -> RunResult<StepReport> + Clone + Send + 'a,
    ) -> RunResult<StepReport> {
        Ok(self.all(work)?.into_iter().reduce(StepReport::and).unwrap_or_default())
    }

    /// Puts the data and the kernels on the devices, so that the time of the first steps is that of any others. It
    /// returns the micro-batches of the first batch, of which the first is loaded.
    pub fn warm_up(&mut self) -> RunResult<Vec<MicroBatch<'a>>> {
        let Training { batch, micro_batch, samples, .. } = *self.setup.training;
        let last = Batch::new(&self.setup.preprocessing(), (0..samples % batch).collect(), 0);
        let first: Vec<_> = self.setup.batches(0..1).flat_map(|batch| MicroBatch::all(batch, micro_batch)).collect();
        let all = Vec::from_iter(first.iter().cloned().chain(MicroBatch::all(last, micro_batch)));
        let feed = Feed::training(self.setup.supervisions, &first[0].batch);
        self.all(move |worker| worker.warm_up(&all, &feed))?;
        Ok(first)
    }
}
