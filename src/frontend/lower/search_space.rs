//! Keeps an evaluated file, so that it can make the further trials that a hyperparameter search proposes.

use std::collections::HashMap;
use std::sync::Arc;

use super::fields::Fields;
use super::grid::{Grid, GridPoint};
use super::trial::TrialBuilder;
use crate::diagnostic::{Diagnostic, Redactor, Result};
use crate::frontend::eval::Evaluator;
use crate::frontend::resolve::{Module, Version};
use crate::frontend::{World, remove_repeats};
use crate::ir::model::Graph;
use crate::record::{REPEATS, VARIANT};
use crate::spec::{Axes, AxisQuery, Choices, Chooser, Trial, describe_axes};

/// An evaluated file with the search space of each experiment, from which more trials can be made.
pub struct SearchSpaces {
    pub module: Module,
    pub builder: TrialBuilder,
    /// The search space of each experiment, by its name.
    pub spaces: HashMap<String, SearchSpace>,
    /// The secrets of the file, which must not be shown.
    pub redactor: Arc<Redactor>,
}

/// The grid of one experiment, as a search draws from it.
pub struct SearchSpace {
    pub versions: Vec<Version>,
    pub place_varies: bool,
    /// The names of the axes that change something.
    pub shown: Vec<String>,
}

/// One of the trials at a point of a search, which differ only in the axes of [`REPEATS`].
pub struct DrawnTrial<N> {
    pub axes: Axes,
    /// This is `None` if there is an error among the diagnostics.
    pub trial: Option<Trial<N>>,
    /// Whether `--where` lets it through.
    pub is_wanted: bool,
    pub diagnostics: Vec<Diagnostic>,
}

impl SearchSpaces {
    pub fn new(module: Module, redactor: Arc<Redactor>) -> Self {
        Self { module, builder: TrialBuilder::default(), spaces: HashMap::new(), redactor }
    }

    /// Names the point that `choose` leads to, unless `where` refuses it. An error shows once the point is drawn.
    pub fn walk(&self, world: &dyn World, experiment: &str, choose: Chooser) -> Option<String> {
        let space = &self.spaces[experiment];
        match space.points(&mut Evaluator::new(world), &self.module, choose) {
            Ok(points) => points.first().map(|point| describe_axes(&space.axes(point))),
            Err(error) => Some(error.render(false)),
        }
    }

    /// Makes the trial with these [shares](Trial::shares), without its number and axes, unless it has an error.
    pub fn trial_at(&mut self, world: &dyn World, experiment: &str, shares: &[f64]) -> Option<Trial<Graph>> {
        let (space, evaluator) = (self.spaces.get(experiment)?, &mut Evaluator::new(world));
        let point = Grid::point_at(evaluator, &self.module, &space.versions, shares)?;
        let draft = self.builder.make(&mut Fields::of(evaluator, &point), &point)?;
        Some(draft.finish(0, space.place_varies))
    }

    /// Makes the trials of the point that `choose` leads to. The first has this `number`.
    pub fn draw(
        &mut self,
        world: &dyn World,
        experiment: &str,
        number: usize,
        choose: Chooser,
    ) -> Vec<DrawnTrial<Graph>> {
        let (space, evaluator) = (&self.spaces[experiment], &mut Evaluator::new(world));
        let points = match space.points(evaluator, &self.module, choose) {
            Ok(points) => points,
            Err(error) => {
                return vec![DrawnTrial { axes: Axes::new(), trial: None, is_wanted: true, diagnostics: vec![error] }];
            }
        };
        let drawn = |(point, number): (&GridPoint, usize)| {
            let (mut fields, axes) = (Fields::of(evaluator, point), space.axes(point));
            let draft = self.builder.make(&mut fields, point);
            let trial = draft.map(|draft| Trial { axes: axes.clone(), ..draft.finish(number, space.place_varies) });
            remove_repeats(&mut fields.diagnostics);
            DrawnTrial { axes, trial, is_wanted: point.wanted, diagnostics: fields.diagnostics }
        };
        points.iter().zip(number..).map(drawn).collect()
    }
}

impl SearchSpace {
    fn axes(&self, point: &GridPoint) -> Axes {
        point.axes.clone().into_iter().filter(|(name, _)| self.shown.contains(name)).collect()
    }

    /// Returns the points that `choose` leads to. A list of seeds or folds is searched only if there is no other axis.
    fn points<'s>(
        &'s self,
        evaluator: &mut Evaluator,
        module: &'s Module,
        choose: Chooser,
    ) -> Result<Vec<GridPoint<'s>>> {
        let has_others = self.shown.iter().any(|name| !REPEATS.contains(&name.as_str()));
        let mut alike: HashMap<String, Vec<String>> = HashMap::new();
        let mut guide = |mut query: AxisQuery| {
            if has_others && REPEATS.contains(&query.axis.as_str()) && matches!(query.choices, Choices::List(_)) {
                return None;
            } else if query.axis == VARIANT && query.choices == Choices::List(1) {
                return Some(0.5);
            }
            // Axes with the same values are told apart by their order.
            let axes = alike.entry(query.stream.clone()).or_default();
            let nth = axes.iter().position(|axis| *axis == query.axis).unwrap_or(axes.len());
            axes.extend((nth == axes.len()).then(|| query.axis.clone()));
            query.stream += &format!(" {nth}");
            Some(choose(&query))
        };
        Grid::guided(evaluator, module, &self.versions, &mut guide)
    }
}
