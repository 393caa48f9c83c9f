//! Fused epilogues: element-wise work that a kernel does on each part of its result while that is still in the cache.

use std::ops::Range;

use super::elements::{Addresses, DisjointElements, StoredElement, convert, for_format};
use super::norm::group_moments::GroupMoments;
use super::reduce::{Strips, accumulate};
use super::{Disjoint, Elements, ElementsMut, Scratch, Simd, math};
use crate::spec::Activation;

/// An epilogue goes through this many floats while they are in the first-level cache.
pub const CACHED_RUN: usize = 2048;

/// An epilogue with its tensors, which are as long as the kernel's result. The default does nothing.
#[derive(Clone, Copy, Default)]
pub struct EpilogueArgs<'a> {
    norm: Option<&'a FixedNorm>,
    addend: Option<Elements<'a>>,
    last: Option<(Activation, FinalPass<'a>)>,
    /// It gets the result once more, in bf16.
    narrow_copy: Option<Disjoint<'a, u16>>,
    moments: Option<&'a GroupMoments<'a>>,
}

/// What the epilogues of a residual block do, in this order, with all tensors in bf16. Kernels do it in their registers.
#[derive(Clone, Copy)]
pub struct ResidualEpilogue<'a> {
    pub addend: Option<&'a [u16]>,
    pub relu: bool,
    /// The output of a ReLU whose gradient it takes.
    pub kept: Option<&'a [u16]>,
}

/// A batch-norm with known statistics. Its values for each column are repeated, so that the loops over them are long.
pub struct FixedNorm {
    width: usize,
    strip: usize,
    mean: Vec<f32>,
    gain: Vec<f32>,
    bias: Vec<f32>,
    relu: bool,
}

impl FixedNorm {
    /// `scales` are the reciprocal standard deviations.
    pub fn new([means, scales, weight, bias]: [&[f32]; 4], relu: bool) -> Self {
        let (width, gains) =
            (means.len(), Vec::from_iter(scales.iter().zip(weight).map(|(scale, weight)| scale * weight)));
        let strip = Strips::new(0, width).strip;
        let [mean, gain, bias] = [means, &gains, bias].map(|values| values.repeat(strip / width + 1));
        Self { width, strip, mean, gain, bias, relu }
    }

    /// The mean, the gain and the bias of each element of a strip that starts at this `column`.
    #[inline(always)]
    fn terms(&self, column: usize) -> impl Iterator<Item = ((&f32, &f32), &f32)> {
        self.mean[column..].iter().zip(&self.gain[column..]).zip(&self.bias[column..])
    }

    #[inline(always)]
    fn normalized(&self, x: f32, ((mean, gain), bias): ((&f32, &f32), &f32)) -> f32 {
        let value = (x - mean) * gain + bias;
        if self.relu { math::relu(value) } else { value }
    }

    /// Normalises a [strip](Strips) of `x` into `y`.
    #[inline(always)]
    pub fn write_strip<T: StoredElement>(&self, x: &[impl StoredElement], y: &mut [T]) {
        y.iter_mut().zip(self.of_strip(x)).for_each(|(y, value)| *y = T::narrowed(value));
    }

    /// The normalised values of a [strip](Strips) of `x`.
    #[inline(always)]
    pub fn of_strip(&self, x: &[impl StoredElement]) -> impl Iterator<Item = f32> {
        x.iter().zip(self.terms(0)).map(|(x, terms)| self.normalized(x.widened(), terms))
    }

    /// Normalises the `part` of a result that starts at `first`.
    #[inline(always)]
    fn apply(&self, first: usize, part: &mut [f32]) {
        for strip in part.chunks_mut(self.strip) {
            for (x, terms) in strip.iter_mut().zip(self.terms(first % self.width)) {
                *x = self.normalized(*x, terms);
            }
        }
    }
}

#[derive(Clone, Copy)]
enum FinalPass<'a> {
    InPlace,
    Beside(DisjointElements<'a>),
    Gradient(Elements<'a>),
}

/// What is done to the result of a matmul or a convolution on its way to memory, in the order of the fields.
#[derive(Clone, Copy, Default)]
pub struct GemmEpilogue<'a> {
    pub bias: Option<&'a [f32]>,
    pub relu: bool,
    pub epilogue: EpilogueArgs<'a>,
}

impl<'a> GemmEpilogue<'a> {
    /// Has a `kernel` that writes only f32 fill a `result` of any format.
    pub fn through_f32(self, result: ElementsMut<'a>, kernel: impl FnOnce(Self, &mut [f32])) {
        match result {
            ElementsMut::F32(result) => kernel(self, result),
            ElementsMut::Bf16(result) => {
                let mut sums = Scratch::new(result.len());
                kernel(Self { epilogue: self.epilogue.copying_to(Disjoint::new(result)), ..self }, &mut sums)
            }
        }
    }
}

impl<'a> From<EpilogueArgs<'a>> for GemmEpilogue<'a> {
    fn from(epilogue: EpilogueArgs<'a>) -> Self {
        Self { epilogue, ..Self::default() }
    }
}

#[inline(always)]
pub fn value(fused: bool, activation: Activation, x: f32) -> f32 {
    match activation {
        Activation::Relu => math::relu(x),
        Activation::LeakyRelu(_) if x > 0.0 => x,
        Activation::LeakyRelu(slope) => slope * x,
        Activation::Gelu => x * math::normal_cdf(fused, x),
        Activation::Silu => x * math::sigmoid(fused, x),
        Activation::Tanh => math::tanh(fused, x),
        Activation::Sigmoid => math::sigmoid(fused, x),
    }
}

#[inline(always)]
pub fn gradient(fused: bool, activation: Activation, kept: f32, dy: f32) -> f32 {
    match activation {
        Activation::Relu | Activation::LeakyRelu(_) if kept > 0.0 => dy,
        Activation::Relu => 0.0,
        Activation::LeakyRelu(slope) => slope * dy,
        Activation::Gelu => dy * math::gelu_slope(fused, kept),
        Activation::Silu => {
            let gate = math::sigmoid(fused, kept);
            dy * gate * (1.0 + kept * (1.0 - gate))
        }
        Activation::Tanh => dy * (1.0 - kept * kept),
        Activation::Sigmoid => dy * kept * (1.0 - kept),
    }
}

impl<'a> EpilogueArgs<'a> {
    pub fn adding(addend: Option<Elements<'a>>) -> Self {
        Self { addend, ..Self::default() }
    }

    /// Puts a `norm` before all else.
    pub fn after(self, norm: Option<&'a FixedNorm>) -> Self {
        Self { norm, ..self }
    }

    pub fn copying_to(self, narrow_copy: Disjoint<'a, u16>) -> Self {
        Self { narrow_copy: Some(narrow_copy), ..self }
    }

    /// Has it take those of the `moments` that it can, after all else.
    pub fn taking(self, moments: &'a GroupMoments<'a>) -> Self {
        Self { moments: Some(moments), ..self }
    }

    #[cfg(target_arch = "x86_64")]
    pub fn takes_moments(&self) -> bool {
        self.moments.is_some()
    }

    /// With a tensor `beside`, the activated values go there, and the result stays as it is.
    pub fn activate(self, activation: Activation, beside: Option<ElementsMut<'a>>) -> Self {
        Self {
            last: Some((activation, beside.map_or(FinalPass::InPlace, |to| FinalPass::Beside(to.disjoint())))),
            ..self
        }
    }

    /// `kept` is the activation's output or its input, as [`Activation::gradient_reads_output`] says.
    pub fn gradient(self, activation: Activation, kept: Elements<'a>) -> Self {
        Self { last: Some((activation, FinalPass::Gradient(kept))), ..self }
    }

    /// The tensors that it reads, and any that it writes beside the result.
    pub fn tensors(&self) -> [Option<Addresses>; 3] {
        let other = self.last.and_then(|(_, last)| match last {
            FinalPass::InPlace => None,
            FinalPass::Beside(to) => Some(to.addresses()),
            FinalPass::Gradient(kept) => Some(kept.addresses()),
        });
        [self.addend.map(Elements::addresses), other, None]
    }

    /// Returns the address of the element `first` in each of those that is in f32, for prefetching.
    pub fn addresses(&self, first: usize) -> [Option<*const f32>; 3] {
        self.tensors().map(|tensor| tensor?.of_float(first))
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self { norm: None, addend: None, last: None, narrow_copy: None, moments: None })
    }

    /// Applies it to the runs of `result` that start at `first` plus each of `offsets`. Runs that touch are merged.
    ///
    /// # Safety
    /// Nothing else may touch those runs meanwhile, in `result` or beside it.
    pub unsafe fn on_runs(&self, simd: Simd, result: Disjoint, first: usize, offsets: &[usize], len: usize) {
        if self.is_empty() {
            return;
        }
        for run in offsets.chunk_by(|one, next| one + len == *next) {
            let range: Range<usize> = first + run[0]..first + run[run.len() - 1] + len;
            // SAFETY: the contract is the same.
            unsafe { self.on(simd, range.start, result.slice(range)) };
        }
        if let Some(moments) = self.moments {
            // SAFETY: as above.
            unsafe { moments.on_runs(simd, result, first, offsets, len) };
        }
    }

    /// Applies it to the part of the result that starts at `first`.
    ///
    /// # Safety
    /// Nothing else may touch the same part of the tensors beside it meanwhile.
    pub unsafe fn on(&self, simd: Simd, first: usize, part: &mut [f32]) {
        // SAFETY: the contract is the same.
        unsafe { self.map(simd, first, part) };
        if let Some(copy) = self.narrow_copy {
            // SAFETY: as above.
            let halves = unsafe { copy.slice(first..first + part.len()) };
            simd.vectorize(
                #[inline(always)]
                || convert(part, halves),
            );
        }
    }

    /// The same epilogue in a form that takes one pass, if it has one.
    pub fn as_residual(&self) -> Option<ResidualEpilogue<'a>> {
        let Self { norm: None, narrow_copy: None, moments: None, addend, last } = *self else { return None };
        let addend = match addend {
            None => None,
            Some(Elements::Bf16(addend)) => Some(addend),
            Some(Elements::F32(_)) => return None,
        };
        let (relu, kept) = match last {
            None => (false, None),
            Some((Activation::Relu, FinalPass::InPlace)) => (true, None),
            Some((Activation::Relu, FinalPass::Gradient(Elements::Bf16(kept)))) => (false, Some(kept)),
            Some(_) => return None,
        };
        Some(ResidualEpilogue { addend, relu, kept })
    }

    unsafe fn map(&self, simd: Simd, first: usize, part: &mut [f32]) {
        let range = first..first + part.len();
        simd.vectorize_with(
            #[inline(always)]
            |fused| {
                if let Some(norm) = self.norm {
                    norm.apply(first, part);
                }
                if let Some(addend) = self.addend {
                    for_format!(Elements(addend) => accumulate(part, &addend[range.clone()]));
                }
                let Some((activation, last)) = self.last else { return };
                // SAFETY: the contract is the same.
                unsafe {
                    // Each arm is compiled for its own activation, and so vectorises.
                    match activation {
                        Activation::Relu => last.on(fused, Activation::Relu, range, part),
                        Activation::LeakyRelu(slope) => last.on(fused, Activation::LeakyRelu(slope), range, part),
                        Activation::Gelu => last.on(fused, Activation::Gelu, range, part),
                        Activation::Silu => last.on(fused, Activation::Silu, range, part),
                        Activation::Tanh => last.on(fused, Activation::Tanh, range, part),
                        Activation::Sigmoid => last.on(fused, Activation::Sigmoid, range, part),
                    }
                }
            },
        );
    }
}

impl FinalPass<'_> {
    #[inline(always)]
    unsafe fn on(self, fused: bool, activation: Activation, range: Range<usize>, part: &mut [f32]) {
        match self {
            FinalPass::InPlace => {
                for x in part {
                    *x = value(fused, activation, *x);
                }
            }
            FinalPass::Beside(to) => for_format!(DisjointElements(to) => {
                // SAFETY: the caller of `EpilogueArgs::on` vouches for it.
                for (y, &x) in unsafe { to.slice(range) }.iter_mut().zip(&*part) {
                    *y = StoredElement::narrowed(value(fused, activation, x));
                }
            }),
            FinalPass::Gradient(kept) => for_format!(Elements(kept) => {
                for (dy, kept) in part.iter_mut().zip(&kept[range]) {
                    *dy = gradient(fused, activation, kept.widened(), *dy);
                }
            }),
        }
    }
}
