//! Our CUDA kernels, and the calls to NVIDIA's driver that run them.
//!
//! A [`LaunchQueue`] only describes launches, and needs no GPU. An [`OpenGpu`] compiles them for their shapes and
//! replays them as one CUDA graph. No kernel adds floats atomically, so one model of GPU always gives the same bits.

mod compile;
mod cublas;
mod device;
mod epilogue;
mod flash;
mod gemm;
mod gemm_bf16;
mod gemm_f32;
mod graph;
mod graph_handle;
mod handles;
mod launch;
mod layout;
mod libraries;
mod library_gemm;
mod modules;
mod nccl;
mod nvrtc;
mod overrides;
mod pack_check;
mod packs;
mod queue;
mod slice;
mod sources;
mod transfer;

#[cfg(test)]
pub use compile::KernelCompiler;
pub use device::{OpenGpu, cublas_version, list_gpus, nvrtc_version};
pub use epilogue::{DeviceEpilogue, NormSums, Statistics, activation_kind};
pub use flash::FlashPass;
pub use gemm::{Gemm, GemmProblem};
pub use graph::CudaGraph;
pub use handles::{Memory, ReadOnlyMemory};
#[cfg(test)]
pub use launch::Kernel;
pub use launch::{Arg, GpuTarget, TensorCores};
pub use nccl::{AllReduce, Communicator, nccl_version};
#[cfg(test)]
pub use nvrtc::Nvrtc;
pub use pack_check::compare_pack;
pub use queue::{LaunchQueue, RESIDENT, THREADS, WARP};
pub use slice::{DeviceMatrix, DeviceSlice, pack_len};
pub use sources::{KernelFile, replace_kernels};

use crate::backend::error::RunError;

impl From<cudarc::driver::DriverError> for RunError {
    fn from(error: cudarc::driver::DriverError) -> Self {
        if error.0 == cudarc::driver::sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return RunError::OutOfMemory;
        }
        let words = error.error_string().map(|words| words.to_string_lossy()).unwrap_or_default();
        RunError::Device(format!("the CUDA driver says: {words} ({:?})", error.0))
    }
}
