//! Runs a step one instruction at a time, to find where a value that is not finite has come from.
//!
//! Such a value may be harmless, as the `-inf` of a mask is. It counts only once it reaches an output or a parameter.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::executor::{Executor, Frame};
use crate::backend::error::RunResult;
use crate::backend::step::Step;
use crate::ir::program::ValueId;
use crate::record::Pass;

/// The place that has first given a value that is not finite.
#[derive(Clone, Copy)]
pub struct NonFinite {
    /// It is `None` for a built-in loss, and for what is done to all gradients together.
    pub layer: Option<usize>,
    pub pass: Pass,
    /// The update's number. An evaluation has none.
    pub update: Option<usize>,
}

/// Runs the `part` of a program whose first `parameters` values are the model's.
pub fn trace(
    executor: &mut Executor,
    frame: &mut Frame,
    part: Range<usize>,
    step: &Step,
    parameters: usize,
) -> RunResult<Option<NonFinite>> {
    let (program, mut origins) = (Rc::clone(&frame.program), HashMap::<usize, NonFinite>::new());
    let mut harmful = None;
    for at in part.filter(|&at| step.runs(&program.instructions[at])) {
        executor.run_part(frame, at..at + 1, step)?;
        let instruction = &program.instructions[at];
        let update = step.update.map(|(number, _)| number);
        let inherited = instruction.reads.iter().find_map(|value| origins.get(&value.0)).copied();
        let origin = inherited.unwrap_or(NonFinite { layer: instruction.layer, pass: instruction.pass, update });
        for &value @ ValueId(index) in &instruction.writes {
            let [is_finite, is_a_mask] = executor.read(frame, value, step.samples, |values| {
                let mut others = values.iter().filter(|value| !value.is_finite());
                [others.clone().next().is_none(), others.all(|&value| value == f32::NEG_INFINITY)]
            })?;
            if is_finite {
                origins.remove(&index);
                continue;
            }
            origins.insert(index, origin);
            if index < parameters || (program.outputs.contains(&value) && !is_a_mask) {
                harmful = harmful.or(Some(origin));
            }
        }
    }
    Ok(harmful)
}
