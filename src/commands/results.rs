//! `exp results`: lists the stored results, of one file or of all.

use std::collections::HashSet;
use std::path::Path;

use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::frontend::{Request, filter};
use crate::record::{Listing, Run, RunStamp, TrialId};
use crate::report;
use crate::store::Store;
use crate::workspace::catalog::Catalog;
use crate::workspace::study_inputs::{Results, StudyInputs, runs};
use crate::workspace::{Workspace, absolute};

/// What some listings have been read from.
pub enum ResultsSource<'a> {
    File(Request),
    Store(Catalog<'a>),
}

/// Each run keeps its own best trial, and a trial is listed only under the first run of its experiment and tag that has it.
fn list_once(runs: Vec<Run>, results: &Results, running: &Results) -> Vec<Listing> {
    let mut listed = HashSet::new();
    let list = |run: Run| {
        let mut listing = run.list(results, |_| true).with_running(running);
        let key = |trial: &TrialId| (listing.run.experiment.clone(), listing.run.stamp.tag.clone(), trial.clone());
        listing.rows.retain(|row| !listed.contains(&key(&row.result.trial)));
        listed.extend(listing.rows.iter().map(|row| key(&row.result.trial)));
        listing
    };
    runs.into_iter().map(list).filter(|listing| !listing.rows.is_empty()).collect()
}

fn note(workspace: &Workspace, message: String) {
    workspace.tell(&Diagnostic::new(Severity::Note, Code::NoMatch, message));
}

/// Lists all that is stored and meets the `conditions`, from the latest run to the earliest.
pub fn of_store<'a>(workspace: &Workspace<'a>, conditions: &[String]) -> Result<(Vec<Listing>, ResultsSource<'a>)> {
    let catalog = Catalog::open(workspace)?;
    let Catalog { runs, results, .. } = &catalog;
    let lacks = |run: &Run| run.trials.iter().filter(|entry| !results.contains_key(&entry.trial)).count();
    if let Some(run) = runs.first().filter(|&run| lacks(run) > 0) {
        let all = plural(run.trials.len(), "trial");
        let (name, lacking) = (&run.experiment, lacks(run));
        note(workspace, format!("the latest run of `{name}` has no result so far for {lacking} of its {all}"));
    }
    let listings = list_once(runs.clone(), results, &catalog.store.running());
    if listings.is_empty() {
        note(workspace, format!("the store {} has no results", workspace.store.display()));
    }
    Ok((narrow(workspace, listings, conditions)?, ResultsSource::Store(catalog)))
}

/// A `--where` that reads a result cannot be evaluated with the spec, so it filters the results afterwards.
pub fn of_file<'a>(
    workspace: &Workspace<'a>,
    mut request: Request,
) -> Result<(Vec<Listing>, ResultsSource<'a>), Vec<Diagnostic>> {
    let all = request.conditions.clone();
    let reads_a_result =
        |condition: &mut String| condition.split(|c: char| !c.is_alphanumeric() && c != '_').any(report::is_a_key);
    let on_results = Vec::from_iter(request.conditions.extract_if(.., reads_a_result));
    let (listings, conditions) = match stored_trials(workspace, &request) {
        // A condition may read an axis that only some of the file's experiments have.
        Err(_) if !request.conditions.is_empty() => {
            request.conditions.clear();
            (stored_trials(workspace, &request)?, all)
        }
        listings => (listings?, on_results),
    };
    Ok((narrow(workspace, listings, &conditions)?, ResultsSource::File(request)))
}

/// Lists the stored trials of a file as it stands. If there are none, it lists those that earlier runs of it left.
fn stored_trials(workspace: &Workspace, request: &Request) -> Result<Vec<Listing>, Vec<Diagnostic>> {
    let (checked, store) = (workspace.load_to_plan(request)?, Store::open(&workspace.store)?);
    let (mut inputs, mut study) = StudyInputs::new(workspace, checked, false)?;
    inputs.store = Some(&store);
    study.advance(&workspace.machine, &mut inputs);
    let (file, results) = (request.file.display(), &inputs.results);
    let (earlier, running) = (store.runs_of(&absolute(&request.file).display().to_string()), &store.running());
    let list = |(mut run, _): (Run, bool)| {
        let ids = HashSet::<_>::from_iter(run.trials.iter().map(|entry| &entry.trial));
        let is_alike = |other: &&Run| {
            other.experiment == run.experiment && other.trials.iter().any(|entry| ids.contains(&entry.trial))
        };
        run.stamp = earlier.iter().find(is_alike).map(|other| other.stamp.clone()).unwrap_or_default();
        run.list(results, |_| true).with_running(running)
    };
    let listings = runs(request, &RunStamp::default(), &study).into_iter().map(list);
    let listings = Vec::from_iter(listings.filter(|listing| !listing.rows.is_empty()));
    if !listings.is_empty() {
        let missing = Vec::from_iter(study.trials().filter(|segment| !results.contains_key(&segment.id)));
        let count = HashSet::<_>::from_iter(missing.iter().map(|segment| &segment.id)).len();
        if count > 0 {
            let why = match missing.iter().any(|segment| segment.key.trial.exclusive) {
                true => " for this hardware; `exp results` without a file lists those of any",
                false => "",
            };
            note(workspace, format!("{file} has {} that the store lacks{why}", plural(count, "trial")));
        }
        return Ok(listings);
    }

    let Catalog { runs: mut earlier, results, .. } = Catalog::open(workspace)?;
    earlier.retain(|run| Path::new(&run.file) == absolute(&request.file) && request.flags().is_empty());
    let listings = list_once(earlier, &results, running);
    let instead =
        if listings.is_empty() { "" } else { "; these are from runs with other flags, or of an earlier version" };
    note(workspace, format!("no trial of {file} as it stands is in the store {}{instead}", workspace.store.display()));
    Ok(listings)
}

/// Keeps only the rows for which each of the `conditions` holds, by their axes, metrics and other keys.
fn narrow(workspace: &Workspace, mut listings: Vec<Listing>, conditions: &[String]) -> Result<Vec<Listing>> {
    for condition in conditions {
        let rows = listings.iter().flat_map(|Listing { run, rows }| rows.iter().map(|row| report::keys(run, row)));
        let mut holds = filter(workspace, condition, &Vec::from_iter(rows))?.into_iter();
        listings.iter_mut().for_each(|listing| listing.rows.retain(|_| holds.next() == Some(true)));
    }
    if listings.extract_if(.., |listing| listing.rows.is_empty()).count() > 0 && listings.is_empty() {
        note(workspace, "`--where` leaves no result".into());
    }
    Ok(listings)
}
