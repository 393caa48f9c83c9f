//! Questions to the store: which results there are, and which trial a name stands for.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;

use super::run::{Results, runs};
use super::{Driver, Request, absolute};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::record::{Row, Run, TrialId};
use crate::store::{self, Index, Store};

fn all_results(index: &Index) -> Result<Results> {
    Ok(index.results("")?.into_iter().map(|result| (result.trial.clone(), result)).collect())
}

/// Each experiment's latest run, followed by the trials that only its earlier runs had.
fn merge(runs: Vec<Run>, results: &Results) -> Vec<Vec<Row>> {
    let mut experiments: IndexMap<(String, String), Run> = IndexMap::new();
    let mut listed = HashSet::new();
    for mut run in runs {
        // A trial is listed once under an experiment's name, even if the file has moved since.
        run.trials.retain(|entry| !listed.contains(&(run.experiment.clone(), entry.trial.clone())));
        listed.extend(run.trials.iter().map(|entry| (run.experiment.clone(), entry.trial.clone())));
        let key = (run.file.clone(), run.experiment.clone());
        experiments.entry(key).and_modify(|latest| latest.trials.append(&mut run.trials)).or_insert(run);
    }
    experiments.values().map(|run| run.rows(results, |_| true)).filter(|rows| !rows.is_empty()).collect()
}

impl Driver<'_> {
    fn note(&self, message: String) {
        self.tell(&Diagnostic::new(Severity::Note, Code::NoMatch, message));
    }

    /// All that is stored, experiment by experiment.
    pub fn results(&self) -> Result<Vec<Vec<Row>>> {
        let index = Index::open(&Store::open(&self.store)?, self.observer)?;
        let groups = merge(index.runs()?, &all_results(&index)?);
        if groups.is_empty() {
            self.note(format!("the store {} has no results", self.store.display()));
        }
        Ok(groups)
    }

    /// The stored trials of a file as it stands. If there are none, those that earlier runs of it left.
    pub fn results_of(&self, request: &Request) -> Result<Vec<Vec<Row>>, Vec<Diagnostic>> {
        let (experiments, store) = (self.load(request)?, Store::open(&self.store)?);
        let (plan, results) = self.plan_with(&experiments, &self.prepare(&experiments, false)?, Some(&store));
        let file = request.file.display();
        if !results.is_empty() {
            let missing = plan.pending().count();
            if missing > 0 {
                self.note(format!("{file} has {} that the store lacks", plural(missing, "trial")));
            }
            let rows =
                runs(request, &experiments, &plan).iter().map(|run| run.rows(&results, |_| true)).collect::<Vec<_>>();
            return Ok(rows.into_iter().filter(|rows| !rows.is_empty()).collect());
        }

        let index = Index::open(&store, self.observer)?;
        let mut earlier = index.runs()?;
        earlier.retain(|run| Path::new(&run.file) == absolute(&request.file) && request.overrides.is_empty());
        let groups = merge(earlier, &all_results(&index)?);
        let instead =
            if groups.is_empty() { "" } else { "; these are from runs with `--set`, or of an earlier version" };
        self.note(format!("no trial of {file} as it stands is in the store {}{instead}", self.store.display()));
        Ok(groups)
    }

    pub fn export(&self, name: &str, to: &Path) -> Result<TrialId> {
        let store = Store::open(&self.store)?;
        let id = find(&Index::open(&store, self.observer)?, name, store.root())?;
        store::write_whole(to, &store.weights(&id)?)
            .map_err(|error| Diagnostic::io(Code::Write, "write", to, error))?;
        Ok(id)
    }
}

/// `name` is an experiment's name, or else a trial's id or the start of one.
fn find(index: &Index, name: &str, store: &Path) -> Result<TrialId> {
    let refuse = |message: String, choices: Vec<String>| {
        choices.into_iter().take(20).fold(Diagnostic::error(Code::NoMatch, message), Diagnostic::note)
    };
    let runs = index.runs()?;
    let mut latest: IndexMap<&str, &Run> = IndexMap::new();
    for run in runs.iter().filter(|run| run.experiment == name) {
        latest.entry(&run.file).or_insert(run);
    }
    // A file that was moved or copied is no second meaning of the name.
    let ids = |run: &Run| run.trials.iter().map(|entry| entry.trial.clone()).collect::<Vec<_>>();
    let Some((_, &run)) = latest.first() else {
        return match index.results(name)?.as_slice() {
            [only] if !name.is_empty() => Ok(only.trial.clone()),
            [] => Err(Diagnostic::error(
                Code::NoMatch,
                format!("the store {} has no trial or experiment `{name}`", store.display()),
            )
            .help("`exp results` lists what it has")
            .suggest(name, runs.iter().map(|run| run.experiment.as_str()))),
            several => Err(refuse(
                format!("`{name}` starts the ids of several trials"),
                several.iter().map(|result| result.trial.to_string()).collect(),
            )),
        };
    };

    let results = all_results(index)?;
    let choices = |run: &Run| run.rows(&results, |_| true);
    if latest.values().any(|other| ids(other) != ids(run)) {
        let pick = |run: &Run| {
            choices(run)
                .into_iter()
                .rev()
                .max_by_key(|row| row.best.is_some())
                .map_or("no result".into(), |row| row.result.trial.to_string())
        };
        let files = latest.values().map(|run| format!("{}: {}", run.file, pick(run))).collect();
        return Err(refuse(format!("several files have an experiment `{name}`"), files).help("give a trial's id"));
    }
    let rows = choices(run);
    match rows.iter().find(|row| row.best.is_some() || run.trials.len() == 1) {
        Some(row) => Ok(row.result.trial.clone()),
        None => {
            let why =
                if run.select.is_none() { "its data has no `val` split to judge by" } else { "none has finished" };
            let trials = rows
                .iter()
                .map(|row| format!("{}: {}", row.result.trial, crate::spec::describe_axes(&row.axes)))
                .collect();
            Err(refuse(format!("no trial of `{name}` is best, because {why}"), trials).help("give a trial's id"))
        }
    }
}
