//! Questions to the store: which results there are, and what has become of a trial.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

use super::catalog::Catalog;
use super::knowledge::{Knowledge, Results, runs};
use super::{Driver, Request, absolute};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::lang;
use crate::record::{Listing, Run, Training, TrialId};
use crate::report;
use crate::store::Store;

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

impl Driver<'_> {
    fn note(&self, message: String) {
        self.tell(&Diagnostic::new(Severity::Note, Code::NoMatch, message));
    }

    /// All that is stored, from the latest run to the earliest.
    pub fn results(&self) -> Result<Vec<Listing>> {
        let Catalog { runs, results, .. } = self.catalog()?;
        let lacks = |run: &Run| run.trials.iter().filter(|entry| !results.contains_key(&entry.trial)).count();
        if let Some(run) = runs.first().filter(|&run| lacks(run) > 0) {
            let all = plural(run.trials.len(), "trial");
            self.note(format!(
                "the latest run of `{}` has no result so far for {} of its {all}",
                run.experiment,
                lacks(run)
            ));
        }
        let listings = list_once(runs, &results);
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

        let Catalog { runs: mut earlier, results, .. } = self.catalog()?;
        earlier.retain(|run| Path::new(&run.file) == absolute(&request.file) && request.flags().is_empty());
        let listings = list_once(earlier, &results);
        let instead =
            if listings.is_empty() { "" } else { "; these are from runs with other flags, or of an earlier version" };
        self.note(format!("no trial of {file} as it stands is in the store {}{instead}", self.store.display()));
        Ok(listings)
    }

    /// Only the rows for which each of the `conditions` holds, by their axes, metrics and other keys.
    pub fn narrow(&self, listings: &mut Vec<Listing>, conditions: &[String]) -> Result<()> {
        for condition in conditions {
            let rows = listings.iter().flat_map(|Listing { run, rows }| rows.iter().map(|row| report::keys(run, row)));
            let mut holds = lang::filter(self, condition, &Vec::from_iter(rows))?.into_iter();
            listings.iter_mut().for_each(|listing| listing.rows.retain(|_| holds.next() == Some(true)));
        }
        if listings.extract_if(.., |listing| listing.rows.is_empty()).count() > 0 && listings.is_empty() {
            self.note("`--where` leaves no result".into());
        }
        Ok(())
    }

    /// Two trials, each under its run, and the distance between their weights as a share of the first's, if they have the same tensors.
    pub fn pair(&self, names: [&str; 2]) -> Result<([Listing; 2], Option<f64>)> {
        let catalog = self.catalog()?;
        let both = [catalog.listing(names[0])?, catalog.listing(names[1])?];
        let tensors = |Listing { rows, .. }: &Listing| {
            rows[0].result.has_weights().then(|| catalog.store.tensors(&rows[0].result.trial)).transpose()
        };
        let distance = tensors(&both[0])?.zip(tensors(&both[1])?).and_then(|(a, b)| a.distance_to(&b));
        Ok((both, distance))
    }

    /// What has happened to a trial, as the entries of `--events`. One without a log has those that its result tells of.
    pub fn log(&self, name: &str) -> Result<(TrialId, Vec<Value>)> {
        let catalog = self.catalog()?;
        let id = catalog.find_any(name)?;
        let mut entries = catalog.store.log_entries(&id);
        if let Some(result) = catalog.results.get(&id).filter(|_| entries.is_empty()) {
            let events = result.history.iter().map(Training::EpochFinished).chain([Training::Finished(result)]);
            entries.extend(events.map(|event| event.entry()));
        }
        Ok((id, entries))
    }
}
