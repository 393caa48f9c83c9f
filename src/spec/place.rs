//! Where a trial asks to run.

use super::{Isa, Training};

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
    /// Of what does the arithmetic.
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

/// What is left out is the machine's own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    pub kind: DeviceKind,
    /// Of a GPU. Without one it is the first that the placement has not taken.
    pub index: Option<usize>,
    pub model: Option<String>,
    pub threads: Option<usize>,
    pub isa: Option<Isa>,
    pub memory: Option<u64>,
    /// Whether each operation has a kernel of its own.
    pub is_unfused: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// Those of one node, replica after replica. Each replica has one for each part of the model.
    pub devices: Vec<Device>,
    pub parts: usize,
    pub micro_batches: usize,
    pub nodes: usize,
    /// Without one, the replicas split each batch and sum their gradients.
    pub server: Option<Server>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Server {
    pub replica: bool,
    pub dispatch: bool,
    pub courier: bool,
    pub max_staleness: Option<usize>,
}

impl From<Device> for Place {
    fn from(device: Device) -> Self {
        Self { devices: vec![device], parts: 1, micro_batches: 1, nodes: 1, server: None }
    }
}

impl Place {
    pub const MAX_DEVICES: usize = 1024;

    /// Copies of the model, on all nodes together.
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

    /// Whether this means no more than its first device does.
    pub fn is_one_device(&self) -> bool {
        self.devices.len() == 1 && self.nodes == 1 && self.micro_batches == 1 && self.server.is_none()
    }

    /// Of the devices that are no GPU, and that say how many they have.
    pub fn threads(&self) -> usize {
        self.devices.iter().filter(|device| !device.kind.is_gpu()).filter_map(|device| device.threads).sum()
    }

    /// That a server with `dispatch` has handed out: for each worker one that is ready, one in use and one on its way back.
    pub fn batches_ahead(&self) -> Option<usize> {
        self.server.filter(|server| server.dispatch).map(|_| 3 * self.replicas())
    }

    /// That memory holds, where samples are made ahead of the step. Without a server they are one in use, one ready and one in
    /// the making. Workers with fixed shares make their own, as do those of a server on several nodes.
    pub fn pieces_ahead(&self, training: &Training) -> usize {
        let of_a_server =
            self.batches_ahead().map_or(0, |batches| (batches + 1) * training.batch.div_ceil(training.piece));
        match self.server {
            Some(_) if self.nodes > 1 => 0,
            Some(_) => of_a_server,
            None => 3,
        }
    }

    pub fn first(&self) -> &Device {
        &self.devices[0]
    }

    /// For each device, its number among those of its kind.
    fn indices(&self) -> Vec<usize> {
        let taken: Vec<_> =
            self.devices.iter().filter_map(|device| Some((device.kind.name(), device.index?))).collect();
        let mut next = std::collections::HashMap::new();
        let number = |device: &Device| {
            device.index.unwrap_or_else(|| {
                let (kind, next) = (device.kind.name(), next.entry(device.kind.name()).or_insert(0..));
                next.find(|&index| !taken.contains(&(kind, index))).expect("the numbers do not run out")
            })
        };
        self.devices.iter().map(number).collect()
    }

    /// Such as `cuda:1`. A processor that is the only device has no number.
    pub fn device_names(&self) -> Vec<String> {
        let name = |(device, index): (&Device, usize)| match device.kind.name() {
            kind if self.devices.len() == 1 && !device.kind.is_gpu() => kind.to_string(),
            kind => format!("{kind}:{index}"),
        };
        self.devices.iter().zip(self.indices()).map(name).collect()
    }
}
