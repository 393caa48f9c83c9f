//! Placement: the devices that a trial asks for, and its data, model or parameter-server parallelism.

use super::{Isa, Training};

/// A step of at most this many FLOPs leaves most of a GPU idle, so such trials share one.
pub const FLOPS_THAT_SHARE_A_GPU: f64 = 2e10;
/// No more trials than this share a GPU, or one launch on it.
pub const MOST_TRIALS_ON_A_GPU: usize = 64;

/// The backend that a device uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    /// CUDA where the machine has it, and otherwise the CPU.
    #[default]
    Auto,
    Cpu,
    Cuda,
    Wgpu,
    Reference,
}

impl DeviceKind {
    /// Returns the backend's name. An `Auto` that has not become CUDA is the CPU.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto | Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Wgpu => "wgpu",
            Self::Reference => "reference",
        }
    }

    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::Wgpu)
    }
}

/// One device that a trial asks for. A setting that is `None` is taken from the machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    pub kind: DeviceKind,
    /// The index of a GPU. Without one, the device is the first GPU that the placement has not taken.
    pub index: Option<usize>,
    pub model: Option<String>,
    pub threads: Option<usize>,
    pub isa: Option<Isa>,
    pub memory: Option<u64>,
    /// Whether kernel fusion is off, so that each operation has a kernel of its own.
    pub is_unfused: bool,
    /// Whether a CUDA GPU runs burn's own operators, and none of our kernels.
    pub is_reference: bool,
}

impl Device {
    pub fn has_our_cpu_kernels(&self) -> bool {
        matches!(self.kind, DeviceKind::Auto | DeviceKind::Cpu)
    }

    pub fn has_our_cuda_kernels(&self) -> bool {
        self.kind == DeviceKind::Cuda && !self.is_reference
    }

    /// Whether it runs burn's own operators.
    pub fn is_on_burn(&self) -> bool {
        self.is_reference || matches!(self.kind, DeviceKind::Wgpu | DeviceKind::Reference)
    }
}

/// The devices that one trial trains on, and how the work is divided between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// The devices of one node, replica after replica. Each replica has one for each part of the model.
    pub devices: Vec<Device>,
    pub parts: usize,
    pub micro_batches: usize,
    pub nodes: usize,
    /// Without a parameter server, the replicas split each batch and all-reduce their gradients.
    pub server: Option<ServerOptions>,
    /// Whether the replicas divide the weights, their gradients and the optimizer's state among them.
    pub is_sharded: bool,
}

/// The arguments of `parameter_server(…)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ServerOptions {
    pub replica: bool,
    pub dispatch: bool,
    pub courier: bool,
    pub max_staleness: Option<usize>,
}

impl From<Device> for Place {
    fn from(device: Device) -> Self {
        Self { devices: vec![device], parts: 1, micro_batches: 1, nodes: 1, server: None, is_sharded: false }
    }
}

impl Place {
    pub const MAX_DEVICES: usize = 1024;

    /// Returns the number of copies of the model, on all nodes together.
    pub fn replicas(&self) -> usize {
        self.devices.len() / self.parts * self.nodes
    }

    /// The most samples of `batch` that one replica gets.
    pub fn share_of(&self, batch: usize) -> usize {
        if self.server.is_some() { batch } else { batch.div_ceil(self.replicas()) }
    }

    pub fn on_one_node(&self) -> Self {
        Self { nodes: 1, ..self.clone() }
    }

    /// Whether the placement is equivalent to its first device alone.
    pub fn is_one_device(&self) -> bool {
        self.devices.len() == 1 && self.nodes == 1 && self.micro_batches == 1 && self.server.is_none()
    }

    /// Whether a trial whose micro-batch takes so many `flops` to train on may share its GPU and its launches.
    pub fn can_share_a_gpu(&self, flops: f64) -> bool {
        self.is_one_device() && self.first().has_our_cuda_kernels() && flops <= FLOPS_THAT_SHARE_A_GPU
    }

    /// Returns the sum of the threads that the CPU devices ask for explicitly.
    pub fn threads(&self) -> usize {
        self.devices.iter().filter(|device| !device.kind.is_gpu()).filter_map(|device| device.threads).sum()
    }

    /// Counts the batches that a `dispatch` server has handed out: per worker one ready, one in use and one returning.
    pub fn batches_ahead(&self) -> Option<usize> {
        self.server.filter(|server| server.dispatch).map(|_| 3 * self.replicas())
    }

    /// Counts the prefetched micro-batches in memory. Without a server, one is in use, one ready and one being made.
    /// Workers with fixed shares make their own, as do those of a server on several nodes.
    pub fn micro_batches_ahead(&self, training: &Training) -> usize {
        let of_a_server =
            self.batches_ahead().map_or(0, |batches| (batches + 1) * training.batch.div_ceil(training.micro_batch));
        match self.server {
            Some(_) if self.nodes > 1 => 0,
            Some(_) => of_a_server,
            None => 3,
        }
    }

    pub fn first(&self) -> &Device {
        &self.devices[0]
    }

    /// Returns a name such as `cuda:1` for each device. A CPU that is the only device has no number.
    pub fn device_names(&self) -> Vec<String> {
        if self.devices.len() == 1 && !self.first().kind.is_gpu() {
            return vec![self.first().kind.name().into()];
        }
        let taken = Vec::from_iter(self.devices.iter().filter_map(|device| Some((device.kind.name(), device.index?))));
        let mut numbers = std::collections::HashMap::new();
        let name = |device: &Device| {
            let kind = device.kind.name();
            let free = || numbers.entry(kind).or_insert(0..).find(|&index| !taken.contains(&(kind, index)));
            format!("{kind}:{}", device.index.or_else(free).expect("the numbers do not run out"))
        };
        self.devices.iter().map(name).collect()
    }
}
