//! Runs a step one instruction at a time, to find where a value that is not finite has come from.
//!
//! Such a value may be harmless, as the `-inf` of a mask is. It counts only once it reaches an output or a parameter.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::executor::{Executor, Frame};
use crate::backend::error::RunResult;
use crate::backend::step::Step;
use crate::diagnostic::Span;
use crate::ir::program::{Instruction, ValueId};
use crate::record::Pass;

/// The place that has first given a value that is not finite.
#[derive(Clone)]
pub struct NonFinite {
    /// It is `None` for a built-in loss, and for what is done to all gradients together.
    pub layer: Option<usize>,
    /// The expression, if the place is in tensor code.
    pub span: Option<Span>,
    pub pass: Pass,
    /// The update's number. An evaluation has none.
    pub update: Option<usize>,
}

/// What tracing has found.
#[derive(Clone)]
pub enum TraceFinding {
    Origin(NonFinite),
    /// A parameter was spoilt before the tracing began.
    Earlier,
}

/// Runs the `part` of a program whose first `parameters` values are the model's.
pub fn trace(
    executor: &mut Executor,
    frame: &mut Frame,
    part: Range<usize>,
    step: &Step,
    parameters: usize,
) -> RunResult<Option<TraceFinding>> {
    let (program, mut origins) = (Rc::clone(&frame.program), HashMap::<usize, NonFinite>::new());
    for parameter in (0..parameters).map(ValueId) {
        if !executor.read(frame, parameter, 0, |values| values.iter().all(|value| value.is_finite()))? {
            return Ok(Some(TraceFinding::Earlier));
        }
    }
    let mut harmful = None;
    for at in part.filter(|&at| step.runs(&program.instructions[at])) {
        executor.run_part(frame, at..at + 1, step)?;
        let Instruction { reads, writes, layer, span, pass, .. } = &program.instructions[at];
        let update = step.update.map(|(number, _)| number);
        let inherited = reads.iter().find_map(|value| origins.get(&value.0)).cloned();
        let origin = inherited.unwrap_or(NonFinite { layer: *layer, span: span.clone(), pass: *pass, update });
        for &value @ ValueId(index) in writes {
            let [is_finite, is_a_mask] = executor.read(frame, value, step.samples, |values| {
                let mut others = values.iter().filter(|value| !value.is_finite());
                [others.clone().next().is_none(), others.all(|&value| value == f32::NEG_INFINITY)]
            })?;
            if is_finite {
                origins.remove(&index);
                continue;
            }
            origins.insert(index, origin.clone());
            if index < parameters || (program.outputs.contains(&value) && !is_a_mask) {
                harmful.get_or_insert_with(|| origin.clone());
            }
        }
    }
    Ok(harmful.map(TraceFinding::Origin))
}
