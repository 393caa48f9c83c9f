//! The inputs of a study: the digests of its data, its results, and the trials that its searches propose.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::datasets::Datasets;
use super::{Workspace, absolute};
use crate::check::{self, CheckedFile, Checker};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::frontend::{self, Request, SearchSpaces};
use crate::ir::model::Graph;
use crate::plan::search::{SearchPoint, Searcher};
use crate::plan::{DataKeys, Segment, Study, StudySource};
use crate::record::{Run, RunStamp, TrialId, TrialResult};
use crate::spec::{Chooser, Data, Digest, Trial, describe_axes};
use crate::store::Store;

/// The results of trials, by their ids.
pub type Results = HashMap<TrialId, TrialResult>;

/// Answers a study's questions from the datasets, the store and the evaluated spec.
pub struct StudyInputs<'k> {
    workspace: &'k Workspace<'k>,
    spaces: SearchSpaces,
    pub datasets: Datasets<'k>,
    to_run: bool,
    /// The store in which results are looked for, if they are.
    pub store: Option<&'k Store>,
    pub results: Results,
    looked_for: HashSet<TrialId>,
}

impl<'k> StudyInputs<'k> {
    /// Makes the study of a file without errors, and its inputs. Data is downloaded if the trials are about `to_run`.
    pub fn new(workspace: &'k Workspace, checked: CheckedFile, to_run: bool) -> Result<(Self, Study)> {
        let datasets = Datasets::new(workspace, &checked.experiments, to_run)?;
        let spaces = checked.spaces.expect("the file has been evaluated");
        let (results, looked_for) = Default::default();
        let inputs = Self { workspace, spaces, datasets, to_run, store: None, results, looked_for };
        Ok((inputs, Study::new(checked.experiments)))
    }

    /// Whether the segment has a result, but without some metric that is asked for now.
    pub fn lacks_metrics(&self, segment: &Segment) -> bool {
        self.results.get(&segment.id).is_some_and(|result| segment.lacks_metrics(result))
    }

    pub fn is_missing(&self, segment: &Segment) -> bool {
        !self.results.contains_key(&segment.id) || self.lacks_metrics(segment)
    }

    /// Looks for results in the `store` from now on. A `fresh` run only takes those that its experiments start from.
    pub fn consult(&mut self, store: &'k Store, fresh: bool, study: &mut Study) {
        self.store = Some(store);
        if fresh {
            study.advance_sources(&self.workspace.machine, self);
            self.store = None;
        }
    }

    /// Writes a standalone spec of this segment and of those that it starts from.
    pub fn spec(&mut self, segment: &Segment) -> Option<String> {
        let (mut steps, mut next) = (Vec::new(), Some(segment));
        while let Some(Segment { experiment, key, source, .. }) = next {
            let halt = key.is_halted().then(|| key.epochs());
            steps.insert(0, frontend::PipelineStage { experiment, trial: &key.trial, halt });
            next = source.as_deref();
        }
        let whole = |path: &std::path::Path| std::path::absolute(path).as_deref().unwrap_or(path).display().to_string();
        self.spaces.resolve(self.workspace, &steps, &whole)
    }
}

impl StudySource for StudyInputs<'_> {
    /// Data that only a proposal uses may have an error, which comes up again when that trial is to be trained.
    fn keys(&mut self, data: &Arc<Data>) -> DataKeys {
        self.datasets.keys(data).unwrap_or_else(|_| DataKeys::absent(data))
    }

    fn result(&mut self, id: &TrialId) -> Option<&TrialResult> {
        if let Some(store) = self.store
            && !self.results.contains_key(id)
            && self.looked_for.insert(id.clone())
        {
            let stored = store.result(id).inspect_err(|warning| self.workspace.tell(warning)).ok().flatten();
            self.results.extend(stored.map(|result| (id.clone(), result)));
        }
        self.results.get(id)
    }

    fn propose(&mut self, experiment: &str, searcher: &mut Searcher, ranking: Option<&[usize]>) -> Option<SearchPoint> {
        let walk = &mut |choose: Chooser| self.spaces.walk(self.workspace, experiment, choose);
        match ranking {
            Some(ranking) => searcher.tpe(ranking, walk).cloned(),
            None => searcher.random(walk).cloned(),
        }
    }

    /// The check has seen the ends of each range and many points between, so an invalid point is rare. It is skipped.
    fn draw(&mut self, experiment: &str, number: usize, point: &SearchPoint) -> Vec<(Trial<Graph>, bool)> {
        let machine = &self.workspace.machine;
        let mut trials = Vec::new();
        for mut drawn in self.spaces.draw(self.workspace, experiment, number, &mut |question| point.answer(question)) {
            if let Some(trial) = &mut drawn.trial {
                check::resolve_auto_devices(trial, machine);
                let (_, found) = Checker::new(machine, self.to_run).check(trial);
                trial.warnings.extend(found.iter().filter(|found| found.severity == Severity::Warning).cloned());
                drawn.diagnostics.extend(found);
                drawn.diagnostics.extend(check_supported(trial).err().filter(|_| self.to_run));
            }
            if let Some(error) = drawn.diagnostics.into_iter().find(Diagnostic::is_error) {
                let note = format!("`tpe` has proposed {}, and goes on without it", describe_axes(&drawn.axes));
                self.workspace.tell(&error.into_warning().note(note));
                return Vec::new();
            }
            trials.extend(drawn.trial.map(|trial| (trial, drawn.is_wanted)));
        }
        trials
    }
}

/// Fails if the trial asks for something that this release checks but cannot run.
pub fn check_supported(trial: &Trial<Graph>) -> Result<()> {
    let Some(what) = trial.unsupported().into_iter().next() else { return Ok(()) };
    Err(Diagnostic::error(Code::Unsupported, format!("this release of exp cannot run {}", *what)).at(&what.span))
}

/// The record of each experiment that has trials so far, with whether it was asked for.
pub fn runs(request: &Request, stamp: &RunStamp, study: &Study) -> Vec<(Run, bool)> {
    let file = absolute(&request.file).display().to_string();
    let unasked = Request { device: request.device, ..Request::default() };
    let complete = |(run, is_asked): (Run, bool)| {
        let flags = if is_asked { request } else { &unasked }.flags();
        (Run { file: file.clone(), flags, stamp: stamp.clone(), ..run }, is_asked)
    };
    study.runs().filter(|(run, _)| !run.trials.is_empty()).map(complete).collect()
}

/// Stamps a run that starts now.
pub fn stamp(request: &Request, tag: Option<&str>) -> RunStamp {
    let commit = crate::host::git::commit_of(&absolute(&request.file));
    RunStamp { started: Some(std::time::SystemTime::now()), commit, tag: tag.map(String::from) }
}

/// Writes the runs that are not among those `recorded`.
pub fn record_runs(
    store: &Store,
    (request, stamp): (&Request, &RunStamp),
    study: &Study,
    recorded: &mut HashSet<Digest>,
) -> Result<()> {
    // The latest run is listed first, so the file's first experiment is written last.
    for (run, _) in runs(request, stamp, study).into_iter().rev() {
        if recorded.insert(Digest::of_json(&run)) {
            store.put_run(&run)?;
        }
    }
    Ok(())
}
