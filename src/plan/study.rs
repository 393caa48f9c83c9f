//! A study is the experiments of one file, with their decisions made as far as the results allow.
//!
//! `best`, TPE and ASHA each wait for all the results that they read, and take them in trial order. So neither the
//! order in which trials finish, nor what was stored before, changes a decision.

use std::sync::Arc;

use super::Segment;
use super::context::{StudyContext, StudySource, StudyStep};
use super::experiment::ExperimentState;
use crate::ir::model::Graph;
use crate::record::Run;
use crate::spec::{Experiment, Machine};

/// The experiments of a file, and the segments and decisions that they have called for so far.
pub struct Study {
    experiments: Vec<ExperimentState>,
    /// Each step comes after all the steps that it needs.
    pub steps: Vec<StudyStep>,
}

impl Study {
    pub fn new(experiments: Vec<Experiment<Graph>>) -> Self {
        Self { experiments: experiments.into_iter().map(ExperimentState::new).collect(), steps: Vec::new() }
    }

    /// Makes each decision whose results are there.
    pub fn advance(&mut self, machine: &Machine, source: &mut dyn StudySource) {
        self.advance_some(machine, source, false, |_| true);
    }

    /// Advances only the experiments that run because others start from them.
    pub fn advance_sources(&mut self, machine: &Machine, source: &mut dyn StudySource) {
        self.advance_some(machine, source, false, |experiment| !experiment.is_asked);
    }

    /// Advances, and then guesses the open decisions, to show how much work they will call for.
    pub fn forecast(&mut self, machine: &Machine, source: &mut dyn StudySource) {
        self.advance(machine, source);
        self.advance_some(machine, source, true, |_| true);
    }

    fn advance_some(
        &mut self,
        machine: &Machine,
        source: &mut dyn StudySource,
        guesses: bool,
        takes_part: fn(&ExperimentState) -> bool,
    ) {
        let context = &mut StudyContext { machine, source, steps: &mut self.steps, guesses };
        let mut is_visited = Vec::from_iter(self.experiments.iter().map(|experiment| !takes_part(experiment)));
        for at in 0..self.experiments.len() {
            advance_one(&mut self.experiments, at, &mut is_visited, context);
        }
    }

    /// Whether some decision may still add trials or promote them.
    pub fn is_open(&self) -> bool {
        self.experiments.iter().any(ExperimentState::is_open)
    }

    pub fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.steps.iter().filter_map(|step| if let StudyStep::Train(segment) = step { Some(segment) } else { None })
    }

    /// The furthest segment of each trial that `--where` lets through.
    pub fn trials(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.experiments.iter().flat_map(ExperimentState::trials)
    }

    /// The record of each experiment's run, without the file and the flags, and whether it was asked for.
    pub fn runs(&self) -> impl Iterator<Item = (Run, bool)> {
        self.experiments.iter().map(|experiment| (experiment.run(), experiment.is_asked))
    }
}

/// Advances one experiment once those that it starts from have their best trials. The check has refused cycles.
fn advance_one(experiments: &mut [ExperimentState], at: usize, is_visited: &mut [bool], context: &mut StudyContext) {
    if std::mem::replace(&mut is_visited[at], true) {
        return;
    }
    let mut choices = Vec::new();
    for name in experiments[at].sources.clone() {
        let Some(source) = experiments.iter().position(|experiment| *experiment.name == name) else { continue };
        advance_one(experiments, source, is_visited, context);
        choices.push(experiments[source].decide_best(context).map(|choice| (name, choice)));
    }
    if let Some(choices) = choices.into_iter().collect() {
        experiments[at].advance(context, &choices);
    }
}
