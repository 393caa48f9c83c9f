//! Lists the CUDA devices, opens one, and loads kernels into it.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use cudarc::driver::sys::{self, CUdevice_attribute::*};
use cudarc::driver::{DriverError, result};

use super::compile::KernelCompiler;
use super::cublas::CublasLt;
use super::handles::{self, Memory, Staging, Stream};
use super::launch::{GpuTarget, TensorCores};
use super::libraries::driver_version;
use super::modules::KernelLoader;
use super::nvrtc::Nvrtc;
use super::overrides::KernelOverrides;
use super::packs::PackMember;
use super::queue::LANES;
use crate::backend::error::{RunError, RunResult};
use crate::spec::{self, GpuUnavailable, Precision};

/// Lists the GPUs in the driver's order, or says why none can be used.
pub fn list_gpus() -> Result<Vec<spec::Gpu>, GpuUnavailable> {
    // SAFETY: it only tries to open the library, which is NVIDIA's.
    if !unsafe { sys::is_culib_present() } {
        return Err(GpuUnavailable::Absent("NVIDIA's driver is not installed".into()));
    }
    let card = |ordinal| {
        let device = result::device::get(ordinal)?;
        // SAFETY: the driver has just named the device.
        let memory = unsafe { result::device::total_mem(device)? };
        let gpu = spec::Gpu { model: result::device::get_name(device)?, memory: Some(memory as u64) };
        Ok((gpu, Nvrtc::find(capability(device)?, driver_version()?).err()))
    };
    let cards: Result<Vec<_>, DriverError> =
        result::init().and_then(|()| (0..result::device::get_count()?).map(card).collect());
    let cards = cards.map_err(|error| match RunError::from(error) {
        RunError::Device(cause) => GpuUnavailable::Absent(cause),
        _ => GpuUnavailable::Absent("the CUDA driver has no memory to start with".into()),
    })?;
    // The first is the fastest, and the one that `auto` takes.
    match cards.first() {
        None => Err(GpuUnavailable::Absent("the CUDA driver finds no GPU".into())),
        Some((_, Some(cause))) => Err(GpuUnavailable::Nvrtc(cause.clone())),
        Some((_, None)) => Ok(cards.into_iter().map(|(gpu, _)| gpu).collect()),
    }
}

/// The version of NVRTC that serves a GPU, which need not be open.
pub fn nvrtc_version(ordinal: usize) -> Option<[i32; 2]> {
    let device = result::device::get(ordinal as i32).ok()?;
    Some(Nvrtc::find(capability(device).ok()?, driver_version().ok()?).ok()?.version)
}

/// In f32, our own matmuls use the tensor cores and those of cuBLASLt do not.
fn gains_from_the_library(capability: usize, precision: Precision) -> bool {
    precision != Precision::F32 && TensorCores::of(capability) != TensorCores::None
}

/// The version of cuBLASLt that makes a GPU's large matmuls in this `precision`, if any does.
pub fn cublas_version(ordinal: usize, precision: Precision) -> Option<String> {
    let capability = capability(result::device::get(ordinal as i32).ok()?).ok()?;
    Some(gains_from_the_library(capability, precision).then(CublasLt::installed)??.version())
}

fn attribute(device: sys::CUdevice, what: sys::CUdevice_attribute) -> Result<usize, DriverError> {
    // SAFETY: the driver has named the device.
    unsafe { result::device::get_attribute(device, what) }.map(|value| value as usize)
}

/// The compute capability, such as 90.
fn capability(device: sys::CUdevice) -> Result<usize, DriverError> {
    Ok(10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
}

/// A GPU in use. It is the current CUDA device of the thread that opened it, until that thread opens another.
pub struct OpenGpu {
    pub target: GpuTarget,
    pub(super) loader: KernelLoader,
    /// A small trial has this, and gives it its steps in place of `stream` while other such trials are on the GPU.
    pub(super) member: Option<Rc<PackMember>>,
    /// All work is on this stream, except for long uploads.
    pub(super) stream: Stream,
    pub(super) uploads: Stream,
    pub(super) stagings: RefCell<Vec<Rc<Staging>>>,
    /// The memory of each scratch lane, as long as any graph has needed it to be.
    pub(super) scratch: RefCell<[Option<Rc<Memory>>; LANES + 1]>,
}

impl OpenGpu {
    /// Opens a GPU, whose kernels are compiled on `threads` threads and kept in the folder `cache`.
    pub fn open(ordinal: usize, precision: Precision, cache: Option<PathBuf>, threads: usize) -> RunResult<Self> {
        result::init()?;
        let device = result::device::get(ordinal as i32)?;
        handles::make_current(ordinal)?;
        let (capability, ask) = (capability(device)?, |what| attribute(device, what));
        let nvrtc = Nvrtc::find(capability, driver_version()?).map_err(RunError::Device)?;
        Ok(Self {
            target: GpuTarget {
                multiprocessors: ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
                shared_bytes: ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
                tensor_cores: TensorCores::of(capability),
                precision,
                uses_library: gains_from_the_library(capability, precision),
                is_packable: false,
                forced_tile: KernelOverrides::installed().and_then(|overrides| overrides.tile),
            },
            loader: KernelLoader::new(KernelCompiler { nvrtc, capability, cache, threads }, ordinal),
            member: None,
            stream: Stream::new()?,
            uploads: Stream::new()?,
            stagings: Default::default(),
            scratch: Default::default(),
        })
    }

    pub fn ordinal(&self) -> usize {
        self.loader.ordinal
    }

    pub fn free_bytes(&self) -> RunResult<u64> {
        Ok(result::mem_get_info()?.0 as u64)
    }

    pub fn finish(&self) -> RunResult<()> {
        handles::finish()
    }

    /// Lets the graphs that it records from now on share their launches with those of other trials.
    pub fn allow_packs(&mut self) -> RunResult<()> {
        self.member = Some(PackMember::join(&self.loader, self.target)?);
        self.target.is_packable = true;
        Ok(())
    }

    /// Marks the end of a step. The commands before it may be held back until then, or until something waits for them.
    pub fn end_step(&self) -> RunResult<()> {
        self.member.as_ref().map_or(Ok(()), |member| member.end_step())
    }

    /// The member, if it `takes` the next command.
    pub(super) fn member_if(
        &self,
        takes: impl FnOnce(&PackMember) -> RunResult<bool>,
    ) -> RunResult<Option<&Rc<PackMember>>> {
        let Some(member) = &self.member else { return Ok(None) };
        Ok(takes(member)?.then_some(member))
    }
}

impl Drop for OpenGpu {
    fn drop(&mut self) {
        _ = self.finish();
    }
}
