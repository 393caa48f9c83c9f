//! The points of a grid: the product of its axes, the last one varying fastest.

use std::rc::Rc;

use super::eval::{Evaluator, destructure};
use super::outline::{Axis, Outline};
use super::scope::{Definition, Owner, Scope};
use super::value::{Term, Value};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Axes, describe_axes};

const MAX_TRIALS: usize = 100_000;
/// Before `where` has thinned them out.
const MAX_POINTS: usize = 1_000_000;

#[derive(Clone)]
pub struct Point {
    pub axes: Axes,
    /// The file's names and the axes so far. The fields go inside this.
    pub scope: Scope,
}

pub struct Grid<'a> {
    outline: &'a Outline,
    definitions: &'a Rc<[Definition]>,
    points: Vec<Point>,
    visited: usize,
}

impl<'a> Grid<'a> {
    pub fn points(
        evaluator: &mut Evaluator,
        outline: &'a Outline,
        definitions: &'a Rc<[Definition]>,
        file: Scope,
    ) -> Result<Vec<Point>> {
        let mut grid = Self { outline, definitions, points: Vec::new(), visited: 0 };
        grid.extend(evaluator, &outline.axes, Point { axes: Axes::new(), scope: file })?;
        if grid.points.is_empty() {
            let error = Diagnostic::error(Code::Grid, format!("the grid of `{}` has no trials", outline.name));
            return Err(match outline.conditions.first() {
                Some(condition) => error.label(&condition.span, "no combination meets the conditions"),
                None => error.at(&outline.name.span),
            });
        }
        Ok(grid.points)
    }

    fn extend(&mut self, evaluator: &mut Evaluator, axes: &[Axis], point: Point) -> Result<()> {
        evaluator.restart();
        self.visited += 1;
        let frame = Owner::new(Rc::clone(self.definitions), &point.scope);
        let located = |error: Diagnostic| match point.axes.is_empty() {
            true => error,
            false => error.note(format!("with {}", describe_axes(&point.axes))),
        };
        let Some((axis, later)) = axes.split_first() else {
            for condition in &self.outline.conditions {
                if !evaluator.condition(condition, &mut frame.scope()).map_err(located)? {
                    return Ok(());
                }
            }
            self.points.push(point);
            return Ok(());
        };

        let values =
            evaluator.eval(&axis.values, &mut frame.scope()).and_then(|values| items(axis, values)).map_err(located)?;
        let mut seen: Vec<Axes> = Vec::new();
        for item in values.iter() {
            let mut next = point.clone();
            for ((name, term), replaced) in
                axis.pattern.iter().zip(destructure(&axis.pattern, item, Code::Grid)?).zip(&axis.replaced)
            {
                if !replaced {
                    next.axes.insert(name.to_string(), term.label());
                    next.scope = next.scope.with(name, term);
                }
            }
            // Pairs that differed only in a replaced name are now the same.
            if axis.replaced.contains(&true) {
                if seen.contains(&next.axes) {
                    continue;
                }
                seen.push(next.axes.clone());
            }
            evaluator.nested(&item.span, |evaluator| self.extend(evaluator, later, next))?;
            if self.points.len() > MAX_TRIALS || self.visited > MAX_POINTS {
                let message = format!("a grid may have {MAX_TRIALS} trials at most, and {MAX_POINTS} before `where`");
                return Err(Diagnostic::error(Code::Limit, message).at(&self.outline.name.span));
            }
        }
        Ok(())
    }
}

fn items(axis: &Axis, values: Term) -> Result<Rc<[Term]>> {
    match &values.value {
        Value::List(items) => Ok(Rc::clone(items)),
        _ if axis.from_flag => Ok(Rc::new([values])),
        other => Err(Diagnostic::error(Code::Grid, "an axis takes a list of values")
            .label(&values.span, format!("this is {}", other.describe()))
            .help(format!("write `[{}]`", values.span.text()))),
    }
}
