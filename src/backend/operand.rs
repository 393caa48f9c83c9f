//! The tensors that the executor holds and hands to a backend.

use burn::backend::DispatchTensor;

use crate::ir::program::ElementFormat;

/// A flat tensor, and how many of its words are in use.
#[derive(Clone, Debug)]
pub struct Operand<T = DispatchTensor> {
    pub tensor: T,
    pub len: usize,
    /// The number of its elements, if they are in bf16.
    pub halves: Option<usize>,
}

impl<T> Operand<T> {
    pub fn of_floats(tensor: T, len: usize) -> Self {
        Self { tensor, len, halves: None }
    }

    /// Makes an operand of this many `elements`.
    pub fn holding(tensor: T, elements: usize, format: ElementFormat) -> Self {
        Self { tensor, len: format.words(elements), halves: (format == ElementFormat::Bf16).then_some(elements) }
    }

    pub fn map<To>(self, convert: impl FnOnce(T) -> To) -> Operand<To> {
        Operand { tensor: convert(self.tensor), len: self.len, halves: self.halves }
    }
}

/// A flat tensor's memory, on whichever backend made it.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a box would cost the CPU an allocation for each operand")]
pub enum Buffer {
    Tensor(DispatchTensor),
    /// Memory of burn-cuda, which is held at a fixed address.
    #[cfg(feature = "cuda")]
    Cuda(std::rc::Rc<super::cuda::driver::Memory>),
}

#[cfg(feature = "cuda")]
const OWN: &str = "a backend is given the buffers that it made";

impl Buffer {
    pub fn tensor(self) -> DispatchTensor {
        match self {
            Buffer::Tensor(tensor) => tensor,
            #[cfg(feature = "cuda")]
            Buffer::Cuda(_) => unreachable!("{OWN}"),
        }
    }

    #[cfg(feature = "cuda")]
    pub fn memory(&self) -> &super::cuda::driver::Memory {
        let Buffer::Cuda(memory) = self else { unreachable!("{OWN}") };
        memory
    }
}

impl Operand<Buffer> {
    pub fn on_burn(self) -> Operand {
        self.map(Buffer::tensor)
    }
}
