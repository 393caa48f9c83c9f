//! The versions of an experiment to all of its trials.

use std::hash::Hash;

use super::eval::Evaluator;
use super::faults::Faults;
use super::fields::Fields;
use super::grid::{Grid, Point};
use super::idle;
use super::module::Module;
use super::trial::{self, Draft, Maker};
use super::version::Version;
use crate::diagnostic::{Code, Diagnostic};
use crate::spec::{Assembler, Experiment, Located, Search, Trial, describe_axes};

pub fn expand<A: Assembler<Network: Eq + Hash>>(
    evaluator: &mut Evaluator,
    maker: &mut Maker<A>,
    module: &Module,
    versions: &[Version],
    diagnostics: &mut Vec<Diagnostic>,
) -> Experiment<A::Network> {
    let points = Grid::points(evaluator, module, versions).unwrap_or_else(|error| {
        diagnostics.push(error);
        Vec::new()
    });

    let wanted = || points.iter().filter(|point| point.wanted);
    let (total, mut faults, mut drafts) = (wanted().count(), Faults::default(), Vec::new());
    for point in wanted() {
        let mut fields = Fields::of(evaluator, point);
        drafts.extend(maker.make(&mut fields, point));
        let mut found = fields.found;
        // A fault in a `let` shows in each field that reads it.
        super::remove_repeats(&mut found);
        // Running into a limit is slow, and would be so for every trial.
        let limit = found.extract_if(.., |fault| fault.code == Code::Limit && total > 1).next();
        found.into_iter().for_each(|fault| faults.add(fault, &point.axes));
        if let Some(limit) = limit {
            diagnostics.push(limit.note(format!("with {}; later trials were not checked", describe_axes(&point.axes))));
            break;
        }
    }
    diagnostics.extend(faults.finish(total));

    // Trials that `--where` leaves out count too, so that it changes no trial's id.
    let place_of = |point: &Point| trial::place(&mut Fields::of(evaluator, point));
    let mut places = points
        .iter()
        .filter(|point| !point.wanted)
        .filter_map(place_of)
        .chain(drafts.iter().map(|draft| draft.trial.place.clone()));
    let place_varies = places.next().is_some_and(|first| places.any(|other| other != first));

    if let Some(Located { value: Search::Random(asked) | Search::Tpe(asked), span }) =
        drafts.first().and_then(|draft| draft.trial.training.search.as_ref())
        && *asked > points.len()
        && points.iter().all(|point| point.distribution.is_none())
    {
        let message = format!("this asks for {asked} trials, but the grid has only {}", points.len());
        diagnostics.push(
            Diagnostic::warning(Code::Search, message)
                .at(span)
                .help("an axis may be a distribution, such as `log_uniform(1e-4, 1)`"),
        );
    }

    let select = drafts.iter().find_map(|draft| draft.select.clone());
    let finish = |draft: Draft<_>| Trial { exclusive: draft.exclusive.unwrap_or(place_varies), ..draft.trial };
    let mut trials: Vec<_> = drafts.into_iter().map(finish).collect();
    let outline = &versions[0].outline;
    if outline.is_faulty {
        trials.clear();
    } else if total > 0 && trials.len() == total {
        diagnostics.extend(idle::check(outline, &mut trials, total == points.len()));
    }
    Experiment { name: outline.name.to_string(), select, trials }
}
