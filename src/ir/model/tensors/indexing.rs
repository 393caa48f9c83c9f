//! Indexing by tensors of integers.

use std::sync::Arc;

use crate::ir::model::{Element, GraphBuilder, Primitive, StepVariable, TensorType, Varies, WHOLE_BATCH, Wire};
use crate::ir::scalar::{Binary, Reduction};

impl GraphBuilder {
    /// Whether all `ids` are known to lie along an axis of this `size`, counted from its start or with `wraps` its end.
    pub fn are_in_range(&self, ids: Wire, size: usize, wraps: bool) -> bool {
        let [least, most] = self.tensor(ids).range;
        match size {
            WHOLE_BATCH => self.variable_in(ids) == Some(StepVariable::SampleIndex),
            _ => least >= if wraps { -(size as f64) } else { 0.0 } && most < size as f64,
        }
    }

    /// Returns ids that are safe to use along an axis of this `size`. If it `wraps`, a negative one counts from the
    /// `end`. One that is out of range fails the trial with the `message`.
    pub fn checked_ids(&mut self, mut ids: Wire, size: usize, end: Option<Wire>, message: Arc<str>) -> Wire {
        if self.are_in_range(ids, size, false) {
            return ids;
        }
        let is_proven = self.are_in_range(ids, size, end.is_some());
        let (zero, count) = (self.int(0), self.count(size));
        if let Some(end) = end {
            let (is_negative, wrapped) = (self.binary(Binary::Less, ids, zero), self.binary(Binary::Add, ids, end));
            ids = self.select(is_negative, wrapped, ids);
        }
        // NaN fails both comparisons.
        let bounds = [self.binary(Binary::LessOrEqual, zero, ids), self.binary(Binary::Less, ids, count)];
        let is_good = self.binary(Binary::Minimum, bounds[0], bounds[1]);
        let mut safe = self.select(is_good, ids, zero);
        if !is_proven {
            let is_bad = self.not(is_good);
            let is_bad = self.without_padding(is_bad);
            safe = self.primitive(Primitive::Check(message), &[safe, is_bad], self.tensor(safe).clone());
        }
        self.retyped(safe, |own| own.range = [0.0, size.max(1) as f64 - 1.0])
    }

    /// `table[ids]`, for ids that are in range.
    pub fn gather(&mut self, table: Wire, ids: Wire) -> Wire {
        let (of_table, of_ids) = (self.tensor(table).clone(), self.tensor(ids).clone());
        let tensor = TensorType {
            dims: [&of_ids.dims[..], &of_table.dims[1..]].concat(),
            lengths: [&of_ids.lengths[..], &of_table.lengths[1..]].concat(),
            varies: of_table.varies.max(of_ids.varies),
            is_image: false,
            ..of_table.clone()
        };
        // Picking one of a sample's own entries reads no more than its gradient writes, and fuses with what is around it.
        let picks_one = of_ids.elements() == 1 && of_table.varies == Varies::BySample;
        if !picks_one && !of_table.spans_the_batch() && !of_ids.spans_the_batch() {
            let ids = if of_table.varies == Varies::BySample { self.for_each_sample(ids) } else { ids };
            return self.primitive(Primitive::Gather, &[table, ids], tensor);
        }
        let ids = self.reshape(ids, [of_ids.dims.clone(), vec![1; of_table.dims.len()]].concat());
        let table = self.reshape(table, [vec![1; of_ids.dims.len()], of_table.dims].concat());
        let picked = self.pick(table, of_ids.dims.len(), ids);
        self.without_axes(picked, &[of_ids.dims.len()])
    }

    /// Like [`Self::take_along`], for `ids` that have one entry along the axis.
    fn pick(&mut self, x: Wire, axis: usize, ids: Wire) -> Wire {
        let TensorType { element, range, .. } = *self.tensor(x);
        let x = self.retyped(x, |own| own.lengths[axis] = None);
        let (positions, zero) = (self.positions(x, axis), self.int(0));
        let is_picked = self.binary(Binary::Equal, positions, ids);
        let only = self.select(is_picked, x, zero);
        let picked = self.reduce(Reduction::Sum, only, &[axis]);
        self.retyped(picked, |own| (own.element, own.range) = (element, range))
    }

    /// Indexes one `axis`, in whose place the axes of `ids` come.
    pub fn take(&mut self, x: Wire, axis: usize, ids: Wire) -> Wire {
        let (rank, count) = (self.dims(x).len(), self.dims(ids).len());
        let table = self.move_axis(x, axis, 0);
        let taken = self.gather(table, ids);
        self.permute(taken, (count..count + axis).chain(0..count).chain(count + axis..count + rank - 1).collect())
    }

    /// `torch.take_along_dim`, for ids that are in range and have as many axes as `x`.
    pub fn take_along(&mut self, x: Wire, axis: usize, ids: Wire) -> Wire {
        let (TensorType { dims, mut lengths, .. }, x) = (self.tensor(x).clone(), self.fill_padding(x, axis, 0.0));
        if self.dims(ids)[axis] == 1 {
            return self.pick(x, axis, ids);
        }
        let (mut places, mut stride) = (self.int(0), 1);
        for own in (0..dims.len()).rev() {
            let along = if own == axis { ids } else { self.positions(x, own) };
            let offset = self.with_int(Binary::Multiply, along, stride);
            (places, stride) = (self.binary(Binary::Add, places, offset), stride * dims[own] as i64);
        }
        let flat = self.retyped(x, |own| (own.dims, own.lengths) = (vec![stride as usize], vec![None]));
        let taken = self.gather(flat, places);
        lengths[axis] = None;
        for (own, length) in lengths.iter_mut().enumerate() {
            *length = self.shorter(*length, self.tensor(taken).lengths[own]);
        }
        self.retyped(taken, |own| own.lengths = lengths)
    }

    /// `F.one_hot`, for ids that are in range.
    pub fn one_hot(&mut self, ids: Wire, count: usize) -> Wire {
        let (ids, classes) = (self.with_new_axis(ids, self.dims(ids).len()), self.arange(count));
        let is_own = self.binary(Binary::Equal, ids, classes);
        self.retyped(is_own, |own| own.element = Element::Int)
    }
}
