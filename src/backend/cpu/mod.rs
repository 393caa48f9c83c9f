//! The CPU backend: our kernels as a backend extension of burn-flex. They borrow the memory of burn's tensors.

mod dispatch;
#[allow(unsafe_code)]
pub mod kernels;

use burn::backend::tensor::FloatTensor;
use burn::backend::{
    Backend, BackendTensor, Dispatch, DispatchAutodiffContext, DispatchTensor, DispatchTensorKind, ExtensionType, Flex,
    backend_extension,
};
use burn::tensor::{Device, Tensor, TensorData};

use super::operand::Operand;
use super::step::Step;
use crate::ir::program::Op;
use kernels::{Cpu, Elements, ElementsMut, LINE, huge_pages};

/// The tensors that one instruction reads and writes.
pub struct Operands<B: Backend> {
    reads: Vec<Operand<FloatTensor<B>>>,
    writes: Vec<Operand<FloatTensor<B>>>,
}

/// The backend extension through which burn hands its tensors to our kernels.
#[backend_extension(Flex)]
pub trait Kernels: Backend {
    /// Carries out one instruction in place, and gives back what it wrote.
    fn instruction(#[extension_type] operands: Operands<Self>, cpu: &Cpu, op: &Op, step: &Step) -> Operands<Self>;
}

impl Kernels for Flex {
    fn instruction(Operands { reads, mut writes }: Operands<Self>, cpu: &Cpu, op: &Op, step: &Step) -> Operands<Self> {
        let inputs = Vec::from_iter(reads.iter().map(|operand| Elements::new(floats(operand), operand.halves)));
        dispatch::run(cpu, op, step, &inputs, writes.iter_mut().map(elements_mut).collect());
        Operands { reads: Vec::new(), writes }
    }
}

pub fn run(cpu: &Cpu, op: &Op, step: &Step, reads: Vec<Operand>, writes: Vec<Operand>) -> Vec<Operand> {
    <Dispatch as Kernels>::instruction(Operands { reads, writes }, cpu, op, step).writes
}

pub fn zeros(len: usize) -> DispatchTensor {
    // With a cache line to spare, the contents can start on one.
    Tensor::<1>::from_data(TensorData::new(huge_pages::zeros(len + LINE), [len + LINE]), &Device::flex())
        .into_dispatch()
}

pub fn write(operand: Operand, fill: impl FnOnce(&mut [f32])) -> DispatchTensor {
    let mut operand = on_flex(operand);
    fill(floats_mut(&mut operand));
    off_flex(operand.tensor)
}

/// Changes several tensors in place.
pub fn modify(operands: Vec<Operand>, change: impl FnOnce(&mut [&mut [f32]])) -> Vec<DispatchTensor> {
    let mut operands = Vec::from_iter(operands.into_iter().map(on_flex));
    change(&mut Vec::from_iter(operands.iter_mut().map(floats_mut)));
    operands.into_iter().map(|operand| off_flex(operand.tensor)).collect()
}

/// A tensor of this backend that any thread can read. While two of these have the same memory, neither can be written.
pub struct HostTensor(Operand<FloatTensor<Flex>>);

impl HostTensor {
    pub fn new(operand: Operand) -> Self {
        Self(on_flex(operand))
    }

    /// The length that [`zeros`] was given for it.
    pub fn capacity(&self) -> usize {
        self.0.tensor.storage::<f32>().len() - LINE
    }

    pub fn is_shared(&self) -> bool {
        !self.0.tensor.is_unique()
    }

    /// Returns another handle on the same memory.
    pub fn tensor(&self) -> DispatchTensor {
        off_flex(self.0.tensor.clone())
    }
}

impl AsRef<[f32]> for HostTensor {
    fn as_ref(&self) -> &[f32] {
        floats(&self.0)
    }
}

pub fn read<T>(operand: Operand, read: impl FnOnce(&[f32]) -> T) -> T {
    read(floats(&on_flex(operand)))
}

fn on_flex(operand: Operand) -> Operand<FloatTensor<Flex>> {
    operand.map(|tensor| Tensor::<1>::from_dispatch(tensor).try_into_primitive::<Flex>().expect("`zeros` made it"))
}

fn off_flex(tensor: FloatTensor<Flex>) -> DispatchTensor {
    Tensor::<1>::from_primitive::<Flex>(tensor).into_dispatch()
}

fn start(storage: &[f32]) -> usize {
    storage.as_ptr().addr().wrapping_neg() / size_of::<f32>() % LINE
}

fn floats(operand: &Operand<FloatTensor<Flex>>) -> &[f32] {
    let storage = operand.tensor.storage();
    &storage[start(storage)..][..operand.len]
}

fn floats_mut(operand: &mut Operand<FloatTensor<Flex>>) -> &mut [f32] {
    let storage = operand.tensor.try_storage_mut().expect("the executor gives up a tensor that is written");
    let start = start(storage);
    &mut storage[start..][..operand.len]
}

fn elements_mut(operand: &mut Operand<FloatTensor<Flex>>) -> ElementsMut<'_> {
    let halves = operand.halves;
    ElementsMut::new(floats_mut(operand), halves)
}

/// This is written by hand, because burn's derive does not look inside a `Vec`.
impl<B: Backend> ExtensionType<B> for Operands<B> {
    type Target = Operands<Dispatch>;

    fn map_to_dispatch<F>(self, wrap: F, autodiff: DispatchAutodiffContext) -> Self::Target
    where
        F: Fn(BackendTensor<B>) -> DispatchTensorKind,
    {
        self.map(|tensor| DispatchTensor { kind: wrap(BackendTensor::Float(tensor)), autodiff })
    }

    fn map_from_dispatch<F: Fn(DispatchTensor) -> BackendTensor<B>>(target: Self::Target, unwrap: F) -> Self {
        target.map(|tensor| unwrap(tensor).float())
    }

    fn routing_tensor(target: &Self::Target) -> Option<&DispatchTensor> {
        target.writes.first().map(|operand| &operand.tensor)
    }

    fn routing_float_tensor(target: &Self::Target) -> Option<&DispatchTensor> {
        <Self as ExtensionType<B>>::routing_tensor(target)
    }
}

impl<B: Backend> Operands<B> {
    fn map<To: Backend>(self, convert: impl Fn(FloatTensor<B>) -> FloatTensor<To>) -> Operands<To> {
        let each = |operands: Vec<Operand<_>>| operands.into_iter().map(|operand| operand.map(&convert)).collect();
        Operands { reads: each(self.reads), writes: each(self.writes) }
    }
}
