//! The mailbox, which holds all that a parameter server and its workers tell each other during a round.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::staleness::StalenessBound;
use crate::backend::error::RunResult;
use crate::data::MicroBatch;
use crate::dist::report::StepReport;
use crate::metrics::supervision::Supervision;
use crate::runtime::feed::Feed;
use crate::spec::ServerOptions;
use crate::transport::{Abort, Monitor, Parcel};

/// A copy of the parameters after so many updates.
#[derive(Clone)]
pub struct Pulled {
    pub version: usize,
    pub parameters: Arc<[Parcel]>,
}

/// One batch that a worker is to compute a gradient on.
pub struct BatchOrder<'a> {
    pub micro_batches: Vec<MicroBatch<'a>>,
    pub feed: Arc<Feed<'a>>,
    pub ready: Instant,
}

/// A worker's gradient for one batch, on its way to the server.
pub struct Push {
    /// The version of the weights that it was computed on.
    pub version: usize,
    pub batch: usize,
    pub samples: usize,
    pub report: StepReport,
}

/// What a worker is to do next.
pub enum Next<'a> {
    Compute(BatchOrder<'a>),
    /// The worker's weights are too old for another batch.
    Pull,
}

struct MailboxState<'a> {
    is_open: bool,
    /// One queue for all workers, or one for each.
    orders: Vec<VecDeque<BatchOrder<'a>>>,
    bound: StalenessBound,
    /// The updates that are done.
    version: usize,
    /// The workers' requests in the order that they came: a push, or `None` for a pull. A worker has one at a time.
    requests: VecDeque<(usize, Option<Push>)>,
    /// The answer that waits for each worker. A push is answered without weights.
    answers: Vec<Option<Option<Pulled>>>,
    replica: Option<Pulled>,
}

/// The server, as a worker sees it. A method that returns `None` has found the round over.
pub trait ServerHandle<'a>: Send + Sync + 'a {
    /// Waits for the next thing to do for a worker whose weights have this `version`.
    fn next(&self, worker: usize, version: usize) -> RunResult<Option<Next<'a>>>;

    /// The server's latest copy of the weights. It is also `None` unless there is one that costs nothing to take.
    fn replica(&self) -> RunResult<Option<Pulled>>;

    fn pull(&self, worker: usize) -> RunResult<Option<Pulled>>;

    fn push_and_pull(&self, worker: usize, push: Push) -> RunResult<Option<Pulled>>;
}

/// The queues between a server and its workers. A method that returns `None` has found the round over.
pub struct Mailbox<'a>(Monitor<'a, MailboxState<'a>>);

impl<'a> BatchOrder<'a> {
    pub fn new(micro_batches: Vec<MicroBatch<'a>>, supervisions: &'a [Supervision<'a>]) -> Self {
        Self { feed: Feed::training(supervisions, &micro_batches[0].batch), micro_batches, ready: Instant::now() }
    }
}

impl<'a> Mailbox<'a> {
    pub fn new(
        options: ServerOptions,
        workers: usize,
        version: usize,
        replica: Option<Pulled>,
        abort: &'a Abort,
    ) -> Self {
        let state = MailboxState {
            is_open: true,
            orders: (0..if options.dispatch { 1 } else { workers }).map(|_| VecDeque::new()).collect(),
            bound: StalenessBound::new(options.max_staleness, version),
            version,
            requests: VecDeque::new(),
            answers: vec![None; workers],
            replica,
        };
        // A worker that waits leaves its core to the server.
        Self(Monitor::new(state, Duration::ZERO, abort))
    }

    fn wait_for<T>(&self, mut take: impl FnMut(&mut MailboxState<'a>) -> Option<T>) -> RunResult<Option<T>> {
        Ok(self.0.wait_for(|state| if state.is_open { take(state).map(Some) } else { Some(None) })?)
    }

    fn ask(&self, worker: usize, push: Option<Push>) -> RunResult<Option<Option<Pulled>>> {
        self.0.change(|state| state.requests.push_back((worker, push)));
        self.wait_for(|state| state.answers[worker].take())
    }

    pub fn hand_out(&self, order: BatchOrder<'a>) {
        self.0.change(|MailboxState { orders, .. }| {
            let queue = order.micro_batches[0].batch.number % orders.len();
            orders[queue].push_back(order);
        });
    }

    /// Waits for the oldest request that the staleness bound lets through, and returns it with its worker.
    pub fn request(&self) -> RunResult<Option<(usize, Option<Push>)>> {
        self.wait_for(|MailboxState { requests, bound, .. }| {
            let at = requests.iter().position(|(_, push)| push.as_ref().is_none_or(|push| bound.ends(push.version)))?;
            requests.remove(at)
        })
    }

    pub fn answer_pull(&self, worker: usize, pulled: Pulled) {
        self.0.change(|state| state.answers[worker] = Some(Some(pulled)));
    }

    pub fn answer_push(&self, worker: usize, replica: Option<Pulled>) {
        self.0.change(|state| {
            (state.answers[worker], state.replica) = (Some(None), replica);
            state.version += 1;
        });
    }

    pub fn close(&self) {
        self.0.change(|state| state.is_open = false);
    }
}

impl<'a> ServerHandle<'a> for Mailbox<'a> {
    fn next(&self, worker: usize, version: usize) -> RunResult<Option<Next<'a>>> {
        self.wait_for(|MailboxState { orders, bound, version: latest, .. }| {
            let own = worker % orders.len();
            match orders[own].is_empty() {
                false if bound.begins(version) => orders[own].pop_front().map(Next::Compute),
                false if version < *latest => Some(Next::Pull),
                _ => None,
            }
        })
    }

    fn replica(&self) -> RunResult<Option<Pulled>> {
        Ok(self.wait_for(|state| Some(state.replica.clone()))?.flatten())
    }

    /// Without a replica it takes its turn among the updates.
    fn pull(&self, worker: usize) -> RunResult<Option<Pulled>> {
        match self.replica()? {
            Some(replica) => Ok(Some(replica)),
            None => Ok(self.ask(worker, None)?.flatten()),
        }
    }

    fn push_and_pull(&self, worker: usize, push: Push) -> RunResult<Option<Pulled>> {
        if self.ask(worker, Some(push))?.is_some() { self.pull(worker) } else { Ok(None) }
    }
}
