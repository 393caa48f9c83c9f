//! Opens a trial's devices for one job, and puts what goes wrong there into words.

use std::sync::Arc;

use crate::affinity::Pinned;
use crate::backend::error::{RunError, RunResult};
use crate::backend::gpus;
use crate::data::PreparedData;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::dist::ranks::{HostShare, RankAssignment, Team};
use crate::host::probe::{cores, cores_in_order};
use crate::ir::model::Graph;
use crate::metrics::supervision::Supervision;
use crate::plan::{Footprint, MemoryEstimator};
use crate::record::{Event, Observer};
use crate::runtime::alarm::Alarm;
use crate::runtime::setup::TrainingSetup;
use crate::spec::{Machine, Place, Precision, Trial};
use crate::transport::Session;

/// Puts jobs on this process's devices and on the other ranks. Any thread may use it.
#[derive(Clone, Copy)]
pub struct Placer<'a> {
    /// The machine that this process runs on.
    pub machine: &'a Machine,
    pub observer: Observer<'a>,
    pub team: Option<&'a Team>,
}

/// The devices and connections that one node has for a job.
pub struct NodeShare<'a> {
    pub machine: &'a Machine,
    /// The place, in which each device has been given its threads or its GPU.
    pub place: &'a Place,
    pub share: HostShare,
    pub cut: &'a Arc<[usize]>,
    pub recomputed: usize,
    pub session: Option<Session<'a>>,
}

/// Why a node ends a session: an error with the number of its device, or `None` because the job is done.
pub type Ending = Option<(usize, RunError)>;

impl NodeShare<'_> {
    /// Does this node's `work`. An error is the job's first on this node, with the number of its device.
    pub fn run<T>(
        self,
        trial: &Trial<Graph>,
        data: &PreparedData,
        work: impl FnOnce(TrainingSetup) -> RunResult<T>,
    ) -> Result<T, (usize, RunError)> {
        let (Self { machine, place, share, cut, recomputed, session }, graph, training) =
            (self, &trial.network, &trial.training);
        let _pinned = session.map(|_| Pinned::to(share.cores(&cores_in_order(), place)));
        let cores = &cores(place);
        Alarm::supervise(|alarm| {
            let supervisions = &Supervision::all(graph, &training.objectives, data);
            work(TrainingSetup {
                machine,
                place,
                cores,
                cut,
                recomputed,
                graph,
                training,
                data,
                supervisions,
                alarm,
                session,
            })
        })
    }
}

impl Placer<'_> {
    pub fn tell(&self, diagnostic: &Diagnostic) {
        (self.observer)(Event::Diagnostic(diagnostic));
    }

    /// Adds a trial's GPU to its `label` for the progress lines, because `auto` may have chosen it.
    pub fn with_device(&self, label: &str, place: &Place) -> String {
        let has_gpu = place.devices.iter().any(|device| device.kind.is_gpu());
        if has_gpu { format!("{label} on {}", self.machine.describe_all(place)) } else { label.into() }
    }

    /// Describes a `place` as the field `device` of a result does.
    pub fn device(&self, place: &Place, precision: Precision) -> String {
        let place = &self.settle(place);
        self.machine.used_in(precision).describe_all(place) + &self.libraries(place, precision)
    }

    /// Names the model of the first GPU of a `place` with its libraries, on which the rounding depends.
    pub fn gpu_arithmetic(&self, place: &Place, precision: Precision) -> Option<String> {
        let place = &self.settle(place);
        let (_, gpu) = self.machine.gpus_of(place).into_iter().flatten().next()?;
        Some(format!("{}{}", gpu.model, self.libraries(place, precision)))
    }

    /// The words that follow a device's name if its GPUs use cuBLASLt, or exchange gradients.
    fn libraries(&self, place: &Place, precision: Precision) -> String {
        let route: Option<String> = std::cfg_select! {
            feature = "cuda" => crate::dist::nccl::route(place),
            _ => None,
        };
        let route = route.map(|route| format!(", with gradients through {route}"));
        let library = place.devices.iter().zip(self.machine.gpus_of(place)).find_map(|(device, gpu)| {
            let (index, _) = gpu.filter(|_| device.has_our_cuda_kernels())?;
            Some(format!(", with {}", gpus::matmul_library(device.kind, index, precision)?))
        });
        library.unwrap_or_default() + &route.unwrap_or_default()
    }

    /// Gives each device of `place` the threads or the GPU that this node has for it.
    pub fn settle(&self, place: &Place) -> Place {
        self.share(place).settle(self.machine, place)
    }

    fn share(&self, place: &Place) -> HostShare {
        self.team.filter(|_| place.nodes > 1).map_or(HostShare::ALL, |team| team.share(place.nodes, 0))
    }

    /// Does the `work` on all nodes of a `place`. `name` is what an error message calls the trial.
    pub fn on_devices<T>(
        &self,
        (experiment, trial): (&str, &Trial<Graph>),
        place: &Place,
        name: &str,
        data: &PreparedData,
        work: impl FnOnce(TrainingSetup) -> RunResult<T>,
    ) -> Result<T> {
        let (machine, share, place) = (self.machine, self.share(place), &self.settle(place));
        let Footprint { parts: cut, recomputed, .. } = &MemoryEstimator::new(machine).footprint(trial);
        let recomputed = recomputed.level;
        let team = (place.nodes > 1).then(|| self.team.expect("the ranks have been started"));
        let session = team.map(|team| {
            team.assign(place.nodes, |session, share| RankAssignment {
                session,
                experiment: experiment.into(),
                shares: trial.shares.clone(),
                cut: cut.to_vec(),
                recomputed,
                normalizer: [data.normalizer.mean.clone(), data.normalizer.std.clone()],
                share,
            })
        });
        let outcome = NodeShare { machine, place, share, cut, recomputed, session }.run(trial, data, work);
        let remote = session.and_then(Session::reason::<Ending>).and_then(|(node, ending)| Some((node, ending?)));
        session.inspect(|session| session.end(1..place.nodes, &Ending::None));

        outcome.map_err(|own| {
            let (node, (number, cause)) = remote.unwrap_or((0, own));
            let device = match machine.describe(&place.devices[number]) {
                only if place.devices.len() == 1 => only,
                one => format!("{} ({one})", place.device_names()[number]),
            };
            let error = explain(name, &device, cause);
            team.into_iter().fold(error, |error, team| error.note(format!("that was {}", team.name(node))))
        })
    }
}

/// Turns an error on a `device` into a message about the trial `name`.
pub fn explain(name: &str, device: &str, cause: RunError) -> Diagnostic {
    let error = |what: &str| Diagnostic::error(Code::TrialFailed, format!("the trial {name} {what}"));
    match cause {
        RunError::OutOfMemory => error("ran out of memory on its GPU")
            .note(format!("that is {device}, which other programs may be using too"))
            .help("`accumulate` takes a batch in smaller micro-batches"),
        RunError::Device(cause) => error("failed on its device").note(format!("on {device}: {cause}")),
        RunError::Data(cause) => error("cannot read its data").note(cause),
        RunError::Index(place) => error("has an index that is out of range").note(place),
        RunError::Bug | RunError::Aborted => error("met a bug in exp itself"),
    }
}
