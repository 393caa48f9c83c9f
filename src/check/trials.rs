//! The checks of each trial as a whole.

use std::collections::HashMap;
use std::sync::Arc;

use super::start::Starts;
use super::{memory, place, pretrained, training};
use crate::diagnostic::Diagnostic;
use crate::graph::Graph;
use crate::plan::{Footprint, MemoryEstimator};
use crate::spec::{DeviceKind, Machine, Trial};

/// It does once what trials have in common.
pub struct Checker<'a> {
    machine: &'a Machine,
    to_run: bool,
    estimator: MemoryEstimator<'a>,
    lints: HashMap<*const Graph, Vec<Diagnostic>>,
    pub starts: Option<Starts<'a>>,
}

impl<'a> Checker<'a> {
    pub fn new(machine: &'a Machine, to_run: bool) -> Self {
        Self { machine, to_run, estimator: MemoryEstimator::new(machine), lints: HashMap::new(), starts: None }
    }

    pub fn check(&mut self, trial: &'a Trial<Graph>, experiment: &str) -> (Footprint, Vec<Diagnostic>) {
        let (graph, footprint) = (&trial.network, self.estimator.footprint(trial));
        let outputs = trial.training.objectives.iter().enumerate();
        let of_outputs = outputs.filter_map(|(output, aim)| graph.lint_output(output, aim, &trial.data));
        let lints = self.lints.entry(Arc::as_ptr(graph)).or_insert_with(|| graph.lints()).iter().cloned();
        let found = (of_outputs.chain(lints).map(|lint| lint.blame(&graph.span)))
            .chain(place::check(trial, &footprint, self.machine, self.to_run))
            .chain(memory::check(trial, &footprint, &mut self.estimator))
            .chain(training::check(trial))
            .chain(pretrained::check(trial))
            .chain(self.starts.as_mut().and_then(|starts| starts.check(trial, experiment)))
            .collect();
        (footprint, found)
    }
}

/// `auto` is CUDA where the machine has it.
pub fn settle_devices(trial: &mut Trial<Graph>, machine: &Machine) {
    let has_cuda = || machine.gpus(DeviceKind::Cuda).is_ok_and(|gpus| !gpus.is_empty());
    for device in trial.place.value.devices.iter_mut().filter(|device| device.kind == DeviceKind::Auto && has_cuda()) {
        device.kind = DeviceKind::Cuda;
    }
}
