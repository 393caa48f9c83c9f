//! Turns the estimates of a trial's memory and time into the resources that its Slurm job asks for.

use indexmap::IndexMap;

use crate::ir::model::Graph;
use crate::plan::Footprint;
use crate::record::Resources;
use crate::schedule::resource_pool::Demand;
use crate::spec::{Machine, Place, Trial};

const MIB: u64 = 1 << 20;
/// The memory for the program and its libraries, without and with a GPU's driver and kernel compiler.
const SPARE_BYTES: [u64; 2] = [512 * MIB, 3072 * MIB];
const MEMORY_MARGIN: f64 = 1.25;
/// The margin is wide, because the steps were measured on another machine, without data and without evaluations.
const TIME_MARGIN: f64 = 2.0;
/// The time that a job gets for reading its data.
const START_SECONDS: f64 = 300.0;
const DECISION_SECONDS: f64 = 600.0;

/// What the trials of one task need.
#[derive(Clone)]
pub struct Needs {
    nodes: usize,
    cpus: usize,
    gpus: Option<String>,
    exclusive: bool,
    /// The main memory that they need besides the data.
    bytes: u64,
    /// It is `None` where the steps could not be measured.
    pub seconds: Option<f64>,
}

impl Needs {
    pub fn new(trial: &Trial<Graph>, footprint: &Footprint, machine: &Machine) -> Self {
        let place = &trial.place;
        let (mut gpus, mut seen) = (IndexMap::<_, usize>::new(), std::collections::HashSet::new());
        for (device, gpu) in place.devices.iter().zip(machine.gpus_of(place)) {
            // The workers of a parameter server may share a GPU.
            if let Some((at, _)) = gpu.filter(|&(at, _)| seen.insert(at)) {
                let count = gpus.entry(&machine.slurm.gres[at]).or_default();
                // A job numbers its own GPUs from 0.
                *count = (*count + 1).max(device.index.map_or(0, |index| index + 1));
            }
        }
        let for_gpus = machine.threads * gpus.values().sum::<usize>() / machine.slurm.gres.len().max(1);
        let is_open = place.devices.iter().any(|device| !device.kind.is_gpu() && device.threads.is_none());
        let cpus = match is_open {
            true if place.is_one_device() && !trial.exclusive => Demand::new(trial, footprint, machine).threads,
            true => machine.threads,
            false => for_gpus + place.threads(),
        };
        let gres = gpus
            .iter()
            .map(|(name, count)| name.as_ref().map_or(format!("gpu:{count}"), |name| format!("gpu:{name}:{count}")));
        Self {
            nodes: place.nodes,
            cpus: cpus.clamp(1, machine.threads),
            gpus: gres.reduce(|all, next| format!("{all},{next}")),
            exclusive: trial.exclusive,
            bytes: footprint.beside_the_data(trial),
            seconds: Some(0.0),
        }
    }

    /// The needs of one task that does both, one after the other.
    pub fn then(self, next: Self) -> Self {
        Self { seconds: self.seconds.zip(next.seconds).map(|(own, more)| own + more), ..self.or(next) }
    }

    /// The needs of an array that has both tasks.
    pub fn or(&self, other: Self) -> Self {
        Self {
            cpus: self.cpus.max(other.cpus),
            exclusive: self.exclusive || other.exclusive,
            bytes: self.bytes.max(other.bytes),
            seconds: self.seconds.zip(other.seconds).map(|(own, theirs)| own.max(theirs)),
            ..other
        }
    }

    /// The resources to ask for. A job reads all the data of its file, which has `data_bytes`.
    pub fn resources(&self, data_bytes: u64, machine: &Machine) -> Resources {
        let bytes = (self.bytes.saturating_add(data_bytes) as f64 * MEMORY_MARGIN) as u64;
        let bytes = bytes.saturating_add(SPARE_BYTES[usize::from(self.gpus.is_some())]);
        let wanted = self.seconds.map(|own| (TIME_MARGIN * own + START_SECONDS + machine.slurm.warning as f64) / 60.0);
        let mebibytes = (bytes.div_ceil(64 * MIB) * 64).min(machine.memory.map_or(u64::MAX, |most| most.div_ceil(MIB)));
        let minutes = [wanted.map(|minutes| minutes.ceil() as u64), machine.slurm.max_time.map(|most| most / 60)];
        Resources {
            nodes: self.nodes,
            cpus: self.cpus,
            gpus: self.gpus.clone(),
            exclusive: self.exclusive,
            memory_bytes: mebibytes.saturating_mul(MIB),
            minutes: minutes.into_iter().flatten().min(),
        }
    }

    /// Tasks of one class go into one array. None then asks for more than twice the memory or time that it needs.
    pub fn class(&self, data_bytes: u64, machine: &Machine) -> String {
        let Resources { nodes, cpus, gpus, exclusive, memory_bytes, minutes } = self.resources(data_bytes, machine);
        format!("{:?}", (nodes, cpus, gpus, exclusive, memory_bytes.ilog2(), minutes.map(u64::ilog2)))
    }
}

/// Gives a CPU that does not say how many threads it has those of its job.
pub fn place_within(place: &Place, needs: &Needs) -> Place {
    let mut place = place.clone();
    if place.is_one_device() && !place.first().kind.is_gpu() {
        place.devices[0].threads.get_or_insert(needs.cpus);
    }
    place
}

/// The needs of a task that decides. It measures steps of the trials that follow, so it needs the memory of `all`.
pub fn for_a_decision(all: impl Iterator<Item = Needs>) -> Needs {
    let bytes = all.filter(|needs| needs.gpus.is_none()).map(|needs| needs.bytes).max().unwrap_or(0);
    Needs { nodes: 1, cpus: 1, gpus: None, exclusive: false, bytes, seconds: Some(DECISION_SECONDS / TIME_MARGIN) }
}
