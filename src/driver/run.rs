//! Plans a file's trials, and trains those that are not stored.

use std::collections::{HashMap, HashSet};

use super::datasets::Datasets;
use super::{Driver, Request, absolute};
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
        let plan = Plan::new(experiments, &self.machine, |data| datasets.keys(data), look_up);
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

    /// One listing for each experiment. An error means that nothing was trained.
    pub fn run(&self, request: &Request, mode: Mode) -> Result<Vec<Listing>, Vec<Diagnostic>> {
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

        let pending: Vec<_> = plan.pending().collect();
        (self.observer)(Event::Planned {
            trials: plan.ids.iter().map(Vec::len).sum(),
            stored: results.len(),
            to_train: pending.len(),
        });
        for (index, &(id, trial, label)) in pending.iter().enumerate() {
            let (epochs, samples) = (trial.training.epochs(), trial.training.total_samples());
            let label = &self.with_device(label, trial);
            (self.observer)(Event::TrialStarted { number: index + 1, of: pending.len(), label, epochs, samples });
            let result = self.train(id, trial, datasets.get(&trial.data), store.as_ref());
            (self.observer)(Event::TrialFinished(&result));
            results.insert(id.clone(), result);
        }
        for (experiment, ids) in experiments.iter().zip(&plan.ids) {
            for (trial, id) in experiment.trials.iter().zip(ids) {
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

        let trained: HashSet<_> = pending.iter().map(|(id, ..)| *id).collect();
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

    /// A trial that fails is reported, and leaves the others to run.
    fn train(&self, id: &TrialId, trial: &Trial<Graph>, data: &Prepared, store: Option<&Store>) -> TrialResult {
        let mut result = TrialResult {
            trial: id.clone(),
            status: Status::Failed,
            epochs: 0,
            kept_step: 0,
            parameters: trial.network.trainable(),
            device: self.machine.describe(trial.place.first()),
            exclusive: trial.exclusive,
            seconds: 0.0,
            samples_per_s: None,
            weights_hash: None,
            metrics: Metrics::new(),
            history: Vec::new(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        let trained = self.on_device(trial, id.as_str(), data, |job| runtime::train(job, self.observer));
        let Ok(trained) = trained.inspect_err(|error| self.tell(error)) else {
            return result;
        };

        result.status = if trained.weights.is_some() { Status::Done } else { Status::Diverged };
        result.epochs = trained.history.last().map_or(0, |last| last.epoch);
        result.seconds = trained.history.last().map_or(0.0, |epoch| epoch.seconds);
        result.samples_per_s = (result.seconds > 0.0).then(|| trained.samples as f64 / result.seconds);
        result.weights_hash = trained.weights.as_ref().map(|weights| weights.hash().to_string());
        (result.kept_step, result.metrics, result.history) = (trained.kept_step, trained.metrics, trained.history);
        if let Some(Err(error)) = store.map(|store| store.put(&result, trained.weights.as_ref())) {
            self.tell(&error.note(format!("the trial {id} was trained, but is not stored")));
            result.status = Status::Failed;
        }
        result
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

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::data::Library;
    use crate::lang::testing::trial;

    /// The check keeps a spec from making a training panic, so this one is told of a sample that its data lacks.
    #[test]
    fn a_trial_that_panics_is_reported_as_failed() {
        let told = RefCell::new(String::new());
        let observer = |event: Event| {
            if let Event::Diagnostic(diagnostic) = event {
                *told.borrow_mut() += &diagnostic.render(false);
            }
        };
        let data = Library::new(&observer, 1).prepare(&trial("identity", &[1], "batch = 1").data.dataset).unwrap();
        let mut trial = trial("dense(1)", &[1], "batch = 1");
        trial.training.samples += 1;
        let driver = Driver::new(crate::driver::probe(Some(1), None), "unused".into(), false, &observer);
        let result = driver.train(&"0123456789ab".to_string().try_into().unwrap(), &trial, &data, None);
        assert_eq!(result.status, Status::Failed);
        insta::with_settings!({ snapshot_path => "../../tests/diagnostics/commands", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!("trial_failed", told.borrow());
        });
    }
}
