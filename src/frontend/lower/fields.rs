//! Reads the fields of one trial. After an error in one field the others are still read, so that all errors are found.

use super::grid::GridPoint;
use crate::diagnostic::{Code, Diagnostic, Origin, Result};
use crate::frontend::eval::{Evaluator, FrameOwner, Scope, Setting, Term, Value};
use crate::frontend::resolve::Outline;
use crate::frontend::resolve::schema::{self, EXPERIMENT};
use crate::spec::Located;

/// The fields of the experiment at one grid point, which are evaluated as they are read.
pub struct Fields<'a, 'w> {
    pub evaluator: &'a mut Evaluator<'w>,
    pub outline: &'a Outline,
    frame: FrameOwner,
    /// The errors, warnings and notes that reading has found so far.
    pub diagnostics: Vec<Diagnostic>,
    /// Whether they are read for the trial of `refit`, in which those of [`NEEDING_VAL`] have their defaults.
    pub is_refit: bool,
}

/// The fields that act through the validation split, or that only say what the trials which have one do.
pub const NEEDING_VAL: [&str; 5] = ["select", "keep", "eval_every", "stop", "refit"];

impl<'a, 'w> Fields<'a, 'w> {
    pub fn of(evaluator: &'a mut Evaluator<'w>, point: &'a GridPoint) -> Self {
        evaluator.restart();
        let outline = &point.version.outline;
        Self { evaluator, outline, frame: point.fields(), diagnostics: Vec::new(), is_refit: false }
    }

    /// Records an error among the diagnostics, and gives `None` in its place.
    pub fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.diagnostics.push(error)).ok()
    }

    /// Evaluates the field `name` and converts it with `read`. It gives `None` once an error has been recorded.
    pub fn read<T>(&mut self, name: &str, read: impl FnOnce(Setting) -> Result<T>) -> Option<Located<T>> {
        self.read_with(name, Evaluator::call_if_bare, read)
    }

    /// Like [`Self::read`], for a list whose items may be written without parentheses, as in `[f1, auc]`.
    pub fn read_list<T>(&mut self, name: &str, read: impl FnOnce(Setting) -> Result<T>) -> Option<Located<T>> {
        self.read_with(name, Evaluator::call_bare_items, read)
    }

    fn read_with<T>(
        &mut self,
        name: &str,
        call_bare: fn(&mut Evaluator<'w>, Term) -> Result<Term>,
        read: impl FnOnce(Setting) -> Result<T>,
    ) -> Option<Located<T>> {
        // Past a limit, every field would only fail the same way.
        if self.diagnostics.last().is_some_and(|error| error.code == Code::Limit) {
            return None;
        }
        let result = self.term(name).and_then(|term| call_bare(self.evaluator, term)).and_then(|term| {
            Setting::new(name, &term).located(read).map_err(|error| match term.value {
                Value::List(_) if error.help.is_none() && error.span() == Some(&term.span) => {
                    error.help(format!("to try several values, write `grid {{ {name} = […] }}`, or use `--grid`"))
                }
                _ => error,
            })
        });
        self.keep(result)
    }

    fn term(&mut self, name: &str) -> Result<Term> {
        let here = &self.outline.name.span;
        let is_set = self.outline.sets(name) && !(self.is_refit && NEEDING_VAL.contains(&name));
        let term = match self.frame.scope().candidates(name).next().filter(|_| is_set) {
            Some(candidate) => self.evaluator.term_of(candidate, here)?,
            None => {
                let default = schema::find(EXPERIMENT, name).and_then(schema::Field::default_value);
                self.evaluator.eval(&default.expect("required fields were checked"), &mut Scope::default())?
            }
        };
        Ok(if term.span.source.origin == Origin::Library { term.at(here) } else { term })
    }
}
