//! How much of a file a run trains: what is missing, everything, or a few steps as a smoke test.

use std::collections::HashSet;

use super::Workspace;
use crate::check::CheckedFile;
use crate::diagnostic::{Diagnostic, Result};
use crate::frontend::Request;
use crate::ir::model::Graph;
use crate::spec::{Experiment, Training};

/// Which trials a run trains, and how far.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Trains what the store lacks.
    Missing,
    /// Trains everything.
    Fresh,
    /// Takes a few steps with each distinct model and place, and stores nothing.
    Smoke,
}

const SMOKE_STEPS: usize = 2;
const SMOKE_SAMPLES: usize = 64;

impl Mode {
    /// The number of samples that each held-out split is cut to.
    pub fn most_evaluated(self) -> usize {
        if self == Self::Smoke { SMOKE_SAMPLES } else { usize::MAX }
    }

    /// Cuts a training to a smoke test. Nothing is stored then, so there is nothing to decide by or to start from.
    pub fn shorten(self, training: &mut Training) {
        if self == Self::Smoke {
            (training.updates, training.eval_every) = (SMOKE_STEPS, SMOKE_STEPS);
            (training.start_from, training.stop, training.patience) = (None, None, None);
            training.pretrained = None;
        }
    }
}

/// Loads a file to run it, with its trials shortened as the `mode` says.
pub fn load_for(workspace: &Workspace, request: &Request, mode: Mode) -> Result<CheckedFile, Vec<Diagnostic>> {
    let mut checked = workspace.load_to_run(request)?;
    workspace.test_new_gpus(&checked.experiments)?;
    checked.experiments.iter_mut().filter(|_| mode == Mode::Smoke).for_each(keep_distinct);
    let trials = checked.experiments.iter_mut().flat_map(|experiment| &mut experiment.trials);
    trials.for_each(|trial| mode.shorten(&mut trial.training));
    Ok(checked)
}

fn keep_distinct(experiment: &mut Experiment<Graph>) {
    let mut seen = HashSet::new();
    experiment
        .trials
        .retain(|trial| experiment.is_asked && seen.insert((trial.network.digest, format!("{:?}", trial.place))));
    (experiment.search, experiment.left_out) = (None, Vec::new());
}
