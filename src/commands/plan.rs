//! `exp plan`: what a run would do, and how long that would take, judged by a few measured steps.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::data::DatasetRegistry;
use crate::diagnostic::{Diagnostic, Result};
use crate::frontend::Request;
use crate::ir::model::Graph;
use crate::plan::{Job, MemoryEstimator, Plan, PlanEstimates};
use crate::record::{CheckpointIndex, Pace, Prediction, Rival};
use crate::runtime::setup::TrainingSetup;
use crate::schedule::local::STACK_BYTES;
use crate::schedule::prediction::{most_samples, predictions};
use crate::schedule::resource_pool::{Demand, ResourcePool};
use crate::spec::{Place, Training, Trial};
use crate::store::Store;
use crate::train::bench;
use crate::workspace::Workspace;
use crate::workspace::study_inputs::StudyInputs;

/// Each distinct step is repeated for this long.
const SECONDS: f64 = 0.1;
/// After measuring for this long, a step is taken to cost as much for each FLOP as the most similar measured one.
const PATIENCE: Duration = Duration::from_secs(3);
/// On a CPU, a step with more FLOPs than this is measured on fewer samples.
const MOST_FLOPS: f64 = 3e10;

/// Gives `show` the plan. It writes nothing to the store, and fetches no data that declares what it holds.
/// With `rivals`, it also predicts what more nodes would gain.
pub fn plan<T>(
    workspace: &Workspace,
    request: &Request,
    fresh: bool,
    rivals: Option<&[Rival]>,
    show: impl FnOnce(&Plan, &PlanEstimates, &[Prediction]) -> T,
) -> Result<T, Vec<Diagnostic>> {
    let (checked, store) = (workspace.load_to_plan(request)?, Store::open(&workspace.store)?);
    let (mut inputs, mut study) = StudyInputs::new(workspace, checked, false)?;
    inputs.consult(&store, fresh, &mut study);
    study.forecast(&workspace.machine, &mut inputs);
    let checkpoint_ids: CheckpointIndex = inputs.store.into_iter().flat_map(Store::checkpoint_ids).collect();
    let plan = Plan::new(&study, &workspace.machine, |id| inputs.results.contains_key(id), &checkpoint_ids);
    let predictions = rivals.map(|rivals| predictions(workspace, &study, rivals)).transpose()?;
    Ok(show(&plan, &estimate(workspace, &plan, &mut inputs), &predictions.unwrap_or_default()))
}

fn estimate(workspace: &Workspace, plan: &Plan, inputs: &mut StudyInputs) -> PlanEstimates {
    let (machine, pool) = (&workspace.machine, ResourcePool::new(&workspace.machine, inputs.datasets.bytes()));
    let mut estimator = MemoryEstimator::new(machine);
    let (mut memory, mut recomputed) = (HashMap::new(), HashMap::new());
    for (node, job) in plan.jobs() {
        let footprint = estimator.footprint(&job.segment.key.trial);
        memory.insert(node, footprint.largest());
        recomputed.extend((footprint.recomputed.cost > 0.0).then_some((node, footprint.recomputed.cost)));
    }
    let mut estimates = PlanEstimates { memory, recomputed, seconds: HashMap::new(), total_seconds: Some(0.0) };
    let started = Instant::now();
    // Jobs that wait for no other can run side by side.
    let parallel =
        plan.pending().filter(|&(node, _)| plan.needs(node).all(|before| plan.job(before).is_none())).count().max(1);
    let shape =
        |trial: &Trial<Graph>| (trial.network.digest, trial.training.micro_batch, trial.training.precision.name());
    let mut of_one_shape = HashMap::<_, usize>::new();
    for (_, job) in plan.pending() {
        *of_one_shape.entry(shape(&job.segment.key.trial)).or_default() += 1;
    }
    let mut paces: indexmap::IndexMap<_, (f64, Option<Pace>)> = Default::default();
    for (node, job) in plan.pending() {
        let trial = &*job.segment.key.trial;
        let demand = Demand::new(trial, &estimator.footprint(trial), machine);
        let allocations = pool.fill(&demand, parallel);
        let threads = pool.threads(&Vec::from_iter(&allocations)).pop().flatten();
        let (mut place, training) = (trial.place.value.clone(), &trial.training);
        place.devices[0].threads = threads.or(place.first().threads);
        let Training { batch, micro_batch, optimizer, augment, .. } = training;
        let (graph, data) = (trial.network.digest, job.segment.key.data);
        let step = (graph, data, *batch, *micro_batch, optimizer.rule.moments(), format!("{augment:?}"));
        let (key, flops) = ((format!("{place:?} {:?}", training.precision), step), trial.network.flops().max(1) as f64);
        let is_here = machine.name.is_none()
            && place.nodes == 1
            && trial.unsupported().is_empty()
            && DatasetRegistry::has(&trial.data.dataset)
            && machine.has_gpus_for(&place);
        if is_here && !paces.contains_key(&key) {
            let alike = paces.iter().filter(|((place, _), _)| *place == key.0 && started.elapsed() > PATIENCE);
            let alike = alike
                .filter_map(|(_, &(theirs, pace))| Some((flops / theirs, pace?)))
                .min_by(|a, b| a.0.ln().abs().total_cmp(&b.0.ln().abs()));
            let scaled = alike
                .map(|(ratio, pace)| Pace { training: ratio * pace.training, evaluation: ratio * pace.evaluation });
            let copies = pool.on_one_gpu(&demand, of_one_shape[&shape(trial)].min(parallel));
            paces.insert(key.clone(), (flops, scaled.or_else(|| pace(workspace, trial, (&place, copies), inputs))));
        }
        let seconds = paces.get(&key).filter(|_| is_here).and_then(|&(_, pace)| Some(seconds(job, pace?, inputs)));
        estimates.seconds.extend(seconds.map(|seconds| (node, seconds)));
        estimates.total_seconds =
            estimates.total_seconds.zip(seconds).map(|(all, own)| all + own / allocations.len() as f64);
    }
    estimates
}

/// Measures the seconds that each sample takes when so many `copies` of a trial share its device. Returns `None` if the
/// trial cannot run here, which `exp run` would explain.
fn pace(
    workspace: &Workspace,
    trial: &Trial<Graph>,
    (place, copies): (&Place, usize),
    inputs: &mut StudyInputs,
) -> Option<Pace> {
    let most = most_samples(trial, place, MOST_FLOPS);
    let (batch, micro_batch) = (trial.training.batch.min(most), trial.training.micro_batch.min(most));
    let (data, training) =
        (&inputs.datasets.get(trial).ok()?, &Training { batch, micro_batch, ..trial.training.clone() });
    // Each copy holds the gate shut until it is ready, or has failed.
    let (placer, gate) = (workspace.placer(), Arc::new(()));
    let measure = |hold: Arc<()>| {
        let when_ready = move || {
            let others = Arc::downgrade(&hold);
            drop(hold);
            while others.strong_count() > 0 {
                thread::sleep(Duration::from_millis(1));
            }
        };
        let work = |setup: TrainingSetup| bench::pace(TrainingSetup { training, ..setup }, SECONDS, when_ready);
        placer.on_devices(("", trial), place, "", data, work).ok()
    };
    let paces = thread::scope(|scope| {
        let start = |hold| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || measure(hold)).ok();
        let others = Vec::from_iter((1..copies).filter_map(|_| start(Arc::clone(&gate))));
        let first = measure(gate);
        others.into_iter().map(|other| other.join().ok()?).chain([first]).collect::<Option<Vec<_>>>()
    })?;
    let together = |own: fn(&Pace) -> f64| 1.0 / paces.iter().map(|pace| 1.0 / own(pace)).sum::<f64>();
    Some(Pace { training: together(|pace| pace.training), evaluation: together(|pace| pace.evaluation) })
}

fn seconds(job: &Job, pace: Pace, inputs: &mut StudyInputs) -> f64 {
    let (trial, start, end) = (&job.segment.key.trial, job.start, job.segment.key.end);
    let (training, data) = (&trial.training, inputs.datasets.get(trial).ok());
    let [val, test] =
        data.map_or([0; 2], |data| [&data.val, &data.test].map(|split| split.as_ref().map_or(0, |split| split.len())));
    let evaluations = end.div_ceil(training.eval_every) - start / training.eval_every;
    (training.samples_in(end) - training.samples_in(start)) as f64 * pace.training
        + (evaluations * val + test) as f64 * pace.evaluation
}
