//! A run on several MPI ranks. Rank 0 plans, prints and stores, and the others lend it their devices.

pub mod host;
mod launch;
mod once;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use host::HostShare;
pub use launch::{hand_back, is_self_launched, launch};
pub use once::is_first_to_say;

use crate::backend::error::catch_panic;
use crate::diagnostic::{Code, Diagnostic};
use crate::host::signals::Signals;
use crate::record::{Event, Observer};
use crate::transport::mpi::{self, Launched};
use crate::transport::{Abort, Channel, Network, Session};
use host::Host;
use launch::BROKEN;

/// Whether this process is one of several ranks that a launcher has started.
pub enum Ranks {
    /// There is no launcher.
    Alone,
    /// So many ranks have been started, but cannot connect for this cause. Each is a run of its own.
    Apart(usize, String),
    Joined(Box<Team>),
}

/// The outcome of a command that may need several ranks.
pub enum Ran<T> {
    Here(T),
    /// It has trained nothing, and must be started again on so many ranks.
    NeedsRanks(usize),
    /// It has served rank 0.
    Followed,
}

impl<T> Ran<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Ran<U> {
        match self {
            Self::Here(outcome) => Ran::Here(convert(outcome)),
            Self::NeedsRanks(count) => Ran::NeedsRanks(count),
            Self::Followed => Ran::Followed,
        }
    }
}

/// This rank's connection to all the other ranks of a run.
pub struct Team {
    pub network: Network,
    timeout: Duration,
    /// Whether ranks on the same cores divide the threads among themselves.
    shares_threads: bool,
    /// The host of each rank, which rank 0 knows after the handshake.
    pub hosts: OnceLock<Vec<Host>>,
    sessions: AtomicU32,
    /// Whether this follower has answered the handshake.
    pub has_answered: AtomicBool,
    /// Whether rank 0 has told this follower to leave.
    pub is_dismissed: AtomicBool,
    /// This is never set, because the waits between two jobs belong to no job.
    never: Abort,
}

/// One rank's part in one job.
#[derive(Serialize, Deserialize)]
pub struct RankAssignment {
    pub session: u32,
    pub experiment: String,
    /// The trial's position in its experiment's search space.
    pub shares: Vec<f64>,
    pub cut: Vec<usize>,
    pub recomputed: usize,
    /// The means and the deviations, which may be those of the weights that the trial starts from.
    pub normalizer: [Vec<f32>; 2],
    pub share: HostShare,
}

/// What rank 0 tells the other ranks between two jobs.
#[derive(Serialize, Deserialize)]
pub enum RankCall {
    /// Starts the handshake, once the spec and the data of rank 0 are sound and any download is done.
    Handshake,
    Work(RankAssignment),
    Leave,
}

impl Ranks {
    /// A rank that has been silent for the `timeout` counts as lost.
    pub fn join(signals: &Signals, timeout: Duration, shares_threads: bool) -> Self {
        let Some(launched) = Launched::find() else { return Self::Alone };
        mpi::undo_default_binding();
        if launched.rank == 0 {
            launch::obey_the_launch();
        }
        match mpi::open(&launched) {
            Err(cause) => Self::Apart(launched.size, cause),
            Ok((transport, ranks @ [rank, _])) => {
                // Rank 0 is told of a signal, and saves the training with their help.
                (rank > 0).then(|| signals.catch());
                Self::Joined(Box::new(Team {
                    network: Network::new(transport, ranks, signals.number()),
                    timeout,
                    shares_threads,
                    hosts: OnceLock::new(),
                    sessions: AtomicU32::new(0),
                    has_answered: AtomicBool::new(false),
                    is_dismissed: AtomicBool::new(false),
                    never: Abort::default(),
                }))
            }
        }
    }

    pub fn team(&self) -> Option<&Team> {
        if let Self::Joined(team) = self { Some(team) } else { None }
    }

    pub fn count(&self) -> Option<usize> {
        self.team().map(|team| team.network.size)
    }

    /// Whether this is a rank other than 0, which neither prints nor writes.
    pub fn is_follower(&self) -> bool {
        self.team().is_some_and(|team| team.network.rank > 0)
    }

    /// Does the `work`, and ends the process if a rank is lost meanwhile. The error of a follower goes to rank 0.
    pub fn watch_over<T>(
        &self,
        observer: Observer,
        work: impl FnOnce() -> Result<T, Vec<Diagnostic>>,
    ) -> Result<T, Vec<Diagnostic>> {
        let Some(team @ Team { network, timeout, .. }) = self.team() else { return work() };
        thread::scope(|scope| {
            scope.spawn(|| {
                if let Some(rank) = network.watch(*timeout) {
                    let error = team.lost(rank);
                    if is_first_to_say(&error.message) {
                        observer(Event::Diagnostic(&error));
                    } else {
                        // The end of this rank may end the one that speaks.
                        thread::sleep(Duration::from_secs(1));
                    }
                    network.abort(BROKEN);
                }
            });
            let outcome = catch_panic(work).unwrap_or_else(|_| network.abort(BROKEN));
            match network.rank {
                0 => team.followers().for_each(|rank| team.channel(rank).send_value(&RankCall::Leave)),
                _ => team.stand_by(outcome.as_ref().err()),
            }
            network.stop_watching();
            outcome
        })
    }

    /// Shuts MPI down. It must be called on the thread that has joined.
    pub fn leave(self) {
        if let Self::Joined(team) = self {
            team.network.close(team.timeout);
        }
    }
}

impl Team {
    pub fn followers(&self) -> std::ops::Range<usize> {
        1..self.network.size
    }

    pub fn channel(&self, rank: usize) -> Channel<'_> {
        Session::new(&self.network, 0).channel(rank, 0, &self.never)
    }

    pub fn next_call(&self) -> RankCall {
        let call = self.channel(0).receive_value().unwrap_or(RankCall::Leave);
        self.is_dismissed.store(matches!(call, RankCall::Leave), Relaxed);
        call
    }

    /// Names a rank in a message, with its host once that is known.
    pub fn name(&self, rank: usize) -> String {
        self.hosts.get().map_or(format!("rank {rank}"), |hosts| format!("rank {rank} on {}", hosts[rank].name))
    }

    fn lost(&self, rank: usize) -> Diagnostic {
        let message = format!("{} has not answered for {} s, so the run ends", self.name(rank), self.timeout.as_secs());
        Diagnostic::error(Code::Ranks, message)
            .note("it was killed, or its machine or its link is down; EXP_RANK_TIMEOUT sets how long to wait")
            .help("the same command carries on from the last checkpoint")
    }

    /// The share of its host that a `rank` has in a job on the first `nodes` ranks.
    pub fn share(&self, nodes: usize, rank: usize) -> HostShare {
        let hosts = self.hosts.get().expect("the handshake comes before any job");
        HostShare::of(&hosts[..nodes], rank, self.shares_threads)
    }

    /// Gives each of the first `nodes` ranks its part in a job.
    pub fn assign(&self, nodes: usize, job: impl Fn(u32, HostShare) -> RankAssignment) -> Session<'_> {
        let number = self.sessions.fetch_add(1, Relaxed) + 1;
        (1..nodes)
            .for_each(|rank| self.channel(rank).send_value(&RankCall::Work(job(number, self.share(nodes, rank)))));
        Session::new(&self.network, number)
    }
}
