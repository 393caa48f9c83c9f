//! The fields of one trial, read one by one. A fault in one is kept and the others are still read, so that all are found.

use super::eval::Evaluator;
use super::grid::Point;
use super::outline::Outline;
use super::schema::{self, EXPERIMENT};
use super::scope::{Owner, Scope};
use super::setting::Setting;
use super::value::{Term, Value};
use crate::diagnostic::{Code, Diagnostic, Origin, Result};
use crate::spec::Located;

pub struct Fields<'a, 'w> {
    pub evaluator: &'a mut Evaluator<'w>,
    pub outline: &'a Outline,
    frame: Owner,
    /// Errors, warnings and notes so far.
    pub found: Vec<Diagnostic>,
}

impl<'a, 'w> Fields<'a, 'w> {
    pub fn of(evaluator: &'a mut Evaluator<'w>, point: &'a Point) -> Self {
        evaluator.restart();
        Self { evaluator, outline: &point.version.outline, frame: point.fields(), found: Vec::new() }
    }

    /// `None` once the fault is among those that were found.
    pub fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.found.push(error)).ok()
    }

    pub fn read<T>(&mut self, name: &str, read: impl FnOnce(Setting) -> Result<T>) -> Option<Located<T>> {
        // Past a limit, every field would only fail the same way.
        if self.found.last().is_some_and(|fault| fault.code == Code::Limit) {
            return None;
        }
        let result = self.term(name).and_then(|term| {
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
        let term = match self.frame.scope().meanings(name).next().filter(|_| self.outline.sets(name)) {
            Some(meaning) => self.evaluator.term_of(meaning, here)?,
            None => {
                let default = schema::find(EXPERIMENT, name).and_then(schema::Field::default_value);
                self.evaluator.eval(&default.expect("required fields were checked"), &mut Scope::default())?
            }
        };
        let term = if term.span.source.origin == Origin::Library { term.at(here) } else { term };
        if name == "metrics" { self.evaluator.settle_items(term) } else { self.evaluator.settle(term) }
    }
}
