//! The forward pass of each primitive.

use super::emit::loop_into;
use super::view::{View, channels_last, parameter_order};
use crate::ir::model::{Element, Fed, Node, Primitive, Slice, StepVariable};
use crate::ir::program::builder::ProgramBuilder;
use crate::ir::program::loops::{Extent, ScalarFunction, Uniform};
use crate::ir::program::{Draws, Exchange, Op, ValueId};
use crate::ir::scalar::{Binary, Reduction};

impl ProgramBuilder<'_> {
    /// Views a value that is laid out as this `state` is.
    pub fn like_state(&self, value: ValueId, state: ValueId) -> View {
        let parameter = &self.program.roles[state.0].describe(&self.graph.parameters);
        let extents = [1].iter().chain(&parameter.dims).map(|&size| Extent::fixed(size)).collect();
        View::dense(value, extents, &parameter_order(parameter), self.program.sizes())
    }

    /// The numbers from 0 up, along the last of these axes.
    fn count_along(&mut self, extents: &[Extent]) -> View {
        let count = extents[extents.len() - 1].at(self.program.sizes());
        let values = (0..count).map(|number| number as f32).collect();
        let numbers = self.literal(vec![Extent::ONE, Extent::fixed(count)], values);
        let strides = numbers.strides[2 - extents.len()..].to_vec();
        View { extents: extents.into(), strides, ..numbers }
    }

    /// The rows that `ids` name among those of all samples' tables together.
    pub(super) fn rows_to_gather(&mut self, table: &View, ids: &View) -> ValueId {
        if table.extents[0] == Extent::ONE {
            return self.realize_in_rows(ids);
        }
        let samples = self.count_along(&[Extent::SAMPLES]);
        let firsts = self.binary(Binary::Multiply, &samples, &View::number(table.extents[1].factor as f64));
        let rows = self.binary(Binary::Add, ids, &firsts);
        self.realize_in_rows(&rows)
    }

    /// Emits what a primitive needs, and returns its result. Of `IfTraining`, the one input is the branch that is taken.
    pub fn primitive(&mut self, node: &Node, primitive: &Primitive, inputs: &[&View]) -> View {
        let extents = View::extents_of(&node.tensor);
        let result = match (primitive, inputs) {
            (&Primitive::Number(value), _) => View::number(value),
            (Primitive::Literal(values), _) => self.literal(extents.clone(), values.clone()),
            (Primitive::Arange, _) => self.count_along(&extents),
            (&Primitive::Variable(StepVariable::Training(value)), _) => View::number((value == self.training).into()),
            (Primitive::Variable(StepVariable::BatchSize), _) => View::uniform(Uniform::Size(Extent::WHOLE_BATCH)),
            (Primitive::Variable(StepVariable::SampleIndex), _) => {
                let own = self.count_along(&extents);
                self.binary(Binary::Add, &own, &View::uniform(Uniform::FirstSample))
            }
            (Primitive::Weight, _) => self.like_state(ValueId(node.parameters[0]), ValueId(node.parameters[0])),
            (&Primitive::Fed(fed @ (Fed::View(_) | Fed::Target(..) | Fed::Position)), _) => {
                let value = self.fed(fed, node.tensor.elements());
                View::dense(value, extents.clone(), &channels_last(&node.tensor), self.program.sizes())
            }
            (Primitive::Variable(_) | Primitive::Fed(_), _) => unreachable!("an update supplies these itself"),
            (Primitive::Draw(draw, path), _) => {
                self.call(Op::Draw(Draws { draw: *draw, path: path.clone(), seed: None }), &[], extents.clone())
            }

            (&Primitive::Unary(function), _) => self.map(ScalarFunction::Unary(function), inputs),
            (&Primitive::Binary(function), _) => self.map(ScalarFunction::Binary(function), inputs),
            (Primitive::Where, _) => self.map(ScalarFunction::Where, inputs),
            (&Primitive::Reduce(reduction, _), [x]) => self.reduce(reduction, x, extents.clone()),
            (Primitive::Contract([left, right, result]), &[a, b]) => {
                self.contract([a, b], [left, right, result], &extents, node.tensor.element != Element::Float)
            }

            (Primitive::Reshape, [x]) => self.reshape(x, &extents),
            (Primitive::Permute(order), [x]) => {
                x.permuted(&Vec::from_iter([0].into_iter().chain(order.iter().map(|axis| axis + 1))))
            }
            (&Primitive::Slice(slice), [x]) => x.sliced(slice, extents[slice.axis + 1]),
            (Primitive::Expand | Primitive::Detach | Primitive::IfTraining, &[x]) => x.clone(),
            (&Primitive::Concat(axis), parts) => self.concat(parts, axis, extents.clone()),
            (Primitive::Gather, [table, ids]) => {
                let reads = [self.rows_to_gather(table, ids), self.realize_in_rows(table)];
                self.call(Op::Gather, &reads, extents.clone())
            }

            (Primitive::WholeBatch, [x]) if self.shares_the_batch() => {
                let own = self.realize_in_rows(x);
                self.call(Op::Exchange(Exchange::GatherBatch), &[own], extents.clone())
            }
            (Primitive::WholeBatch, &[x]) => {
                View { extents: extents.clone(), strides: [&[0], &x.strides[..]].concat(), source: x.source.clone() }
            }
            (Primitive::Check(message), &[x, is_bad]) => {
                let is_any_bad = self.reduce(Reduction::Max, is_bad, vec![Extent::ONE; is_bad.rank()]);
                let flag = self.realize_in_rows(&is_any_bad);
                self.program.checks.push((flag, message.clone()));
                x.clone()
            }
            (&Primitive::Track(momentum), &[x]) => {
                let running = self.like_state(ValueId(node.parameters[0]), ValueId(node.parameters[0]));
                let kept = self.binary(Binary::Multiply, &running, &View::number(1.0 - momentum));
                let added = self.binary(Binary::Multiply, x, &View::number(momentum));
                let new = self.binary(Binary::Add, &kept, &added);
                self.overwrite(&[(running, new)]);
                x.clone()
            }
            (primitive, inputs) => unreachable!("{primitive:?} with {} inputs", inputs.len()),
        };
        result.expanded(&extents)
    }

    fn concat(&mut self, parts: &[&View], axis: usize, extents: Vec<Extent>) -> View {
        let leader = parts.iter().rev().max_by_key(|part| part.strides.iter().filter(|&&stride| stride != 0).count());
        let order = leader.expect("there is something to join").order();
        let (joined, mut start, mut loops) = (self.allocate(extents, &order), 0, Vec::new());
        for &part in parts {
            let to = joined.sliced(Slice { axis, start, step: 1 }, part.extents[axis + 1]);
            loops.push(loop_into(&to, &order, std::slice::from_ref(part), None, None));
            start += part.extents[axis + 1].factor;
        }
        self.emit_loops(loops);
        joined
    }
}
