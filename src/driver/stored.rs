//! Questions to the store: which results there are, and which trial a name stands for.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;

use super::run::{Results, runs};
use super::{Driver, Request, absolute};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::record::{Listing, Run, TrialId};
use crate::spec::describe_axes;
use crate::store::{self, Index, Store};

/// Choices that a diagnostic lists.
const MOST_CHOICES: usize = 20;

fn all_results(index: &Index) -> Result<Results> {
    Ok(index.results("")?.into_iter().map(|result| (result.trial.clone(), result)).collect())
}

/// Each run keeps its own best trial, and a trial is listed only under the first run of its experiment that has it.
fn list_once(runs: Vec<Run>, results: &Results) -> Vec<Listing> {
    let mut listed = HashSet::new();
    let list = |run: Run| {
        let mut listing = run.list(results, |_| true);
        let key = |trial: &TrialId| (listing.run.experiment.clone(), trial.clone());
        listing.rows.retain(|row| !listed.contains(&key(&row.result.trial)));
        listed.extend(listing.rows.iter().map(|row| key(&row.result.trial)));
        listing
    };
    runs.into_iter().map(list).filter(|listing| !listing.rows.is_empty()).collect()
}

fn refuse(message: String, choices: impl Iterator<Item = String>) -> Diagnostic {
    choices
        .take(MOST_CHOICES)
        .fold(Diagnostic::error(Code::NoMatch, message), Diagnostic::note)
        .help("give a trial's id")
}

impl Driver<'_> {
    fn note(&self, message: String) {
        self.tell(&Diagnostic::new(Severity::Note, Code::NoMatch, message));
    }

    /// All that is stored, from the latest run to the earliest.
    pub fn results(&self) -> Result<Vec<Listing>> {
        let index = Index::open(&Store::open(&self.store)?, self.observer)?;
        let listings = list_once(index.runs()?, &all_results(&index)?);
        if listings.is_empty() {
            self.note(format!("the store {} has no results", self.store.display()));
        }
        Ok(listings)
    }

    /// The stored trials of a file as it stands. If there are none, those that earlier runs of it left.
    pub fn results_of(&self, request: &Request) -> Result<Vec<Listing>, Vec<Diagnostic>> {
        let (experiments, store) = (self.load_to_plan(request)?, Store::open(&self.store)?);
        let (plan, results) = self.plan_with(&experiments, &self.prepare(&experiments, false)?, Some(&store));
        let file = request.file.display();
        if !results.is_empty() {
            let missing = plan.pending().count();
            if missing > 0 {
                let is_by_hardware = plan.pending().any(|(stretch, _)| stretch.trial.exclusive);
                let why = if is_by_hardware {
                    " for this hardware; `exp results` without a file lists those of any"
                } else {
                    ""
                };
                self.note(format!("{file} has {} that the store lacks{why}", plural(missing, "trial")));
            }
            let listings = runs(request, &experiments, &plan).into_iter().map(|run| run.list(&results, |_| true));
            return Ok(listings.filter(|listing| !listing.rows.is_empty()).collect());
        }

        let index = Index::open(&store, self.observer)?;
        let mut earlier = index.runs()?;
        earlier.retain(|run| Path::new(&run.file) == absolute(&request.file) && request.flags().is_empty());
        let listings = list_once(earlier, &all_results(&index)?);
        let instead =
            if listings.is_empty() { "" } else { "; these are from runs with other flags, or of an earlier version" };
        self.note(format!("no trial of {file} as it stands is in the store {}{instead}", self.store.display()));
        Ok(listings)
    }

    /// Returns the trial's result, under the latest run that has it.
    pub fn export(&self, name: &str, to: &Path) -> Result<Listing> {
        let store = Store::open(&self.store)?;
        let index = Index::open(&store, self.observer)?;
        let (runs, results) = (index.runs()?, all_results(&index)?);
        let id = match self.by_experiment(name, &runs, &results)? {
            Some(id) => id,
            None => by_id(name, &index).map_err(|error| {
                error
                    .note(format!("the store is {}", store.root().display()))
                    .suggest(name, runs.iter().map(|run| &*run.experiment))
            })?,
        };
        store::write_whole(to, &store.weights(&id)?)
            .map_err(|error| Diagnostic::io(Code::Write, "write", to, error))?;

        let has_it = |run: &&Run| run.trials.iter().any(|entry| entry.trial == id);
        let run = runs.iter().filter(has_it).min_by_key(|run| run.experiment != name).cloned();
        let mut listing = run.unwrap_or_else(|| Run::of_one(&id)).list(&results, |_| true);
        listing.rows = listing.rows.into_iter().find(|row| row.result.trial == id).into_iter().collect();
        Ok(listing)
    }

    /// The best or only trial of the latest run of the experiment `name`, if there is such an experiment.
    fn by_experiment(&self, name: &str, runs: &[Run], results: &Results) -> Result<Option<TrialId>> {
        let mut latest: IndexMap<&str, Listing> = IndexMap::new();
        for run in runs.iter().filter(|run| run.experiment == name) {
            latest.entry(&run.file).or_insert_with(|| run.clone().list(results, |_| true));
        }
        let Some((_, Listing { run, rows })) = latest.first() else { return Ok(None) };
        let pick = |listing: &Listing| {
            listing
                .rows
                .iter()
                .find(|row| row.best || listing.run.trials.len() == 1)
                .map(|row| row.result.trial.clone())
        };
        // A file that was moved or copied is no second meaning of the name.
        let ids = |run: &Run| run.trials.iter().map(|entry| entry.trial.clone()).collect::<Vec<_>>();
        if latest.values().any(|other| ids(&other.run) != ids(run)) {
            let show = |other: &Listing| {
                format!("{}: {}", other.run.file, pick(other).map_or("no best trial".into(), |id| id.to_string()))
            };
            return Err(refuse(format!("several files have an experiment `{name}`"), latest.values().map(show)));
        }

        let Some(id) = pick(&latest[0]) else {
            let why =
                if run.select.is_none() { "its data has no `val` split to judge by" } else { "too few have finished" };
            let choices = rows.iter().map(|row| format!("{}: {}", row.result.trial, describe_axes(&row.axes)));
            return Err(refuse(format!("no trial of `{name}` is best, because {why}"), choices));
        };
        if rows.len() < run.trials.len() {
            let message = format!("only {} of the {} trials of `{name}` have a result", rows.len(), run.trials.len());
            self.tell(
                &Diagnostic::warning(Code::NoMatch, message)
                    .help("`exp run` trains the others, and one of them may be better"),
            );
        }
        Ok(Some(id))
    }
}

fn by_id(prefix: &str, index: &Index) -> Result<TrialId> {
    match index.results(prefix)?.as_slice() {
        [only] if !prefix.is_empty() => Ok(only.trial.clone()),
        [] => Err(Diagnostic::error(Code::NoMatch, format!("no stored trial or experiment is called `{prefix}`"))
            .help("`exp results` lists what there is")),
        several => Err(refuse(
            format!("`{prefix}` starts the ids of several trials"),
            several.iter().map(|result| result.trial.to_string()),
        )),
    }
}
