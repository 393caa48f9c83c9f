//! Reads the order of Slurm's jobs off the edges of the plan.
//!
//! Jobs that shared-prefix edges join become one task, in which the local scheduler walks those edges. An open decision
//! becomes a Slurm job that depends on the jobs at the other end of its edges, and submits what its own edges lead to.

use indexmap::IndexMap;
use petgraph::graph::NodeIndex;

use crate::plan::{Edge, Job, Plan, SegmentStatus};
use crate::record::TrialId;

/// Groups the jobs that can be submitted now into tasks. Each task lists its jobs in the order of the plan.
pub fn tasks<'p>(plan: &'p Plan) -> Vec<Vec<&'p Job<'p>>> {
    let mut root_of = IndexMap::<NodeIndex, NodeIndex>::new();
    let mut tasks = IndexMap::<NodeIndex, Vec<_>>::new();
    for (node, job) in plan.pending() {
        let (mut root, mut is_ready) = (node, job.segment.status == SegmentStatus::Wanted);
        for (before, edge) in plan.dependencies(node) {
            match edge {
                // Each task reads its own data.
                Edge::Data => {}
                Edge::SharedPrefix { .. } => root = root_of[&before],
                Edge::Weights | Edge::Decision => is_ready &= plan.graph[before].cached,
            }
        }
        root_of.insert(node, root);
        if is_ready {
            tasks.entry(root).or_default().push(job);
        }
    }
    tasks.into_values().collect()
}

/// The trials whose results a decision reads, in the order of the plan's edges.
pub fn trials_read<'p>(plan: &'p Plan, decision: NodeIndex) -> Vec<&'p TrialId> {
    let mut trials = Vec::from_iter(plan.needs(decision).filter_map(|node| Some(&plan.job(node)?.segment.id)));
    trials.reverse();
    trials
}

/// The open decisions that come next, which are those that wait for no other decision.
pub fn next_decisions(plan: &Plan) -> impl Iterator<Item = NodeIndex> {
    let is_guessed = |node| plan.job(node).is_some_and(|job| job.segment.status == SegmentStatus::Guessed);
    plan.open_decisions().filter(move |&decision| !plan.needs(decision).any(is_guessed))
}
