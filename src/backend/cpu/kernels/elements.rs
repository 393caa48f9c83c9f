//! Tensors whose elements are stored in f32 or in bf16. Kernels compute in f32 either way.

use std::ops::Range;

use super::Disjoint;
use super::vector::Vector;

/// A stored element: an f32, or the bits of a bf16.
pub trait StoredElement: Copy + Send + Sync {
    fn widened(self) -> f32;
    /// Rounds to the nearest, and to even on a tie. NaN stays NaN.
    fn narrowed(value: f32) -> Self;
    /// # Safety
    /// As for [`Vector::load`].
    unsafe fn load<V: Vector>(from: *const Self) -> V;
    /// Copies fewer elements than a vector has.
    ///
    /// # Safety
    /// As for [`Vector::load_first`] and [`Vector::store_first`].
    unsafe fn copy_lanes<V: Vector>(from: *const Self, to: *mut Self, lanes: usize);
}

impl StoredElement for f32 {
    #[inline(always)]
    fn widened(self) -> f32 {
        self
    }

    #[inline(always)]
    fn narrowed(value: f32) -> f32 {
        value
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const f32) -> V {
        // SAFETY: the contract is the same.
        unsafe { V::load(from) }
    }

    #[inline(always)]
    unsafe fn copy_lanes<V: Vector>(from: *const f32, to: *mut f32, lanes: usize) {
        // SAFETY: the contract is the same.
        unsafe { V::load_first(from, lanes).store_first(to, lanes) }
    }
}

impl StoredElement for u16 {
    #[inline(always)]
    fn widened(self) -> f32 {
        f32::from_bits(u32::from(self) << 16)
    }

    #[inline(always)]
    fn narrowed(value: f32) -> u16 {
        let bits = value.to_bits();
        ((if value.is_nan() { bits | 0x40_0000 } else { bits + 0x7fff + (bits >> 16 & 1) }) >> 16) as u16
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const u16) -> V {
        // SAFETY: the contract is the same.
        unsafe { V::load_bf16(from) }
    }

    #[inline(always)]
    unsafe fn copy_lanes<V: Vector>(from: *const u16, to: *mut u16, lanes: usize) {
        // SAFETY: the contract is the same.
        unsafe { to.copy_from_nonoverlapping(from, lanes) }
    }
}

/// Copies as many elements as both have, in the format of the target.
#[inline(always)]
pub fn convert<T: StoredElement>(from: &[impl StoredElement], to: &mut [T]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = T::narrowed(from.widened()));
}

const ONLY_F32: &str = "a value is in bf16 only if all its kernels take that";

/// A tensor that is read.
#[derive(Clone, Copy)]
pub enum Elements<'a> {
    F32(&'a [f32]),
    Bf16(&'a [u16]),
}

/// A tensor that is written.
pub enum ElementsMut<'a> {
    F32(&'a mut [f32]),
    Bf16(&'a mut [u16]),
}

/// A tensor that several tasks write.
#[derive(Clone, Copy)]
pub enum DisjointElements<'a> {
    F32(Disjoint<'a>),
    Bf16(Disjoint<'a, u16>),
}

/// Evaluates `$body` with what the variable `$name` of such a `$kind` holds. It is compiled once for each format.
macro_rules! for_format {
    ($kind:ident($name:ident) => $body:expr) => {
        match $name {
            $kind::F32($name) => $body,
            $kind::Bf16($name) => $body,
        }
    };
}
pub(super) use for_format;

/// Where a tensor's elements lie, for prefetching. The addresses need not be valid.
#[derive(Clone, Copy)]
pub struct Addresses {
    start: *const u8,
    element_bytes: usize,
}

impl Addresses {
    pub fn starting_at<T>(start: *const T) -> Self {
        Self { start: start.cast(), element_bytes: size_of::<T>() }
    }

    /// The first address and the bytes of some `elements`.
    #[inline(always)]
    pub fn of(self, elements: Range<usize>) -> (*const u8, usize) {
        (self.start.wrapping_add(elements.start * self.element_bytes), elements.len() * self.element_bytes)
    }

    /// The address of an `element`, unless they are in bf16.
    pub fn of_float(self, element: usize) -> Option<*const f32> {
        (self.element_bytes == size_of::<f32>()).then(|| self.start.cast::<f32>().wrapping_add(element))
    }
}

impl<'a> Elements<'a> {
    /// Views some `words`, which hold this many `halves` if they are in bf16.
    pub fn new(words: &'a [f32], halves: Option<usize>) -> Self {
        halves.map_or(Self::F32(words), |len| Self::Bf16(&bytemuck::cast_slice(words)[..len]))
    }

    pub fn len(self) -> usize {
        let values = self;
        for_format!(Elements(values) => values.len())
    }

    pub fn skip(self, count: usize) -> Self {
        match self {
            Self::F32(values) => Self::F32(&values[count..]),
            Self::Bf16(values) => Self::Bf16(&values[count..]),
        }
    }

    pub fn part(self, range: Range<usize>) -> Self {
        match self {
            Self::F32(values) => Self::F32(&values[range]),
            Self::Bf16(values) => Self::Bf16(&values[range]),
        }
    }

    pub fn addresses(self) -> Addresses {
        let values = self;
        for_format!(Elements(values) => Addresses::starting_at(values.as_ptr()))
    }

    /// The elements, for a kernel that takes only f32.
    pub fn floats(self) -> &'a [f32] {
        let Self::F32(values) = self else { unreachable!("{ONLY_F32}") };
        values
    }
}

impl<'a> ElementsMut<'a> {
    /// Views some `words`, which hold this many `halves` if they are in bf16.
    pub fn new(words: &'a mut [f32], halves: Option<usize>) -> Self {
        match halves {
            None => Self::F32(words),
            Some(len) => Self::Bf16(&mut bytemuck::cast_slice_mut(words)[..len]),
        }
    }

    pub fn len(&self) -> usize {
        let values = self;
        for_format!(ElementsMut(values) => values.len())
    }

    pub fn disjoint(self) -> DisjointElements<'a> {
        match self {
            Self::F32(values) => DisjointElements::F32(Disjoint::new(values)),
            Self::Bf16(values) => DisjointElements::Bf16(Disjoint::new(values)),
        }
    }

    /// The elements, for a kernel that takes only f32.
    pub fn floats(self) -> &'a mut [f32] {
        let Self::F32(values) = self else { unreachable!("{ONLY_F32}") };
        values
    }
}

impl<'a> DisjointElements<'a> {
    /// # Safety
    /// Nothing else may touch `range` while the part lives.
    pub unsafe fn part(self, range: Range<usize>) -> ElementsMut<'a> {
        // SAFETY: the contract is the same.
        unsafe {
            match self {
                Self::F32(values) => ElementsMut::F32(values.slice(range)),
                Self::Bf16(values) => ElementsMut::Bf16(values.slice(range)),
            }
        }
    }

    pub fn addresses(self) -> Addresses {
        let values = self;
        for_format!(DisjointElements(values) => Addresses::starting_at(values.as_ptr()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_is_that_of_the_half_crate() {
        let edges = [0x3f80_8000, 0x3f81_8000, 0x3f80_8001, 0x7f7f_ffff, 0x7f80_0000, 0xff80_0000, 0x8000_0000];
        for x in (0..u32::MAX).step_by(40_009).chain(edges).map(f32::from_bits).filter(|x| !x.is_nan()) {
            assert_eq!(u16::narrowed(x), half::bf16::from_f32(x).to_bits(), "{x}");
        }
        assert!([0x7f80_0001, u32::MAX].iter().all(|&bits| u16::narrowed(f32::from_bits(bits)).widened().is_nan()));
    }
}
