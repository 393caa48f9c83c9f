//! The catalog: all runs and results of a store, and which trial a name stands for.

use std::collections::BTreeSet;
use std::path::Path;

use indexmap::IndexMap;

use super::study_inputs::Results;
use super::{Workspace, absolute};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::record::{Event, Listing, Observer, Provenance, Run, TrialId, TrialResult};
use crate::spec::describe_axes;
use crate::store::{Index, Store};

const MOST_CHOICES: usize = 20;
/// Git takes no shorter start of a commit either.
const SHORTEST_COMMIT: usize = 4;

/// A store with all its runs and results read from the index.
pub struct Catalog<'a> {
    pub store: Store,
    /// The runs, from the latest to the earliest.
    pub runs: Vec<Run>,
    pub results: Results,
    observer: Observer<'a>,
}

fn refuse(message: String, choices: impl Iterator<Item = String>) -> Diagnostic {
    let error = Diagnostic::error(Code::NoMatch, message).help("give a trial's id");
    choices.take(MOST_CHOICES).fold(error, Diagnostic::note)
}

/// Whether a run is of `name`, which is an experiment, a file, or `FILE:EXPERIMENT`.
fn is_of(name: &str) -> impl Fn(&Run) -> bool {
    let file = |name: &str| absolute(Path::new(name));
    let (whole, parts) = (file(name), name.rsplit_once(':').map(|(path, experiment)| (file(path), experiment)));
    move |run| {
        let is_in = |file: &Path| Path::new(&run.file) == file;
        run.experiment == name
            || is_in(&whole)
            || parts.as_ref().is_some_and(|(file, experiment)| is_in(file) && run.experiment == *experiment)
    }
}

impl<'a> Catalog<'a> {
    pub fn open(workspace: &Workspace<'a>) -> Result<Self> {
        let store = Store::open(&workspace.store)?;
        let index = Index::open(&store, workspace.observer)?;
        let results = index.results()?.into_iter().map(|result| (result.trial.clone(), result)).collect();
        Ok(Self { runs: index.runs()?, results, store, observer: workspace.observer })
    }

    /// The trial that an experiment, a file, an id or the start of one stands for. It may have no result.
    pub fn find_any(&self, name: &str) -> Result<TrialId> {
        if let Some(id) = self.by_experiment(name)? {
            return Ok(id);
        }
        let store = format!("the store is {}", self.store.root().display());
        self.by_id(name).map_err(|error| error.note(store).suggest(name, self.runs.iter().map(|run| &*run.experiment)))
    }

    /// Like [`Self::find_any`], but the trial must have a result.
    pub fn find(&self, name: &str) -> Result<TrialId> {
        self.find_any(name).and_then(|id| self.result(&id).map(|_| id.clone()))
    }

    fn result(&self, id: &TrialId) -> Result<&TrialResult> {
        self.results.get(id).ok_or_else(|| {
            Diagnostic::error(Code::NoMatch, format!("the trial {id} has no result"))
                .help(format!("`exp logs {id}` says how far it has got"))
        })
    }

    pub fn spec(&self, id: &TrialId) -> Result<(&Provenance, &str)> {
        let provenance = self.result(id)?.provenance.as_ref();
        provenance.and_then(|known| Some((known, known.spec.as_deref()?))).ok_or_else(|| {
            Diagnostic::error(Code::NoMatch, format!("the trial {id} was stored without its spec"))
                .help("`exp run --fresh` trains it again, and stores that too")
        })
    }

    /// Lists the one trial that `name` stands for, under the latest run that has it.
    pub fn listing(&self, name: &str) -> Result<Listing> {
        let id = self.find(name)?;
        let has_it = |run: &&Run| run.trials.iter().any(|entry| entry.trial == id);
        let is_named = is_of(name);
        let run = self.runs.iter().filter(has_it).min_by_key(|run| !is_named(run)).cloned();
        let mut listing = run.unwrap_or_else(|| Run::of_one(&id)).list(&self.results, |_| true);
        listing.rows = listing.rows.into_iter().find(|row| row.result.trial == id).into_iter().collect();
        Ok(listing)
    }

    /// Finds the latest run of each experiment that has this tag, or else this name or file, or else this commit.
    pub fn runs_called(&self, name: &str) -> Result<Vec<&Run>> {
        let has_the_tag = |run: &Run| run.stamp.tag.as_deref() == Some(name);
        let has_the_commit = |run: &Run| {
            run.stamp.commit.as_ref().is_some_and(|own| {
                let is_either = name.len() >= SHORTEST_COMMIT && (own.starts_with(name) || name.starts_with(own));
                is_either && own.ends_with("-dirty") == name.ends_with("-dirty")
            })
        };
        for is_meant in [&has_the_tag as &dyn Fn(&Run) -> bool, &is_of(name), &has_the_commit] {
            let mut latest = IndexMap::new();
            self.runs
                .iter()
                .filter(|run| is_meant(run))
                .for_each(|run| _ = latest.entry(&run.experiment).or_insert(run));
            if !latest.is_empty() {
                return Ok(latest.into_values().collect());
            }
        }
        let error =
            Diagnostic::error(Code::NoMatch, format!("no run has `{name}` as its tag, experiment, file or commit"));
        let tags = self.runs.iter().filter_map(|run| run.stamp.tag.as_deref());
        Err(error.help("`exp results` lists the runs").suggest(name, tags))
    }

    fn by_id(&self, prefix: &str) -> Result<TrialId> {
        let asked = self.runs.iter().flat_map(|run| &run.trials).map(|entry| &entry.trial);
        let found = BTreeSet::from_iter(self.results.keys().chain(asked).filter(|id| id.as_str().starts_with(prefix)));
        let Some(&first) = found.first() else {
            let message = format!("no stored trial or experiment is called `{prefix}`");
            return Err(Diagnostic::error(Code::NoMatch, message).help("`exp results` lists what there is"));
        };
        if found.len() > 1 || prefix.is_empty() {
            let message = format!("`{prefix}` starts the ids of several trials");
            return Err(refuse(message, found.iter().map(|id| id.to_string())));
        }
        Ok(first.clone())
    }

    /// The refitted, best or only trial of the latest run of the experiment `name`, if there is such an experiment.
    fn by_experiment(&self, name: &str) -> Result<Option<TrialId>> {
        let (mut latest, is_named) = (IndexMap::new(), is_of(name));
        for run in self.runs.iter().filter(|run| is_named(run)) {
            latest.entry((&run.file, &run.experiment)).or_insert_with(|| run.clone().list(&self.results, |_| true));
        }
        let Some((_, Listing { run, rows })) = latest.first() else { return Ok(None) };
        let pick = |listing: &Listing| match (listing.run.refit(), &listing.run.trials[..]) {
            (Some(only), _) | (None, [only]) => Some(only.trial.clone()),
            _ => listing.rows.iter().find(|row| row.best).map(|row| row.result.trial.clone()),
        };
        // A file that was moved or copied does not make the name ambiguous, nor does the best trial's exported spec.
        let ids = |run: &Run| run.trials.iter().map(|entry| entry.trial.clone()).collect::<Vec<_>>();
        let picked = pick(&latest[0]);
        if latest.values().any(|other| ids(&other.run) != ids(run) && (picked.is_none() || pick(other) != picked)) {
            let show = |other: &Listing| {
                let best = pick(other).map_or("no best trial".into(), |id| id.to_string());
                format!("{}:{} is {best}", other.run.file, other.run.experiment)
            };
            let message = match run.experiment == name {
                true => format!("several files have an experiment `{name}`"),
                false => format!("several experiments of {name} have been run"),
            };
            return Err(refuse(message, latest.values().map(show)).help("give one of these, or a trial's id"));
        }

        let Some(id) = picked else {
            let why =
                if run.select.is_none() { "its data has no `val` split to judge by" } else { "too few have finished" };
            let choices = rows.iter().map(|row| format!("{}: {}", row.result.trial, describe_axes(&row.axes)));
            return Err(refuse(format!("no trial of `{name}` is best, because {why}"), choices));
        };
        if !run.flags.is_empty() {
            let message = format!("`{name}` is the trial {id}, of its latest run, which had {}", run.flags.join(" "));
            (self.observer)(Event::Diagnostic(&Diagnostic::new(Severity::Note, Code::Chosen, message)));
        }
        if (1..run.trials.len()).contains(&rows.len()) || run.is_open {
            let message = match run.is_open {
                true => format!("`{name}` has not got to its last trials"),
                false => format!("only {} of the {} trials of `{name}` have a result", rows.len(), run.trials.len()),
            };
            let help = "`exp run` trains the others, and one of them may be better";
            (self.observer)(Event::Diagnostic(&Diagnostic::warning(Code::Chosen, message).help(help)));
        }
        Ok(Some(id))
    }
}
