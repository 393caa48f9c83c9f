//! `exp run`: plans, trains what is not stored, decides, and plans again until nothing is left.

use std::collections::HashSet;
use std::sync::Arc;

use crate::diagnostic::{Diagnostic, Result, plural};
use crate::dist::ranks::Ran;
use crate::frontend::Request;
use crate::host::signals::Signals;
use crate::plan::{Plan, Segment, StudyStep};
use crate::record::{Event, Listing, Status};
use crate::schedule::local;
use crate::schedule::ranks::follower::follow;
use crate::schedule::ranks::handshake::{Handshake, shake_hands};
use crate::store::{Index, Store};
use crate::train::checkpointer::CheckpointInterval;
use crate::train::runner::TrialRunner;
use crate::workspace::Workspace;
use crate::workspace::mode::{Mode, load_for};
use crate::workspace::study_inputs::{StudyInputs, record_runs, runs, stamp};

/// Returns one listing for each experiment that was asked for. An error means that nothing was trained, or that the
/// store has failed. The `signals` are caught once the training begins.
pub fn run(
    workspace: &Workspace,
    request: &Request,
    mode: Mode,
    every: CheckpointInterval,
    tag: Option<&str>,
    signals: &Signals,
) -> Result<Ran<Vec<Listing>>, Vec<Diagnostic>> {
    if workspace.ranks.is_follower() {
        return follow(workspace, request, mode);
    }
    let checked = load_for(workspace, request, mode)?;
    let stamp = &stamp(request, tag);
    let handshake = Handshake::of(&checked.experiments, &workspace.machine);
    let (mut inputs, mut study) = StudyInputs::new(workspace, checked, true)?;
    shake_hands(workspace, &handshake, &mut inputs.datasets)?;
    // A store that cannot be written will do as long as it has everything.
    let (store, unwritable) = match (mode != Mode::Smoke).then(|| Store::create(&workspace.store)).transpose() {
        Ok(store) => (store, None),
        Err(error) => (Some(Store::open(&workspace.store).map_err(|_| error.clone())?), Some(error)),
    };
    let check_writable = |what: &str| match &unwritable {
        Some(error) if workspace.store.is_dir() => Err(error
            .clone()
            .note(format!("the store would have to take {what}"))
            .help("`--store FOLDER` names another, which may be a copy of this one")),
        Some(error) => Err(error.clone()),
        None => Ok(()),
    };
    store.iter().for_each(|store| inputs.consult(store, mode != Mode::Missing, &mut study));
    inputs.datasets.most_evaluated = mode.most_evaluated();
    let runner = workspace.runner(store.as_ref(), every, signals);

    let (mut trained, mut recorded, mut reported) = (HashSet::new(), HashSet::new(), None);
    while signals.received().is_none() {
        study.advance(&workspace.machine, &mut inputs);
        if study.segments().any(|segment| inputs.lacks_metrics(segment)) {
            check_writable("more metrics")?;
        }
        if add_metrics(study.segments(), &mut inputs, &runner) {
            runner.check_store()?;
            continue;
        }
        let has_result = |id: &_| inputs.results.contains_key(id);
        if let Some(store) = inputs.store.filter(|_| study.segments().any(|segment| !has_result(&segment.id))) {
            runner.list_checkpoint_ids(store);
        }
        let plan = Plan::new(&study, &workspace.machine, has_result, &runner.checkpoint_ids());
        let (is_first, to_train) = (reported.is_none(), plan.pending().count());
        if to_train > 0 {
            check_writable(&plural(to_train, "trial"))?;
        }
        // While decisions are open, any trial of the file may still be called for.
        let nodes = plan.most_nodes().map(|most| if study.is_open() { handshake.nodes() } else { most });
        if let Some(nodes) = nodes.filter(|&nodes| nodes > 1 && runner.placer.team.is_none()) {
            return Ok(Ran::NeedsRanks(nodes));
        }
        for (_, job) in plan.pending().filter(|_| is_first) {
            inputs.datasets.get(&job.segment.key.trial)?;
        }
        let writable = store.as_ref().filter(|_| unwritable.is_none());
        match writable.map_or(Ok(()), |store| record_runs(store, (request, stamp), &study, &mut recorded)) {
            Err(error) if is_first && to_train > 0 => return Err(error.into()),
            outcome => outcome.unwrap_or_else(|error| workspace.tell(&error.into_warning())),
        }

        // Decisions that follow from stored results alone are not reported.
        for step in &study.steps[reported.replace(study.steps.len()).unwrap_or(study.steps.len())..] {
            if let StudyStep::Decide(decision) = step {
                (workspace.observer)(Event::Decided(&decision.label()));
            }
        }
        if is_first || to_train > 0 {
            let stored = study.trials().map(|segment| &segment.id).filter(|id| inputs.results.contains_key(id));
            let stored = HashSet::<_>::from_iter(stored).len();
            (workspace.observer)(Event::Planned { trials: plan.trials, stored, to_train });
        }
        if to_train == 0 {
            break;
        } else if is_first {
            signals.catch();
        }
        trained.extend(local::run_plan(&runner, &plan, &mut inputs));
        runner.check_store()?;
    }
    if let Some(Err(error)) = store.as_ref().map(|store| Index::open(store, workspace.observer)) {
        workspace.tell(&error);
    }

    let mut asked =
        Vec::from_iter(runs(request, stamp, &study).into_iter().filter_map(|(run, is_asked)| is_asked.then_some(run)));
    asked.iter_mut().filter(|_| mode == Mode::Smoke).for_each(|run| run.flags.push("--smoke".into()));
    Ok(Ran::Here(asked.into_iter().map(|run| run.list(&inputs.results, |id| !trained.contains(id))).collect()))
}

/// Metrics are no part of an id, so this adds missing ones from stored weights. Returns whether any result changed.
pub fn add_metrics<'l>(
    segments: impl Iterator<Item = &'l Arc<Segment>>,
    StudyInputs { results, datasets, .. }: &mut StudyInputs,
    runner: &TrialRunner,
) -> bool {
    let mut has_changed = false;
    for segment in segments.take_while(|_| !runner.is_stopping()) {
        if let (Some(store), Some(result)) = (runner.store, results.get_mut(&segment.id))
            && segment.lacks_metrics(result)
        {
            has_changed = true;
            if let Err(error) =
                datasets.get(&segment.key.trial).and_then(|data| runner.add_metrics(store, segment, data, result))
            {
                (result.status, result.cause) = (Status::Failed, Some(error.message.clone()));
                runner.placer.tell(&error.note(format!("the trial {} lacks some of its metrics", segment.id)));
            }
        }
    }
    has_changed
}
