//! A device, as the executor sees it: somewhere to keep tensors, and something that carries out one instruction.

use burn::backend::DispatchTensor;
use burn::tensor::{Device, Tensor, TensorData};

use super::{Step, stock, tuned};
use crate::kernels::{Cpu, limit};
use crate::program::Op;
use crate::spec::{self, DeviceKind, Machine};

/// A flat tensor, and how many of its elements are in use.
#[derive(Clone, Debug)]
pub struct Operand<T = DispatchTensor> {
    pub tensor: T,
    pub len: usize,
}

#[derive(Debug)]
pub enum Engine {
    /// Our kernels, as an extension of burn-flex. They write into buffers that are allocated once.
    Tuned(Cpu),
    /// burn's own operators, which make a new tensor for each result.
    Stock(Device),
}

impl Engine {
    pub fn new(machine: &Machine, device: &spec::Device) -> Self {
        let (threads, isa) = machine.processor_of(device);
        match device.kind {
            DeviceKind::Auto | DeviceKind::Cpu => Engine::Tuned(Cpu::new(isa, threads)),
            DeviceKind::Cuda | DeviceKind::Wgpu => unreachable!("a trial on a GPU is refused before it runs"),
            #[allow(deprecated, reason = "a reference that shares no code with burn-flex is worth more")]
            DeviceKind::Reference => Engine::Stock(Device::ndarray()),
        }
    }

    /// In FLOPs a second, where it can be measured.
    pub(super) fn limit(&self) -> Option<f64> {
        if let Engine::Tuned(cpu) = self { Some(limit::measure(cpu)) } else { None }
    }

    pub(super) fn zeros(&self, len: usize) -> DispatchTensor {
        match self {
            Engine::Tuned(_) => tuned::zeros(len),
            Engine::Stock(device) => Tensor::<1>::zeros([len], device).into_dispatch(),
        }
    }

    /// `fill` must write all of its slice.
    pub(super) fn write(&self, Operand { tensor, len }: Operand, fill: impl FnOnce(&mut [f32])) -> DispatchTensor {
        match self {
            Engine::Tuned(_) => tuned::write(Operand { tensor, len }, fill),
            Engine::Stock(device) => {
                let mut values = vec![0.0; len];
                fill(&mut values);
                Tensor::<1>::from_data(TensorData::new(values, [len]), device).into_dispatch()
            }
        }
    }

    pub(super) fn read<T>(&self, operand: Operand, read: impl FnOnce(&[f32]) -> T) -> T {
        match self {
            Engine::Tuned(_) => tuned::read(operand, read),
            Engine::Stock(_) => {
                read(Tensor::<1>::from_dispatch(operand.tensor).into_data().as_slice().expect("tensors hold f32"))
            }
        }
    }

    /// Returns what `writes` have become.
    pub(super) fn run(&self, op: &Op, step: &Step, reads: Vec<Operand>, writes: Vec<Operand>) -> Vec<Operand> {
        match self {
            Engine::Tuned(cpu) => tuned::run(cpu, op, step, reads, writes),
            Engine::Stock(_) => stock::run(op, step, reads, writes),
        }
    }
}
