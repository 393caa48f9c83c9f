//! `exp bench`: times one training step of each trial.

use std::path::Path;

use crate::backend::gpus;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::dist::ranks::Ran;
use crate::frontend::Request;
use crate::ir::model::Graph;
use crate::record::{Event, Timing};
use crate::runtime::setup::TrainingSetup;
use crate::schedule::ranks::follower::follow;
use crate::schedule::ranks::handshake::{Handshake, shake_hands};
use crate::spec::{Experiment, Place};
use crate::train::bench::{self, BenchMethod};
use crate::workspace::Workspace;
use crate::workspace::datasets::Datasets;
use crate::workspace::mode::Mode;

/// Each step is repeated for this long.
const SECONDS: f64 = 1.5;

type Timed = (Vec<Experiment<Graph>>, Vec<Timing>);

/// It comes after the self-test, whose pass is remembered for the built-in kernels.
fn replace_kernels(experiments: &[Experiment<Graph>], folder: &Path) -> Result<()> {
    let mut places = experiments.iter().flat_map(|experiment| &experiment.trials).map(|trial| &trial.place);
    if let Some(place) = places.find(|place| place.nodes > 1 || !place.first().has_our_cuda_kernels()) {
        return Err(
            Diagnostic::error(Code::Unsupported, "`--kernels` is for trials on CUDA in one node").at(&place.span)
        );
    }
    gpus::replace_kernels(folder).map_err(|cause| Diagnostic::error(Code::Device, cause))
}

fn can_be_rehearsed(place: &Place) -> bool {
    place.is_one_device() && place.first().has_our_cpu_kernels()
}

/// Returns the experiments that were asked for, and one timing for each of their trials.
pub fn bench(
    workspace: &Workspace,
    request: &Request,
    profile: bool,
    cores: Option<usize>,
    kernels: Option<&Path>,
) -> Result<Ran<Timed>, Vec<Diagnostic>> {
    if workspace.ranks.is_follower() {
        return follow(workspace, request, Mode::Missing);
    }
    let checked = workspace.load_to_run(request)?;
    workspace.test_new_gpus(&checked.experiments)?;
    let (handshake, experiments) =
        (Handshake::of(&checked.experiments, &workspace.machine), checked.asked().experiments);
    let mut trials = experiments.iter().flat_map(|experiment| &experiment.trials);
    if let Some(trial) = trials.find(|trial| profile && trial.place.server.is_some()) {
        let error = Diagnostic::error(Code::Unsupported, "a parameter server has no one step to profile");
        let help = "`exp run` gives its time in compute, data, communication and waiting";
        return Err(error.at(&trial.place.span).help(help).into());
    }
    let mut places = experiments.iter().flat_map(|experiment| &experiment.trials).map(|trial| &trial.place);
    if let Some(place) = places.find(|place| cores.is_some() && !can_be_rehearsed(place)) {
        let error = Diagnostic::error(Code::Unsupported, "`--cores` is for trials with one worker on the CPU");
        return Err(error.at(&place.span).help("add `--set place=cpu`").into());
    }
    if let Some(folder) = kernels {
        replace_kernels(&experiments, folder)?;
    }
    let (mut datasets, placer) = (Datasets::new(workspace, &experiments, true)?, workspace.placer());
    shake_hands(workspace, &handshake, &mut datasets)?;
    if handshake.nodes() > 1 && placer.team.is_none() {
        return Ok(Ran::NeedsRanks(handshake.nodes()));
    }
    let mut timings = Vec::new();
    for experiment in &experiments {
        for trial in &experiment.trials {
            let (label, data, place) = (&trial.label(&experiment.name), datasets.get(trial)?, &trial.place);
            (workspace.observer)(Event::Timing { label: &placer.with_device(label, place) });
            let time = |cores: Option<usize>| {
                let work = |job: TrainingSetup| bench::bench(job, BenchMethod { seconds: SECONDS, profile, cores });
                placer.on_devices((&experiment.name, trial), place, label, &data, work)
            };
            // Work that is cut finely is more work, so one core gets its own cut.
            let on_one_core = cores.map(|_| time(Some(1))).transpose()?.map(|timing| timing.seconds);
            timings.push(Timing { on_one_core, ..time(cores)? });
        }
    }
    Ok(Ran::Here((experiments, timings)))
}
