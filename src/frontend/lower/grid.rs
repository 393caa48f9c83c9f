//! Expands a grid into its points: the Cartesian product of its axes, the last one varying fastest.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::builtins::MAX_TRIALS;
use crate::frontend::eval::{Distribution, Evaluator, FrameOwner, Lookup, Scope, Term, Value, destructure};
use crate::frontend::resolve::{AxisOrigin, GridAxis, Module, Version};
use crate::frontend::syntax::{self, Expr, Name};
use crate::record::VARIANT;
use crate::spec::{Axes, AxisQuery, Choices, Init, describe_axes, describe_value};

/// The most points that a grid may have before `where` has thinned them out.
const MAX_POINTS: usize = 1_000_000;

/// A grid with distributions is checked at this many draws of them all, unless fewer make enough points. Draws that
/// `where` leaves nothing of do not count, up to a limit.
const DRAWS: usize = 20;
const ENOUGH_POINTS: usize = 2000;
const MAX_ROUNDS: usize = 2000;

/// One combination of the values of a grid's axes, which becomes one trial.
#[derive(Clone)]
pub struct GridPoint<'v> {
    pub version: &'v Version,
    pub axes: Axes,
    /// Whether `--where` lets it through.
    pub wanted: bool,
    /// The span of an axis that is a distribution, of which this point has one value that stands for many.
    pub distribution: Option<Span>,
    /// The file's declarations, if a flag or a variant changes them at this point.
    pub file: Option<Rc<FrameOwner>>,
    /// The scope has the file's names and the axes so far.
    scope: Scope,
    /// The index of this point's value on each axis.
    indices: Vec<usize>,
    /// The position of the variant and then of each axis's value, as a fraction of its range.
    pub shares: Vec<f64>,
    /// The value of each axis, with its index if it is from a list.
    pub items: Vec<(Term, Option<usize>)>,
}

impl<'v> GridPoint<'v> {
    /// Makes a point that has no axis yet.
    fn new(module: &Module, versions: &'v [Version], number: usize) -> Self {
        Self {
            version: &versions[number],
            axes: Axes::new(),
            wanted: true,
            distribution: None,
            file: None,
            scope: module.frame.scope(),
            indices: Vec::new(),
            shares: vec![(number as f64 + 0.5) / versions.len() as f64],
            items: Vec::new(),
        }
    }

    pub fn fields(&self) -> FrameOwner {
        FrameOwner::new(Rc::clone(&self.version.definitions), &self.scope)
    }

    fn locate(&self, error: Diagnostic) -> Diagnostic {
        if self.axes.is_empty() { error } else { error.note(format!("with {}", describe_axes(&self.axes))) }
    }
}

/// Chooses the value of an axis as a fraction of its range. If it gives `None`, all values are taken.
pub type Guide<'a> = &'a mut dyn FnMut(AxisQuery) -> Option<f64>;

/// A depth-first walk over the axes of a grid, which collects its points.
pub struct Grid<'v, 'g> {
    module: &'v Module,
    guide: Option<Guide<'g>>,
    points: Vec<GridPoint<'v>>,
    visited: usize,
    /// The round decides which values the distributions give now, and `has_drawn` says whether there are any.
    round: usize,
    has_drawn: bool,
    /// The first list of an axis that had no values.
    empty_list: Option<Span>,
}

impl<'v, 'g> Grid<'v, 'g> {
    fn new(module: &'v Module, guide: Option<Guide<'g>>) -> Self {
        Self { module, guide, points: Vec::new(), visited: 0, round: 0, has_drawn: false, empty_list: None }
    }

    /// Returns the points that `guide` leads to, as far as they meet the conditions.
    pub fn guided(
        evaluator: &mut Evaluator,
        module: &'v Module,
        versions: &'v [Version],
        guide: Guide<'g>,
    ) -> Result<Vec<GridPoint<'v>>> {
        let choices = Choices::List(versions.len() as u64);
        let share = guide(AxisQuery { axis: VARIANT.into(), stream: VARIANT.into(), choices });
        let point =
            GridPoint::new(module, versions, share.and_then(|share| choices.index(share)).unwrap_or(0) as usize);
        let mut grid = Self::new(module, Some(guide));
        grid.extend(evaluator, &point.version.outline.axes, point, &[])?;
        Ok(grid.points)
    }

    /// The point with these [`GridPoint::shares`], if there is one.
    pub fn point_at(
        evaluator: &mut Evaluator,
        module: &'v Module,
        versions: &'v [Version],
        shares: &[f64],
    ) -> Option<GridPoint<'v>> {
        let mut shares = shares.iter().copied();
        Grid::guided(evaluator, module, versions, &mut |_| shares.next()).ok()?.pop()
    }

    pub fn points(
        evaluator: &mut Evaluator,
        module: &'v Module,
        versions: &'v [Version],
    ) -> Result<Vec<GridPoint<'v>>> {
        let mut grid = Self::new(module, None);
        for (number, version) in versions.iter().enumerate() {
            let point = GridPoint::new(module, versions, number);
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
            return Err(match (&grid.empty_list, outline.conditions.first()) {
                (Some(list), _) => error.label(list, "this list is empty"),
                (None, Some(condition)) => error.label(&condition.span, "no combination meets the conditions"),
                (None, None) => error.at(&outline.name.span),
            });
        }
        Ok(grid.points)
    }

    /// Adds `axes` to `point` in every way. `for_file` has the values of the axes that the file sees, which come first.
    fn extend(
        &mut self,
        evaluator: &mut Evaluator,
        axes: &[GridAxis],
        mut point: GridPoint<'v>,
        for_file: &[(Name, Term)],
    ) -> Result<()> {
        evaluator.restart();
        self.visited += 1;
        if point.indices.len() == point.version.outline.axes.iter().filter(|axis| axis.in_file).count() {
            self.apply_file_changes(&mut point, for_file);
        }
        let Some((axis, later)) = axes.split_first() else { return self.finish(evaluator, point) };

        let mut scope = point.scope.clone();
        for name in later.iter().flat_map(GridAxis::names) {
            scope = scope.bind(name, Lookup::LaterAxis(name.clone()));
        }
        let frame = FrameOwner::new(Rc::clone(&point.version.definitions), &scope);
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
        let is_a_list = matches!(values.value, Value::List(_));
        let values = match distribution {
            Some(distribution) => {
                self.has_drawn = true;
                let chosen =
                    self.guide.as_mut().and_then(|guide| guide(query(axis, distribution.stream_and_choices())));
                let share = chosen.unwrap_or_else(|| checked_share(self.round, point.indices.len()));
                vec![(distribution.at(share).at(point.distribution.insert(values.span)), None, share)]
            }
            None => {
                let span = values.span.clone();
                let items = items(axis, values).map_err(|error| point.locate(error))?;
                self.empty_list = self.empty_list.take().or(items.is_empty().then_some(span));
                let choices = Choices::List(items.len() as u64);
                let chosen =
                    self.guide.as_mut().and_then(|guide| choices.index(guide(query(axis, (stream(&items), choices)))?));
                let indices =
                    chosen.map_or(0..items.len(), |index| index as usize..items.len().min(index as usize + 1));
                indices
                    .map(|index| (items[index].clone(), Some(index), (index as f64 + 0.5) / items.len() as f64))
                    .collect()
            }
        };
        let mut seen: Vec<Axes> = Vec::new();
        for &(ref item, index, share) in &values {
            let (mut next, mut for_file) = (point.clone(), for_file.to_vec());
            next.indices.push(index.unwrap_or(self.round));
            next.shares.push(share);
            next.items.push((item.clone(), index.filter(|_| is_a_list)));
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

    fn apply_file_changes(&self, point: &mut GridPoint, axes: &[(Name, Term)]) {
        let bind = |scope: Scope| axes.iter().fold(scope, |scope, (name, term)| scope.with(name, term.clone()));
        let changes = &point.version.outline.file_changes;
        if !changes.is_empty() {
            let mut declarations = self.module.frame.definitions().to_vec();
            for change in changes {
                declarations.iter_mut().filter(|own| own.is(&change.name.text)).for_each(|own| change.rewrite(own));
            }
            let file = FrameOwner::new(declarations.into(), &bind(self.module.imports.clone()));
            point.scope = bind(file.scope());
            point.file = Some(Rc::new(file));
        }
        if let Some(Name { text, span }) = &point.version.variant {
            let value = Value::Text(Arc::clone(text), Arc::clone(&span.source)).at(span);
            point.scope = point.scope.with(&Name { text: VARIANT.into(), span: span.clone() }, value);
        }
    }

    fn finish(&mut self, evaluator: &mut Evaluator, mut point: GridPoint<'v>) -> Result<()> {
        point.axes.extend(point.version.variant.iter().map(|name| (VARIANT.to_string(), name.to_string().into())));
        let frame = point.fields();
        let mut all_hold = |conditions: &[Expr]| -> Result<bool> {
            for condition in conditions {
                if !evaluator.condition(condition, &mut frame.scope()).map_err(|error| point.locate(error))? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        if all_hold(&point.version.outline.conditions)? {
            point.wanted = all_hold(&point.version.outline.filters)?;
            self.points.push(point);
        }
        Ok(())
    }
}

/// Labels an axis's value as it is written, with what flags have changed in it.
fn label(version: &Version, name: &Name, term: &Term) -> serde_json::Value {
    let definitions = version.definitions.iter().filter(|definition| definition.is(&name.text));
    definitions.flat_map(|definition| &definition.patches).fold(term.label(), |label, (path, value)| {
        let path: Vec<_> = path.iter().map(Name::to_string).collect();
        let value = value.span.source.redactor().conceal(&value.to_string());
        format!("{} with {} = {value}", describe_value(&label), path.join(".")).into()
    })
}

/// Gives the low end, the high end, and then fractions that fill the range evenly, in another order on each `axis`.
fn checked_share(round: usize, axis: usize) -> f64 {
    const PRIMES: [f64; 12] = [2.0, 3.0, 5.0, 7.0, 11.0, 13.0, 17.0, 19.0, 23.0, 29.0, 31.0, 37.0];
    if round < 2 { round as f64 } else { ((round - 1) as f64 * PRIMES[axis % PRIMES.len()].sqrt()).fract() }
}

fn query(axis: &GridAxis, (stream, choices): (String, Choices)) -> AxisQuery {
    AxisQuery { axis: syntax::list(axis.names()), stream, choices }
}

/// Names a list for its random numbers. The name tells it from most others, and depends on no axis's name.
fn stream(items: &[Term]) -> String {
    let ends = [items.first(), items.last()].map(|item| item.and_then(|item| item.value.number()));
    format!("{} {ends:?}", items.len())
}

fn items(axis: &GridAxis, values: Term) -> Result<Rc<[Term]>> {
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
