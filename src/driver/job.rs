//! Opens a trial's devices for one job, and puts what goes wrong there into words.

use crate::data::Prepared;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::graph::Graph;
use crate::plan::MemoryEstimator;
use crate::record::{Event, Observer};
use crate::runtime::Job;
use crate::runtime::fault::{Alarm, Fault};
use crate::spec::{Machine, Place, Trial};

/// As much of the driver as any thread may use.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub machine: &'a Machine,
    pub observer: Observer<'a>,
}

impl Site<'_> {
    pub fn tell(&self, diagnostic: &Diagnostic) {
        (self.observer)(Event::Diagnostic(diagnostic));
    }

    /// A trial's `label` for the progress lines. A GPU is named, because `auto` may have chosen it.
    pub fn with_device(&self, label: &str, place: &Place) -> String {
        let has_gpu = place.devices.iter().any(|device| device.kind.is_gpu());
        if has_gpu { format!("{label} on {}", self.machine.describe_all(place)) } else { label.into() }
    }

    /// `name` is what a message calls the trial.
    pub fn on_devices<T>(
        &self,
        trial: &Trial<Graph>,
        place: &Place,
        name: &str,
        data: &Prepared,
        work: impl FnOnce(Job) -> T,
    ) -> Result<T> {
        let (machine, place) = (self.machine, &self.machine.settle(place));
        let cut =
            &if place.parts > 1 { MemoryEstimator::new(machine).footprint(trial).parts } else { Default::default() };
        let (cores, graph, training) = (&super::machine::cores(place), &trial.network, &trial.training);
        let outcome = Alarm::over(|alarm| work(Job { machine, place, cores, cut, graph, training, data, alarm }));
        outcome.map_err(|(number, fault)| {
            let device = match machine.describe(&place.devices[number]) {
                only if place.devices.len() == 1 => only,
                one => format!("{} ({one})", place.device_names()[number]),
            };
            let error = |what: &str| Diagnostic::error(Code::TrialFailed, format!("the trial {name} {what}"));
            match fault {
                Fault::OutOfMemory => error("ran out of memory on its GPU")
                    .note(format!("that is {device}, which other programs may be using too"))
                    .help("`accumulate` takes a batch in smaller pieces"),
                Fault::Device(cause) => error("failed on its device").note(format!("on {device}: {cause}")),
                Fault::Data(cause) => error("cannot read its data").note(cause),
                Fault::Bug | Fault::Elsewhere => error("met a fault in exp itself"),
            }
        })
    }
}
