//! The loop of each MPI rank but rank 0: it evaluates the spec for itself, and takes part in each job that it is given.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::handshake::Handshake;
use crate::backend::error::RunError;
use crate::check::{self, CheckedFile};
use crate::diagnostic::{Diagnostic, Result};
use crate::dist::ranks::host::Host;
use crate::dist::ranks::{Ran, RankAssignment, RankCall, Team};
use crate::frontend::Request;
use crate::train::follower;
use crate::train::placement::{Ending, NodeShare};
use crate::transport::Session;
use crate::workspace::Workspace;
use crate::workspace::datasets::Datasets;
use crate::workspace::mode::{Mode, load_for};

impl Team {
    /// Waits until rank 0 is done. If the handshake is still to come, rank 0 hears of the `errors` in it.
    pub fn stand_by(&self, errors: Option<&Vec<Diagnostic>>) {
        if let Some(error) = errors.into_iter().flatten().find(|found| found.is_error()) {
            self.answer(&Err(format!("on {}: {}", Host::this().name, error.one_line())));
        }
        while !self.is_dismissed.load(Relaxed) {
            self.next_call();
        }
    }
}

/// Answers the handshake, and then does this rank's share of each job until rank 0 has no more.
pub fn follow<T>(workspace: &Workspace, request: &Request, mode: Mode) -> Result<Ran<T>, Vec<Diagnostic>> {
    let team = workspace.ranks.team().expect("a follower has one");
    let RankCall::Handshake = team.next_call() else { return Ok(Ran::Followed) };
    let CheckedFile { experiments, spaces, .. } = load_for(workspace, request, mode)?;
    let (mut spaces, mut datasets) =
        (spaces.expect("the file has been evaluated"), Datasets::new(workspace, &[], true)?);
    datasets.most_evaluated = mode.most_evaluated();
    team.answer(&Ok(Handshake::of(&experiments, &workspace.machine).report(&mut datasets, &workspace.here)?));

    while let RankCall::Work(RankAssignment { session, experiment, shares, cut, recomputed, normalizer, share }) =
        team.next_call()
    {
        let (session, [mean, std]) = (Session::new(&team.network, session), normalizer);
        let unfit = |cause| (0, RunError::Data(cause));
        let take_part = || {
            let trial = spaces.trial_at(workspace, &experiment, &shares);
            let mut trial = trial.ok_or_else(|| unfit(format!("its `{experiment}` has no such trial")))?;
            check::resolve_auto_devices(&mut trial, &workspace.machine);
            mode.shorten(&mut trial.training);
            let data = datasets.get(&trial).map_err(|error| unfit(error.one_line()))?;
            let data = &data.normalized_by(mean, std);
            let (place, cut) = (&share.settle(&workspace.here, &trial.place), &Arc::from(cut));
            let node = NodeShare { machine: &workspace.here, place, share, cut, recomputed, session: Some(session) };
            node.run(&trial, data, follower::follow)
        };
        let ending: Ending = take_part().err().filter(|(_, error)| !matches!(error, RunError::Aborted));
        if ending.is_some() {
            session.end([0].into_iter(), &ending);
        }
    }
    Ok(Ran::Followed)
}
