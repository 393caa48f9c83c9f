//! The points of a grid: the product of its axes, the last one varying fastest.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use super::eval::{Evaluator, destructure};
use super::module::Module;
use super::outline::{Axis, AxisOrigin};
use super::scope::{Owner, Scope};
use super::value::{Distribution, Term, Value};
use super::version::{VARIANT, Version};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Axes, Init, describe_axes, describe_value};
use crate::syntax::{Expr, Name};

pub const MAX_TRIALS: usize = 100_000;
/// Before `where` has thinned them out.
const MAX_POINTS: usize = 1_000_000;

/// A grid with distributions is checked at this many draws of them all, unless fewer make enough points. Draws that
/// `where` leaves nothing of do not count, up to a limit.
const DRAWS: usize = 20;
const ENOUGH_POINTS: usize = 2000;
const MAX_ROUNDS: usize = 2000;

#[derive(Clone)]
pub struct Point<'v> {
    pub version: &'v Version,
    pub axes: Axes,
    /// Whether `--where` lets it through.
    pub wanted: bool,
    /// An axis that is a distribution, of which this point has a value that stands for many.
    pub distribution: Option<Span>,
    /// The file's declarations, where this point has its own.
    file: Option<Rc<Owner>>,
    /// The file's names and the axes so far.
    scope: Scope,
    /// The position on each axis.
    indices: Vec<usize>,
}

impl Point<'_> {
    pub fn fields(&self) -> Owner {
        Owner::new(Rc::clone(&self.version.definitions), &self.scope)
    }

    fn locate(&self, error: Diagnostic) -> Diagnostic {
        if self.axes.is_empty() { error } else { error.note(format!("with {}", describe_axes(&self.axes))) }
    }
}

pub struct Grid<'v> {
    module: &'v Module,
    points: Vec<Point<'v>>,
    visited: usize,
    /// Which of their values the distributions give now, and whether there are any.
    round: usize,
    has_drawn: bool,
}

impl<'v> Grid<'v> {
    pub fn points(evaluator: &mut Evaluator, module: &'v Module, versions: &'v [Version]) -> Result<Vec<Point<'v>>> {
        let mut grid = Self { module, points: Vec::new(), visited: 0, round: 0, has_drawn: false };
        for version in versions {
            let point = Point {
                version,
                axes: Axes::new(),
                wanted: true,
                distribution: None,
                file: None,
                scope: module.frame.scope(),
                indices: Vec::new(),
            };
            let (mut draws, start) = (0, grid.points.len());
            for round in 0..MAX_ROUNDS {
                let known = grid.points.len();
                grid.round = round;
                grid.extend(evaluator, &version.outline.axes, point.clone(), &[])?;
                draws += usize::from(grid.points.len() > known);
                if !grid.has_drawn || draws == DRAWS || grid.points.len() - start > ENOUGH_POINTS {
                    break;
                }
            }
        }
        let mut seen = HashSet::new();
        grid.points.retain(|point| !grid.has_drawn || seen.insert(describe_axes(&point.axes)));
        // Each variant has a grid of its own, but is shown as the last axis.
        grid.points.sort_by(|a, b| a.indices.cmp(&b.indices));
        let outline = &versions[0].outline;
        if grid.points.is_empty() {
            let error = Diagnostic::error(Code::Grid, format!("the grid of `{}` has no trials", outline.name));
            return Err(match outline.conditions.first() {
                Some(condition) => error.label(&condition.span, "no combination meets the conditions"),
                None => error.at(&outline.name.span),
            });
        }
        Ok(grid.points)
    }

    /// `for_file` holds the values so far of the axes that the file sees. Those axes come first.
    fn extend(
        &mut self,
        evaluator: &mut Evaluator,
        axes: &[Axis],
        mut point: Point<'v>,
        for_file: &[(Name, Term)],
    ) -> Result<()> {
        evaluator.restart();
        self.visited += 1;
        if point.indices.len() == point.version.outline.axes.iter().filter(|axis| axis.in_file).count() {
            self.settle_file(&mut point, for_file);
        }
        let Some((axis, later)) = axes.split_first() else { return self.finish(evaluator, point) };

        let scope =
            later.iter().flat_map(Axis::names).fold(point.scope.clone(), |scope, name| scope.with_later_axis(name));
        let frame = Owner::new(Rc::clone(&point.version.definitions), &scope);
        let values = evaluator.eval(&axis.values, &mut frame.scope()).map_err(|error| point.locate(error))?;
        let distribution = match values.value {
            Value::Distribution(distribution) => Some(distribution),
            // One initializer may be given to an axis with `--set`.
            Value::Init(Init::Uniform(low, high))
                if axis.origin != AxisOrigin::Flag || point.version.outline.writes("search") =>
            {
                Some(Distribution::Uniform(low, high))
            }
            _ => None,
        };
        let values = match distribution {
            Some(distribution) => {
                self.has_drawn = true;
                Ok(Rc::from([
                    draw(distribution, self.round, point.indices.len()).at(point.distribution.insert(values.span))
                ]))
            }
            None => items(axis, values),
        };
        let mut seen: Vec<Axes> = Vec::new();
        for (index, item) in values.map_err(|error| point.locate(error))?.iter().enumerate() {
            let (mut next, mut for_file) = (point.clone(), for_file.to_vec());
            next.indices.push(if distribution.is_some() { self.round } else { index });
            let values = axis.pattern.iter().zip(destructure(&axis.pattern, item, Code::Grid)?);
            for (name, term) in values.filter(|(name, _)| axis.has(&name.text)) {
                next.axes.insert(name.to_string(), label(point.version, name, &term));
                for_file.extend(axis.in_file.then(|| (name.clone(), term.clone())));
                next.scope = next.scope.with(name, term);
            }
            // Pairs that differed only in a replaced name are now the same.
            if axis.replaced.contains(&true) {
                if seen.contains(&next.axes) {
                    continue;
                }
                seen.push(next.axes.clone());
            }
            evaluator.nested(&item.span, |evaluator| self.extend(evaluator, later, next, &for_file))?;
            if self.points.len() > MAX_TRIALS || self.visited > MAX_POINTS {
                let message = format!("a grid may have {MAX_TRIALS} trials at most, and {MAX_POINTS} before `where`");
                return Err(Diagnostic::error(Code::Limit, message).at(&point.version.outline.name.span));
            }
        }
        Ok(())
    }

    fn settle_file(&self, point: &mut Point, axes: &[(Name, Term)]) {
        let bind = |scope: Scope| axes.iter().fold(scope, |scope, (name, term)| scope.with(name, term.clone()));
        let changes = &point.version.outline.file_changes;
        if !changes.is_empty() {
            let mut declarations = self.module.frame.definitions().to_vec();
            for change in changes {
                declarations.iter_mut().filter(|own| own.is(&change.name.text)).for_each(|own| change.rewrite(own));
            }
            point.scope = bind(
                point.file.insert(Rc::new(Owner::new(declarations.into(), &bind(self.module.imports.clone())))).scope(),
            );
        }
        if let Some(Name { text, span }) = &point.version.variant {
            let value = Value::Text(Arc::clone(text), Arc::clone(&span.source)).at(span);
            point.scope = point.scope.with(&Name { text: VARIANT.into(), span: span.clone() }, value);
        }
    }

    fn finish(&mut self, evaluator: &mut Evaluator, mut point: Point<'v>) -> Result<()> {
        point.axes.extend(point.version.variant.iter().map(|name| (VARIANT.to_string(), name.to_string().into())));
        let frame = point.fields();
        let mut all_hold = |conditions: &[Expr]| {
            let fails = conditions
                .iter()
                .map(|condition| evaluator.condition(condition, &mut frame.scope()))
                .find(|holds| !matches!(holds, Ok(true)));
            fails.unwrap_or(Ok(true)).map_err(|error| point.locate(error))
        };
        if all_hold(&point.version.outline.conditions)? {
            point.wanted = all_hold(&point.version.outline.filters)?;
            self.points.push(point);
        }
        Ok(())
    }
}

/// The value as it is written, and what flags have changed in it.
fn label(version: &Version, name: &Name, term: &Term) -> serde_json::Value {
    let patches = version
        .definitions
        .iter()
        .filter(|definition| definition.is(&name.text))
        .flat_map(|definition| &definition.patches);
    patches.fold(term.label(), |label, (path, value)| {
        let path: Vec<_> = path.iter().map(Name::to_string).collect();
        format!("{} with {} = {value}", describe_value(&label), path.join(".")).into()
    })
}

/// The low end, the high end, and then values that fill the range evenly, in another order on each `axis`.
fn draw(distribution: Distribution, round: usize, axis: usize) -> Value {
    const PRIMES: [f64; 12] = [2.0, 3.0, 5.0, 7.0, 11.0, 13.0, 17.0, 19.0, 23.0, 29.0, 31.0, 37.0];
    let share =
        if round < 2 { round as f64 } else { ((round - 1) as f64 * PRIMES[axis % PRIMES.len()].sqrt()).fract() };
    match distribution {
        Distribution::Uniform(low, high) => Value::Float(low * (1.0 - share) + high * share),
        Distribution::LogUniform(low, high) => Value::Float(libm::pow(low, 1.0 - share) * libm::pow(high, share)),
        Distribution::Integers(low, high) => {
            let span = high.abs_diff(low);
            Value::Int(low.saturating_add_unsigned(span.min((share * (span as f64 + 1.0)) as u64)))
        }
    }
}

fn items(axis: &Axis, values: Term) -> Result<Rc<[Term]>> {
    match &values.value {
        Value::List(items) => Ok(Rc::clone(items)),
        _ if axis.origin == AxisOrigin::Flag => Ok(Rc::new([values])),
        other => Err(Diagnostic::error(Code::Grid, "an axis takes a list of values")
            .label(&values.span, format!("this is {}", other.describe()))
            .help(match values.span.text().strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
                Some(items) if axis.pattern.len() == 1 && matches!(other, Value::Tuple(_)) => {
                    format!("write `[{items}]`")
                }
                _ => format!("write `[{}]`", values.span.text()),
            })),
    }
}
