//! Everything that can be found wrong without training: the language's own checks, then each trial against the machine.

use std::collections::HashMap;

use super::{Driver, Request};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, bytes, plural};
use crate::graph::{self, Graph};
use crate::lang::{self, Faults};
use crate::plan::MemoryEstimator;
use crate::spec::{Experiment, Trial};

#[derive(Default)]
pub struct Checked {
    /// With an error among the diagnostics, these hold only the trials that could be evaluated.
    pub experiments: Vec<Experiment<Graph>>,
    /// The bytes that each trial needs, experiment by experiment.
    pub memory: Vec<Vec<u64>>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Driver<'_> {
    pub fn check(&self, request: &Request) -> Checked {
        let lang::Outcome { experiments, mut diagnostics } = lang::evaluate::<graph::Builder>(self, request);
        let (mut estimator, mut memory) = (MemoryEstimator::default(), Vec::new());
        for experiment in &experiments {
            let needs: Vec<_> = experiment.trials.iter().map(|trial| estimator.bytes(trial)).collect();
            let (mut faults, mut lints) = (Faults::default(), HashMap::new());
            for (trial, &need) in experiment.trials.iter().zip(&needs) {
                for lint in lints.entry(trial.network.digest).or_insert_with(|| trial.network.lints()) {
                    faults.add(lint.clone().blame(&trial.network.span), &trial.axes);
                }
                for fault in [
                    self.check_place(trial),
                    self.check_memory(trial, need, &mut estimator),
                    check_batch(trial),
                    check_groups(trial),
                ]
                .into_iter()
                .flatten()
                {
                    faults.add(fault, &trial.axes);
                }
            }
            diagnostics.extend(faults.finish(experiment.trials.len()));
            memory.push(needs);
        }
        lang::remove_repeats(&mut diagnostics);
        diagnostics = diagnostics.into_iter().map(|diagnostic| self.graded(diagnostic)).collect();
        Checked { experiments, memory, diagnostics }
    }

    /// The experiments of a file that has some, and no errors. Warnings go to the observer.
    pub fn load(&self, request: &Request) -> Result<Vec<Experiment<Graph>>, Vec<Diagnostic>> {
        let Checked { experiments, diagnostics, .. } = self.check(request);
        if diagnostics.iter().any(Diagnostic::is_error) {
            return Err(diagnostics);
        }
        diagnostics.iter().for_each(|diagnostic| self.tell(diagnostic));
        if experiments.is_empty() {
            let error = Diagnostic::error(Code::NoMatch, format!("{} has no experiment", request.file.display()));
            return Err(error.help("add one: `experiment name { data = …, model = … }`").into());
        }
        Ok(experiments)
    }

    fn check_place(&self, trial: &Trial<Graph>) -> Option<Diagnostic> {
        let (asked, own) = (self.machine.as_placed(*trial.place), &self.machine);
        if asked.isa > own.isa {
            let message =
                format!("this asks for {}, but the processor, or EXP_ISA, allows only {}", asked.isa, own.isa);
            return Some(Diagnostic::error(Code::Device, message).at(&trial.place.span));
        }
        (asked.threads > own.threads).then(|| {
            let message = format!("this trial runs on {} threads, though exp was given {}", asked.threads, own.threads);
            Diagnostic::warning(Code::Device, message)
                .at(&trial.place.span)
                .help("its results are the same, but its times may mislead")
        })
    }

    fn check_memory(&self, trial: &Trial<Graph>, need: u64, estimator: &mut MemoryEstimator) -> Option<Diagnostic> {
        let limit = self.machine.as_placed(*trial.place).memory.filter(|&limit| need > limit)?;
        let parts = format!(
            "that is for {}, a batch of {} and {} of data",
            plural(trial.network.trainable(), "parameter"),
            trial.training.piece,
            bytes(trial.data.description.bytes)
        );
        let message = format!("this trial needs {} of memory, but its device has {}", bytes(need), bytes(limit));
        let help = match estimator.largest_batch(trial, limit) {
            Some(batch) => format!("the largest batch that fits is {batch}; `accumulate` takes a larger one in pieces"),
            None => "not even a batch of one fits".into(),
        };
        Some(Diagnostic::error(Code::Memory, message).at(&trial.network.span).note(parts).help(help))
    }
}

fn check_batch(trial: &Trial<Graph>) -> Option<Diagnostic> {
    let training = Some(&trial.training).filter(|training| training.updates > 0)?;
    if training.has_a_piece_of_one() && trial.network.batch_norms().any(|shape| shape.positions() == 1) {
        let help = if training.piece == 1 {
            "use a larger `batch`, or `layer_norm`"
        } else {
            "set `drop_last = true`, or change `batch`"
        };
        let warning = Diagnostic::warning(
            Code::BatchOfOne,
            "batch-norm will see a batch of one sample, and turn it into its bias",
        );
        return Some(warning.at(&trial.batch_span).help(help));
    }
    trial.network.batch_norms().next().filter(|_| training.piece < training.batch).map(|_| {
        let message =
            format!("batch-norm will take its statistics over pieces of {}, not over the whole batch", training.piece);
        Diagnostic::new(Severity::Note, Code::Pieces, message).at(&trial.batch_span)
    })
}

fn check_groups(trial: &Trial<Graph>) -> Option<Diagnostic> {
    let selectors = || trial.training.groups.iter().flat_map(|group| &group.selectors);
    let Some(empty) = selectors().find(|selector| !trial.network.selected(selector).contains(&true)) else {
        let tunings = selectors().next().map(|_| trial.network.tunings(&trial.training))?;
        let is_idle = |selected: Vec<bool>| {
            selected.into_iter().zip(&tunings).all(|(selected, tuning)| !selected || tuning.is_none())
        };
        let idle = selectors().find(|selector| is_idle(trial.network.selected(selector)))?;
        return Some(
            Diagnostic::warning(Code::IdleGroup, "these parameters are `frozen`, so the group does nothing for them")
                .at(&idle.span),
        );
    };
    let segments = trial.network.parameters.iter().flat_map(|parameter| parameter.name.split('.'));
    let error = Diagnostic::error(Code::UnknownName, "the model has no such parameters").at(&empty.span);
    Some(
        error
            .help("a part of a model is named with `as`; `exp show` lists the names")
            .suggest(empty.span.text(), segments),
    )
}
