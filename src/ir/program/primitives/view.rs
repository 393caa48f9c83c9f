//! A tensor while a program is built: a strided view of a value, or one number. Rearranging it moves nothing.

use crate::ir::model::{Parameter, Slice, TensorType, Varies, WHOLE_BATCH};
use crate::ir::program::ValueId;
use crate::ir::program::loops::{Access, BatchSizes, Extent, Scalar, Uniform};
use crate::spec::Shape;

/// The first axis goes over the samples, and has one entry if the tensor is the same for all of them.
#[derive(Clone, Debug)]
pub struct View {
    pub extents: Vec<Extent>,
    /// An axis with one entry has the stride 0.
    pub strides: Vec<isize>,
    pub source: ViewSource,
}

/// Where a view's elements come from.
#[derive(Clone, Debug)]
pub enum ViewSource {
    Memory { value: ValueId, offset: usize },
    Uniform(Uniform),
}

/// The axes of a view from the outermost to the innermost, as tuned operations have a tensor of this type.
pub fn channels_last(tensor: &TensorType) -> Vec<usize> {
    if let Shape::Image { .. } = tensor.shape() { vec![0, 2, 3, 1] } else { (0..=tensor.dims.len()).collect() }
}

/// Like [`channels_last`], for a parameter.
pub fn parameter_order(Parameter { dims, is_matrix, .. }: &Parameter) -> Vec<usize> {
    if *is_matrix { [0].into_iter().chain(3..=dims.len()).chain([2, 1]).collect() } else { (0..=dims.len()).collect() }
}

impl View {
    pub fn extents_of(TensorType { dims, varies, .. }: &TensorType) -> Vec<Extent> {
        let samples = if *varies == Varies::BySample { Extent::SAMPLES } else { Extent::ONE };
        let extent = |&size: &usize| if size == WHOLE_BATCH { Extent::WHOLE_BATCH } else { Extent::fixed(size) };
        [samples].into_iter().chain(dims.iter().map(extent)).collect()
    }

    /// Views all of a value, whose axes lie in this `order`.
    pub fn dense(value: ValueId, extents: Vec<Extent>, order: &[usize], sizes: BatchSizes) -> Self {
        let (mut strides, mut stride) = (vec![0; extents.len()], 1isize);
        for &axis in order.iter().rev().filter(|&&axis| extents[axis] != Extent::ONE) {
            strides[axis] = stride;
            stride = stride.saturating_mul(extents[axis].at(sizes) as isize);
        }
        Self { extents, strides, source: ViewSource::Memory { value, offset: 0 } }
    }

    pub fn uniform(uniform: Uniform) -> Self {
        Self { extents: vec![Extent::ONE], strides: vec![0], source: ViewSource::Uniform(uniform) }
    }

    pub fn number(value: f64) -> Self {
        Self::uniform(Uniform::Number(value))
    }

    pub fn rank(&self) -> usize {
        self.extents.len()
    }

    /// Broadcasts it. Missing axes are added after that of the samples.
    pub fn expanded(&self, extents: &[Extent]) -> Self {
        let mut strides = self.strides.clone();
        strides.splice(1..1, vec![0; extents.len() - self.rank()]);
        Self { extents: extents.into(), strides, source: self.source.clone() }
    }

    /// Keeps these axes, in this order. Any other must have one entry.
    pub fn permuted(&self, order: &[usize]) -> Self {
        let (extents, strides) = order.iter().map(|&axis| (self.extents[axis], self.strides[axis])).unzip();
        Self { extents, strides, source: self.source.clone() }
    }

    /// The axis of the `slice` counts from the first after the samples.
    pub fn sliced(&self, Slice { axis, start, step }: Slice, extent: Extent) -> Self {
        let (mut view, stride) = (self.clone(), self.strides[axis + 1]);
        view.extents[axis + 1] = extent;
        view.strides[axis + 1] = if extent == Extent::ONE { 0 } else { stride * step };
        if let ViewSource::Memory { offset, .. } = &mut view.source {
            *offset = offset.wrapping_add_signed(stride * start as isize);
        }
        view
    }

    /// Gives it other axes after that of the samples, if its elements can stay where they are.
    pub fn reshaped(&self, extents: &[Extent]) -> Option<Self> {
        let mut old = Vec::from_iter((1..self.rank()).filter(|&axis| self.extents[axis] != Extent::ONE));
        let mut strides = vec![0; extents.len()];
        // This is a run of evenly spaced elements that no new axis has taken yet.
        let (mut left, mut stride) = (1, 0);
        for axis in (1..extents.len()).rev().filter(|&axis| extents[axis] != Extent::ONE) {
            if !extents[axis].is_fixed() {
                strides[axis] = self.strides[old.pop()?];
                continue;
            }
            while !usize::is_multiple_of(left, extents[axis].factor) {
                let next = old.pop()?;
                if left == 1 {
                    stride = self.strides[next];
                } else if self.strides[next] != stride * left as isize {
                    return None;
                }
                left *= self.extents[next].factor;
            }
            strides[axis] = stride;
            (left, stride) = (left / extents[axis].factor, stride * extents[axis].factor as isize);
        }
        strides[0] = self.strides[0];
        Some(Self { extents: [&self.extents[..1], &extents[1..]].concat(), strides, source: self.source.clone() })
    }

    /// Its axes as they lie in memory. Those along which it does not change keep their places.
    pub fn order(&self) -> Vec<usize> {
        let places = Vec::from_iter((1..self.rank()).filter(|&axis| self.strides[axis] != 0));
        let (mut order, mut sorted) = (Vec::from_iter(0..self.rank()), places.clone());
        sorted.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        places.into_iter().zip(sorted).for_each(|(place, axis)| order[place] = axis);
        order
    }

    /// How a loop over these `axes` finds its elements, if they are in memory.
    pub fn access(&self, axes: &[usize]) -> Option<Access> {
        let ViewSource::Memory { value, offset } = self.source else { return None };
        Some(Access { value, offset, strides: axes.iter().map(|&axis| self.strides[axis]).collect() })
    }

    /// The value of a view that is known to be in memory.
    pub fn value(&self) -> ValueId {
        self.access(&[]).expect("it was just allocated or copied").value
    }

    pub fn scalar(&self, axes: &[usize]) -> Scalar {
        match &self.source {
            ViewSource::Uniform(uniform) => Scalar::Uniform(uniform.clone()),
            ViewSource::Memory { .. } => Scalar::Load(self.access(axes).expect("it is in memory")),
        }
    }
}
