//! Runs a training step on two backends, one instruction at a time, and finds the first whose results differ.
//!
//! After each instruction the tested backend gets the results of the trusted one. Rounding therefore cannot build up, and
//! cannot tip a ReLU or a maximum.

use std::rc::Rc;
use std::sync::Arc;

use super::executor::{Executor, Frame};
use crate::backend::error::RunResult;
use crate::backend::step::Step;
use crate::backend::{Backend, Operand};
use crate::data::{Batch, MicroBatch, Preprocessing};
use crate::ir::model::Graph;
use crate::ir::program::{ElementFormat, Instruction, Op, Program, ValueId};
use crate::random::Key;
use crate::spec::{Precision, Shape};

/// An instruction whose result is not that of the trusted backend.
pub struct Discrepancy {
    pub kernels: String,
    pub found: f32,
    pub expected: f32,
}

/// Whether a result is scratch memory, or is kept for the gradient in a format that each backend chooses for itself.
fn is_private(op: &Op, result: usize) -> bool {
    let keeps = matches!(
        op.without_epilogue().0,
        Op::MaxPool { .. }
            | Op::BatchNorm { .. }
            | Op::LayerNorm { .. }
            | Op::GroupNorm { .. }
            | Op::Attend(_)
            | Op::Recur(_)
            | Op::HeadLoss(_)
    );
    keeps && result == 1
}

/// How many of the first operands are the factors of a product.
fn factors(op: &Op) -> usize {
    match op.without_epilogue().0 {
        Op::Dense { .. } | Op::DenseInputGradient(_) | Op::DenseWeightGradient(_) => 2,
        Op::Conv { .. } | Op::ConvInputGradient(_) | Op::ConvWeightGradient(_) => 2,
        _ => 0,
    }
}

/// Both backends, the trusted one first.
struct BackendPair<'b> {
    sides: [(Executor<&'b Backend>, Frame); 2],
    samples: usize,
}

impl BackendPair<'_> {
    fn fill(&mut self, value: ValueId, element: impl Fn(Key, u64) -> f32) -> RunResult<()> {
        let key = Key::new(value.0 as u64, "comparison");
        let fill = |to: &mut [f32]| to.iter_mut().zip(0..).for_each(|(to, index)| *to = element(key, index));
        self.sides.iter_mut().try_for_each(|(executor, frame)| executor.write(frame, value, self.samples, fill))
    }

    /// Gives the state and the inputs random numbers that suit them.
    fn start(&mut self, program: &Program, graph: &Graph) -> RunResult<()> {
        for value in (0..program.state.len()).map(ValueId).filter(|value| program.state[value.0] > 0) {
            match graph.parameters.get(value.0).filter(|parameter| parameter.trainable) {
                Some(own) => {
                    self.fill(value, |key, at| key.normal(at) / ((own.elements() / own.dims[0]) as f32).sqrt())?
                }
                None => self.fill(value, |key, at| 0.01 + key.uniform(at) / 10.0)?,
            }
        }
        for (position, &value) in program.inputs.iter().enumerate().filter(|(_, value)| program.has(**value)) {
            match (position, graph.input()) {
                (0, Shape::Tokens { vocabulary, .. }) => {
                    self.fill(value, |key, at| key.below(at, vocabulary) as f32)?
                }
                (0, _) => self.fill(value, |key, at| key.normal(at))?,
                _ => self.fill(value, |key, at| key.below(at, 2) as f32)?,
            }
        }
        Ok(())
    }

    /// Gives both backends these `values`.
    fn set(&mut self, value: ValueId, values: &[f32]) -> RunResult<()> {
        self.sides.iter_mut().try_for_each(|(executor, frame)| executor.copy_in(frame, value, self.samples, values))
    }

    /// Rounds the factors of a product to TF32, and returns them as they were.
    fn round_factors(&mut self, instruction: &Instruction) -> RunResult<Vec<(ValueId, Vec<f32>)>> {
        let mut originals = Vec::new();
        for &value in instruction.reads.iter().take(factors(&instruction.op)) {
            let (executor, frame) = &mut self.sides[0];
            let original = executor.read(frame, value, self.samples, <[f32]>::to_vec)?;
            let rounded = original.iter().map(|own| f32::from_bits(own.to_bits().wrapping_add(0x1000) & 0xffff_e000));
            self.set(value, &Vec::from_iter(rounded))?;
            originals.push((value, original));
        }
        Ok(originals)
    }

    /// Returns the first pair of elements that are not within `tolerance` of the largest, and makes the two values equal.
    fn reconcile(&mut self, value: ValueId, tolerance: f32) -> RunResult<Option<(f32, f32)>> {
        let [(trusted, trusted_frame), (tested, frame)] = &mut self.sides;
        let expected = trusted.read(trusted_frame, value, self.samples, <[f32]>::to_vec)?;
        let found = tested.read(frame, value, self.samples, <[f32]>::to_vec)?;
        tested.copy_in(frame, value, self.samples, &expected)?;
        let format = frame.program.values[value.0].format;
        if format == ElementFormat::Bf16 {
            let rounded = tested.read(frame, value, self.samples, <[f32]>::to_vec)?;
            trusted.copy_in(trusted_frame, value, self.samples, &rounded)?;
        }
        if format == ElementFormat::Signs {
            // Rounding may tip the sign of the few elements that are nearly zero.
            let signs = expected.iter().map(|&own| f32::from(own > 0.0));
            let mut wrong = found.into_iter().zip(signs).filter(|(found, expected)| found != expected);
            return Ok(wrong.nth(expected.len() / 200));
        }
        let allowed = tolerance * expected.iter().fold(0.0, |largest: f32, own| largest.max(own.abs())) + 1e-7;
        let agrees = |&(found, expected): &(f32, f32)| (found - expected).abs() <= allowed;
        Ok(found.into_iter().zip(expected).find(|pair| !agrees(pair)))
    }
}

/// Compares the samples that a trusted and a tested backend make of the end of a batch. They must be equal.
pub fn compare_samples(recipe: &Arc<Preprocessing>, backends: [&Backend; 2]) -> RunResult<Option<Discrepancy>> {
    let batch = Batch::new(recipe, vec![3, 14, 15, 9, 2, 6, 5, 35], 1);
    let micro_batch = MicroBatch::all(batch, 8).next().expect("the batch is not empty").part(1..8);
    let len = micro_batch.range.len() * recipe.shape.elements();
    let [expected, found] = backends.map(|backend| {
        let tensor = backend.feed_samples(Operand::of_floats(backend.zeros(len)?, len), &micro_batch)?;
        let samples = backend.read(Operand::of_floats(tensor, len), <[f32]>::to_vec);
        backend.release_memory();
        samples
    });
    let wrong = found?.into_iter().zip(expected?).find(|(found, expected)| found != expected);
    Ok(wrong.map(|(found, expected)| Discrepancy { kernels: "a kernel that makes samples".into(), found, expected }))
}

/// Compares a `program` of the `graph` on a trusted and a tested backend. The CPU has no TF32, so in that `precision` both
/// are given rounded factors. Otherwise a sum whose terms cancel would differ by far more than its size suggests.
pub fn compare(
    graph: &Graph,
    program: Program,
    [trusted, tested]: [&Backend; 2],
    (precision, tolerance): (Precision, f32),
) -> RunResult<Option<Discrepancy>> {
    let (wide, ranges) = program.widened();
    let (samples, program) = (program.batch, Rc::new(program));
    let open = |backend, program: Rc<Program>| -> RunResult<_> {
        let executor = Executor::new(backend, &program)?;
        executor.frame(program).map(|frame| (executor, frame))
    };
    let mut pair = BackendPair { sides: [open(trusted, wide.into())?, open(tested, Rc::clone(&program))?], samples };
    pair.start(&program, graph)?;
    let keys = (0..samples as u64).map(|sample| Key::new(sample, "comparison")).collect();
    let step = &Step { samples, keys, share: 0.5, update: Some((3, 1.0)), ..Step::default() };
    // This compiles all kernels side by side.
    let (executor, frame) = &mut pair.sides[1];
    executor.prepare(frame, 0..program.instructions.len(), step)?;

    for (at, instruction) in program.instructions.iter().enumerate() {
        if instruction.is_exchange() {
            instruction.writes.iter().try_for_each(|&value| pair.fill(value, |key, at| 0.5 + key.uniform(at)))?;
            continue;
        }
        let originals = if precision == Precision::Tf32 { pair.round_factors(instruction)? } else { Vec::new() };
        for ((executor, frame), part) in pair.sides.iter_mut().zip([ranges[at].clone(), at..at + 1]) {
            executor.run_part(frame, part, step)?;
        }
        for (value, original) in originals.into_iter().rev() {
            pair.set(value, &original)?;
        }
        for (_, &value) in
            instruction.writes.iter().enumerate().filter(|&(result, _)| !is_private(&instruction.op, result))
        {
            if let Some((found, expected)) = pair.reconcile(value, tolerance)? {
                let (executor, frame) = &mut pair.sides[1];
                return Ok(Some(Discrepancy {
                    kernels: executor.kernel_names(frame, instruction, step),
                    found,
                    expected,
                }));
            }
        }
    }
    Ok(None)
}
