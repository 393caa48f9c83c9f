//! All trials as one graph of jobs. Making a plan is pure: the same trials, data, stored results and checkpoints give the same plan.

mod cuts;
mod identity;
mod memory;
mod sharing;

use std::collections::HashMap;

use petgraph::graph::{DiGraph, NodeIndex};

pub use identity::DataKeys;
pub use memory::{Footprint, MemoryEstimator};
pub use sharing::Stretch;

use crate::diagnostic::plural;
use crate::graph::Graph;
use crate::record::{Digest, Marks, TrialId};
use crate::spec::{Data, Experiment, Machine};

pub struct Plan<'a> {
    /// An edge leads to a job that needs the other's result. Jobs are numbered in an order in which they can run.
    pub jobs: DiGraph<Job<'a>, ()>,
    /// For each experiment, in grid order. Trials that mean the same have one id, and one job.
    pub ids: Vec<Vec<TrialId>>,
    pub epochs_asked: usize,
}

pub struct Job<'a> {
    pub id: String,
    pub label: String,
    /// Whether there is nothing to do: the result is stored, or no trial that is left needs the data.
    pub cached: bool,
    pub work: Work<'a>,
}

pub enum Work<'a> {
    Data,
    /// Trains a trial to its end, and evaluates it.
    Train(Stretch<'a>),
}

impl<'a> Plan<'a> {
    pub fn new(
        experiments: &'a [Experiment<Graph>],
        machine: &Machine,
        keys_of: impl Fn(&Data) -> DataKeys,
        mut is_stored: impl FnMut(&TrialId) -> bool,
        checkpoints: &Marks,
    ) -> Self {
        let mut plan = Self { jobs: DiGraph::new(), ids: Vec::new(), epochs_asked: 0 };
        let mut data_jobs: HashMap<DataKeys, NodeIndex> = HashMap::new();
        // From the id that a trial would be trained under to the one that it has.
        let mut train_jobs: HashMap<TrialId, TrialId> = HashMap::new();
        let mut passed = sharing::Passed::default();
        for experiment in experiments {
            let mut ids = Vec::new();
            // Times from two releases' kernels cannot be compared, so old ones only count where no trial would be new.
            let has_old_times = experiment.trials.iter().filter(|trial| trial.exclusive).all(|trial| {
                identity::trial_ids(trial, keys_of(&trial.data), machine)
                    .take(2)
                    .last()
                    .is_some_and(|id| is_stored(&id))
            });
            for trial in &experiment.trials {
                let keys = keys_of(&trial.data);
                let data = *data_jobs.entry(keys).or_insert_with(|| {
                    let label =
                        format!("{}, {}", trial.data.name, plural(trial.data.description.train, "training sample"));
                    plan.jobs.add_node(Job {
                        id: TrialId::from(Digest::of(&keys)).to_string(),
                        label,
                        cached: true,
                        work: Work::Data,
                    })
                });
                let mut candidates = identity::trial_ids(trial, keys, machine);
                let newest = candidates.next().expect("there are numerics");
                let id = train_jobs.entry(newest).or_insert_with_key(|newest| {
                    let older = candidates.filter(|_| !trial.exclusive || has_old_times);
                    let stored = [newest.clone()].into_iter().chain(older).find(&mut is_stored);
                    let (label, cached) = (trial.label(&experiment.name), stored.is_some());
                    let id = stored.unwrap_or_else(|| newest.clone());
                    let tracks = if cached { Vec::new() } else { identity::tracks(trial, keys, machine) };
                    let mut stretch = Stretch { id: id.clone(), trial, tracks, start: 0, forks: Vec::new() };
                    let from = passed.add(NodeIndex::new(plan.jobs.node_count()), &mut stretch, checkpoints);
                    if let Some(Work::Train(earlier)) = from.map(|from| &mut plan.jobs[from].work) {
                        earlier.forks.push(stretch.start);
                    }
                    let job = plan.jobs.add_node(Job { id: id.to_string(), label, cached, work: Work::Train(stretch) });
                    from.into_iter().chain([data]).for_each(|before| _ = plan.jobs.add_edge(before, job, ()));
                    plan.jobs[data].cached &= cached;
                    id
                });
                plan.epochs_asked += trial.training.epochs();
                ids.push(id.clone());
            }
            plan.ids.push(ids);
        }
        plan
    }

    /// The trials that are left to train, with their labels.
    pub fn pending(&self) -> impl Iterator<Item = (&Stretch<'a>, &str)> {
        self.jobs.node_weights().filter(|job| !job.cached).filter_map(|job| match &job.work {
            Work::Train(stretch) => Some((stretch, job.label.as_str())),
            Work::Data => None,
        })
    }

    pub fn epochs_planned(&self) -> usize {
        self.pending().map(|(stretch, _)| stretch.epochs()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lang::testing::Texts;
    use crate::spec::Isa;

    #[test]
    fn old_results_count_unless_their_times_would_stand_beside_new_ones() {
        let machine = Machine::new(String::new(), 1, Isa::Portable);
        for (exclusive, stored, to_train) in [(false, 2, 1), (true, 3, 0), (true, 2, 3)] {
            let text = format!(
                "dataset d {{ train = noise([2], 2, 8) }}
                 experiment e {{ data = d, model = dense(classes), exclusive = {exclusive}, grid {{ seed = range(3) }} }}"
            );
            let experiments = Texts(&[("test.exp", &text)]).evaluate(&[]).experiments;
            let oldest =
                |trial| identity::trial_ids(trial, DataKeys::absent(&experiments[0].trials[0].data), &machine).last();
            let old: Vec<_> = experiments[0].trials[..stored].iter().filter_map(oldest).collect();
            let plan = Plan::new(&experiments, &machine, DataKeys::absent, |id| old.contains(id), &Marks::default());
            assert_eq!(plan.pending().count(), to_train, "{stored} stored, exclusive = {exclusive}");
        }
    }
}
