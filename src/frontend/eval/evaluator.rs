//! The evaluator's state, and the limits on steps and nesting that make every evaluation end.
//!
//! Its methods for expressions, calls, operators, layers and datasets are in the files of those names.

use super::elaboration::Elaboration;
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::world::World;

pub const MAX_STEPS: usize = 2_000_000;
const MAX_DEPTH: usize = 1000;

/// The state of a tree-walking interpreter for specs.
pub struct Evaluator<'w> {
    pub world: &'w dyn World,
    /// The value of `classes`, which is known while a trial's model is evaluated.
    pub classes: Option<usize>,
    /// The value of `channels`, which is known on a line of a model.
    pub channels: Option<usize>,
    pub reads_of_channels: usize,
    /// A value that read `classes` may differ in the next trial, so it is cached only for that number of classes.
    pub(super) reads_of_classes: usize,
    /// The graph that layers and tensor code are added to, while a model is applied.
    pub(super) elaboration: Option<Box<Elaboration>>,
    steps: usize,
    depth: usize,
}

impl<'w> Evaluator<'w> {
    pub fn new(world: &'w dyn World) -> Self {
        Self {
            world,
            classes: None,
            channels: None,
            reads_of_channels: 0,
            reads_of_classes: 0,
            elaboration: None,
            steps: 0,
            depth: 0,
        }
    }

    /// Starts on another task, such as a trial, with a full budget of steps.
    pub fn restart(&mut self) {
        (self.classes, self.channels, self.steps) = (None, None, 0);
    }

    /// Runs `work` with a graph to add to, and returns what that has become.
    pub fn with_graph<T>(
        &mut self,
        start: Elaboration,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Elaboration)> {
        let outer = self.elaboration.replace(start.into());
        let (result, end) = (work(self), std::mem::replace(&mut self.elaboration, outer));
        Ok((result?, *end.expect("it was put there above")))
    }

    /// The graph under construction. What is at `span` needs one.
    pub fn graph(&mut self, span: &Span) -> Result<&mut Elaboration> {
        self.elaboration.as_deref_mut().ok_or_else(|| {
            let error = Diagnostic::error(Code::OutsideModel, "there are no tensors here").at(span);
            error.help("they exist inside a `layer`, a `loss`, a `metric` or an `optimizer`")
        })
    }

    /// Runs `work` on at most `budget` steps, which are taken from that and not from the trial's.
    pub fn on_budget<T>(&mut self, budget: &mut usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let own = std::mem::replace(&mut self.steps, MAX_STEPS.saturating_sub(*budget));
        let result = work(self);
        *budget = MAX_STEPS.saturating_sub(std::mem::replace(&mut self.steps, own));
        result
    }

    pub fn spend(&mut self, steps: usize, span: &Span) -> Result<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MAX_STEPS {
            let message = format!("this takes more than {MAX_STEPS} steps to evaluate");
            return Err(Diagnostic::error(Code::Limit, message).at(span));
        }
        Ok(())
    }

    /// Runs `work` as one step, one level deeper.
    pub fn nested<T>(&mut self, span: &Span, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.spend(1, span)?;
        if self.depth == MAX_DEPTH {
            let message = format!("values and models nest more than {MAX_DEPTH} deep here");
            return Err(Diagnostic::error(Code::Limit, message).at(span));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }
}
