//! Operations that move elements without computing with them.

use crate::ir::model::{Element, GraphBuilder, Primitive, Slice, TensorType, Varies, Wire};
use crate::ir::scalar::Binary;

/// The axis of the shape `to` that is the same as one `axis` of `from`, if a reshape leaves that one whole.
pub fn surviving_axis(from: &[usize], axis: usize, to: &[usize]) -> Option<usize> {
    let before = |dims: &[usize]| {
        let fixed = dims.iter().filter(|&&size| size > 0);
        (fixed.clone().count() as isize - dims.len() as isize, fixed.product::<usize>())
    };
    (0..to.len()).find(|&own| to[own] == from[axis] && before(&to[..own]) == before(&from[..axis]))
}

impl GraphBuilder {
    /// A padded axis that is split, or merged with those after it, hands its length on to the outermost part. The rest
    /// of the padding becomes zeros.
    pub fn reshape(&mut self, mut x: Wire, dims: Vec<usize>) -> Wire {
        let from = self.tensor(x).clone();
        if from.dims == dims {
            return x;
        }
        let mut lengths = vec![None; dims.len()];
        for (axis, length) in (0..from.dims.len()).filter_map(|axis| Some((axis, from.lengths[axis]?))) {
            if let Some(own) = surviving_axis(&from.dims, axis, &dims) {
                lengths[own] = Some(length);
                continue;
            }
            x = self.fill_padding(x, axis, 0.0);
            let (size, outer) = (from.dims[axis], from.dims[..axis].iter().product::<usize>());
            let starts_there = |&own: &usize| dims[own] > 1 && dims[..own].iter().product::<usize>() == outer;
            match (0..dims.len()).find(starts_there) {
                Some(own) if size.is_multiple_of(dims[own]) => {
                    lengths[own] = Some(self.length_after(length, 0, size / dims[own], dims[own]))
                }
                Some(own) if dims[own].is_multiple_of(size) => {
                    lengths[own] = Some(self.with_int(Binary::Multiply, length, (dims[own] / size) as i64))
                }
                _ => self.unmasked.push(x),
            }
        }
        self.primitive(
            Primitive::Reshape,
            &[x],
            TensorType { dims, lengths, is_image: false, ..self.tensor(x).clone() },
        )
    }

    pub fn without_axes(&mut self, x: Wire, axes: &[usize]) -> Wire {
        let kept = self.dims(x).iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshape(x, kept.map(|(_, &size)| size).collect())
    }

    pub fn with_new_axis(&mut self, x: Wire, axis: usize) -> Wire {
        let mut dims = self.dims(x).to_vec();
        dims.insert(axis, 1);
        self.reshape(x, dims)
    }

    /// Views `x` as a sequence of its last axes, for a built-in layer that treats each row on its own.
    pub fn as_rows(&mut self, x: Wire) -> Wire {
        let (elements, width) = (self.tensor(x).elements(), self.dims(x).last().copied().unwrap_or(1));
        self.retyped(x, |own| {
            (own.dims, own.lengths, own.is_image) = (vec![elements / width, width], vec![None; 2], false)
        })
    }

    /// Undoes [`Self::as_rows`] of `like`. The rows may have changed their width.
    pub fn rows_like(&mut self, rows: Wire, like: Wire) -> Wire {
        let (TensorType { mut dims, lengths, is_image, .. }, width) = (self.tensor(like).clone(), self.dims(rows)[1]);
        dims.last_mut().into_iter().for_each(|last| *last = width);
        self.retyped(rows, |own| (own.dims, own.lengths, own.is_image) = (dims, lengths, is_image))
    }

    pub fn permute(&mut self, x: Wire, order: Vec<usize>) -> Wire {
        if order.is_sorted() {
            return x;
        }
        let from = self.tensor(x);
        let (dims, lengths) = order.iter().map(|&axis| (from.dims[axis], from.lengths[axis])).unzip();
        let is_image = from.is_image && order[0] == 0;
        let tensor = TensorType { dims, lengths, is_image, ..from.clone() };
        self.primitive(Primitive::Permute(order), &[x], tensor)
    }

    pub fn move_axis(&mut self, x: Wire, from: usize, to: usize) -> Wire {
        let mut order = Vec::from_iter((0..self.dims(x).len()).filter(|&axis| axis != from));
        order.insert(to, from);
        self.permute(x, order)
    }

    /// Takes `count` entries. The result has no padding along that axis, so the caller says how long it is.
    pub fn slice(&mut self, x: Wire, slice: Slice, count: usize) -> Wire {
        let mut tensor = self.tensor(x).clone();
        (tensor.dims[slice.axis], tensor.lengths[slice.axis]) = (count, None);
        self.primitive(Primitive::Slice(slice), &[x], tensor)
    }

    pub fn narrow(&mut self, x: Wire, axis: usize, start: usize, count: usize) -> Wire {
        self.slice(x, Slice { axis, start, step: 1 }, count)
    }

    /// Broadcasts `x` to `dims`.
    pub fn expand(&mut self, mut x: Wire, dims: Vec<usize>) -> Wire {
        while self.dims(x).len() < dims.len() {
            x = self.with_new_axis(x, 0);
        }
        let mut tensor = self.tensor(x).clone();
        if tensor.dims == dims {
            return x;
        }
        for axis in (0..dims.len()).filter(|&axis| tensor.dims[axis] != dims[axis]) {
            tensor.lengths[axis] = None;
        }
        tensor.dims = dims;
        if tensor.spans_the_batch() {
            tensor.varies = tensor.varies.max(Varies::ByStep);
        }
        self.primitive(Primitive::Expand, &[x], tensor)
    }

    /// Gives each sample its own copy of a tensor that is the same for all.
    pub fn for_each_sample(&mut self, x: Wire) -> Wire {
        match self.tensor(x) {
            TensorType { varies: Varies::BySample, .. } => x,
            tensor => {
                self.primitive(Primitive::Expand, &[x], TensorType { varies: Varies::BySample, ..tensor.clone() })
            }
        }
    }

    /// Joins tensors along an axis. If one is padded along it, the next follows its real entries.
    pub fn concat_along(&mut self, parts: &[Wire], axis: usize) -> Wire {
        let mut tensor = self.tensor(parts[0]).clone();
        for &part in &parts[1..] {
            let own = self.tensor(part).clone();
            tensor.dims[axis] = tensor.dims[axis].saturating_add(own.dims[axis]);
            (tensor.element, tensor.varies) = (tensor.element.max(own.element), tensor.varies.max(own.varies));
            tensor.range = [tensor.range[0].min(own.range[0]), tensor.range[1].max(own.range[1])];
            tensor.is_image |= own.is_image;
            for other in (0..own.dims.len()).filter(|&other| other != axis) {
                tensor.lengths[other] = self.shorter(tensor.lengths[other], own.lengths[other]);
            }
        }
        tensor.lengths[axis] = None;
        let is_batched = tensor.varies == Varies::BySample;
        let alike =
            Vec::from_iter(parts.iter().map(|&part| if is_batched { self.for_each_sample(part) } else { part }));
        let joined = self.primitive(Primitive::Concat(axis), &alike, tensor);
        self.close_gaps(joined, parts, axis)
    }

    /// Puts `before` and `after` entries of the scalar `value` around an axis.
    pub fn pad(&mut self, x: Wire, axis: usize, [before, after]: [usize; 2], value: Wire) -> Wire {
        let mut border = |count: usize| {
            let mut dims = self.dims(x).to_vec();
            dims[axis] = count;
            (count > 0).then(|| self.expand(value, dims))
        };
        let parts = Vec::from_iter([border(before), Some(x), border(after)].into_iter().flatten());
        if parts.len() == 1 { x } else { self.concat_along(&parts, axis) }
    }

    pub fn reverse(&mut self, x: Wire, axis: usize) -> Wire {
        let size = self.dims(x)[axis];
        let Some(length) = self.tensor(x).lengths[axis] else {
            return self.slice(x, Slice { axis, start: size - 1, step: -1 }, size);
        };
        let (positions, last) = (self.arange(size), self.with_int(Binary::Subtract, length, 1));
        let sources = self.binary(Binary::Subtract, last, positions);
        self.reorder(x, axis, sources, length)
    }

    /// `torch.roll`.
    pub fn roll(&mut self, x: Wire, axis: usize, by: i64) -> Wire {
        let size = self.dims(x)[axis];
        if let Some(length) = self.tensor(x).lengths[axis] {
            let positions = self.arange(size);
            let shifted = self.with_int(Binary::Subtract, positions, by);
            let sources = self.remainder(shifted, length);
            return self.reorder(x, axis, sources, length);
        }
        match by.rem_euclid(size as i64) as usize {
            0 => x,
            by => {
                let parts = [self.narrow(x, axis, size - by, by), self.narrow(x, axis, 0, size - by)];
                self.concat_along(&parts, axis)
            }
        }
    }

    /// Gives an axis another size as `F.interpolate` does, without `align_corners` and without antialiasing.
    pub fn resize_axis(&mut self, x: Wire, axis: usize, size: usize, is_linear: bool) -> Wire {
        let TensorType { dims, is_image, .. } = self.tensor(x).clone();
        let (last, scale) = ((dims[axis] - 1) as f32, dims[axis] as f32 / size as f32);
        if dims[axis] == size {
            return x;
        }
        let place = |at: usize| if is_linear { (scale * (at as f32 + 0.5) - 0.5).max(0.0) } else { scale * at as f32 };
        let mut entries = |offset: f32| {
            let ids = (0..size).map(|at| (place(at).floor() + offset).min(last)).collect();
            let ids = self.literal(vec![size], Element::Int, ids);
            self.take(x, axis, ids)
        };
        let mut result = entries(0.0);
        if is_linear {
            let (next, mut along) = (entries(1.0), vec![1; dims.len()]);
            along[axis] = size;
            let shares = self.literal(along, Element::Float, (0..size).map(|at| place(at).fract()).collect());
            let difference = self.binary(Binary::Subtract, next, result);
            let step = self.binary(Binary::Multiply, shares, difference);
            result = self.binary(Binary::Add, result, step);
        }
        self.retyped(result, |own| own.is_image = is_image)
    }
}
