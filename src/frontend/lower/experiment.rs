//! Lowers an experiment: expands its grid, makes a trial of each point, and settles what all trials share.

use std::rc::Rc;

use super::fields::Fields;
use super::grid::{Grid, GridPoint};
use super::search_space::{SearchSpace, SearchSpaces};
use super::{trained, trial};
use crate::diagnostic::{Code, Diagnostic};
use crate::frontend::eval::Evaluator;
use crate::frontend::lints::{ranking, unused_axes};
use crate::frontend::resolve::Version;
use crate::frontend::{TrialErrors, World, remove_repeats};
use crate::ir::model::Graph;
use crate::spec::{Experiment, describe_axes};

impl SearchSpaces {
    /// Makes all trials of an experiment, and remembers its search space. If the file `has_starts`, that is, uses
    /// `start_from` or `trained`, any experiment may have to choose its best trial.
    pub fn expand(
        &mut self,
        world: &dyn World,
        versions: Vec<Version>,
        has_starts: bool,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Experiment<Graph> {
        let (evaluator, builder) = (&mut Evaluator::new(world), &mut self.builder);
        let points = Grid::points(evaluator, &self.module, &versions).unwrap_or_else(|error| {
            diagnostics.push(error);
            Vec::new()
        });

        let wanted = || points.iter().enumerate().filter(|(_, point)| point.wanted);
        let (total, mut errors, mut drafts) = (wanted().count(), TrialErrors::default(), Vec::new());
        for (number, point) in wanted() {
            let mut fields = Fields::of(evaluator, point);
            drafts.extend(builder.make(&mut fields, point).map(|draft| (number, draft)));
            let mut found = fields.diagnostics;
            // An error in a `let` shows in each field that reads it.
            remove_repeats(&mut found);
            // Running into a limit is slow, and would be so for every trial.
            let limit = found.extract_if(.., |error| error.code == Code::Limit && total > 1).next();
            found.into_iter().for_each(|error| errors.add(error, &point.axes));
            if let Some(limit) = limit {
                diagnostics
                    .push(limit.note(format!("with {}; later trials were not checked", describe_axes(&point.axes))));
                break;
            }
        }
        diagnostics.extend(errors.finish(total));

        // Trials that `--where` leaves out count too, so that it changes no trial's id.
        let place_of = |point: &GridPoint| trial::place(&mut Fields::of(evaluator, point));
        let mut places = points
            .iter()
            .filter(|point| !point.wanted)
            .filter_map(place_of)
            .chain(drafts.iter().map(|(_, draft)| draft.trial.place.clone()));
        let place_varies = places.next().is_some_and(|first| places.any(|other| other != first));

        let mut searches = drafts.iter().map(|(_, draft)| &draft.trial.training.search);
        let search = searches.next().filter(|&first| searches.all(|other| other == first)).cloned().flatten();
        // The search takes the first point's seed, so that more seeds and `--where` change no draw.
        let seed = points
            .first()
            .filter(|_| search.is_some())
            .and_then(|first| Fields::of(evaluator, first).read("seed", |seed| seed.seed()));
        let writes = |field| versions.iter().any(|version| version.outline.writes(field));
        let decides = search.is_none() && (has_starts || writes("stop"));
        let left_out = points.iter().enumerate().filter(|(_, point)| decides && !point.wanted);
        let left_out: Vec<_> = left_out
            .filter_map(|(number, point)| Some((number, builder.make(&mut Fields::of(evaluator, point), point)?)))
            .collect();

        let first = drafts.iter().chain(&left_out).find(|(_, draft)| draft.select.is_some());
        let (mut select, written) =
            first.map_or((None, None), |(_, draft)| (draft.select.clone(), draft.select_span.clone()));
        let [mut trials, mut left_out] = [drafts, left_out]
            .map(|all| Vec::from_iter(all.into_iter().map(|(number, draft)| draft.finish(number, place_varies))));
        if let Some(own) = &mut select {
            let mut all = Vec::from_iter(trials.iter_mut().chain(&mut left_out));
            match ranking::shared(own, written.as_ref(), &mut all, search.is_some()) {
                Ok(shared) => *own = shared.unwrap_or(own.clone()),
                Err(error) => diagnostics.push(error),
            }
        }
        let outline = &versions[0].outline;
        if outline.has_errors {
            trials.clear();
        } else if total > 0 && trials.len() == total {
            diagnostics.extend(unused_axes::check(outline, &mut trials, total == points.len()));
        }
        let search = search.zip(seed.map(|seed| seed.value));
        let name = outline.name.to_string();
        let shown = trials.first().iter().flat_map(|trial| trial.axes.keys()).cloned().collect();
        self.spaces.insert(name.clone(), SearchSpace { versions, place_varies, shown });
        let experiment = Experiment { name, select, trials, left_out, search, is_asked: true };
        if has_starts {
            Rc::make_mut(&mut builder.networks.earlier).insert(experiment.name.clone(), trained::model_of(&experiment));
        }
        experiment
    }
}
