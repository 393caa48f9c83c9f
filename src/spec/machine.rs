//! The hardware that trials are checked against and placed on.

use std::sync::Arc;

use super::{Device, DeviceKind, Interconnect, Isa, Place, Precision, SlurmOptions};
use crate::diagnostic::{Source, plural};

/// The CPU, memory, GPUs and nodes of this machine, or of one that a machine file describes.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The name that `--machine` gave. It is `None` for the machine that this process runs on.
    pub name: Option<String>,
    /// The CPU's model name.
    pub cpu: String,
    pub threads: usize,
    pub isa: Isa,
    pub memory: Option<u64>,
    /// The GPUs of one node.
    pub gpus: Gpus,
    /// The number of nodes. For this machine, it is the number of MPI ranks that a launcher has started.
    pub nodes: Option<usize>,
    pub link: Option<Interconnect>,
    pub slurm: SlurmOptions,
    /// The machine file that describes it.
    pub source: Option<Arc<Source>>,
}

/// What is known of a machine's GPUs.
#[derive(Clone, Debug)]
pub enum Gpus {
    /// The GPUs have not been probed.
    Unknown,
    /// A machine file lists them, and each serves for any backend.
    Described(Vec<Gpu>),
    /// This function probes for the GPUs of a backend.
    Found(fn(DeviceKind) -> Result<&'static [Gpu], &'static GpuUnavailable>),
}

/// Why there is no GPU of some kind to use.
#[derive(Debug)]
#[allow(dead_code, reason = "which of these can arise depends on the features")]
pub enum GpuUnavailable {
    NotBuiltIn,
    /// No such GPU is present. The text says what was found instead.
    Absent(String),
    /// No installed NVRTC can compile for the GPU. The text says why.
    Nvrtc(String),
}

impl GpuUnavailable {
    pub fn describe(&self, kind: DeviceKind) -> String {
        match self {
            GpuUnavailable::NotBuiltIn => format!("exp was built without `--features {}`", kind.name()),
            GpuUnavailable::Absent(cause) | GpuUnavailable::Nvrtc(cause) => cause.clone(),
        }
    }
}

/// One GPU, with its memory in bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Gpu {
    pub model: String,
    pub memory: Option<u64>,
}

impl Gpu {
    /// Whether this GPU's name contains `model`, ignoring letter case, spaces and hyphens.
    fn is_a(&self, model: &str) -> bool {
        Machine::normalized_name(&self.model).contains(&Machine::normalized_name(model))
    }
}

impl Machine {
    pub const MAX_THREADS: usize = 1024;

    /// Describes a machine of which only the CPU is known.
    pub fn new(cpu: String, threads: usize, isa: Isa) -> Self {
        Self {
            name: None,
            cpu,
            threads,
            isa,
            memory: None,
            gpus: Gpus::Unknown,
            nodes: None,
            link: None,
            slurm: SlurmOptions::default(),
            source: None,
        }
    }

    /// Normalises the name of a machine or a GPU for comparison.
    pub fn normalized_name(name: &str) -> String {
        name.to_lowercase().replace([' ', '-', '_'], "")
    }

    pub fn threads_and_isa(&self, device: &Device) -> (usize, Isa) {
        (device.threads.unwrap_or(self.threads), device.isa.unwrap_or(self.isa))
    }

    /// The machine without the instructions that a training in this `precision` has no use for.
    pub fn used_in(&self, precision: Precision) -> Self {
        Self { isa: self.isa.used_in(precision), ..self.clone() }
    }

    /// Returns the GPUs for a backend, or an empty list if they are unknown.
    pub fn gpus(&self, kind: DeviceKind) -> Result<&[Gpu], &GpuUnavailable> {
        match &self.gpus {
            Gpus::Unknown => Ok(&[]),
            Gpus::Described(gpus) => Ok(gpus),
            Gpus::Found(find) => find(kind),
        }
    }

    /// Returns the index and the GPU of a device that is the only one of its place.
    pub fn gpu_of(&self, device: &Device) -> Option<(usize, &Gpu)> {
        self.gpus_of(&device.clone().into())[0]
    }

    /// Assigns a GPU and its index to each device of `place`. Those that ask for an index or a model choose first.
    pub fn gpus_of(&self, place: &Place) -> Vec<Option<(usize, &Gpu)>> {
        let mut found = vec![None; place.devices.len()];
        let mut requests: Vec<_> =
            place.devices.iter().enumerate().filter(|(_, device)| device.kind.is_gpu()).collect();
        requests.sort_by_key(|(_, device)| (device.index.is_none(), device.model.is_none()));
        let mut taken = Vec::new();
        for (position, Device { kind, index, model, .. }) in requests {
            let fits = |&(at, gpu): &(usize, &Gpu)| {
                index.is_none_or(|index| index == at) && model.as_ref().is_none_or(|model| gpu.is_a(model))
            };
            let may_share = index.is_some() && place.server.is_some();
            let all = self.gpus(*kind).unwrap_or_default().iter().enumerate();
            found[position] = all.filter(fits).find(|(at, _)| may_share || !taken.contains(at));
            taken.extend(found[position].map(|(at, _)| at));
        }
        found
    }

    pub fn has_gpus_for(&self, place: &Place) -> bool {
        place.devices.iter().zip(self.gpus_of(place)).all(|(device, gpu)| !device.kind.is_gpu() || gpu.is_some())
    }

    /// Gives each of several devices its GPU, or an equal share of the threads that no other has asked for.
    pub fn settle(&self, place: &Place) -> Place {
        if place.is_one_device() {
            return place.clone();
        }
        let open = place.devices.iter().filter(|device| !device.kind.is_gpu() && device.threads.is_none()).count();
        let share = (self.threads.saturating_sub(place.threads()) / open.max(1)).max(1);
        let settle = |(device, gpu): (&Device, Option<(usize, &Gpu)>)| match device.kind.is_gpu() {
            true => Device { index: gpu.map(|(index, _)| index).or(device.index), ..device.clone() },
            false => Device { threads: device.threads.or(Some(share)), ..device.clone() },
        };
        Place { devices: place.devices.iter().zip(self.gpus_of(place)).map(settle).collect(), ..place.clone() }
    }

    pub fn describe(&self, device: &Device) -> String {
        let (cpu, (threads, isa)) = (&self.cpu, self.threads_and_isa(device));
        let described = match device.kind {
            DeviceKind::Auto | DeviceKind::Cpu => {
                format!("{cpu}, {}, {isa}", plural(threads, "thread"))
            }
            other => format!("{}, {}", self.gpu_of(device).map_or(cpu, |(_, gpu)| &gpu.model), other.name()),
        };
        match device {
            Device { is_reference: true, .. } => described + ", with burn's operators",
            Device { is_unfused: true, .. } => described + ", without fusion",
            _ => described,
        }
    }

    pub fn describe_all(&self, place: &Place) -> String {
        let each = Vec::from_iter(self.settle(place).devices.iter().map(|device| self.describe(device)));
        let alike = |same: &[String]| {
            if each.len() == 1 { same[0].clone() } else { format!("{} × ({})", same.len(), same[0]) }
        };
        let node = Vec::from_iter(each.chunk_by(|a, b| a == b).map(alike)).join(" and ");
        if place.nodes > 1 { format!("{} nodes, each with {node}", place.nodes) } else { node }
    }
}
