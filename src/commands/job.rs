//! `exp job`: runs one task of a Slurm job. It writes results, checkpoints and a done marker, but never the index.

use std::collections::HashSet;

use super::run::add_metrics;
use crate::check::Checker;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::dist::ranks::{Ran, Ranks};
use crate::host::signals::Signals;
use crate::plan::Plan;
use crate::record::{Event, Status, TaskKind, TrialResult};
use crate::schedule::local;
use crate::schedule::ranks::follower::follow;
use crate::schedule::ranks::handshake::{Handshake, shake_hands};
use crate::schedule::slurm::ledger::{SlurmJob, SlurmTask};
use crate::schedule::slurm::requeue::RequeueWatch;
use crate::schedule::slurm::submit::{advance_past_failures, submit_missing};
use crate::store::Store;
use crate::workspace::Workspace;
use crate::workspace::mode::Mode;
use crate::workspace::study_inputs::StudyInputs;

/// Runs task `number` of the job with this `name`, and returns whether it has done all of its work.
pub fn run_task(
    workspace: &Workspace,
    name: &str,
    number: usize,
    signals: &Signals,
) -> Result<Ran<bool>, Vec<Diagnostic>> {
    let store = Store::open(&workspace.store)?;
    let job = store.job::<SlurmJob>(name).map_err(Diagnostic::into_error)?.filter(|job| number < job.tasks.len());
    let job = job.ok_or_else(|| {
        let message = format!("the store {} has no task {number} of a job {name}", workspace.store.display());
        Diagnostic::error(Code::Slurm, message).help("the store must be on a file system that all nodes share")
    })?;
    let (workspace, request, task) =
        (workspace.with_snapshot(job.snapshot.clone())?, job.snapshot.request(), &job.tasks[number]);
    let work = |begin: &dyn Fn()| match task.kind() {
        _ if workspace.ranks.is_follower() => follow(&workspace, &request, Mode::Missing),
        TaskKind::Train => train(&workspace, &job, task, signals, &|| {
            begin();
            store.forget_warnings(name, number);
        }),
        TaskKind::Decide => {
            let submission = submit_missing(&workspace, &request, Some(&job), false)?;
            for one in &submission.jobs {
                (workspace.observer)(Event::Decided(&format!("submitted {}: {}", one.name, one.tasks.join("; "))));
            }
            Ok(Ran::Here(submission.blocked == 0))
        }
    };
    let watch =
        RequeueWatch { store: &workspace.store, job: name, task: number, signals, observer: workspace.observer };
    let ran = if matches!(workspace.ranks, Ranks::Alone) { watch.over(work)? } else { work(&|| {})? };
    if let Ran::Here(true) = ran {
        store.mark_done(name, number)?;
    }
    Ok(ran)
}

/// Trains the task's trials. It calls `begin` once it has read its inputs, and from then on heeds the `signals`.
fn train(
    workspace: &Workspace,
    job: &SlurmJob,
    task: &SlurmTask,
    signals: &Signals,
    begin: &dyn Fn(),
) -> Result<Ran<bool>, Vec<Diagnostic>> {
    let (checked, store) = (workspace.load_to_run(&job.snapshot.request())?, Store::create(&workspace.store)?);
    workspace.test_new_gpus(&checked.experiments)?;
    let handshake = Handshake::of(&checked.experiments, &workspace.machine);
    let (mut inputs, mut study) = StudyInputs::new(workspace, checked, true)?;
    inputs.store = Some(&store);
    inputs.results.extend(job.failed.iter().map(|id| (id.clone(), TrialResult::failed(id))));
    advance_past_failures(workspace, &mut study, &mut inputs, &HashSet::new());
    let own = task.trials.iter().map(|id| study.segments().find(|segment| segment.id == *id).ok_or(id));
    let own: Vec<_> = own.collect::<Result<_, _>>().map_err(|id| {
        let message = format!("the spec no longer has the trial {id}, which this job was submitted for");
        Diagnostic::error(Code::Slurm, message)
            .note("its data, the results that it follows from, or exp itself have changed since then")
            .help("`exp submit` submits what is missing now")
    })?;

    let runner = workspace.runner(Some(&store), job.snapshot.every, signals);
    runner.list_checkpoint_ids(&store);
    let is_another = |id: &_| inputs.results.contains_key(id) || !task.trials.contains(id);
    let plan = Plan::new(&study, &workspace.machine, is_another, &runner.checkpoint_ids());
    let nodes = plan.most_nodes().unwrap_or(1);
    if nodes > 1 {
        shake_hands(workspace, &handshake, &mut inputs.datasets)?;
        if runner.placer.team.is_none() {
            return Ok(Ran::NeedsRanks(nodes));
        }
    }
    // This node may differ from its description, so the trials are checked against it too.
    let mut checker = Checker::new(&workspace.here, true);
    let errors = own.iter().flat_map(|segment| checker.check(&segment.key.trial).1);
    errors.filter(Diagnostic::is_error).take(1).try_for_each(Err)?;

    let (trials, to_train) = (own.len(), plan.pending().count());
    (workspace.observer)(Event::Planned { trials, stored: trials - to_train, to_train });
    signals.catch();
    begin();
    local::run_plan(&runner, &plan, &mut inputs);
    add_metrics(own.iter().copied(), &mut inputs, &runner);
    runner.check_store()?;
    let has_ended = |result: &TrialResult| !matches!(result.status, Status::Failed | Status::Interrupted);
    Ok(Ran::Here(own.iter().all(|segment| !inputs.is_missing(segment) && has_ended(&inputs.results[&segment.id]))))
}
