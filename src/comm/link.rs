//! Messages between workers that share their memory. Sending never waits, and copies nothing.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::{Abort, Aborted, Monitor};

const SPIN: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub struct Parcel {
    buffer: Arc<Vec<f32>>,
    len: usize,
    /// How many samples the values are a mean of.
    pub samples: usize,
}

impl Parcel {
    pub fn values(&self) -> &[f32] {
        &self.buffer[..self.len]
    }
}

/// Buffers that are used again once nobody holds their parcel, so that a steady step touches no fresh pages.
#[derive(Default)]
pub struct Parcels(Vec<Arc<Vec<f32>>>);

impl Parcels {
    /// `fill` must write all of its slice.
    pub fn pack(&mut self, len: usize, samples: usize, fill: impl FnOnce(&mut [f32])) -> Parcel {
        let fits = |buffer: &&mut Arc<Vec<f32>>| (len..=2 * len).contains(&buffer.len());
        if !self.0.iter_mut().filter(fits).any(|buffer| Arc::get_mut(buffer).is_some()) {
            self.0.push(Arc::new(vec![0.0; len]));
        }
        let free = self.0.iter_mut().filter(fits).filter(|buffer| Arc::strong_count(buffer) == 1);
        let buffer = free.min_by_key(|buffer| buffer.len()).expect("one was found or added");
        fill(&mut Arc::make_mut(buffer)[..len]);
        Parcel { buffer: Arc::clone(buffer), len, samples }
    }
}

/// Parcels from one sender on one topic arrive in order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    Gradients,
    /// What another worker waits for at once.
    Urgent,
    Value(usize),
}

type Mailbox<'a> = Monitor<'a, HashMap<(usize, Topic), VecDeque<Parcel>>>;

/// One worker's way to the others.
pub struct Link<'a> {
    rank: usize,
    mailboxes: Arc<[Mailbox<'a>]>,
}

impl<'a> Link<'a> {
    /// By rank.
    pub fn all(count: usize, abort: &'a Abort) -> impl Iterator<Item = Self> {
        let mailboxes: Arc<[_]> = (0..count).map(|_| Monitor::new(HashMap::new(), SPIN, abort)).collect();
        (0..count).map(move |rank| Self { rank, mailboxes: Arc::clone(&mailboxes) })
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn send(&self, to: usize, topic: Topic, parcel: Parcel) {
        self.mailboxes[to].change(|queues| queues.entry((self.rank, topic)).or_default().push_back(parcel));
    }

    pub fn receive(&self, from: usize, topic: Topic) -> Result<Parcel, Aborted> {
        self.mailboxes[self.rank].wait_for(|queues| queues.get_mut(&(from, topic))?.pop_front())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parcels_keep_their_order_within_a_topic_and_a_buffer_in_use_is_left_alone() {
        let (abort, mut parcels) = (Abort::default(), Parcels::default());
        let links = Vec::from_iter(Link::all(2, &abort));
        for (topic, value) in [(Topic::Urgent, 1.0), (Topic::Gradients, 2.0), (Topic::Urgent, 3.0)] {
            links[0].send(1, topic, parcels.pack(4, 1, |to| to.fill(value)));
        }
        let next = |topic| links[1].receive(0, topic).unwrap().values()[3];
        assert_eq!([Topic::Gradients, Topic::Urgent, Topic::Urgent].map(next), [2.0, 1.0, 3.0]);
        parcels.pack(3, 1, |to| to.fill(0.0));
        assert_eq!(parcels.0.len(), 3);
    }

    #[test]
    fn an_abort_ends_a_wait() {
        let abort = Abort::default();
        let link = Link::all(2, &abort).next().unwrap();
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| link.receive(1, Topic::Urgent).err());
            std::thread::sleep(3 * SPIN);
            abort.set();
            assert_eq!(waiting.join().unwrap(), Some(Aborted));
        });
    }
}
