//! Messages between the workers of one step. Sending never waits, and within a node it copies nothing.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::network::SPIN;
use super::{Abort, Aborted, Line, Monitor, Parcel, Session};

/// Parcels from one sender on one topic arrive in order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    Gradients,
    /// What another worker waits for at once.
    Urgent,
    /// Between the threads that take means beside the workers of several nodes, and from those to the workers.
    Reducing,
    Reduced,
    /// It stays on its node.
    Value(usize),
}

type Mailbox<'a> = Monitor<'a, HashMap<(usize, Topic), VecDeque<Parcel>>>;

/// One worker's way to the others. Their ranks count through the nodes.
#[derive(Clone)]
pub struct Link<'a> {
    rank: usize,
    /// Of the workers of this node.
    mailboxes: Arc<[Mailbox<'a>]>,
    session: Option<Session<'a>>,
    abort: &'a Abort,
    is_patient: bool,
}

impl<'a> Link<'a> {
    /// For the `count` workers of this node.
    pub fn all(count: usize, session: Option<Session<'a>>, abort: &'a Abort) -> impl Iterator<Item = Self> {
        let mailboxes: Arc<[_]> = (0..count).map(|_| Monitor::new(HashMap::new(), SPIN, abort)).collect();
        let first = count * session.map_or(0, Session::node);
        let link = move |rank| Self { rank, mailboxes: Arc::clone(&mailboxes), session, abort, is_patient: false };
        (first..first + count).map(link)
    }

    /// For a thread that shares the worker's core, and so sleeps while it waits.
    pub fn patient(&self) -> Self {
        Self { is_patient: true, ..self.clone() }
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    /// To the node of `other`, unless the parcel can do without the network.
    fn line(&self, other: usize, topic: Topic, [from, to]: [usize; 2]) -> Option<Line<'a>> {
        let channel = match topic {
            Topic::Urgent => 0,
            Topic::Reducing => 1,
            Topic::Reduced => 2,
            Topic::Gradients | Topic::Value(_) => return None,
        };
        let count = self.mailboxes.len();
        let line = self.session?.between(other / count, [channel, from % count, to % count], self.abort);
        Some(if self.is_patient { line.patient() } else { line })
    }

    pub fn send(&self, to: usize, topic: Topic, parcel: Parcel) {
        match self.line(to, topic, [self.rank, to]) {
            Some(line) => line.send(parcel),
            None => self.mailbox(to).change(|queues| queues.entry((self.rank, topic)).or_default().push_back(parcel)),
        }
    }

    pub fn receive(&self, from: usize, topic: Topic) -> Result<Parcel, Aborted> {
        match self.line(from, topic, [from, self.rank]) {
            Some(line) => line.receive(),
            None => self.mailbox(self.rank).wait_for(|queues| queues.get_mut(&(from, topic))?.pop_front()),
        }
    }

    fn mailbox(&self, rank: usize) -> &Mailbox<'a> {
        &self.mailboxes[rank % self.mailboxes.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parcels_keep_their_order_within_a_topic() {
        let abort = Abort::default();
        let links = Vec::from_iter(Link::all(2, None, &abort));
        for (topic, value) in [(Topic::Urgent, 1.0), (Topic::Gradients, 2.0), (Topic::Urgent, 3.0)] {
            links[0].send(1, topic, Parcel::new(vec![value], 1));
        }
        let next = |topic| links[1].receive(0, topic).unwrap().values()[0];
        assert_eq!([Topic::Gradients, Topic::Urgent, Topic::Urgent].map(next), [2.0, 1.0, 3.0]);
    }

    #[test]
    fn an_abort_ends_a_wait() {
        let abort = Abort::default();
        let link = Link::all(2, None, &abort).next().unwrap();
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| link.receive(1, Topic::Urgent).err());
            std::thread::sleep(3 * SPIN);
            abort.set();
            assert_eq!(waiting.join().unwrap(), Some(Aborted));
        });
    }
}
