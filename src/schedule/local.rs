//! The local scheduler. It starts each job of a plan once the job's incoming edges allow it and the resource pool has
//! room, beside any other runs on the same store.

use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, Scope};
use std::time::Duration;

use petgraph::graph::NodeIndex;

use super::resource_pool::{Allocation, Demand, ResourcePool};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::plan::{Edge, Job, MemoryEstimator, Plan};
use crate::record::{Event, TrialId, TrialResult};
use crate::store::Claim;
use crate::train::runner::{RunOrder, TrialRunner};
use crate::workspace::study_inputs::StudyInputs;

/// How long the scheduler waits for a result before it looks for new checkpoints and freed claims.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Once this many jobs have found no room, the later ones are not tried.
const LOOK_AHEAD: usize = 64;
/// The stack of a thread that trains.
pub const STACK_BYTES: usize = 16 << 20;

struct WaitingJob<'p> {
    node: NodeIndex,
    job: &'p Job<'p>,
    demand: Demand,
}

struct RunningJob {
    node: NodeIndex,
    allocation: Allocation,
    /// The number of the thread that trains it.
    lane: usize,
    threads: Arc<AtomicUsize>,
    _claim: Option<Rc<Claim>>,
}

/// Another run on the same store is training a job.
struct ClaimedElsewhere;

struct LocalScheduler<'s, 'p, 'k> {
    plan: &'p Plan<'p>,
    runner: &'p TrialRunner<'p>,
    inputs: &'s mut StudyInputs<'k>,
    pool: ResourcePool,
    waiting: VecDeque<WaitingJob<'p>>,
    running: Vec<RunningJob>,
    unfinished: HashSet<NodeIndex>,
    /// The number of jobs that the progress lines count up to.
    total: usize,
    /// The claims that this run holds, by name. Jobs with a shared prefix have one claim, so no two runs train it.
    claims: HashMap<String, Weak<Claim>>,
    /// The claims that another run has held. That run may have died and left a checkpoint.
    contested: HashSet<String>,
    /// Each leads to a thread that trains one job after another.
    lanes: Vec<Sender<(NodeIndex, RunOrder<'p>)>>,
    results: Sender<(NodeIndex, TrialResult)>,
    trained: Vec<TrialId>,
}

/// Trains the pending jobs of a plan that has no open decisions, and returns the trials that it has trained. The
/// `inputs` get their results, and those that another run has stored meanwhile.
pub fn run_plan<'p>(runner: &'p TrialRunner<'p>, plan: &'p Plan<'p>, inputs: &mut StudyInputs) -> Vec<TrialId> {
    let machine = runner.placer.machine;
    let mut estimator = MemoryEstimator::new(machine);
    let mut waiting = VecDeque::new();
    for (node, job) in plan.pending() {
        let trial = &job.segment.key.trial;
        let demand = Demand::new(trial, &estimator.footprint(trial), machine);
        waiting.push_back(WaitingJob { node, job, demand });
    }
    let (results, finished) = channel();
    thread::scope(|scope| {
        let mut scheduler = LocalScheduler {
            plan,
            runner,
            pool: ResourcePool::new(machine, inputs.datasets.bytes()),
            inputs,
            unfinished: waiting.iter().map(|one| one.node).collect(),
            total: waiting.len(),
            waiting,
            running: Vec::new(),
            claims: HashMap::new(),
            contested: HashSet::new(),
            lanes: Vec::new(),
            results,
            trained: Vec::new(),
        };
        scheduler.fail_blocked_jobs();
        let mut has_waited = false;
        loop {
            if runner.is_stopping() {
                scheduler.waiting.clear();
            }
            scheduler.start_ready_jobs(scope);
            if scheduler.running.is_empty() && scheduler.waiting.is_empty() {
                return scheduler.trained;
            }
            if scheduler.running.is_empty() && !has_waited {
                has_waited = true;
                (runner.placer.observer)(Event::Waiting { trials: scheduler.waiting.len() });
            }
            for (node, result) in finished.recv_timeout(POLL_INTERVAL).into_iter().chain(finished.try_iter()) {
                scheduler.finish(node, result);
            }
        }
    })
}

impl<'p> LocalScheduler<'_, 'p, '_> {
    fn finish(&mut self, node: NodeIndex, result: TrialResult) {
        self.running.retain(|running| running.node != node);
        self.unfinished.remove(&node);
        self.trained.push(result.trial.clone());
        self.inputs.results.insert(result.trial.clone(), result);
    }

    /// Fails the jobs that have no weights to start from, with one message for each cause.
    fn fail_blocked_jobs(&mut self) {
        let mut told = HashSet::new();
        for one in std::mem::take(&mut self.waiting) {
            let Some(error) = one.job.segment.start_error() else {
                self.waiting.push_back(one);
                continue;
            };
            if told.insert(error.message.clone()) {
                self.runner.placer.tell(&error);
            }
            self.finish(one.node, self.runner.failed(one.job.segment, &error));
        }
        self.total = self.waiting.len();
    }

    /// Whether none of the job's incoming edges makes it wait.
    fn is_ready(&self, node: NodeIndex, job: &Job) -> bool {
        self.plan.dependencies(node).all(|(before, edge)| match edge {
            // A dataset is read when its first job starts.
            Edge::Data => true,
            // The earlier job need not end. Its checkpoint at the fork is enough.
            Edge::SharedPrefix { step } => !self.unfinished.contains(&before) || self.checkpointed_step(job) >= step,
            Edge::Weights | Edge::Decision => self.plan.graph[before].cached,
        })
    }

    /// The update of the furthest known checkpoint that a job can start from.
    fn checkpointed_step(&self, job: &Job) -> usize {
        let checkpoints = self.runner.checkpoint_ids();
        checkpoints.furthest(&job.prefix_keys, job.segment.key.end).map_or(0, |checkpoint| checkpoint.step)
    }

    fn allocations(&self) -> Vec<&Allocation> {
        self.running.iter().map(|running| &running.allocation).collect()
    }

    fn start_ready_jobs<'scope>(&mut self, scope: &'scope Scope<'scope, '_>)
    where
        'p: 'scope,
    {
        let (mut at, mut refused, mut orders) = (0, 0, Vec::new());
        while let Some(&WaitingJob { node, job, ref demand }) = self.waiting.get(at).filter(|_| refused < LOOK_AHEAD) {
            at += 1;
            if !self.is_ready(node, job) {
                continue;
            }
            let Some(allocation) = self.pool.admit(demand, &self.allocations()) else {
                refused += 1;
                continue;
            };
            let name = job.claim_name();
            let Ok(claim) = self.claim(&name) else { continue };
            at -= 1;
            self.waiting.remove(at);
            if self.finds_stored(job, &name) {
                self.unfinished.remove(&node);
                continue;
            }
            let lane = (0..).find(|&lane| self.running.iter().all(|running| running.lane != lane)).unwrap_or(0);
            match self.open_lane(lane, scope).and_then(|()| self.order(node, job, allocation.gpu)) {
                Ok(order) => {
                    let threads = Arc::clone(&order.threads);
                    self.running.push(RunningJob { node, allocation, lane, threads, _claim: claim });
                    orders.push((lane, node, order));
                }
                Err(error) => {
                    self.runner.placer.tell(&error);
                    self.finish(node, self.runner.failed(job.segment, &error));
                }
            }
        }
        // The threads are shared out before any of the new jobs begins.
        for (running, threads) in self.running.iter().zip(self.pool.threads(&self.allocations())) {
            running.threads.store(threads.unwrap_or(0), Relaxed);
        }
        for (lane, node, order) in orders {
            self.lanes[lane].send((node, order)).expect("a lane lasts as long as the scheduler");
        }
    }

    fn order(&mut self, node: NodeIndex, job: &'p Job, gpu: Option<usize>) -> Result<RunOrder<'p>> {
        let data = self.inputs.datasets.get(&job.segment.key.trial)?;
        let spec = self.runner.store.and_then(|_| self.inputs.spec(job.segment));
        let number = [self.total - self.waiting.len(), self.total];
        Ok(RunOrder { job, forks: self.plan.forks(node), number, data, spec, gpu, threads: Arc::default() })
    }

    /// Takes a claim, or shares one that this run holds. A run without a store needs none.
    fn claim(&mut self, name: &str) -> Result<Option<Rc<Claim>>, ClaimedElsewhere> {
        let Some(store) = self.runner.store else { return Ok(None) };
        let held = self.claims.get(name).and_then(Weak::upgrade);
        let Some(claim) = held.or_else(|| store.claim(name).map(Rc::new)) else {
            self.contested.insert(name.into());
            return Err(ClaimedElsewhere);
        };
        self.claims.insert(name.into(), Rc::downgrade(&claim));
        Ok(Some(claim))
    }

    /// Whether another run has stored the job since the plan was made. If not, it may still have left checkpoints.
    fn finds_stored(&mut self, job: &Job, claim: &str) -> bool {
        let Some(store) = self.inputs.store else { return false };
        // A damaged result has been reported with the plan.
        if let Ok(Some(result)) = store.result(&job.segment.id) {
            self.inputs.results.insert(result.trial.clone(), result);
            return true;
        }
        if self.checkpointed_step(job) < job.start || self.contested.contains(claim) {
            self.runner.list_checkpoint_ids(store);
        }
        false
    }

    /// Starts the thread of a lane, unless it has one.
    fn open_lane<'scope>(&mut self, lane: usize, scope: &'scope Scope<'scope, '_>) -> Result<()>
    where
        'p: 'scope,
    {
        if lane < self.lanes.len() {
            return Ok(());
        }
        let ((sender, orders), results, runner) = (channel(), self.results.clone(), self.runner);
        let serve = move || {
            for (node, order) in orders {
                _ = results.send((node, runner.train(order)));
            }
        };
        let builder = thread::Builder::new().name(format!("trial {lane}")).stack_size(STACK_BYTES);
        builder.spawn_scoped(scope, serve).map_err(|error| {
            Diagnostic::error(Code::TrialFailed, format!("the system grants no thread to train on: {error}"))
        })?;
        self.lanes.push(sender);
        Ok(())
    }
}
