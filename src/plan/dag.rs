//! The plan: all work as one directed acyclic graph. Its edges are the only source of order for both schedulers.

use std::collections::HashMap;
use std::sync::Arc;

use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;

use super::context::Decision;
use super::shared_prefix::PrefixIndex;
use super::{Segment, SegmentStatus, Study, StudyStep, identity};
use crate::diagnostic::plural;
use crate::record::{CheckpointIndex, PrefixKey, TrialId};
use crate::spec::{Digest, Machine};

/// The work of a study, with what each part of it waits for.
pub struct Plan<'a> {
    /// An edge leads to the node that waits, and always to a higher index. Trials with one id have one node.
    pub graph: DiGraph<PlanNode<'a>, Edge>,
    pub trials: usize,
    pub epochs_asked: usize,
}

/// One unit of work in a plan.
pub struct PlanNode<'a> {
    pub id: String,
    pub label: String,
    /// Whether there is nothing to do: the result is stored, the decision is made, or no trial needs the data.
    pub cached: bool,
    pub work: Work<'a>,
}

/// What a node of the plan does.
pub enum Work<'a> {
    /// Reads a dataset.
    Data,
    /// Trains a trial segment to its end, and evaluates it.
    Train(Job<'a>),
    /// Reads results, and chooses the trials that follow.
    Decide(&'a Decision),
}

/// Why one node of the plan comes after another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edge {
    /// A job trains on a dataset.
    Data,
    /// Two jobs begin alike, and the later one takes over the earlier one's state after `step` updates. At 0 it takes
    /// over nothing, but the two still have to run in one process, because they are claimed together.
    SharedPrefix { step: usize },
    /// A job starts from the weights of the trial that a decision has found best.
    Weights,
    /// A decision reads a job's result, or a decision of ASHA or TPE calls for a job.
    Decision,
}

/// What is left to train of one trial segment.
pub struct Job<'a> {
    pub segment: &'a Arc<Segment>,
    /// The key of each epoch's checkpoint. A job that is stored, or that cannot run, has none.
    pub prefix_keys: Vec<PrefixKey>,
    /// The number of updates that a checkpoint or an earlier job saves it.
    pub start: usize,
}

/// The estimated memory of a plan's jobs, and their seconds as far as those could be measured.
pub struct PlanEstimates {
    /// The bytes that each training job needs on its fullest device.
    pub memory: HashMap<NodeIndex, u64>,
    /// For each job that recomputes activations in order to fit, the share of arithmetic that this adds.
    pub recomputed: HashMap<NodeIndex, f64>,
    pub seconds: HashMap<NodeIndex, f64>,
    /// The time of the whole run, in which jobs overlap.
    pub total_seconds: Option<f64>,
}

impl Job<'_> {
    /// The name under which a run claims this job in the store. Jobs that begin alike have the same one.
    pub fn claim_name(&self) -> String {
        self.prefix_keys.first().map_or(self.segment.id.to_string(), ToString::to_string)
    }

    /// The number of epochs that it trains, in whole or in part.
    pub fn epochs(&self) -> usize {
        let key = &self.segment.key;
        let skipped = self.start / key.trial.training.updates_per_epoch();
        if self.start == key.end { 0 } else { self.prefix_keys.len() - skipped }
    }
}

impl<'a> Plan<'a> {
    pub fn new(
        study: &'a Study,
        machine: &Machine,
        has_result: impl Fn(&TrialId) -> bool,
        checkpoints: &CheckpointIndex,
    ) -> Self {
        let prefixes = PrefixIndex::new(checkpoints);
        let mut builder = PlanBuilder { graph: DiGraph::new(), by_id: HashMap::new(), prefixes, machine };
        for step in &study.steps {
            match step {
                StudyStep::Decide(decision) => builder.add_decision(decision),
                StudyStep::Train(segment) => builder.add_job(segment, has_result(&segment.id)),
            }
        }
        let epochs_asked = study.trials().map(|segment| segment.key.trial.training.epochs()).sum();
        Self { graph: builder.graph, trials: study.trials().count(), epochs_asked }
    }

    pub fn job(&self, node: NodeIndex) -> Option<&Job<'a>> {
        if let Work::Train(job) = &self.graph[node].work { Some(job) } else { None }
    }

    pub fn jobs(&self) -> impl Iterator<Item = (NodeIndex, &Job<'a>)> {
        self.graph.node_indices().filter_map(|node| Some((node, self.job(node)?)))
    }

    /// The jobs that are left to train.
    pub fn pending(&self) -> impl Iterator<Item = (NodeIndex, &Job<'a>)> {
        self.jobs().filter(|&(node, _)| !self.graph[node].cached)
    }

    /// The most nodes that a pending job runs on, if there is a pending job.
    pub fn most_nodes(&self) -> Option<usize> {
        self.pending().map(|(_, job)| job.segment.key.trial.place.nodes).max()
    }

    /// The decisions that still wait for results.
    pub fn open_decisions(&self) -> impl Iterator<Item = NodeIndex> {
        let is_open = |node: &PlanNode| matches!(node.work, Work::Decide(_)) && !node.cached;
        self.graph.node_indices().filter(move |&node| is_open(&self.graph[node]))
    }

    /// The nodes that come directly before this one, latest edge first.
    pub fn dependencies(&self, node: NodeIndex) -> impl Iterator<Item = (NodeIndex, Edge)> {
        self.graph.edges_directed(node, Direction::Incoming).map(|edge| (edge.source(), *edge.weight()))
    }

    /// The nodes that make something which this one needs.
    pub fn needs(&self, node: NodeIndex) -> impl Iterator<Item = NodeIndex> {
        self.dependencies(node).filter(|(_, edge)| edge.is_a_need()).map(|(before, _)| before)
    }

    /// The updates after which a later job takes over this job's state, so that it must write a checkpoint there.
    pub fn forks(&self, node: NodeIndex) -> Vec<usize> {
        let step = |edge: &Edge| if let Edge::SharedPrefix { step } = *edge { Some(step) } else { None };
        self.graph.edges(node).filter_map(|edge| step(edge.weight())).filter(|&step| step > 0).collect()
    }

    pub fn epochs_planned(&self) -> usize {
        self.pending().map(|(_, job)| job.epochs()).sum()
    }
}

impl Edge {
    /// Whether the later node needs anything that the earlier one makes.
    pub fn is_a_need(self) -> bool {
        self != Self::SharedPrefix { step: 0 }
    }
}

/// Adds the steps of a study to a graph, one by one.
struct PlanBuilder<'a, 'b> {
    graph: DiGraph<PlanNode<'a>, Edge>,
    by_id: HashMap<String, NodeIndex>,
    prefixes: PrefixIndex<'b>,
    machine: &'b Machine,
}

impl<'a> PlanBuilder<'a, '_> {
    /// Returns the node with this id, which is new unless there is one.
    fn add_node(&mut self, id: String, label: String, cached: bool, work: Work<'a>) -> NodeIndex {
        let entry = self.by_id.entry(id.clone());
        *entry.or_insert_with(|| self.graph.add_node(PlanNode { id, label, cached, work }))
    }

    fn add_decision(&mut self, decision: &'a Decision) {
        let node = self.add_node(decision.id.clone(), decision.label(), decision.is_made, Work::Decide(decision));
        for trial in indexmap::IndexSet::<_>::from_iter(&decision.needs) {
            self.graph.add_edge(self.by_id[trial.as_str()], node, Edge::Decision);
        }
    }

    fn add_job(&mut self, segment: &'a Arc<Segment>, cached: bool) {
        if segment.status == SegmentStatus::LeftOut || self.by_id.contains_key(segment.id.as_str()) {
            return;
        }
        let data = &segment.key.trial.data;
        let label = format!("{}, {}", data.name, plural(data.description.train, "training sample"));
        let data = self.add_node(TrialId::from(Digest::of(&segment.key.data)).to_string(), label, true, Work::Data);
        self.graph[data].cached &= cached;

        let mut job = Job { segment, prefix_keys: Vec::new(), start: 0 };
        let mut shared = None;
        if !cached && !matches!(segment.status, SegmentStatus::Blocked(_)) {
            job.prefix_keys = identity::prefix_keys(&segment.key, self.machine);
            let start = self.prefixes.add(NodeIndex::new(self.graph.node_count()), &segment.key, &job.prefix_keys);
            (job.start, shared) = (start.step, start.shared);
        }
        let node = self.add_node(segment.id.to_string(), segment.label.clone(), cached, Work::Train(job));

        // Nobody knows yet which trial a guess goes on from.
        let follows_a_guess = segment.status == SegmentStatus::Guessed
            && (segment.called_for_by.is_some() || segment.weights_chosen_by.is_some());
        if let Some((earlier, step)) = shared.filter(|_| !follows_a_guess) {
            self.graph.add_edge(earlier, node, Edge::SharedPrefix { step });
        }
        if let Some(decision) = &segment.called_for_by {
            self.graph.add_edge(self.by_id[decision], node, Edge::Decision);
        }
        if let Some(decision) = &segment.weights_chosen_by {
            self.graph.add_edge(self.by_id[decision], node, Edge::Weights);
        }
        self.graph.add_edge(data, node, Edge::Data);
    }
}
