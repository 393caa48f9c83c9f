//! Submits the trials that are missing to Slurm, and for each decision that waits for them a job which does this again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::{IndexMap, IndexSet};

use super::ledger::{self, Ledger, SlurmJob, SlurmTask, SubmissionOrigin};
use super::resources::{self, Needs};
use super::submitter::{self, REFILL, Submitter};
use super::{QueueEntry, SlurmClient, SlurmQueue, order, pause_between_polls};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::frontend::Request;
use crate::plan::{MemoryEstimator, Plan, Segment, SegmentStatus, Study};
use crate::record::{CheckpointIndex, Submission, TaskKind, TrialId, TrialResult};
use crate::schedule::prediction::Predictor;
use crate::store::Store;
use crate::workspace::study_inputs::{StudyInputs, record_runs, stamp};
use crate::workspace::{Workspace, absolute};

/// A full queue is tried again after this time, because the limit may be a group's, whose other jobs we do not see.
const LONGEST_WAIT_FOR_QUEUE: Duration = Duration::from_secs(600);

/// The trials that one task trains, so that they can share their prefix.
struct PrefixFamily<'a> {
    /// The name by which later submissions find the task in the queue.
    key: String,
    segments: Vec<&'a Arc<Segment>>,
    needs: Needs,
}

/// The command or the job that submits. It needs one round, or more if Slurm's queue is full.
struct SubmitContext<'a> {
    workspace: &'a Workspace<'a>,
    request: &'a Request,
    own: Option<&'a SlurmJob>,
    is_dry: bool,
    started: u64,
    slurm: SlurmClient<'a>,
    queue: SlurmQueue,
}

type Queued<'a> = (&'a SlurmJob, &'a SlurmTask, &'a QueueEntry);

fn file_of(request: &Request) -> String {
    absolute(&request.file).display().to_string()
}

/// Makes the decisions that the results allow. A segment counts as failed if it cannot start, or if it is missing
/// though it was `tried`. Returns those segments.
pub fn advance_past_failures(
    workspace: &Workspace,
    study: &mut Study,
    inputs: &mut StudyInputs,
    tried: &HashSet<&TrialId>,
) -> Vec<Arc<Segment>> {
    let mut lost = Vec::new();
    loop {
        study.advance(&workspace.machine, inputs);
        let before = lost.len();
        for segment in study.segments() {
            if (segment.start_error().is_some() || tried.contains(&segment.id)) && inputs.is_missing(segment) {
                inputs.results.insert(segment.id.clone(), TrialResult::failed(&segment.id));
                lost.push(Arc::clone(segment));
            }
        }
        if lost.len() == before {
            return lost;
        }
    }
}

/// Submits until all is queued, or a job will see to the rest. `own` is the job that this process is, if it is one.
pub fn submit_missing(
    workspace: &Workspace,
    request: &Request,
    own: Option<&SlurmJob>,
    is_dry: bool,
) -> Result<Submission, Vec<Diagnostic>> {
    let (slurm, queue) = match own {
        Some(job) => (SlurmClient::patient(workspace.observer), job.queue.clone()),
        None => (SlurmClient::brief(workspace.observer), SlurmQueue::own(workspace.machine.slurm.cluster.as_deref())?),
    };
    let started = own.map_or_else(submitter::now, |job| job.origin.started);
    let mut context = SubmitContext { workspace, request, own, is_dry, started, slurm, queue };
    let (mut all, mut refusal) = submit_round(&context)?;
    while let Some(full) = refusal {
        context.slurm = SlurmClient::patient(workspace.observer);
        let has_others = wait_for_queue(&context)?;
        let (more, again) = submit_round(&context)?;
        if !has_others && again.is_some() && more.jobs.is_empty() {
            return Err(full.note("none of your jobs is in the queue, so waiting would not make room").into());
        }
        all.jobs.extend(more.jobs);
        (all.submitted, all.deferred, all.blocked) = (all.submitted + more.submitted, more.deferred, more.blocked);
        refusal = again;
    }
    if own.is_none() && !is_dry {
        Store::open(&workspace.store)?.remove_job(&submitter::name_of_unsubmitted(&file_of(request)));
    }
    Ok(all)
}

/// Waits until a job of this user has ended. Returns whether the user had any.
fn wait_for_queue(SubmitContext { workspace, own, slurm, queue, .. }: &SubmitContext) -> Result<bool> {
    let (before, started) = (slurm.count_queued(queue)?, Instant::now());
    if before == 0 {
        return Ok(false);
    }
    let note = Diagnostic::new(Severity::Note, Code::Slurm, "Slurm takes no more of your jobs, so this waits for room");
    workspace.tell(&note.help("if you end it, `exp submit` submits the rest later"));
    if let Some(job) = own {
        Store::open(&workspace.store)?.forget_warnings(&job.name, 0);
    }
    loop {
        pause_between_polls(started);
        let now = slurm.count_queued(queue)?;
        // A job is itself in the queue.
        if now < before || now == usize::from(own.is_some()) || started.elapsed() > LONGEST_WAIT_FOR_QUEUE {
            return Ok(true);
        }
    }
}

/// Submits as much as Slurm takes. Also returns Slurm's refusal, if there is work left that no job will submit.
fn submit_round(context: &SubmitContext) -> Result<(Submission, Option<Diagnostic>), Vec<Diagnostic>> {
    let &SubmitContext { workspace, request, own, is_dry, started, slurm, ref queue } = context;
    let checked = if is_dry { workspace.load_to_plan(request)? } else { workspace.load_to_run(request)? };
    if own.is_none() {
        workspace.snapshot().check_setup(&workspace.machine.slurm.setup)?;
    }
    let (mut inputs, mut study) = StudyInputs::new(workspace, checked, !is_dry)?;
    let store = &if is_dry { Store::open(&workspace.store)? } else { Store::create(&workspace.store)? };
    let _lock = (!is_dry).then(|| ledger::lock(store)).transpose()?;
    let ledger = Ledger::read(workspace, store, slurm)?.settled(slurm)?;
    let origin = own.map(|job| job.origin.clone()).unwrap_or_else(|| SubmissionOrigin {
        started,
        file: file_of(request),
        spec: workspace.snapshot().without_secrets().digest().to_string(),
    });

    let mut queued = Vec::from_iter(ledger.queued().filter(|(job, ..)| own.is_none_or(|own| own.name != job.name)));
    let mut awaited = HashMap::new();
    for (_, task, entry) in &queued {
        awaited.extend(task.trials.iter().map(|trial| (trial.clone(), entry.job.clone())));
    }
    // A job without an id, of which Slurm knows nothing, has never reached it.
    let earlier = ledger
        .tasks()
        .filter(|(job, _, _, entry)| job.origin.started == started && (job.id.is_some() || entry.is_some()));
    let tried = earlier.flat_map(|(_, _, task, _)| &task.trials).filter(|trial| !awaited.contains_key(trial)).collect();
    inputs.store = Some(store);
    let lost = advance_past_failures(workspace, &mut study, &mut inputs, &tried);
    let start_errors = Vec::from_iter(lost.iter().filter_map(|segment| segment.start_error()));
    start_errors.chunk_by(|a, b| a.message == b.message).for_each(|same| workspace.tell(&same[0]));
    if !is_dry {
        record_runs(store, (request, &stamp(request, None)), &study, &mut HashSet::new())?;
    }
    study.forecast(&workspace.machine, &mut inputs);
    let checkpoints = CheckpointIndex::from_iter(store.checkpoint_ids());
    let plan = Plan::new(&study, &workspace.machine, |id| inputs.results.contains_key(id), &checkpoints);

    let wanted = study.segments().filter(|segment| segment.status == SegmentStatus::Wanted);
    let wanted: HashMap<_, _> = wanted.map(|segment| (&segment.id, inputs.is_missing(segment))).collect();
    let (missing, stored): (HashMap<_, _>, HashMap<_, _>) = wanted.into_iter().partition(|&(_, is_missing)| is_missing);
    let is_adopted = |task: &SlurmTask| task.trials.iter().any(|id| missing.contains_key(id));
    let adopted: IndexSet<_> =
        queued.iter().filter(|(_, task, _)| is_adopted(task)).map(|(job, ..)| job.name.clone()).collect();
    check_cluster(&plan, &queued, queue)?;
    queued.retain(|(job, ..)| job.queue.cluster == queue.cluster);
    let already = missing.keys().filter(|id| awaited.contains_key(id)).count();
    let mut submitter = Submitter {
        workspace,
        store: (!is_dry).then_some(store),
        slurm,
        queue: queue.clone(),
        origin,
        is_of_a_command: own.is_none(),
        failed: lost.iter().map(|segment| segment.id.clone()).collect(),
        adopted: adopted.into_iter().collect(),
        data_bytes: inputs.datasets.bytes(),
        jobs: Vec::new(),
        full: None,
    };

    let families = prefix_families(workspace, &plan, &study, &inputs, |id| awaited.contains_key(id));
    submit_trials(&mut submitter, families, &queued)?;
    awaited.extend(submitter.trials());
    let is_seen_to = submit_what_follows(&mut submitter, &plan, &awaited, &queued)?;

    let submitted: HashSet<_> = submitter.trials().map(|(id, _)| id).collect();
    let open = missing.len() - already;
    let submitted = if submitter.full.is_some() { submitted.len().min(open) } else { open };
    let submission = Submission {
        stored: stored.keys().filter(|id| !submitter.failed.contains(id)).count(),
        jobs: submitter.jobs.into_iter().map(|(_, submitted)| submitted).collect(),
        queued: already,
        submitted,
        deferred: open - submitted,
        blocked: start_errors.len(),
    };
    Ok((submission, submitter.full.filter(|_| !is_seen_to)))
}

/// Submits one task for each family. Tasks with similar needs make an array.
fn submit_trials(submitter: &mut Submitter, families: Vec<PrefixFamily>, queued: &[Queued]) -> Result<()> {
    let mut arrays = IndexMap::<_, Vec<_>>::new();
    for PrefixFamily { key, segments, needs } in families {
        // A task with the same prefix that is queued already gets some of the way, so this one waits for it.
        let ahead = queued.iter().filter(|(_, task, _)| task.key == key);
        let after = Vec::from_iter(ahead.map(|(.., entry)| entry.job.clone()));
        let more = if segments.len() > 1 { format!(" and {} more", segments.len() - 1) } else { String::new() };
        let trials = segments.iter().map(|segment| segment.id.clone()).collect();
        let task = SlurmTask { label: segments[0].label.clone() + &more, key, trials };
        let class = needs.class(submitter.data_bytes, &submitter.workspace.machine);
        arrays.entry((&segments[0].experiment, class, after)).or_default().push((task, needs));
    }
    arrays.iter().try_for_each(|((experiment, _, after), tasks)| submitter.submit(experiment, tasks, after))
}

/// Submits the next decisions or, if the queue is full, a job that submits the rest. Returns whether all is seen to.
fn submit_what_follows(
    submitter: &mut Submitter,
    plan: &Plan,
    awaited: &HashMap<TrialId, String>,
    queued: &[Queued],
) -> Result<bool> {
    let machine = &submitter.workspace.machine;
    let mut estimator = MemoryEstimator::new(machine);
    let trials = plan.jobs().map(|(_, job)| &job.segment.key.trial);
    let needs = resources::for_a_decision(trials.map(|trial| Needs::new(trial, &estimator.footprint(trial), machine)));
    let own = Vec::from_iter(queued.iter().filter(|(job, ..)| job.origin.spec == submitter.origin.spec));
    let mut waits = HashSet::new();
    for node in order::next_decisions(plan) {
        let decision = &plan.graph[node];
        let jobs = order::trials_read(plan, node).into_iter().filter_map(|id| awaited.get(id).cloned());
        let after = Vec::from_iter(IndexSet::<_>::from_iter(jobs));
        let is_queued = own.iter().any(|(_, task, _)| task.key == decision.id);
        if !after.is_empty() && waits.insert(after.clone()) && !is_queued {
            let task = SlurmTask { label: decision.label.clone(), key: decision.id.clone(), trials: Vec::new() };
            submitter.submit("decision", &[(task, needs.clone())], &after)?;
        }
    }
    // A refill or a decision does all that `exp submit` does. A refill that runs may have submitted already.
    let has_refill = own.iter().any(|(_, task, entry)| task.key == REFILL && entry.is_pending());
    let has_decision = submitter.jobs.iter().any(|(_, submitted)| submitted.kind == TaskKind::Decide);
    if submitter.full.is_none() || has_refill || has_decision {
        return Ok(true);
    }
    let training = queued.iter().filter(|(_, task, _)| task.kind() == TaskKind::Train);
    submitter.submit_refill(training.map(|(.., entry)| entry.id()).collect(), &needs)
}

/// The tasks for the trials that are missing and not queued. A result that only lacks metrics gets a task of its own.
fn prefix_families<'s>(
    workspace: &Workspace,
    plan: &'s Plan<'s>,
    study: &'s Study,
    inputs: &StudyInputs,
    is_queued: impl Fn(&TrialId) -> bool,
) -> Vec<PrefixFamily<'s>> {
    let machine = &workspace.machine;
    let (mut estimator, mut predictor) = (MemoryEstimator::new(machine), Predictor::new(workspace));
    let mut needs_of = |segment: &'s Segment, updates: usize| {
        let trial = &*segment.key.trial;
        let mut needs = Needs::new(trial, &estimator.footprint(trial), machine);
        let place = resources::place_within(&trial.place, &needs);
        needs.seconds = predictor.seconds(trial, &place).map(|each| each * updates as f64);
        needs
    };
    let mut families = Vec::new();
    for mut jobs in order::tasks(plan) {
        jobs.retain(|job| !is_queued(&job.segment.id));
        let each = jobs.iter().map(|job| needs_of(job.segment, job.segment.key.end - job.start));
        if let Some(needs) = each.reduce(Needs::then) {
            let segments = jobs.iter().map(|job| job.segment).collect();
            families.push(PrefixFamily { key: jobs[0].claim_name(), segments, needs });
        }
    }
    let mut seen = HashSet::new();
    for segment in study.segments().filter(|segment| segment.status == SegmentStatus::Wanted) {
        if !is_queued(&segment.id) && inputs.lacks_metrics(segment) && seen.insert(&segment.id) {
            let needs = needs_of(segment, 0);
            families.push(PrefixFamily { key: segment.id.to_string(), segments: vec![segment], needs });
        }
    }
    families
}

/// A decision's job cannot wait for trials on another cluster.
fn check_cluster(plan: &Plan, queued: &[Queued], queue: &SlurmQueue) -> Result<()> {
    let needed: HashSet<_> = plan.open_decisions().flat_map(|decision| order::trials_read(plan, decision)).collect();
    let is_in_the_way = |(job, task, _): &&Queued| {
        job.queue.cluster != queue.cluster && task.trials.iter().any(|trial| needed.contains(trial))
    };
    let Some((job, ..)) = queued.iter().find(is_in_the_way) else { return Ok(()) };
    let cluster =
        job.queue.cluster.as_deref().map_or("the default cluster".into(), |name| format!("the cluster {name}"));
    let message = format!("this needs the results of {}, which is queued on {cluster}", job.name);
    Err(Diagnostic::error(Code::Slurm, message)
        .note("jobs can wait for each other only on one cluster")
        .help("submit there, or first run `exp status --wait` or `exp cancel`"))
}
