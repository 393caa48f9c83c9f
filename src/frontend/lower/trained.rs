//! Keeps the model of each experiment that has been lowered, for the later ones that use it through `trained`.

use std::sync::Arc;

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::ir::model::Graph;
use crate::spec::{Experiment, Start, Training, describe_axes};

/// Returns the model that all trials of an experiment have. Which of them is best is not known yet.
pub fn model_of(experiment: &Experiment<Graph>) -> Result<Arc<Graph>> {
    let (name, mut trials) = (&experiment.name, experiment.contenders());
    let Some(first) = trials.next() else {
        return Err(Diagnostic::error(Code::Start, format!("`{name}` has no trial whose model could be used")));
    };
    match trials.find(|other| other.network.digest != first.network.digest) {
        None => Ok(Arc::clone(&first.network)),
        Some(other) => {
            let [first, other] = [first, other].map(|trial| describe_axes(&trial.axes));
            Err(Diagnostic::error(Code::Start, format!("`trained` needs one model in all trials of `{name}`"))
                .note(format!("it has one with {first}, and another with {other}"))
                .help(format!("give the model that has won an experiment of its own, which `extends {name}`")))
        }
    }
}

/// Makes a trial whose `model` uses `trained` wait for the best trial of that experiment.
pub fn add_start(training: &mut Training, model: &Graph) -> Result<()> {
    let Some(trained) = &model.trained else { return Ok(()) };
    let start = trained.experiment.clone().map(Start::Best);
    match training.start_from.replace(start) {
        None => Ok(()),
        Some(written) => {
            let message = "a trial takes weights from one place, so it cannot have both `start_from` and `trained`";
            Err(Diagnostic::error(Code::Start, message).at(&written.span).label(&trained.experiment.span, "used here"))
        }
    }
}
