//! The GPUs that this process can use. Looking for them takes time, so each kind is found once, on first use.

use std::path::Path;
use std::sync::LazyLock;

use crate::spec::{DeviceKind, Gpu, GpuUnavailable, Precision};

type FoundGpus = LazyLock<Result<Vec<Gpu>, GpuUnavailable>>;

static CUDA: FoundGpus = LazyLock::new(std::cfg_select! {
    feature = "cuda" => super::cuda::driver::list_gpus,
    _ => || Err(GpuUnavailable::NotBuiltIn),
});

static WGPU: FoundGpus = LazyLock::new(std::cfg_select! {
    feature = "wgpu" => wgpu::cards,
    _ => || Err(GpuUnavailable::NotBuiltIn),
});

pub fn find(kind: DeviceKind) -> Result<&'static [Gpu], &'static GpuUnavailable> {
    if kind == DeviceKind::Wgpu { WGPU.as_deref() } else { CUDA.as_deref() }
}

/// The version of NVRTC that compiles for a GPU, if it is one of CUDA.
#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
pub fn compiler_version(kind: DeviceKind, index: usize) -> Option<[i32; 2]> {
    std::cfg_select! {
        feature = "cuda" => (kind == DeviceKind::Cuda).then(|| super::cuda::driver::nvrtc_version(index)).flatten(),
        _ => None,
    }
}

/// The name and the version of the library that makes a GPU's large matmuls in this `precision`, if one does.
#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
pub fn matmul_library(kind: DeviceKind, index: usize, precision: Precision) -> Option<String> {
    std::cfg_select! {
        feature = "cuda" => {
            let version = (kind == DeviceKind::Cuda).then(|| super::cuda::driver::cublas_version(index, precision))??;
            Some(format!("cuBLASLt {version}"))
        }
        _ => None,
    }
}

/// Lets the files in a `folder` stand in for the CUDA kernels of this binary. An error says why they cannot.
#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
pub fn replace_kernels(folder: &Path) -> Result<(), String> {
    std::cfg_select! {
        feature = "cuda" => super::cuda::driver::replace_kernels(folder),
        _ => Err("this build has no CUDA kernels".into()),
    }
}

#[cfg(feature = "wgpu")]
pub mod wgpu {
    use burn::tensor::{Device, DeviceType};

    use super::{Gpu, GpuUnavailable};

    /// Lists wgpu's devices, with software renderers last.
    pub fn devices() -> Vec<Device> {
        let mut devices = Device::enumerate(DeviceType::Wgpu).into_vec();
        devices.sort_by_key(|device| device.identity().is_none_or(|identity| identity.physical.is_none()));
        devices
    }

    pub fn cards() -> Result<Vec<Gpu>, GpuUnavailable> {
        let card =
            |device: Device| Gpu { model: device.identity().map(|own| own.name).unwrap_or_default(), memory: None };
        let cards: Vec<_> = devices().into_iter().map(card).collect();
        if cards.is_empty() {
            return Err(GpuUnavailable::Absent("wgpu finds no Vulkan, Metal or DirectX device".into()));
        }
        Ok(cards)
    }
}
