//! Runs of elements in a GPU's memory, and strided matrices within them.

use crate::ir::program::ElementFormat;

/// The allocation that a slice lies in. Launches that share one keep their order, unless they only read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Address(u64),
    Scratch(usize),
    /// The values that are uploaded anew for each replay.
    Variables,
}

/// A run of elements on the device.
#[derive(Clone, Copy, Debug)]
pub struct DeviceSlice {
    pub(super) base: Base,
    pub(super) byte_offset: usize,
    pub len: usize,
    pub format: ElementFormat,
}

impl DeviceSlice {
    pub(super) fn new(base: Base, len: usize) -> Self {
        Self { base, byte_offset: 0, len, format: ElementFormat::F32 }
    }

    pub fn at(address: u64, len: usize) -> Self {
        Self::new(Base::Address(address), len)
    }

    /// Takes the same memory for `len` elements of another format.
    pub fn holding(self, len: usize, format: ElementFormat) -> Self {
        Self { len, format, ..self }
    }

    /// Whether both begin at the same place.
    pub fn starts_with(self, other: Self) -> bool {
        (self.base, self.byte_offset) == (other.base, other.byte_offset)
    }

    pub fn first(self, len: usize) -> Self {
        Self { len, ..self }
    }

    pub fn skip(self, count: usize) -> Self {
        Self { byte_offset: self.byte_offset + count * self.format.bits() / 8, len: self.len - count, ..self }
    }

    /// The most elements, up to 8, that a kernel can move as one if its runs start at multiples of `run`.
    pub fn vector(self, run: usize) -> usize {
        let address = if let Base::Address(address) = self.base { address as usize } else { 0 };
        let elements = (address + self.byte_offset) % 256 * 8 / self.format.bits();
        1 << (run | elements | 8).trailing_zeros()
    }
}

/// The length of the packs for a kernel on these `tensors`, whose rows have this `width`. The narrowest gets 16 bytes.
pub fn pack_len(width: usize, tensors: impl IntoIterator<Item = DeviceSlice>) -> usize {
    let (mut possible, mut wanted) = (8, 4);
    for tensor in tensors {
        possible = tensor.vector(width).min(possible);
        wanted = if tensor.format == ElementFormat::F32 { wanted } else { 8 };
    }
    possible.min(wanted)
}

/// A strided view of device memory, as one matrix for each head of each sample.
#[derive(Clone, Copy)]
pub struct DeviceMatrix {
    pub span: DeviceSlice,
    /// The rows and the columns as they are stored, before any transposition.
    pub(super) size: [usize; 2],
    /// The elements from one row, one sample and one head to the next.
    pub(super) strides: [usize; 3],
    pub(super) is_transposed: bool,
}

impl DeviceMatrix {
    /// Views all of `span` as rows of `width`.
    pub fn new(span: DeviceSlice, width: usize) -> Self {
        Self::within(span, [span.len / width, width], [width, 0, 0])
    }

    pub fn within(span: DeviceSlice, size: [usize; 2], strides: [usize; 3]) -> Self {
        Self { span, size, strides, is_transposed: false }
    }

    pub fn transpose(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    /// A length such that all its runs of neighbours start and end on multiples of it. Only its lowest set bit counts.
    pub(super) fn run(self) -> usize {
        self.strides.iter().fold(self.size[1], |bits, stride| bits | stride)
    }
}
