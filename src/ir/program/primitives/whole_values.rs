//! The loops for element-wise work and copies on whole values, in the layout of tuned operations.
//!
//! The first axis of each loop takes in the samples, so that the loop can also run on packed rows.

use crate::ir::program::builder::ProgramBuilder;
use crate::ir::program::loops::{Access, Extent, LoopNest, LoopStore, Multiple, Scalar, ScalarFunction, Uniform};
use crate::ir::program::{Instruction, ValueId, ValueSize};
use crate::ir::scalar::{Binary, Unary};
use crate::spec::Activation;

fn access(value: ValueId, offset: usize, strides: &[usize]) -> Access {
    Access { value, offset, strides: strides.iter().map(|&stride| stride as isize).collect() }
}

fn load(value: ValueId, offset: usize, strides: &[usize]) -> Scalar {
    Scalar::Load(access(value, offset, strides))
}

fn number(value: f32) -> Scalar {
    Scalar::Uniform(Uniform::Number(value.into()))
}

/// The loop that stores the `function` of the `operands`, or else the one operand.
fn nest(extents: &[Extent], function: Option<ScalarFunction>, operands: Vec<Scalar>, to: Access) -> LoopNest {
    let mut body = LoopNest { extents: extents.into(), ..LoopNest::default() };
    let operands = Vec::from_iter(operands.into_iter().map(|operand| body.add(operand)));
    let scalar = function.map_or(operands[0], |function| body.add(Scalar::Apply(function, operands)));
    body.stores.push(LoopStore { scalar, to, reduction: None });
    body.drop_single_axes();
    body
}

const MULTIPLY: Option<ScalarFunction> = Some(ScalarFunction::Binary(Binary::Multiply));

impl ProgramBuilder<'_> {
    /// The number of elements in one sample of a value, or in all of it if it has no samples.
    fn elements(&self, value: ValueId) -> usize {
        self.program.values[value.0].size.of(1)
    }

    /// The axis that goes over the runs of `width` elements in a value.
    fn runs(&self, value: ValueId, width: usize) -> Extent {
        match self.program.values[value.0].size {
            ValueSize::PerSample(elements) => Extent { factor: elements / width, of: Multiple::Samples },
            ValueSize::Fixed(elements) => Extent::fixed(elements / width),
        }
    }

    fn emit_on_rows(&mut self, loops: Vec<LoopNest>) -> ValueId {
        let result = loops[0].stores[0].to.value;
        let rows = self.rows.filter(|_| !loops[0].extents[0].is_fixed());
        self.program.instructions.push(Instruction { rows, ..Instruction::of_loops(loops, self.layer, self.pass) });
        result
    }

    /// Emits a map whose result has the size of `like`.
    fn map_whole(&mut self, like: ValueId, function: Option<ScalarFunction>, operands: Vec<Scalar>) -> ValueId {
        let y = self.like(like);
        self.emit_on_rows(vec![nest(&[self.runs(y, 1)], function, operands, access(y, 0, &[1]))])
    }

    pub fn combine(&mut self, function: Binary, a: ValueId, b: ValueId) -> ValueId {
        self.map_whole(a, Some(ScalarFunction::Binary(function)), vec![load(a, 0, &[1]), load(b, 0, &[1])])
    }

    pub fn activate(&mut self, activation: Activation, x: ValueId) -> ValueId {
        self.map_whole(x, Some(ScalarFunction::Unary(Unary::Activate(activation))), vec![load(x, 0, &[1])])
    }

    pub fn scale(&mut self, x: ValueId, factor: f32) -> ValueId {
        self.map_whole(x, MULTIPLY, vec![load(x, 0, &[1]), number(factor)])
    }

    /// Multiplies the first elements of `x`, as many as `size` says, by the one element of `factor`.
    pub fn scale_by(&mut self, x: ValueId, factor: ValueId, size: ValueSize) -> ValueId {
        let (y, operands) = (self.value(size), vec![load(x, 0, &[1]), load(factor, 0, &[0])]);
        self.emit_on_rows(vec![nest(&[self.runs(y, 1)], MULTIPLY, operands, access(y, 0, &[1]))])
    }

    pub fn duplicate(&mut self, x: ValueId) -> ValueId {
        self.map_whole(x, None, vec![load(x, 0, &[1])])
    }

    /// Adds the `row` to each run of its length.
    pub fn add_row(&mut self, x: ValueId, row: ValueId) -> ValueId {
        let (y, width) = (self.like(x), self.elements(row));
        let (extents, add) = ([self.runs(y, width), Extent::fixed(width)], Some(ScalarFunction::Binary(Binary::Add)));
        let operands = vec![load(x, 0, &[width, 1]), load(row, 0, &[0, 1])];
        self.emit_on_rows(vec![nest(&extents, add, operands, access(y, 0, &[width, 1]))])
    }

    /// Repeats each run of `width` elements so many `times`, and multiplies by the `factor`.
    pub fn spread(&mut self, x: ValueId, times: usize, width: usize, factor: f32) -> ValueId {
        let y = self.value(ValueSize::PerSample(self.elements(x).saturating_mul(times)));
        let extents = [self.runs(x, width), Extent::fixed(times), Extent::fixed(width)];
        let (from, to) = (load(x, 0, &[width, 0, 1]), access(y, 0, &[times * width, width, 1]));
        self.emit_on_rows(vec![match factor {
            1.0 => nest(&extents, None, vec![from], to),
            _ => nest(&extents, MULTIPLY, vec![from, number(factor)], to),
        }])
    }

    /// Transposes each sample.
    pub fn transpose(&mut self, x: ValueId, rows: usize, columns: usize) -> ValueId {
        let (y, extents) = (self.like(x), [Extent::SAMPLES, Extent::fixed(columns), Extent::fixed(rows)]);
        let (from, to) = (load(x, 0, &[rows * columns, 1, columns]), access(y, 0, &[rows * columns, rows, 1]));
        self.emit_on_rows(vec![nest(&extents, None, vec![from], to)])
    }

    /// Joins the `parts` side by side. Each has so many `rows` for a sample, or else one row that all samples share.
    pub fn join_columns(&mut self, parts: &[ValueId], rows: usize) -> ValueId {
        let total: usize = parts.iter().map(|&part| self.elements(part) / rows).sum();
        let (y, mut first, mut loops) = (self.value(ValueSize::PerSample(rows * total)), 0, Vec::new());
        for &part in parts {
            let width = self.elements(part) / rows;
            let stride = if self.runs(part, 1).is_fixed() { 0 } else { width };
            let extents = [self.runs(y, total), Extent::fixed(width)];
            loops.push(nest(&extents, None, vec![load(part, 0, &[stride, 1])], access(y, first, &[total, 1])));
            first += width;
        }
        self.emit_on_rows(loops)
    }

    /// Takes these `columns` from each of a sample's `rows`.
    pub fn columns(&mut self, x: ValueId, rows: usize, columns: std::ops::Range<usize>) -> ValueId {
        let (total, width) = (self.elements(x) / rows, columns.len());
        let y = self.value(ValueSize::PerSample(rows * width));
        let (extents, from) = ([self.runs(y, width), Extent::fixed(width)], load(x, columns.start, &[total, 1]));
        self.emit_on_rows(vec![nest(&extents, None, vec![from], access(y, 0, &[width, 1]))])
    }

    /// Copies each sample, with as many zeros after it as make `total` elements.
    pub fn pad_with_zeros(&mut self, x: ValueId, total: usize) -> ValueId {
        let (y, width) = (self.value(ValueSize::PerSample(total)), self.elements(x));
        let parts = [(0..width, load(x, 0, &[width, 1])), (width..total, number(0.0))];
        let loops = parts.into_iter().filter(|(columns, _)| !columns.is_empty()).map(|(columns, from)| {
            let extents = [Extent::SAMPLES, Extent::fixed(columns.len())];
            nest(&extents, None, vec![from], access(y, columns.start, &[total, 1]))
        });
        self.emit_on_rows(loops.collect())
    }
}
