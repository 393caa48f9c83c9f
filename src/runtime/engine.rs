//! A device, as the executor sees it: somewhere to keep tensors, and something that carries out instructions.

use std::cell::RefCell;

use burn::backend::DispatchTensor;
use burn::tensor::{Device, Tensor, TensorData};

#[cfg(feature = "cuda")]
use super::cuda::{Cuda, or_fail};
use super::fault::{self, Fault};
use super::{Step, stock, tuned};
use crate::data::Piece;
use crate::kernels::{Cpu, best_isa, limit};
use crate::program::Op;
use crate::spec::{self, DeviceKind, Machine, Precision};

/// A flat tensor, and how many of its elements are in use.
#[derive(Clone, Debug)]
pub struct Operand<T = DispatchTensor> {
    pub tensor: T,
    pub len: usize,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a box would cost the processor an allocation for each operand")]
pub enum Buffer {
    Tensor(DispatchTensor),
    /// burn-cuda's, held where it is.
    #[cfg(feature = "cuda")]
    Cuda(std::rc::Rc<crate::cuda::Memory>),
}

#[cfg(feature = "cuda")]
const OWN: &str = "an engine is given the buffers that it made";

impl Buffer {
    pub fn tensor(self) -> DispatchTensor {
        match self {
            Buffer::Tensor(tensor) => tensor,
            #[cfg(feature = "cuda")]
            Buffer::Cuda(_) => unreachable!("{OWN}"),
        }
    }

    #[cfg(feature = "cuda")]
    pub(super) fn memory(&self) -> &crate::cuda::Memory {
        let Buffer::Cuda(memory) = self else { unreachable!("{OWN}") };
        memory
    }
}

impl Operand<Buffer> {
    fn on_burn(self) -> Operand {
        Operand { tensor: self.tensor.tensor(), len: self.len }
    }
}

/// Values that were asked for, and may still be on their way.
pub type Fetched = Box<dyn FnOnce() -> Vec<f32>>;

#[derive(Debug)]
pub enum Engine {
    /// Our kernels, as an extension of burn-flex. They write into buffers that are allocated once.
    Tuned(RefCell<Cpu>),
    /// burn's own operators, which make a new tensor for each result.
    Stock(Device),
    /// Our kernels for CUDA, which write into buffers likewise. The processor does not wait for them.
    #[cfg(feature = "cuda")]
    Cuda(Box<Cuda>),
}

impl From<Cpu> for Engine {
    fn from(cpu: Cpu) -> Self {
        Engine::Tuned(cpu.into())
    }
}

impl Engine {
    /// The check has made sure that the machine has the device, and that the device has the precision.
    pub fn new(machine: &Machine, device: &spec::Device, precision: Precision) -> Self {
        let (threads, isa) = machine.processor_of(device);
        match (device.kind, machine.gpu_of(device)) {
            (DeviceKind::Auto | DeviceKind::Cpu, _) => Cpu::new(isa, threads).with_precision(precision).into(),
            #[allow(deprecated, reason = "a reference that shares no code with burn-flex is worth more")]
            (DeviceKind::Reference, _) => Engine::Stock(Device::ndarray()),
            #[cfg(feature = "cuda")]
            (DeviceKind::Cuda, Some((index, _))) => {
                Engine::Cuda(Box::new(Cuda::open(index, precision == Precision::Bf16, device.memory, threads)))
            }
            #[cfg(feature = "wgpu")]
            (DeviceKind::Wgpu, Some((index, _))) => Engine::Stock(super::gpus::wgpu::devices().swap_remove(index)),
            (kind, _) => fault::raise(Fault::Device(format!("this machine has no such {} device", kind.name()))),
        }
    }

    /// Between two steps. It changes no result.
    pub(super) fn use_threads(&self, threads: usize) {
        if let Engine::Tuned(cpu) = self {
            cpu.borrow_mut().use_threads(threads);
        }
    }

    #[cfg(test)]
    pub fn fusion(&self) -> crate::program::Fusion {
        let kind = match self {
            Engine::Tuned(_) => DeviceKind::Cpu,
            Engine::Stock(_) => DeviceKind::Reference,
            #[cfg(feature = "cuda")]
            Engine::Cuda(_) => DeviceKind::Cuda,
        };
        crate::program::Fusion::on(&spec::Device { kind, ..Default::default() })
    }

    /// For work on main memory: with a processor's threads, or else with this one.
    pub(super) fn on_host<T>(&self, work: impl FnOnce(&Cpu) -> T) -> T {
        if let Engine::Tuned(cpu) = self { work(&cpu.borrow()) } else { work(&Cpu::new(best_isa(), 1)) }
    }

    /// Before buffers that were dropped are replaced.
    pub(super) fn make_room(&self) {
        #[cfg(feature = "cuda")]
        if let Engine::Cuda(cuda) = self {
            cuda.make_room();
        }
    }

    /// In FLOPs a second, where it can be measured.
    pub(super) fn limit(&self) -> Option<f64> {
        if let Engine::Tuned(cpu) = self { Some(limit::measure(&cpu.borrow())) } else { None }
    }

    /// By how many steps the processor may be ahead, so that the device is never idle.
    pub(super) fn lead(&self) -> usize {
        match self {
            Engine::Tuned(_) | Engine::Stock(_) => 0,
            #[cfg(feature = "cuda")]
            Engine::Cuda(_) => 3,
        }
    }

    /// Waits for all that the device was told to do.
    pub(super) fn finish(&self) {
        match self {
            Engine::Tuned(_) => {}
            Engine::Stock(device) => {
                device.sync().unwrap_or_else(|error| fault::raise(Fault::Device(error.to_string())))
            }
            #[cfg(feature = "cuda")]
            Engine::Cuda(cuda) => or_fail(cuda.gpu.finish()),
        }
    }

    pub(super) fn zeros(&self, len: usize) -> Buffer {
        match self {
            Engine::Tuned(_) => Buffer::Tensor(tuned::zeros(len)),
            Engine::Stock(device) => Buffer::Tensor(Tensor::<1>::zeros([len], device).into_dispatch()),
            #[cfg(feature = "cuda")]
            Engine::Cuda(cuda) => Buffer::Cuda(cuda.zeros(len).into()),
        }
    }

    /// `fill` must write all of its slice.
    pub(super) fn write(&self, operand: Operand<Buffer>, fill: impl FnOnce(&mut [f32])) -> Buffer {
        let len = operand.len;
        if let Engine::Tuned(_) = self {
            return Buffer::Tensor(tuned::write(operand.on_burn(), fill));
        }
        let mut values = vec![0.0; len];
        fill(&mut values);
        match self {
            Engine::Tuned(_) => unreachable!("it writes in place"),
            Engine::Stock(device) => {
                Buffer::Tensor(Tensor::<1>::from_data(TensorData::new(values, [len]), device).into_dispatch())
            }
            #[cfg(feature = "cuda")]
            Engine::Cuda(_) => {
                or_fail(operand.tensor.memory().write(bytemuck::cast_slice(&values)));
                operand.tensor
            }
        }
    }

    /// Like [`Self::write`], for what each step gets anew. It does not wait for the device.
    pub(super) fn feed(&self, operand: Operand<Buffer>, fill: impl FnOnce(&mut [f32])) -> Buffer {
        #[cfg(feature = "cuda")]
        if let Engine::Cuda(cuda) = self {
            or_fail(cuda.gpu.upload(operand.tensor.memory(), operand.len, fill));
            return operand.tensor;
        }
        self.write(operand, fill)
    }

    pub(super) fn feed_samples(&self, operand: Operand<Buffer>, piece: &Piece) -> Buffer {
        #[cfg(feature = "cuda")]
        if let (Engine::Cuda(cuda), recipe) = (self, &piece.batch.recipe)
            && recipe.is_plain()
            && let Some(shelf) = cuda.shelf(recipe.split, recipe.normalizer)
        {
            shelf.take(cuda, recipe.split, piece.positions(), operand.tensor.memory());
            return operand.tensor;
        }
        self.feed(operand, |to| match self {
            // Each thread makes the samples that it is about to read.
            Engine::Tuned(cpu) => cpu.borrow().split(
                piece.range.len(),
                piece.batch.recipe.shape.elements(),
                [to],
                #[inline(always)]
                |own, [to]| fault::or_unreadable(piece.write(own, to)),
            ),
            _ => fault::or_unreadable(piece.write(0..piece.range.len(), to)),
        })
    }

    pub(super) fn read<T>(&self, operand: Operand<Buffer>, read: impl FnOnce(&[f32]) -> T) -> T {
        match self {
            Engine::Tuned(_) => tuned::read(operand.on_burn(), read),
            Engine::Stock(_) => {
                let data = Tensor::<1>::from_dispatch(operand.tensor.tensor()).try_into_data();
                let data = data.unwrap_or_else(|error| fault::raise(Fault::Device(error.to_string())));
                read(data.as_slice().expect("tensors hold f32"))
            }
            #[cfg(feature = "cuda")]
            Engine::Cuda(_) => read(&or_fail(operand.tensor.memory().read(operand.len))),
        }
    }

    /// Like [`Self::read`], for what each step leaves. It does not wait for the device.
    pub(super) fn fetch(&self, operand: Operand<Buffer>) -> Fetched {
        #[cfg(feature = "cuda")]
        if let Engine::Cuda(cuda) = self {
            let download = or_fail(cuda.gpu.download(operand.tensor.memory(), operand.len));
            return Box::new(|| or_fail(download.wait()));
        }
        let values = self.read(operand, <[f32]>::to_vec);
        Box::new(|| values)
    }

    /// Carries out one instruction, and returns what `writes` have become.
    pub(super) fn run(
        &self,
        op: &Op,
        step: &Step,
        operands: [Vec<Operand<Buffer>>; 2],
    ) -> impl Iterator<Item = Buffer> + use<> {
        let [reads, writes] = operands.map(|operands| operands.into_iter().map(Operand::on_burn).collect());
        let written = match self {
            Engine::Tuned(cpu) => tuned::run(&cpu.borrow(), op, step, reads, writes),
            _ => stock::run(op, step, reads, writes),
        };
        written.into_iter().map(|operand| Buffer::Tensor(operand.tensor))
    }
}
