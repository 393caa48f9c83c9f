//! Opens a trial's device for one job, and puts what goes wrong there into words.

use crate::data::Prepared;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::graph::Graph;
use crate::record::{Event, Observer};
use crate::runtime::fault::{self, Fault};
use crate::runtime::{Engine, Job};
use crate::spec::{Device, Machine, Trial};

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
    pub fn with_device(&self, label: &str, device: &Device) -> String {
        if device.kind.is_gpu() { format!("{label} on {}", self.machine.describe(device)) } else { label.into() }
    }

    /// `name` is what a message calls the trial.
    pub fn on_device<T>(
        &self,
        trial: &Trial<Graph>,
        device: &Device,
        name: &str,
        data: &Prepared,
        work: impl FnOnce(Job) -> T,
    ) -> Result<T> {
        let outcome = fault::catch(|| {
            let engine = Engine::new(self.machine, device, *trial.training.precision);
            work(Job { engine: &engine, graph: &trial.network, training: &trial.training, data })
        });
        outcome.map_err(|fault| {
            let device = self.machine.describe(device);
            let error = |what: &str| Diagnostic::error(Code::TrialFailed, format!("the trial {name} {what}"));
            match fault {
                Fault::OutOfMemory => error("ran out of memory on its GPU")
                    .note(format!("that is {device}, which other programs may be using too"))
                    .help("`accumulate` takes a batch in smaller pieces"),
                Fault::Device(cause) => error("failed on its device").note(format!("on {device}: {cause}")),
                Fault::Data(cause) => error("cannot read its data").note(cause),
                Fault::Bug => error("met a fault in exp itself"),
            }
        })
    }
}
