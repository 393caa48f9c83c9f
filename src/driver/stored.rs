//! Questions to the store: which results there are, and which trial a name stands for.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;

use super::knowledge::{Knowledge, Results, runs};
use super::{Driver, Request, absolute};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::record::{Listing, Provenance, Run, TrialId, TrialResult};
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
        let (checked, store) = (self.load_to_plan(request)?, Store::open(&self.store)?);
        let (mut knowledge, mut study) = Knowledge::new(self, checked, false)?;
        knowledge.store = Some(&store);
        study.advance(&self.machine, &mut knowledge);
        let (file, results) = (request.file.display(), &knowledge.results);
        let listings = runs(request, &study).into_iter().map(|(run, _)| run.list(results, |_| true));
        let listings = Vec::from_iter(listings.filter(|listing| !listing.rows.is_empty()));
        if !listings.is_empty() {
            let missing = Vec::from_iter(study.trials().filter(|leg| !results.contains_key(&leg.id)));
            let count = HashSet::<_>::from_iter(missing.iter().map(|leg| &leg.id)).len();
            if count > 0 {
                let why = match missing.iter().any(|leg| leg.meaning.trial.exclusive) {
                    true => " for this hardware; `exp results` without a file lists those of any",
                    false => "",
                };
                self.note(format!("{file} has {} that the store lacks{why}", plural(count, "trial")));
            }
            return Ok(listings);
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

    /// Writes its spec if `to` ends in `.exp`, and otherwise its weights. Returns the trial's result, under the latest run that has it.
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
        let is_a_spec = to.extension().is_some_and(|end| end.eq_ignore_ascii_case("exp"));
        let bytes = if is_a_spec { spec(&id, results.get(&id), to)?.into_bytes() } else { store.weights(&id)? };
        store::write_whole(to, &bytes).map_err(|error| Diagnostic::io(Code::Write, "write", to, error))?;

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
        if rows.len() < run.trials.len() || run.is_open {
            let message = match run.is_open {
                true => format!("`{name}` has not got to its last trials"),
                false => format!("only {} of the {} trials of `{name}` have a result", rows.len(), run.trials.len()),
            };
            self.tell(
                &Diagnostic::warning(Code::NoMatch, message)
                    .help("`exp run` trains the others, and one of them may be better"),
            );
        }
        Ok(Some(id))
    }
}

/// It replaces no spec that somebody has written.
fn spec(id: &TrialId, result: Option<&TrialResult>, to: &Path) -> Result<String> {
    const START: &str = "# Exported from the trial";
    let Some((result, Provenance { spec: Some(spec), data_hash, .. })) =
        result.and_then(|result| Some((result, result.provenance.as_ref()?)))
    else {
        let error = Diagnostic::error(Code::NoMatch, format!("the trial {id} was stored without its spec"));
        return Err(error.help("`exp run --fresh` trains it again, and stores that too"));
    };
    if std::fs::read(to).is_ok_and(|text| !text.is_empty() && !text.starts_with(START.as_bytes())) {
        return Err(Diagnostic::error(Code::Write, format!("{} exists, and is no export", to.display()))
            .help("choose another name"));
    }
    let weights = result.weights_hash.iter().map(|hash| format!("weights {hash}"));
    let facts = [format!("exp {} on {}", result.version, result.device), format!("data {data_hash}")]
        .into_iter()
        .chain(weights);
    Ok(format!(
        "{START} {id}\n{}\n{spec}",
        String::from_iter(facts.map(|fact| format!("#   {}\n", fact.replace(char::is_control, " "))))
    ))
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
