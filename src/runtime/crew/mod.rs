//! Workers that take each step together, one for each device. The first is on the caller's thread, so a trial on one device
//! starts none.

mod exchange;
mod means;
mod reducer;
mod remote;
mod report;
mod worker;

use std::ops::Range;
use std::thread::Scope;

use exchange::Lines;
use means::Group;
use reducer::Reducer;
pub use remote::{Remote, Reply};
pub use report::Report;
pub use worker::{Duty, Worker};

use super::fault;
use super::feed::Feed;
use super::goal::Goal;
use super::job::Job;
use crate::comm::Link;
use crate::data::{Batch, Piece};
use crate::spec::Training;

pub struct Crew<'a> {
    job: Job<'a>,
    /// Their numbers in the place.
    devices: Range<usize>,
    pub first: Worker<'a>,
    others: Vec<Remote<'a, Worker<'a>>>,
}

impl<'a> Crew<'a> {
    /// After some updates are `done`, its state must still be given to it.
    pub fn new(scope: &'a Scope<'a, '_>, job: Job<'a>, devices: Range<usize>, duty: Duty, done: usize) -> Self {
        #[cfg(feature = "cuda")]
        let mut communicators = super::cuda::connect(job);
        // The workers of a server take no mean, and so have no use for other nodes.
        let share_batches = job.place.server.is_none();
        let links = Link::all(devices.len(), job.session.filter(|_| share_batches), &job.alarm.abort);
        let mut makers = devices.clone().zip(links).map(|(device, link)| {
            let reducer = job.session.filter(|_| share_batches).map(|_| {
                let link = link.patient();
                Remote::spawn(scope, job.alarm, ("reducer", device), move || Reducer::new(job, device, link))
            });
            let lines = Lines {
                groups: if share_batches { Group::all(job.place, link.rank()) } else { Vec::new() },
                reducer,
                link,
                #[cfg(feature = "cuda")]
                nccl: communicators[device].take(),
            };
            (device, move || Worker::new(job, device, duty, lines, done))
        });
        let (_, first) = makers.next().expect("a place has a device");
        let others = makers.map(|(device, make)| Remote::spawn(scope, job.alarm, ("worker", device), make)).collect();
        Self { job, others, first: first(), devices }
    }

    pub fn workers(&self) -> usize {
        self.devices.len()
    }

    /// All at the same time. The results are in the order of the devices.
    pub fn all<T: Send + 'a>(&mut self, work: impl Fn(&mut Worker<'a>) -> T + Clone + Send + 'a) -> Vec<T> {
        let replies = Vec::from_iter(self.others.iter().map(|other| other.ask(work.clone())));
        let first = fault::or_leave(self.job.alarm.guard(self.devices.start, || work(&mut self.first)));
        [first].into_iter().chain(replies.into_iter().map(Reply::wait)).collect()
    }

    pub fn reports(&mut self, work: impl Fn(&mut Worker<'a>) -> Report<'a> + Clone + Send + 'a) -> Report<'a> {
        self.all(work).into_iter().reduce(Report::and).unwrap_or_default()
    }

    /// Puts the data and the kernels on the devices, so that the time of the first steps is that of any others. It
    /// returns the pieces of the first batch, of which the first is loaded.
    pub fn get_ready(&mut self, goals: &'a [Goal<'a>]) -> Vec<Piece<'a>> {
        let Training { batch, piece, samples, .. } = *self.job.training;
        let last = Batch::new(&self.job.recipe(), (0..samples % batch).collect(), 0);
        let first: Vec<_> = self.job.batches(0..1).flat_map(|batch| Piece::all(batch, piece)).collect();
        let all = Vec::from_iter(first.iter().cloned().chain(Piece::all(last, piece)));
        let feed = Feed::training(goals, &first[0].batch);
        self.all(move |worker| worker.get_ready(&all, &feed));
        first
    }
}
