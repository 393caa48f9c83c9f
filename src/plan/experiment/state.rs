//! The state of one experiment: its trials, the segments that each has so far, and their scores.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use crate::ir::model::Graph;
use crate::plan::context::{Decision, StudyContext};
use crate::plan::search::{self, Searcher};
use crate::plan::{Segment, SegmentStatus, StudyStep, TrialKey};
use crate::record::{Run, RunEntry, TrialId, is_refit, without_repeats};
use crate::spec::{Digest, Experiment, Select, Stop, Trial};

/// A trial that has no segment yet, with whether `--where` lets it through.
pub type Candidate = (Arc<Trial<Graph>>, bool);

/// Trials that differ in seed and fold alone. They are scored by their mean, and promoted together.
pub struct RepeatGroup {
    /// For each trial, its segments: one for each rung of ASHA that it has been promoted to.
    pub segments: Vec<Vec<Arc<Segment>>>,
    /// The number of rungs at which ASHA has judged it.
    pub judged: usize,
    /// The number of the point of TPE that it belongs to.
    pub point: usize,
}

/// The mean of the `select` metric over some segments. Higher is better.
pub enum Score {
    /// A result is still missing.
    Awaited,
    /// `--where` leaves the segments out, and they are not stored.
    Absent,
    /// It is `None` if a trial has failed or diverged.
    Is(Option<f64>),
}

/// The progress of a search by TPE.
pub struct Tpe {
    pub searcher: Searcher,
    /// The number of points proposed so far, out of `total`.
    pub proposed: usize,
    pub total: usize,
    /// The number of points that one decision proposes.
    pub round: usize,
    /// The number of trials at the points so far.
    pub trials: usize,
}

/// The trial of an experiment whose weights `best(…)` stands for.
#[derive(Clone)]
pub enum Best {
    /// The digest is that of the segment's weights.
    Found(Arc<Segment>, Digest),
    Guessed(Digest),
    /// The text says why there is none.
    None(String),
}

/// The best trial of an experiment, with the id of the decision that has chosen it.
#[derive(Clone)]
pub struct BestChoice {
    pub best: Best,
    pub decision: Option<String>,
}

/// The best trials of the experiments that another starts from, by their names.
pub type BestChoices = HashMap<String, BestChoice>;

/// One experiment, as far as its decisions have been made.
#[derive(Default)]
pub struct ExperimentState {
    pub name: Arc<str>,
    /// It is false for an experiment that only runs because another starts from it.
    pub is_asked: bool,
    /// The names of the experiments that it starts from.
    pub sources: Vec<String>,
    pub(super) select: Option<Select>,
    /// The trials that the front end has listed. Under TPE they are only placeholders for guessed proposals.
    pub(super) candidates: Vec<Candidate>,
    /// Whether its trials come from `random` or `tpe`, and not from the whole grid.
    pub(super) is_searched: bool,
    pub(super) tpe: Option<Tpe>,
    pub(super) groups: Vec<RepeatGroup>,
    /// Names the run in the store, and stays the same while decisions change its trials.
    pub(super) key: Option<Digest>,
    decisions: usize,
    pub(super) has_begun: bool,
    /// Whether ASHA and TPE have no decision left that could add a trial or promote one.
    pub(super) is_decided: bool,
    /// Whether `refit` is still to add its trial.
    pub(super) awaits_refit: bool,
    pub(super) choice: Option<BestChoice>,
}

impl RepeatGroup {
    pub fn stop(&self) -> Option<Stop> {
        self.segments[0][0].key.trial.training.stop.as_deref().copied()
    }

    pub fn is_refit(&self) -> bool {
        is_refit(&self.segments[0][0].key.trial.axes)
    }

    pub fn last(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments.iter().filter_map(|segments| segments.last())
    }

    /// The segments that end at this rung of ASHA, short of their trial's last update.
    pub fn halted_at(&self, rung: usize) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments.iter().filter_map(move |segments| segments.get(rung)).filter(|segment| segment.key.is_halted())
    }
}

/// The ids of the segments that `--where` lets through.
pub fn ids<'l>(segments: impl Iterator<Item = &'l Arc<Segment>>) -> Vec<TrialId> {
    segments.filter(|segment| segment.status != SegmentStatus::LeftOut).map(|segment| segment.id.clone()).collect()
}

impl ExperimentState {
    pub fn new(experiment: Experiment<Graph>) -> Self {
        let Experiment { name, select, trials, left_out, search, is_asked } = experiment;
        let wanted = trials.into_iter().map(|trial| (Arc::new(trial), true));
        let mut candidates = Vec::from_iter(wanted.chain(left_out.into_iter().map(|trial| (Arc::new(trial), false))));
        candidates.sort_by_key(|(trial, _)| trial.number);
        let sources: IndexSet<_> = candidates.iter().filter_map(|(trial, _)| trial.source()).collect();
        let tpe = search.as_ref().and_then(|(search, seed)| {
            let (total, round) = (search.points, search.round?);
            Some(Tpe { searcher: Searcher::new(*seed), proposed: 0, total, round, trials: 0 })
        });
        Self {
            name: name.into(),
            is_asked,
            sources: sources.into_iter().map(String::from).collect(),
            select,
            awaits_refit: candidates.iter().any(|(trial, _)| trial.refit.is_some()),
            candidates,
            is_searched: search.is_some(),
            tpe,
            ..Self::default()
        }
    }

    /// Whether a decision is left that could add a trial or promote one.
    pub fn is_open(&self) -> bool {
        !self.is_decided || self.awaits_refit
    }

    /// Adds a decision that reads the results of `needs`, and returns its id.
    pub(super) fn add_decision(
        &mut self,
        context: &mut StudyContext,
        outcome: String,
        needs: Vec<TrialId>,
        is_made: bool,
    ) -> String {
        self.decisions += 1;
        let id = TrialId::from(Digest::of(&(&*self.name, self.decisions, &needs))).to_string();
        let experiment = Arc::clone(&self.name);
        context.steps.push(StudyStep::Decide(Decision { id: id.clone(), experiment, outcome, needs, is_made }));
        id
    }

    /// Gives each candidate its first segment. With a `guess`, they are placeholders for what it describes. With an
    /// `end`, each ends at that update, and not where its `stop` says.
    pub(super) fn add_trials(
        &mut self,
        context: &mut StudyContext,
        choices: &BestChoices,
        candidates: &[Candidate],
        guess: Option<&str>,
        called_for_by: Option<&str>,
        end: Option<usize>,
    ) {
        let absent = |name: &str| BestChoice {
            best: Best::None(format!("`--where` leaves no trial of `{name}`")),
            decision: None,
        };
        let mut groups: IndexMap<String, Vec<Vec<Arc<Segment>>>> = IndexMap::new();
        for (trial, is_wanted) in candidates {
            let choice = trial.source().map(|name| choices.get(name).cloned().unwrap_or_else(|| absent(name)));
            let best = choice.as_ref().map(|choice| &choice.best);
            let (source, origin) = match best {
                Some(Best::Found(segment, digest)) => (
                    Some(Arc::clone(segment)),
                    Some(trial.matched(*digest, &segment.key.trial.data.description.legend)),
                ),
                Some(Best::Guessed(digest)) => (None, Some(*digest)),
                Some(Best::None(_)) | None => (None, trial.pretrained_origin()),
            };
            let data = context.source.keys(&trial.data);
            let key =
                TrialKey { trial: Arc::clone(trial), data, origin, end: end.unwrap_or_else(|| segment_end(trial, 0)) };
            let status = match best {
                _ if !is_wanted => SegmentStatus::LeftOut,
                Some(Best::None(cause)) => SegmentStatus::Blocked(cause.clone()),
                _ if guess.is_some() || matches!(best, Some(Best::Guessed(_))) => SegmentStatus::Guessed,
                _ => SegmentStatus::Wanted,
            };
            let segment = Segment {
                id: context.segment_id(&key, &status),
                experiment: Arc::clone(&self.name),
                label: guess.map_or_else(|| trial.label(&self.name), |guess| format!("{} ({guess})", self.name)),
                key,
                source,
                status,
                called_for_by: called_for_by.map(String::from),
                weights_chosen_by: choice.and_then(|choice| choice.decision),
            };
            groups.entry(without_repeats(&trial.axes)).or_default().push(vec![context.add_segment(segment)]);
        }
        self.groups.extend(groups.into_values().map(|segments| RepeatGroup { segments, judged: 0, point: 0 }));
    }

    pub(super) fn score<'l>(
        &self,
        context: &mut StudyContext,
        segments: impl Iterator<Item = &'l Arc<Segment>>,
    ) -> Score {
        let mut scores = Vec::new();
        for segment in segments {
            match (context.source.result(&segment.id), &self.select) {
                (Some(result), Some(select)) if result.has_weights() => {
                    // A metric that a stored result lacks is yet to be computed.
                    let key = segment.key.trial.metric_choices().stored(&select.metric);
                    let Some(value) = result.metrics.get(&key) else { return Score::Awaited };
                    scores.push(value.map(|value| select.score(value)));
                }
                (Some(_), _) => scores.push(None),
                (None, _) if segment.status == SegmentStatus::LeftOut => {}
                (None, _) => return Score::Awaited,
            }
        }
        match scores.len() {
            0 => Score::Absent,
            count => Score::Is(scores.into_iter().sum::<Option<f64>>().map(|sum| sum / count as f64)),
        }
    }

    /// The furthest segment of each trial, in trial order.
    pub(super) fn last_segments(&self) -> Vec<&Arc<Segment>> {
        let mut segments = Vec::from_iter(self.groups.iter().flat_map(RepeatGroup::last));
        segments.sort_by_key(|segment| segment.key.trial.number);
        segments
    }

    pub fn trials(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.last_segments().into_iter().filter(|segment| segment.status != SegmentStatus::LeftOut)
    }

    pub fn run(&self) -> Run {
        let mut trials = Vec::from_iter(self.groups.iter().flat_map(|group| &group.segments));
        trials.retain(|segments| segments[0].status != SegmentStatus::LeftOut);
        trials.sort_by_key(|segments| segments[0].key.trial.number);
        let entry = |segments: &Vec<Arc<Segment>>| {
            let (last, passed) = segments.split_last()?;
            Some(RunEntry { passed: ids(passed.iter()), ..last.run_entry() })
        };
        Run {
            experiment: self.name.to_string(),
            select: self.select.clone(),
            trials: trials.into_iter().filter_map(entry).collect(),
            key: self.key.map(TrialId::from),
            is_open: self.is_open(),
            ..Run::default()
        }
    }
}

/// The update at which a trial's segment up to this rung ends.
pub fn segment_end(trial: &Trial<Graph>, rung: usize) -> usize {
    trial.training.end_after(match trial.training.stop.as_deref() {
        Some(&Stop::Asha { min_epochs, factor }) => search::rung_epochs(min_epochs, factor, rung),
        Some(&Stop::After(epochs)) => epochs,
        Some(Stop::Patience(_)) | None => usize::MAX,
    })
}
