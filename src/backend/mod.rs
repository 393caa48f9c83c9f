//! The backends: a device as the executor sees it, which keeps tensors and carries out instructions.

mod burn_ops;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod error;
pub mod gpus;
mod operand;
mod operations;
pub mod step;

use std::cell::RefCell;
use std::sync::OnceLock;

pub use burn::backend::DispatchTensor;
use burn::tensor::{Device, Tensor, TensorData};

use crate::data::MicroBatch;
use crate::ir::program::Op;
use crate::spec::{self, DeviceKind, Machine, Precision};
use cpu::kernels::{Cpu, best_isa, peak_flops};
#[cfg(feature = "cuda")]
use cuda::CudaBackend;
use error::{RunError, RunResult};
pub use operand::{Buffer, Operand};
use step::Step;

/// Values that may still be on their way from the device. Calling it waits for them.
pub type Fetched = Box<dyn FnOnce() -> RunResult<Vec<f32>>>;

/// One open device, with the kernels that run on it.
#[derive(Debug)]
pub enum Backend {
    /// Our kernels, as an extension of burn-flex. They write into buffers that are allocated once.
    Cpu(RefCell<Cpu>),
    /// burn's own operators, which make a new tensor for each result.
    Burn(Device),
    /// Our CUDA kernels, which also write into fixed buffers. The CPU does not wait for them.
    #[cfg(feature = "cuda")]
    Cuda(Box<CudaBackend>),
}

impl From<Cpu> for Backend {
    fn from(cpu: Cpu) -> Self {
        Backend::Cpu(cpu.into())
    }
}

impl Backend {
    /// Opens a device. The check has made sure that the machine has it, and that it has the precision.
    pub fn new(machine: &Machine, device: &spec::Device, precision: Precision) -> RunResult<Self> {
        let (threads, isa) = machine.threads_and_isa(device);
        match (device.kind, machine.gpu_of(device)) {
            (DeviceKind::Auto | DeviceKind::Cpu, _) => Ok(Cpu::new(isa, threads).with_precision(precision).into()),
            #[allow(deprecated, reason = "a reference that shares no code with burn-flex is worth more")]
            (DeviceKind::Reference, _) => Ok(Backend::Burn(Device::ndarray())),
            #[cfg(feature = "cuda")]
            (DeviceKind::Cuda, Some((index, _))) if device.is_reference => Ok(Backend::Burn(Device::cuda(index))),
            #[cfg(feature = "cuda")]
            (DeviceKind::Cuda, Some((index, _))) => {
                let cuda = CudaBackend::open(index, precision, device.memory, threads)?;
                Ok(Backend::Cuda(Box::new(cuda)))
            }
            #[cfg(feature = "wgpu")]
            (DeviceKind::Wgpu, Some((index, _))) => Ok(Backend::Burn(gpus::wgpu::devices().swap_remove(index))),
            (kind, _) => Err(RunError::Device(format!("this machine has no such {} device", kind.name()))),
        }
    }

    /// Changes the number of CPU threads between two steps, which changes no result.
    pub fn use_threads(&self, threads: usize) {
        if let Backend::Cpu(cpu) = self {
            cpu.borrow_mut().use_threads(threads);
        }
    }

    /// Makes a CPU cut its work for this many `threads`, and time it as they would run it.
    pub fn rehearse(&self, threads: usize) {
        if let Backend::Cpu(cpu) = self {
            cpu.borrow_mut().rehearse(threads);
        }
    }

    /// By how many seconds the threads of a rehearsal would have been ahead of the clock by now.
    pub fn seconds_saved(&self) -> f64 {
        if let Backend::Cpu(cpu) = self { cpu.borrow().seconds_saved() } else { 0.0 }
    }

    #[cfg(test)]
    pub fn fusion(&self) -> crate::ir::program::Fusion {
        let (kind, precision) = match self {
            Backend::Cpu(_) => (DeviceKind::Cpu, Precision::F32),
            Backend::Burn(_) => (DeviceKind::Reference, Precision::F32),
            #[cfg(feature = "cuda")]
            Backend::Cuda(cuda) => (DeviceKind::Cuda, cuda.gpu.target.precision),
        };
        crate::ir::program::Fusion::on(&spec::Device { kind, ..Default::default() }, precision)
    }

    /// Does some `work` on main memory: with the CPU backend's threads, or on this thread under any other backend.
    pub fn on_host<T>(&self, work: impl FnOnce(&Cpu) -> T) -> T {
        if let Backend::Cpu(cpu) = self { work(&cpu.borrow()) } else { work(&Cpu::new(best_isa(), 1)) }
    }

    /// Gives the memory of dropped buffers back to the device, before new ones are allocated.
    pub fn release_memory(&self) {
        #[cfg(feature = "cuda")]
        if let Backend::Cuda(cuda) = self {
            cuda.release_memory();
        }
    }

    /// Measures the device's peak rate in FLOPs a second, which only the CPU backend can do.
    pub fn peak_flops(&self) -> Option<f64> {
        if let Backend::Cpu(cpu) = self { Some(peak_flops::measure(&cpu.borrow())) } else { None }
    }

    /// By how many steps the CPU may run ahead, so that the device is never idle.
    pub fn steps_ahead(&self) -> usize {
        match self {
            Backend::Cpu(_) | Backend::Burn(_) => 0,
            #[cfg(feature = "cuda")]
            Backend::Cuda(_) => 3,
        }
    }

    /// Lets the steps on a CUDA GPU share their launches with those of other trials. It comes before the first.
    pub fn allow_packs(&mut self) -> RunResult<()> {
        #[cfg(feature = "cuda")]
        if let Backend::Cuda(cuda) = self {
            cuda.gpu.allow_packs()?;
        }
        Ok(())
    }

    /// Starts a step that was held back to be packed with those of other trials.
    pub fn end_step(&self) -> RunResult<()> {
        #[cfg(feature = "cuda")]
        if let Backend::Cuda(cuda) = self {
            cuda.gpu.end_step()?;
        }
        Ok(())
    }

    /// Waits for all that the device was told to do.
    pub fn finish(&self) -> RunResult<()> {
        match self {
            Backend::Cpu(_) => Ok(()),
            Backend::Burn(device) => device.sync().map_err(|error| RunError::Device(error.to_string())),
            #[cfg(feature = "cuda")]
            Backend::Cuda(cuda) => cuda.gpu.finish(),
        }
    }

    pub fn zeros(&self, len: usize) -> RunResult<Buffer> {
        Ok(match self {
            Backend::Cpu(_) => Buffer::Tensor(cpu::zeros(len)),
            Backend::Burn(device) => Buffer::Tensor(Tensor::<1>::zeros([len], device).into_dispatch()),
            #[cfg(feature = "cuda")]
            Backend::Cuda(cuda) => Buffer::Cuda(cuda.zeros(len)?.into()),
        })
    }

    /// Overwrites a tensor from main memory. `fill` must write all of its slice.
    pub fn write(&self, operand: Operand<Buffer>, fill: impl FnOnce(&mut [f32])) -> RunResult<Buffer> {
        let len = operand.len;
        if let Backend::Cpu(_) = self {
            return Ok(Buffer::Tensor(cpu::write(operand.on_burn(), fill)));
        }
        let mut values = vec![0.0; len];
        fill(&mut values);
        match self {
            Backend::Cpu(_) => unreachable!("it writes in place"),
            Backend::Burn(device) => {
                Ok(Buffer::Tensor(Tensor::<1>::from_data(TensorData::new(values, [len]), device).into_dispatch()))
            }
            #[cfg(feature = "cuda")]
            Backend::Cuda(_) => {
                operand.tensor.memory().write(bytemuck::cast_slice(&values))?;
                Ok(operand.tensor)
            }
        }
    }

    /// Like [`Self::write`], for the inputs of each step. It does not wait for the device.
    pub fn feed(&self, operand: Operand<Buffer>, fill: impl FnOnce(&mut [f32])) -> RunResult<Buffer> {
        #[cfg(feature = "cuda")]
        if let Backend::Cuda(cuda) = self {
            cuda.gpu.upload(operand.tensor.memory(), operand.len, fill)?;
            return Ok(operand.tensor);
        }
        self.write(operand, fill)
    }

    /// Fills a tensor with the preprocessed samples of a micro-batch.
    pub fn feed_samples(&self, operand: Operand<Buffer>, micro_batch: &MicroBatch) -> RunResult<Buffer> {
        #[cfg(feature = "cuda")]
        if let (Backend::Cuda(cuda), recipe) = (self, &micro_batch.batch.preprocessing)
            && let Some(steps) = recipe.gpu_steps()
            && let Some(cache) = cuda.device_cache(recipe.split, recipe.normalizer)?
        {
            cache.gather(&cuda.gpu, micro_batch, steps, operand.tensor.memory())?;
            return Ok(operand.tensor);
        }
        let first_error = OnceLock::new();
        let note = |written: Result<(), _>| {
            if let Err(cause) = written {
                _ = first_error.set(RunError::Data(cause));
            }
        };
        let buffer = self.feed(operand, |to| match self {
            // Each thread makes the samples that it is about to read.
            Backend::Cpu(cpu) => cpu.borrow().split(
                micro_batch.range.len(),
                micro_batch.batch.preprocessing.shape.elements(),
                [to],
                #[inline(always)]
                |own, [to]| note(micro_batch.write(own, to)),
            ),
            _ => note(micro_batch.write(0..micro_batch.range.len(), to)),
        });
        first_error.into_inner().map_or(buffer, Err)
    }

    pub fn read<T>(&self, operand: Operand<Buffer>, read: impl FnOnce(&[f32]) -> T) -> RunResult<T> {
        Ok(match self {
            Backend::Cpu(_) => cpu::read(operand.on_burn(), read),
            Backend::Burn(_) => {
                let data = Tensor::<1>::from_dispatch(operand.tensor.tensor()).try_into_data();
                let data = data.map_err(|error| RunError::Device(error.to_string()))?;
                read(data.as_slice().expect("tensors hold f32"))
            }
            #[cfg(feature = "cuda")]
            Backend::Cuda(_) => read(&operand.tensor.memory().read(operand.len)?),
        })
    }

    /// Like [`Self::read`], for the outputs of each step. It does not wait for the device.
    pub fn fetch(&self, operand: Operand<Buffer>) -> RunResult<Fetched> {
        #[cfg(feature = "cuda")]
        if let Backend::Cuda(cuda) = self {
            let download = cuda.gpu.download(operand.tensor.memory(), operand.len)?;
            return Ok(Box::new(|| download.wait()));
        }
        let values = self.read(operand, <[f32]>::to_vec)?;
        Ok(Box::new(|| Ok(values)))
    }

    /// Carries out one instruction, and returns what `writes` have become.
    pub fn run(
        &self,
        op: &Op,
        step: &Step,
        operands: [Vec<Operand<Buffer>>; 2],
    ) -> impl Iterator<Item = Buffer> + use<> {
        let [reads, writes] = operands.map(|operands| operands.into_iter().map(Operand::on_burn).collect());
        let written = match self {
            Backend::Cpu(cpu) => cpu::run(&cpu.borrow(), op, step, reads, writes),
            _ => burn_ops::run(op, step, reads, writes),
        };
        written.into_iter().map(|operand| Buffer::Tensor(operand.tensor))
    }
}
