//! Fused epilogues: element-wise work that a kernel does on each part of its result while that is still in the cache.

use std::ops::Range;

use super::norm::group_moments::GroupMoments;
use super::reduce::{Strips, accumulate};
use super::{Disjoint, Simd, bf16, math};
use crate::spec::Activation;

/// An epilogue with its tensors, which are as long as the kernel's result. The default does nothing.
#[derive(Clone, Copy, Default)]
pub struct EpilogueArgs<'a> {
    norm: Option<&'a FixedNorm>,
    addend: Option<&'a [f32]>,
    last: Option<(Activation, FinalPass<'a>)>,
    /// It gets the result once more, in bf16.
    narrow_copy: Option<Disjoint<'a>>,
    moments: Option<&'a GroupMoments<'a>>,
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
    pub fn write_strip(&self, x: &[f32], y: &mut [f32]) {
        for ((y, &x), terms) in y.iter_mut().zip(x).zip(self.terms(0)) {
            *y = self.normalized(x, terms);
        }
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
    Beside(Disjoint<'a>),
    Gradient(&'a [f32]),
}

/// What is done to the result of a matmul or a convolution on its way to memory, in the order of the fields.
#[derive(Clone, Copy, Default)]
pub struct GemmEpilogue<'a> {
    pub bias: Option<&'a [f32]>,
    pub relu: bool,
    pub epilogue: EpilogueArgs<'a>,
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
    pub fn adding(addend: Option<&'a [f32]>) -> Self {
        Self { addend, ..Self::default() }
    }

    /// Puts a `norm` before all else.
    pub fn after(self, norm: Option<&'a FixedNorm>) -> Self {
        Self { norm, ..self }
    }

    pub fn copying_to(self, narrow_copy: Option<&'a mut [f32]>) -> Self {
        Self { narrow_copy: narrow_copy.map(Disjoint::new), ..self }
    }

    /// Has it take those of the `moments` that it can, after all else.
    pub fn taking(self, moments: &'a GroupMoments<'a>) -> Self {
        Self { moments: Some(moments), ..self }
    }

    pub fn takes_moments(&self) -> bool {
        self.moments.is_some()
    }

    /// With a tensor `beside`, the activated values go there, and the result stays as it is.
    pub fn activate(self, activation: Activation, beside: Option<&'a mut [f32]>) -> Self {
        Self {
            last: Some((activation, beside.map_or(FinalPass::InPlace, |to| FinalPass::Beside(Disjoint::new(to))))),
            ..self
        }
    }

    /// `kept` is the activation's output or its input, as [`Activation::gradient_reads_output`] says.
    pub fn gradient(self, activation: Activation, kept: &'a [f32]) -> Self {
        Self { last: Some((activation, FinalPass::Gradient(kept))), ..self }
    }

    /// Returns the address of the element `first` in each of its tensors, for prefetching.
    pub fn addresses(&self, first: usize) -> [Option<*const f32>; 3] {
        let other = self.last.and_then(|(_, last)| match last {
            FinalPass::InPlace => None,
            FinalPass::Beside(to) => Some(to.as_ptr().cast_const()),
            FinalPass::Gradient(kept) => Some(kept.as_ptr()),
        });
        [self.addend.map(<[f32]>::as_ptr), other, None].map(|start| Some(start?.wrapping_add(first)))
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
            let halves = unsafe { copy.halves(first..first + part.len()) };
            simd.vectorize(
                #[inline(always)]
                || halves.iter_mut().zip(&*part).for_each(|(half, &value)| *half = bf16::bits(value)),
            );
        }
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
                    accumulate(part, &addend[range.clone()]);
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
            FinalPass::Beside(to) => {
                // SAFETY: the caller of `EpilogueArgs::on` vouches for it.
                for (y, &x) in unsafe { to.slice(range) }.iter_mut().zip(&*part) {
                    *y = value(fused, activation, x);
                }
            }
            FinalPass::Gradient(kept) => {
                for (dy, &kept) in part.iter_mut().zip(&kept[range]) {
                    *dy = gradient(fused, activation, kept, *dy);
                }
            }
        }
    }
}
