//! Both schedulers follow the plan's edges: with an edge removed, each does the work in another order.

use std::sync::Mutex;

use super::local;
use super::slurm::order;
use crate::dist::ranks::Ranks;
use crate::frontend::Request;
use crate::host::probe::probe;
use crate::host::signals::Signals;
use crate::plan::{Edge, Plan};
use crate::record::{CheckpointIndex, Event, Observer, TrainingEvent};
use crate::store::Store;
use crate::train::checkpointer::CheckpointInterval;
use crate::train::runner::TrialRunner;
use crate::workspace::Workspace;
use crate::workspace::study_inputs::StudyInputs;

/// `long` goes on from `short`, and `other` shares nothing with them. `tuned` waits for the best of `pair`.
const SPEC: &str = "
    dataset d { train = noise([4], 2, 16), val = 0.25 }
    experiment short { data = d, model = dense(classes), epochs = 1, place = cpu }
    experiment long extends short { epochs = 2 }
    experiment other extends short { seed = 1 }
    experiment pair extends short { grid { batch = [2, 3] } }
    experiment tuned extends short { start_from = best(pair) }";

/// Plans some experiments of [`SPEC`] for two threads and an empty store, and removes the first edge of the given type.
fn with_plan<T>(
    experiments: &[&str],
    removed: Option<Edge>,
    observer: Observer,
    schedule: impl FnOnce(&Plan, &TrialRunner, &mut StudyInputs) -> T,
) -> T {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("test.exp");
    std::fs::write(&file, SPEC).unwrap();
    let request =
        Request { file, experiments: experiments.iter().map(|&name| name.into()).collect(), ..Request::default() };
    let workspace =
        Workspace::new(probe(Some(2), None), None, &Ranks::Alone, folder.path().join("store"), false, observer);
    let store = Store::create(&workspace.store).unwrap();
    let (mut inputs, mut study) = StudyInputs::new(&workspace, workspace.load_to_run(&request).unwrap(), true).unwrap();
    study.forecast(&workspace.machine, &mut inputs);
    let mut plan = Plan::new(&study, &workspace.machine, |_| false, &CheckpointIndex::default());
    if let Some(removed) = removed {
        let edge = plan.graph.edge_indices().find(|&edge| plan.graph[edge] == removed).unwrap();
        plan.graph.remove_edge(edge);
    }
    let signals = Signals::default();
    schedule(&plan, &workspace.runner(Some(&store), CheckpointInterval::USUAL, &signals), &mut inputs)
}

/// The order in which the local scheduler starts `short`, `long` and `other`, and the tasks that Slurm gets for them.
fn orders(removed: Option<Edge>) -> (Vec<String>, Vec<Vec<String>>) {
    let started = Mutex::new(Vec::new());
    let observer = |event: Event| {
        if let Event::Training(subject, TrainingEvent::Started { .. }) = event {
            started.lock().unwrap().push((subject.number, subject.experiment.to_string()));
        }
    };
    let tasks = with_plan(&["short", "long", "other"], removed, &observer, |plan, runner, inputs| {
        local::run_plan(runner, plan, inputs);
        let tasks = order::tasks(plan).into_iter();
        tasks.map(|jobs| jobs.iter().map(|job| job.segment.experiment.to_string()).collect()).collect()
    });
    let mut started = started.into_inner().unwrap();
    started.sort();
    (started.into_iter().map(|(_, experiment)| experiment).collect(), tasks)
}

#[test]
fn removing_a_shared_prefix_edge_changes_the_order_of_both_schedulers() {
    let (local, slurm) = orders(None);
    assert_eq!(local, ["short", "other", "long"]);
    assert_eq!(slurm, [vec!["short", "long"], vec!["other"]]);

    let (local, slurm) = orders(Some(Edge::SharedPrefix { step: 1 }));
    assert_eq!(local, ["short", "long", "other"]);
    assert_eq!(slurm, [["short"], ["long"], ["other"]]);
}

#[test]
fn a_decision_on_slurm_waits_for_the_trials_at_the_other_end_of_its_edges() {
    let awaited = |removed| {
        with_plan(&["tuned"], removed, &|_| {}, |plan, _, _| {
            assert_eq!(plan.graph.edge_weights().filter(|&&edge| edge == Edge::Weights).count(), 1);
            Vec::from_iter(order::next_decisions(plan).map(|decision| order::trials_read(plan, decision).len()))
        })
    };
    assert_eq!(awaited(None), [2]);
    assert_eq!(awaited(Some(Edge::Decision)), [1]);
}
