//! Plans a file's trials, and trains those that are not stored.

use std::collections::{HashMap, HashSet};

use super::datasets::Datasets;
use super::keeper::Checkpoints;
use super::{Driver, Every, Request, Signals, absolute};
use crate::data::Prepared;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::graph::Graph;
use crate::plan::Plan;
use crate::record::{Event, Listing, Metrics, Run, RunEntry, Status, TrialId, TrialResult};
use crate::runtime;
use crate::spec::{Experiment, Training, Trial};
use crate::store::{Index, Store};

pub(super) type Results = HashMap<TrialId, TrialResult>;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Trains what the store lacks.
    Missing,
    /// Trains everything.
    Fresh,
    /// Takes a few steps with each distinct model and place, and stores nothing.
    Smoke,
}

const SMOKE_STEPS: usize = 2;
/// Of each held-out split.
const SMOKE_SAMPLES: usize = 64;

impl Driver<'_> {
    /// The plan, and the results that it found stored. Without a store nothing is.
    pub(super) fn plan_with<'e>(
        &self,
        experiments: &'e [Experiment<Graph>],
        datasets: &Datasets,
        store: Option<&Store>,
    ) -> (Plan<'e>, Results) {
        let mut results = Results::new();
        let look_up = |id: &TrialId| {
            let result =
                store.and_then(|store| store.result(id).inspect_err(|warning| self.tell(warning)).ok().flatten());
            result.map(|result| results.insert(id.clone(), result)).is_some()
        };
        let marks = store.into_iter().flat_map(Store::marks).collect();
        let plan = Plan::new(experiments, &self.machine, |data| datasets.keys(data), look_up, &marks);
        let planned: HashSet<_> = plan.ids.iter().flatten().collect();
        results.retain(|id, _| planned.contains(id));
        (plan, results)
    }

    /// Writes nothing to the store, and fetches no data that declares what it holds.
    pub fn plan<'e>(&self, experiments: &'e [Experiment<Graph>], fresh: bool) -> Result<Plan<'e>> {
        if let Some(search) = experiments
            .iter()
            .flat_map(|experiment| &experiment.trials)
            .find_map(|trial| trial.training.search.as_ref())
        {
            return Err(
                Diagnostic::error(Code::Unsupported, "this release of exp cannot plan a search").at(&search.span)
            );
        }
        let store = Store::open(&self.store)?;
        Ok(self.plan_with(experiments, &self.prepare(experiments, false)?, (!fresh).then_some(&store)).0)
    }

    /// One listing for each experiment. An error means that nothing was trained. The `signals` are caught once the training begins.
    pub fn run(
        &self,
        request: &Request,
        mode: Mode,
        every: Every,
        signals: &Signals,
    ) -> Result<Vec<Listing>, Vec<Diagnostic>> {
        let mut experiments = self.load_to_run(request)?;
        let mut datasets = self.prepare(&experiments, true)?;
        let store = (mode != Mode::Smoke).then(|| Store::create(&self.store)).transpose()?;
        if mode == Mode::Smoke {
            experiments.iter_mut().for_each(shorten);
            datasets.shorten_evaluation(SMOKE_SAMPLES);
        }
        let (plan, mut results) =
            self.plan_with(&experiments, &datasets, store.as_ref().filter(|_| mode == Mode::Missing));
        let mut runs = runs(request, &experiments, &plan);
        match &store {
            // The latest run is listed first, so the file's first experiment is written last.
            Some(store) => runs.iter().rev().try_for_each(|run| store.put_run(run))?,
            None => runs.iter_mut().for_each(|run| run.flags.push("--smoke".into())),
        }

        let to_train = plan.pending().count();
        (self.observer)(Event::Planned {
            trials: plan.ids.iter().map(Vec::len).sum(),
            stored: results.len(),
            to_train,
        });
        signals.catch();
        let marks = store.iter().filter(|_| mode == Mode::Missing && to_train > 0).flat_map(Store::marks).collect();
        let checkpoints = &mut Checkpoints { store: store.as_ref(), marks, every, signals };
        let trained = self.work(&plan, &datasets, mode, checkpoints, &mut results);
        for (experiment, ids) in experiments.iter().zip(&plan.ids) {
            for (trial, id) in experiment.trials.iter().zip(ids).take_while(|_| signals.received().is_none()) {
                if let (Some(store), Some(result)) = (&store, results.get_mut(id))
                    && let Err(error) = self.add_metrics(trial, datasets.get(&trial.data), store, result)
                {
                    self.tell(&error.note(format!("the trial {id} lacks some of its metrics")));
                    result.status = Status::Failed;
                }
            }
        }
        if let Some(Err(error)) = store.map(|store| Index::open(&store, self.observer)) {
            self.tell(&error);
        }

        Ok(runs.into_iter().map(|run| run.list(&results, |id| !trained.contains(id))).collect())
    }

    /// Metrics are no part of a trial's id. Those that its result lacks are taken with its stored weights.
    fn add_metrics(
        &self,
        trial: &Trial<Graph>,
        data: &Prepared,
        store: &Store,
        result: &mut TrialResult,
    ) -> Result<()> {
        let splits = [("val", &data.val), ("test", &data.test)].into_iter().filter(|(_, split)| split.is_some());
        let mut keys = splits
            .flat_map(|(name, _)| trial.training.objectives.iter().flat_map(move |objective| objective.keys(name)));
        if result.status != Status::Done || keys.all(|key| result.metrics.contains_key(&key)) {
            return Ok(());
        }
        let tensors =
            store.tensors(&result.trial, trial.network.parameters.iter().map(|parameter| &*parameter.name))?;
        let found = self.on_device(trial, result.trial.as_str(), data, |job| runtime::evaluate(job, &tensors))?;
        // In the order of a result that had them from the start, and with the values that are stored.
        let mut metrics: Metrics =
            result.metrics.clone().into_iter().filter(|(key, _)| key.starts_with("train_")).collect();
        metrics.extend(found.into_iter().chain(result.metrics.clone()));
        result.metrics = metrics;
        store.amend(result)
    }
}

fn shorten(experiment: &mut Experiment<Graph>) {
    let mut seen = HashSet::new();
    experiment.trials.retain(|trial| seen.insert((trial.network.digest, format!("{:?}", trial.place))));
    for Trial { training, .. } in &mut experiment.trials {
        *training = Training { updates: SMOKE_STEPS, eval_every: SMOKE_STEPS, ..training.clone() };
    }
}

pub(super) fn runs(request: &Request, experiments: &[Experiment<Graph>], plan: &Plan) -> Vec<Run> {
    let file = absolute(&request.file).display().to_string();
    let run = |(experiment, ids): (&Experiment<Graph>, &Vec<TrialId>)| Run {
        file: file.clone(),
        experiment: experiment.name.clone(),
        flags: request.flags(),
        select: experiment.select.clone(),
        trials: experiment
            .trials
            .iter()
            .zip(ids)
            .map(|(trial, id)| RunEntry { trial: id.clone(), axes: trial.axes.clone() })
            .collect(),
    };
    experiments.iter().zip(&plan.ids).map(run).collect()
}
