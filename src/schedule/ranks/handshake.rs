//! The handshake of the MPI ranks: before any training, each says what it is about to train, and with which build.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use crate::diagnostic::{Code, Diagnostic, Result, Severity, Span, plural};
use crate::dist::ranks::host::Host;
use crate::dist::ranks::{RankCall, Ranks, Team};
use crate::ir::model::Graph;
use crate::plan::{self, DataKeys, TrialKey};
use crate::spec::{Data, Device, Digest, Experiment, Isa, Machine, Precision};
use crate::transport::mpi;
use crate::workspace::Workspace;
use crate::workspace::datasets::Datasets;

/// What all ranks must agree on about the trials of a file that run on several nodes.
pub struct Handshake {
    /// The most nodes that a trial asks for, and where it does so.
    nodes: Option<(usize, Span)>,
    spec: Digest,
    data: Vec<Arc<Data>>,
    /// The precisions of the trials that leave the instruction set to each rank.
    precisions: Vec<Precision>,
}

/// What one rank has found for itself, for rank 0 to compare with its own findings.
#[derive(Serialize, Deserialize)]
pub struct RankReport {
    host: Host,
    spec: Digest,
    /// The name and the digests of each dataset.
    data: Vec<(String, DataKeys)>,
    /// The instruction set that it would use in each of those precisions.
    isas: Vec<Isa>,
}

/// A rank's report, or why it cannot start. It is sent after the build, which is plain text for any release to read.
type HandshakeReply = Result<RankReport, String>;

impl Handshake {
    pub fn of(experiments: &[Experiment<Graph>], machine: &Machine) -> Self {
        let named = experiments.iter().flat_map(|one| one.trials.iter().map(|trial| (&one.name, trial)));
        let (names, trials): (Vec<_>, Vec<_>) = named.filter(|(_, trial)| trial.place.nodes > 1).unzip();
        let nothing = Digest::of_json(&());
        let keys = trials.iter().map(|trial| {
            let (data, end) = (DataKeys { training: nothing, evaluation: nothing }, trial.training.updates);
            let work =
                plan::unplaced_id(&TrialKey { trial: trial.unplaced().into(), data, origin: None, end }, machine);
            let metrics = Vec::from_iter(trial.training.objectives.iter().flat_map(|objective| objective.keys("val")));
            (work, metrics, &trial.shares, format!("{:?}", trial.place))
        });
        let takes_any_isa = |device: &Device| !device.kind.is_gpu() && device.isa.is_none();
        let with_any_isa = trials.iter().filter(|trial| trial.place.devices.iter().any(takes_any_isa));
        let data: IndexMap<_, _> = trials.iter().map(|one| (Arc::as_ptr(&one.data), Arc::clone(&one.data))).collect();
        let nodes = trials.iter().map(|trial| (trial.place.nodes, trial.place.span.clone()));
        Self {
            nodes: nodes.max_by_key(|&(nodes, _)| nodes),
            spec: Digest::of_json(&(names, Vec::from_iter(keys))),
            data: data.into_values().collect(),
            precisions: Vec::from_iter(IndexSet::<_>::from_iter(with_any_isa.map(|trial| *trial.training.precision))),
        }
    }

    pub fn nodes(&self) -> usize {
        self.nodes.as_ref().map_or(1, |&(nodes, _)| nodes)
    }

    pub fn report(&self, datasets: &mut Datasets, machine: &Machine) -> Result<RankReport> {
        let data = self.data.iter().map(|data| Ok((data.name.clone(), datasets.keys(data)?))).collect::<Result<_>>()?;
        Ok(RankReport {
            host: Host::this(),
            spec: self.spec,
            data,
            isas: self.precisions.iter().map(|&precision| machine.isa.used_in(precision)).collect(),
        })
    }
}

/// Names this build. Two builds of one release may compute differently, so the binary itself is hashed.
fn build() -> String {
    let sum = std::env::current_exe()
        .and_then(std::fs::File::open)
        .and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize().to_hex()[..12].to_string()));
    format!("exp {}, build {}", env!("CARGO_PKG_VERSION"), sum.unwrap_or_else(|_| "unknown".into()))
}

impl RankReport {
    /// Fails if the `other` report, which comes from `rank`, differs from this one of rank 0.
    fn compare(&self, rank: usize, other: &Self) -> Result<()> {
        let error = |what: &str| Diagnostic::error(Code::Ranks, format!("rank {rank} on {} {what}", other.host.name));
        if other.spec != self.spec {
            let help = "all ranks need the same files, flags and environment variables, and the same kinds of devices";
            return Err(error("finds other trials in the spec than rank 0 does").help(help));
        }
        if let Some(((name, _), _)) = self.data.iter().zip(&other.data).find(|(own, theirs)| own != theirs) {
            return Err(error(&format!("finds other samples in the dataset `{name}` than rank 0 does"))
                .help("all ranks need the same data files; a shared file system gives them that"));
        }
        let Some((own, theirs)) = self.isas.iter().zip(&other.isas).find(|(own, theirs)| own != theirs) else {
            return Ok(());
        };
        Err(error(&format!("computes with {theirs} and rank 0 with {own}, so their weights would drift apart"))
            .help(format!("ask for the same on all: `cpu(isa = {})`", own.min(theirs))))
    }
}

impl Team {
    /// Sends this rank's reply to rank 0, unless it has sent one already.
    pub fn answer(&self, answer: &HandshakeReply) {
        if !self.has_answered.swap(true, Relaxed) {
            self.channel(0).send_value(&build());
            self.channel(0).send_value(answer);
        }
    }

    fn shake_hands(&self, own: RankReport) -> Result<()> {
        self.followers().for_each(|rank| self.channel(rank).send_value(&RankCall::Handshake));
        let (build, mut hosts) = (build(), vec![Host::this()]);
        for rank in self.followers() {
            let error = |what: &str| Diagnostic::error(Code::Ranks, format!("rank {rank} {what}"));
            let theirs = self.channel(rank).receive().ok().and_then(|letter| letter.decode::<String>());
            if theirs.as_ref() != Some(&build) {
                return Err(error("runs another build of exp than rank 0 does")
                    .note(format!("rank 0 has {build}, and rank {rank} has {}", theirs.as_deref().unwrap_or("another")))
                    .help("start the same binary on all nodes"));
            }
            let answer: HandshakeReply = self.channel(rank).receive_value().expect("nothing ends this line");
            let report = answer.map_err(|cause| error("cannot start, though rank 0 can").note(cause))?;
            own.compare(rank, &report)?;
            hosts.push(report.host);
        }
        _ = self.hosts.set(hosts);
        Ok(())
    }
}

/// Makes sure that all ranks agree. It is called on rank 0, and where there are no ranks.
pub fn shake_hands(workspace: &Workspace, handshake: &Handshake, datasets: &mut Datasets) -> Result<()> {
    match (workspace.ranks, &handshake.nodes) {
        (Ranks::Apart(count, cause), Some((_, span))) => {
            let message = format!("the {} that the launcher has started cannot use MPI", plural(*count, "rank"));
            Err(Diagnostic::error(Code::Ranks, message).at(span).note(cause).help(mpi::INSTALL))
        }
        (Ranks::Joined(team), _) => {
            if handshake.nodes() < team.network.size {
                let (nodes, size) = (plural(handshake.nodes(), "node"), team.network.size);
                let message =
                    format!("no trial asks for more than {nodes}, so of the {size} ranks the others stay idle");
                let help = "`nodes` in `data_parallel` spreads one training, and `exp submit` spreads a grid";
                workspace.tell(&Diagnostic::new(Severity::Note, Code::Ranks, message).help(help));
            }
            team.shake_hands(handshake.report(datasets, &workspace.here)?)
        }
        _ => Ok(()),
    }
}
