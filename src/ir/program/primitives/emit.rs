//! Emits the loops that maps, reductions and copies are.

use std::sync::Arc;

use super::view::{View, ViewSource};
use crate::ir::program::builder::ProgramBuilder;
use crate::ir::program::loops::{Extent, LoopNest, LoopStore, Scalar, ScalarFunction, Uniform};
use crate::ir::program::{Instruction, Op, ValueId, ValueSize};
use crate::ir::scalar::{Binary, Reduction, Unary};

/// A uniform of more terms than this is computed into memory, so that repeated squaring cannot make it grow for ever.
const MOST_TERMS: usize = 200;

fn terms(uniform: &Uniform) -> usize {
    if let Uniform::Of(_, operands) = uniform { 1 + operands.iter().map(terms).sum::<usize>() } else { 1 }
}

/// The loop over `to`, in the given order of its axes, that stores `function` of the `inputs`, or else the one input.
pub fn loop_into(
    to: &View,
    order: &[usize],
    inputs: &[View],
    function: Option<ScalarFunction>,
    reduction: Option<Reduction>,
) -> LoopNest {
    let axes = Vec::from_iter(order.iter().copied().filter(|&axis| to.extents[axis] != Extent::ONE));
    let mut body = LoopNest { extents: axes.iter().map(|&axis| to.extents[axis]).collect(), ..LoopNest::default() };
    let operands = Vec::from_iter(inputs.iter().map(|input| body.add(input.scalar(&axes))));
    let scalar = function.map_or(operands[0], |function| body.add(Scalar::Apply(function, operands)));
    body.stores.push(LoopStore { scalar, to: to.access(&axes).expect("a result is in memory"), reduction });
    body
}

impl ProgramBuilder<'_> {
    /// Makes a new value, whose axes lie in this `order`. That of the samples must be the outermost.
    pub fn allocate(&mut self, extents: Vec<Extent>, order: &[usize]) -> View {
        let value = self.value(self.size_of(&extents));
        View::dense(value, extents, order, self.program.sizes())
    }

    fn size_of(&self, extents: &[Extent]) -> ValueSize {
        let elements = extents[1..].iter().map(|extent| extent.at(self.program.sizes())).fold(1, usize::saturating_mul);
        if extents[0] == Extent::ONE { ValueSize::Fixed(elements) } else { ValueSize::PerSample(elements) }
    }

    pub fn literal(&mut self, extents: Vec<Extent>, values: Arc<[f32]>) -> View {
        let order = Vec::from_iter(0..extents.len());
        let view = self.allocate(extents, &order);
        self.program.literals.push((view.value(), values));
        self.constants.insert(view.value().0);
        view
    }

    /// Emits an instruction into the prologue if it `is_timeless` and reads only constants, and else into the step.
    pub fn emit_or_hoist(&mut self, instruction: Instruction, is_timeless: bool) {
        let instruction = Instruction { span: self.span.clone(), ..instruction };
        if is_timeless && instruction.reads.iter().all(|value| self.constants.contains(&value.0)) {
            self.constants.extend(instruction.writes.iter().map(|value| value.0));
            self.program.prologue.push(instruction);
        } else {
            self.program.instructions.push(instruction);
        }
    }

    /// Emits loops that write new values.
    pub fn emit_loops(&mut self, loops: Vec<LoopNest>) {
        let is_timeless = loops.iter().all(|one| {
            let changes =
                |scalar: &Scalar| matches!(scalar, Scalar::Uniform(own) if !matches!(own, Uniform::Number(_)));
            one.extents.iter().all(|extent| extent.is_fixed()) && !one.scalars.iter().any(changes)
        });
        self.emit_or_hoist(Instruction::of_loops(loops, self.layer, self.pass), is_timeless);
    }

    /// Overwrites tensors that outlive the step. All new values are computed from what they held before.
    pub fn overwrite(&mut self, changes: &[(View, View)]) {
        let mut loops: Vec<LoopNest> = Vec::new();
        for (state, new) in changes {
            let (order, new) = (state.order(), new.expanded(&state.extents));
            let new = self.copy(&new, &order);
            let own = loop_into(state, &order, &[new], None, None);
            let Some(alike) = loops.iter_mut().find(|other| other.extents == own.extents) else {
                loops.push(own);
                continue;
            };
            let scalar = alike.add(own.scalars[0].clone());
            alike.stores.push(LoopStore { scalar, ..own.stores[0].clone() });
        }
        let (layer, pass) = (self.layer, self.pass);
        self.program.instructions.extend(loops.into_iter().map(|one| Instruction::of_loops(vec![one], layer, pass)));
    }

    pub fn copy(&mut self, x: &View, order: &[usize]) -> View {
        let copy = self.allocate(x.extents.clone(), order);
        self.emit_loops(vec![loop_into(&copy, order, std::slice::from_ref(x), None, None)]);
        copy
    }

    /// Returns a value that holds just the elements of `x`, with its axes in this `order`.
    pub fn realize(&mut self, x: &View, order: &[usize]) -> ValueId {
        if let ViewSource::Memory { value, offset: 0 } = x.source
            && self.program.values[value.0].size == self.size_of(&x.extents)
            && View::dense(value, x.extents.clone(), order, self.program.sizes()).strides == x.strides
        {
            return value;
        }
        self.copy(x, order).value()
    }

    pub fn realize_in_rows(&mut self, x: &View) -> ValueId {
        self.realize(x, &Vec::from_iter(0..x.rank()))
    }

    pub fn reshape(&mut self, x: &View, extents: &[Extent]) -> View {
        let in_rows = |this: &mut Self| this.copy(x, &Vec::from_iter(0..x.rank())).reshaped(extents);
        x.reshaped(extents).or_else(|| in_rows(self)).expect("elements in rows take any shape")
    }

    /// Applies a function to broadcast inputs. It is computed once along an axis where none of them changes.
    pub fn map(&mut self, function: ScalarFunction, inputs: &[&View]) -> View {
        let mut extents = vec![Extent::ONE; inputs.iter().map(|input| input.rank()).max().unwrap_or(1)];
        for input in inputs {
            let skipped = extents.len() - input.rank();
            for (axis, &extent) in input.extents.iter().enumerate().filter(|(_, extent)| **extent != Extent::ONE) {
                extents[if axis == 0 { 0 } else { skipped + axis }] = extent;
            }
        }
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.expanded(&extents)));
        if let Some(uniform) = uniform_of(function, &inputs) {
            return View::uniform(uniform).expanded(&extents);
        }
        let changes = |axis: usize| inputs.iter().any(|input| input.strides[axis] != 0);
        let computed =
            Vec::from_iter((0..extents.len()).map(|axis| if changes(axis) { extents[axis] } else { Extent::ONE }));
        let leader =
            inputs.iter().rev().max_by_key(|input| input.strides.iter().filter(|&&stride| stride != 0).count());
        let order = leader.expect("a function has operands").order();
        let result = self.allocate(computed, &order);
        self.emit_loops(vec![loop_into(&result, &order, &inputs, Some(function), None)]);
        result.expanded(&extents)
    }

    pub fn unary(&mut self, function: Unary, x: &View) -> View {
        self.map(ScalarFunction::Unary(function), &[x])
    }

    pub fn binary(&mut self, function: Binary, a: &View, b: &View) -> View {
        self.map(ScalarFunction::Binary(function), &[a, b])
    }

    /// Reduces the axes that have one entry in `extents`.
    pub fn reduce(&mut self, reduction: Reduction, x: &View, extents: Vec<Extent>) -> View {
        if x.extents == extents {
            return x.clone();
        }
        let order = x.order();
        let result = self.allocate(extents, &order);
        let to = result.expanded(&x.extents);
        self.emit_loops(vec![loop_into(&to, &order, std::slice::from_ref(x), None, Some(reduction))]);
        result
    }

    /// Emits a tuned instruction on whole values, with one result whose axes lie in rows.
    pub fn call(&mut self, op: Op, reads: &[ValueId], extents: Vec<Extent>) -> View {
        let order = Vec::from_iter(0..extents.len());
        let result = self.allocate(extents, &order);
        self.emit(op, reads, &[result.value()]);
        result
    }
}

fn uniform_of(function: ScalarFunction, inputs: &[View]) -> Option<Uniform> {
    let own = |input: &View| if let ViewSource::Uniform(own) = &input.source { Some(own.clone()) } else { None };
    let is_known = !matches!(function, ScalarFunction::Binary(Binary::ActivationGradient(_)));
    let operands = inputs.iter().map(own).collect::<Option<Vec<_>>>().filter(|_| is_known)?;
    let number = |operand: &Uniform| if let Uniform::Number(value) = *operand { Some(value) } else { None };
    match operands.iter().map(number).collect::<Option<Vec<_>>>() {
        Some(numbers) => Some(Uniform::Number(function.of(&numbers))),
        None => Some(Uniform::Of(function, operands.into())).filter(|uniform| terms(uniform) <= MOST_TERMS),
    }
}
