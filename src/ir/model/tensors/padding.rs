//! Padding. A text that is shorter than its context ends in entries that must not count, so it carries its length.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::ir::model::{GraphBuilder, NodeOp, Primitive, TensorType, Wire};
use crate::ir::scalar::{Binary, Reduction};

impl GraphBuilder {
    /// Marks the run of `padding` that ends the `ids`. The same id elsewhere is a token, and so is the first of all.
    pub fn mark_padding(&mut self, ids: Wire, padding: u32) -> Wire {
        let (is_padding, positions, zero) =
            (self.with_int(Binary::Equal, ids, padding.into()), self.positions(ids, 0), self.int(0));
        let real = self.select(is_padding, zero, positions);
        let last = self.reduce(Reduction::Max, real, &[0]);
        let last = self.reshape(last, Vec::new());
        let length = self.with_int(Binary::Add, last, 1);
        self.with_length(ids, 0, length)
    }

    pub fn with_length(&mut self, x: Wire, axis: usize, length: Wire) -> Wire {
        self.retyped(x, |own| own.lengths[axis] = Some(length))
    }

    /// The length that is left of an axis of `size` entries when `lost` are taken off its end and every `step`th of the
    /// rest is kept. One entry always is.
    pub fn length_after(&mut self, length: Wire, lost: i64, step: usize, size: usize) -> Wire {
        let (last, step) = (self.with_int(Binary::Subtract, length, lost.saturating_add(1)), self.int(step as i64));
        let last = self.floor_divide(last, step);
        let (length, least, most) = (self.with_int(Binary::Add, last, 1), self.int(1), self.int(size as i64));
        self.clamp(length, Some(least), Some(most))
    }

    pub fn shorter(&mut self, a: Option<Wire>, b: Option<Wire>) -> Option<Wire> {
        match (a, b) {
            (Some(a), Some(b)) if a != b => Some(self.binary(Binary::Minimum, a, b)),
            _ => a.or(b),
        }
    }

    /// Which entries along an axis are padding, in a shape that broadcasts against `x`. `None` means that none are.
    pub fn padding(&mut self, x: Wire, axis: usize) -> Option<Wire> {
        let length = self.tensor(x).lengths[axis]?;
        let positions = self.positions(x, axis);
        Some(self.binary(Binary::LessOrEqual, length, positions))
    }

    pub fn fill_padding(&mut self, x: Wire, axis: usize, value: f64) -> Wire {
        let Some(is_padding) = self.padding(x, axis) else { return x };
        let value = self.scalar(value, self.tensor(x).element);
        self.select(is_padding, value, x)
    }

    /// Turns the padding of the last axis into zeros that count.
    pub fn fill_padding_of_last_axis(&mut self, x: Wire) -> Wire {
        let Some(Some(_)) = self.tensor(x).lengths.last() else { return x };
        let axis = self.dims(x).len() - 1;
        let filled = self.fill_padding(x, axis, 0.0);
        self.retyped(filled, |own| own.lengths[axis] = None)
    }

    /// Turns all padding into zeros that count.
    pub fn without_padding(&mut self, x: Wire) -> Wire {
        let filled = (0..self.dims(x).len()).fold(x, |x, axis| self.fill_padding(x, axis, 0.0));
        if filled == x { x } else { self.retyped(filled, |own| own.lengths.fill(None)) }
    }

    /// Like [`Self::without_padding`], where what follows may take the zeros for real entries.
    pub fn lose_padding(&mut self, x: Wire) -> Wire {
        let filled = self.without_padding(x);
        self.unmasked.extend(Some(filled).filter(|&filled| filled != x));
        filled
    }

    /// Refuses a model that pools or normalises over padding that has lost its mask. A dense layer on a flat tensor has
    /// a weight for each entry, so it may take such zeros.
    pub fn check_padding_is_masked(&mut self) -> Result<()> {
        self.close_code();
        let mut origins = vec![None; self.nodes.len()];
        self.unmasked.iter().for_each(|&Wire(node)| origins[node] = Some(node));
        for (index, node) in self.nodes.iter().enumerate() {
            let Some(origin) = node.inputs.iter().find_map(|&input| origins[input]) else { continue };
            match node.op {
                NodeOp::Dense | NodeOp::TransposedDense if node.tensor.dims.len() == 1 => {}
                NodeOp::Primitive(Primitive::Reduce(..))
                | NodeOp::Mean
                | NodeOp::Softmax
                | NodeOp::Attend(..)
                | NodeOp::BatchNorm { .. }
                | NodeOp::GroupNorm { .. }
                | NodeOp::LayerNorm { .. } => {
                    let message = "this would count the padding of texts, so the result would depend on `context`";
                    let span_of = |node: usize| self.layers[self.nodes[node].layer].span.as_ref();
                    let error =
                        span_of(index).into_iter().fold(Diagnostic::error(Code::Mismatch, message), Diagnostic::at);
                    let lost = span_of(origin).filter(|&lost| Some(lost) != span_of(index));
                    let error = lost.into_iter().fold(error, |error, lost| error.label(lost, "the mask is lost here"));
                    return Err(error.help("keep the tokens as an axis of their own, or first among those that are merged; `conv1d` convolves along them"));
                }
                _ => origins[index] = Some(origin),
            }
        }
        Ok(())
    }

    /// Takes the entries at `sources` along an axis, of which the first `length` are real.
    pub(super) fn reorder(&mut self, x: Wire, axis: usize, sources: Wire, length: Wire) -> Wire {
        let (first, last) = (self.int(0), self.int(self.dims(x)[axis] as i64 - 1));
        let sources = self.clamp(sources, Some(first), Some(last));
        let taken = self.take(x, axis, sources);
        self.with_length(taken, axis, length)
    }

    /// Moves the padding of the `parts` to the end of the tensor that they were `joined` into.
    pub(super) fn close_gaps(&mut self, joined: Wire, parts: &[Wire], axis: usize) -> Wire {
        if parts.iter().all(|&part| self.tensor(part).lengths[axis].is_none()) {
            return joined;
        }
        let positions = self.arange(self.dims(joined)[axis]);
        let (mut sources, mut total) = (positions, self.int(0));
        for (index, &part) in parts.iter().enumerate() {
            let TensorType { dims, lengths, .. } = self.tensor(part).clone();
            let size = self.count(dims[axis]);
            total = self.binary(Binary::Add, total, lengths[axis].unwrap_or(size));
            if let Some(length) = lengths[axis].filter(|_| index + 1 < parts.len()) {
                let is_later = self.binary(Binary::LessOrEqual, total, positions);
                let gap = self.binary(Binary::Subtract, size, length);
                let skipped = self.binary(Binary::Multiply, is_later, gap);
                sources = self.binary(Binary::Add, sources, skipped);
            }
        }
        if sources == positions {
            self.with_length(joined, axis, total)
        } else {
            self.reorder(joined, axis, sources, total)
        }
    }

    /// Takes the real entry that is `back` places from the end of an axis, or the first if there are not so many.
    pub fn take_from_end(&mut self, x: Wire, axis: usize, back: usize) -> Wire {
        let Some(length) = self.tensor(x).lengths[axis] else {
            let entry = self.narrow(x, axis, self.dims(x)[axis] - back, 1);
            return self.without_axes(entry, &[axis]);
        };
        let place = self.with_int(Binary::Subtract, length, back as i64);
        let place = self.with_int(Binary::Maximum, place, 0);
        self.take(x, axis, place)
    }
}
