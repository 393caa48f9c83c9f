//! All that a parameter server and its workers tell each other during a round.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lag::Lag;
use crate::comm::{Abort, Monitor, Parcel};
use crate::data::Piece;
use crate::runtime::crew::Report;
use crate::runtime::fault;
use crate::runtime::feed::Feed;
use crate::runtime::goal::Goal;
use crate::spec;

/// A copy of the parameters after so many updates.
#[derive(Clone)]
pub struct Pulled {
    pub version: usize,
    pub parameters: Arc<[Parcel]>,
}

/// One batch.
pub struct Errand<'a> {
    pub pieces: Vec<Piece<'a>>,
    pub feed: Arc<Feed<'a>>,
    pub ready: Instant,
}

pub struct Push<'a> {
    /// Of the weights that it was computed on.
    pub version: usize,
    pub batch: usize,
    pub samples: usize,
    pub report: Report<'a>,
}

pub enum Next<'a> {
    Compute(Errand<'a>),
    /// The worker's weights are too old for another batch.
    Pull,
}

struct Papers<'a> {
    is_open: bool,
    /// One queue for all workers, or one for each.
    errands: Vec<VecDeque<Errand<'a>>>,
    lag: Lag,
    /// The updates that are done.
    version: usize,
    /// By worker, in the order that they came: a push, or else a pull. A worker has one at a time.
    requests: VecDeque<(usize, Option<Push<'a>>)>,
    /// For each worker. A push is answered without weights.
    answers: Vec<Option<Option<Pulled>>>,
    replica: Option<Pulled>,
}

/// The server, as a worker sees it. What returns `None` has found the round over.
pub trait Counter<'a>: Send + Sync + 'a {
    /// For a worker whose weights have this `version`.
    fn next(&self, worker: usize, version: usize) -> Option<Next<'a>>;

    /// Also `None` unless the server keeps one, and it costs nothing to take.
    fn replica(&self) -> Option<Pulled>;

    fn pull(&self, worker: usize) -> Option<Pulled>;

    fn push_and_pull(&self, worker: usize, push: Push<'a>) -> Option<Pulled>;
}

/// What returns `None` has found the round over.
pub struct Desk<'a>(Monitor<'a, Papers<'a>>);

impl<'a> Errand<'a> {
    /// It is ready now.
    pub fn new(pieces: Vec<Piece<'a>>, goals: &'a [Goal<'a>]) -> Self {
        Self { feed: Feed::training(goals, &pieces[0].batch), pieces, ready: Instant::now() }
    }
}

impl<'a> Desk<'a> {
    pub fn new(
        options: spec::Server,
        workers: usize,
        version: usize,
        replica: Option<Pulled>,
        abort: &'a Abort,
    ) -> Self {
        let papers = Papers {
            is_open: true,
            errands: (0..if options.dispatch { 1 } else { workers }).map(|_| VecDeque::new()).collect(),
            lag: Lag::new(options.max_staleness, version),
            version,
            requests: VecDeque::new(),
            answers: vec![None; workers],
            replica,
        };
        // A worker that waits leaves its core to the server.
        Self(Monitor::new(papers, Duration::ZERO, abort))
    }

    fn wait_for<T>(&self, mut take: impl FnMut(&mut Papers<'a>) -> Option<T>) -> Option<T> {
        fault::or_leave(self.0.wait_for(|papers| if papers.is_open { take(papers).map(Some) } else { Some(None) }))
    }

    fn ask(&self, worker: usize, push: Option<Push<'a>>) -> Option<Option<Pulled>> {
        self.0.change(|papers| papers.requests.push_back((worker, push)));
        self.wait_for(|papers| papers.answers[worker].take())
    }

    pub fn hand_out(&self, errand: Errand<'a>) {
        self.0.change(|Papers { errands, .. }| {
            let queue = errand.pieces[0].batch.number % errands.len();
            errands[queue].push_back(errand);
        });
    }

    /// The oldest that need not wait for another, with its worker.
    pub fn request(&self) -> Option<(usize, Option<Push<'a>>)> {
        self.wait_for(|Papers { requests, lag, .. }| {
            let at = requests.iter().position(|(_, push)| push.as_ref().is_none_or(|push| lag.ends(push.version)))?;
            requests.remove(at)
        })
    }

    pub fn answer_pull(&self, worker: usize, pulled: Pulled) {
        self.0.change(|papers| papers.answers[worker] = Some(Some(pulled)));
    }

    pub fn answer_push(&self, worker: usize, replica: Option<Pulled>) {
        self.0.change(|papers| {
            (papers.answers[worker], papers.replica) = (Some(None), replica);
            papers.version += 1;
        });
    }

    pub fn close(&self) {
        self.0.change(|papers| papers.is_open = false);
    }
}

impl<'a> Counter<'a> for Desk<'a> {
    fn next(&self, worker: usize, version: usize) -> Option<Next<'a>> {
        self.wait_for(|Papers { errands, lag, version: latest, .. }| {
            let own = worker % errands.len();
            match errands[own].is_empty() {
                false if lag.begins(version) => errands[own].pop_front().map(Next::Compute),
                false if version < *latest => Some(Next::Pull),
                _ => None,
            }
        })
    }

    fn replica(&self) -> Option<Pulled> {
        self.wait_for(|papers| Some(papers.replica.clone()))?
    }

    /// Without a replica it takes its turn among the updates.
    fn pull(&self, worker: usize) -> Option<Pulled> {
        self.replica().or_else(|| self.ask(worker, None)?)
    }

    fn push_and_pull(&self, worker: usize, push: Push<'a>) -> Option<Pulled> {
        self.ask(worker, Some(push))?;
        self.pull(worker)
    }
}
