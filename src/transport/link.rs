//! Messages between the workers of one step. Sending never waits, and within a node it copies nothing.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::network::SPIN;
use super::{Abort, Aborted, Channel, Monitor, Parcel, Session};

/// What a parcel between two workers is about. Parcels from one sender on one topic arrive in order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    /// A bucket of gradients, in an all-reduce within one node.
    Gradients,
    /// What another worker waits for at once.
    Urgent,
    /// A slice between two reducer threads, in an all-reduce across nodes.
    Reducing,
    /// A slice of the result, from a reducer thread to a worker.
    Reduced,
    /// An activation or its gradient between two parts of a pipeline, which are always on one node.
    Value(usize),
}

type Inbox<'a> = Monitor<'a, HashMap<(usize, Topic), VecDeque<Parcel>>>;

/// One worker's connection to the others. Their ranks count through the nodes.
#[derive(Clone)]
pub struct WorkerLink<'a> {
    pub rank: usize,
    /// The inbox of each worker of this node.
    inboxes: Arc<[Inbox<'a>]>,
    session: Option<Session<'a>>,
    abort: &'a Abort,
    is_patient: bool,
}

impl<'a> WorkerLink<'a> {
    /// Makes the links of the `count` workers of this node.
    pub fn all(count: usize, session: Option<Session<'a>>, abort: &'a Abort) -> impl Iterator<Item = Self> {
        let inboxes: Arc<[_]> = (0..count).map(|_| Monitor::new(HashMap::new(), SPIN, abort)).collect();
        let first = count * session.map_or(0, Session::node);
        let link = move |rank| Self { rank, inboxes: Arc::clone(&inboxes), session, abort, is_patient: false };
        (first..first + count).map(link)
    }

    /// A copy whose waits sleep and do not spin, for a thread that shares the worker's core.
    pub fn patient(&self) -> Self {
        Self { is_patient: true, ..self.clone() }
    }

    /// The channel to the node of `other`, unless the parcel can do without the network.
    fn channel(&self, other: usize, topic: Topic, [from, to]: [usize; 2]) -> Option<Channel<'a>> {
        let number = match topic {
            Topic::Urgent => 0,
            Topic::Reducing => 1,
            Topic::Reduced => 2,
            Topic::Gradients | Topic::Value(_) => return None,
        };
        let count = self.inboxes.len();
        let channel = self.session?.between(other / count, [number, from % count, to % count], self.abort);
        Some(if self.is_patient { channel.patient() } else { channel })
    }

    pub fn send(&self, to: usize, topic: Topic, parcel: Parcel) {
        match self.channel(to, topic, [self.rank, to]) {
            Some(channel) => channel.send(parcel),
            None => self.inbox(to).change(|queues| queues.entry((self.rank, topic)).or_default().push_back(parcel)),
        }
    }

    pub fn receive(&self, from: usize, topic: Topic) -> Result<Parcel, Aborted> {
        match self.channel(from, topic, [from, self.rank]) {
            Some(channel) => channel.receive(),
            None => self.inbox(self.rank).wait_for(|queues| queues.get_mut(&(from, topic))?.pop_front()),
        }
    }

    fn inbox(&self, rank: usize) -> &Inbox<'a> {
        &self.inboxes[rank % self.inboxes.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parcels_keep_their_order_within_a_topic() {
        let abort = Abort::default();
        let links = Vec::from_iter(WorkerLink::all(2, None, &abort));
        for (topic, value) in [(Topic::Urgent, 1.0), (Topic::Gradients, 2.0), (Topic::Urgent, 3.0)] {
            links[0].send(1, topic, Parcel::new(vec![value], 1));
        }
        let next = |topic| links[1].receive(0, topic).unwrap().values()[0];
        assert_eq!([Topic::Gradients, Topic::Urgent, Topic::Urgent].map(next), [2.0, 1.0, 3.0]);
    }

    #[test]
    fn an_abort_ends_a_wait() {
        let abort = Abort::default();
        let link = WorkerLink::all(2, None, &abort).next().unwrap();
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| link.receive(1, Topic::Urgent).err());
            std::thread::sleep(3 * SPIN);
            abort.set();
            assert_eq!(waiting.join().unwrap(), Some(Aborted));
        });
    }
}
