//! The versions of an experiment to all of its trials.

use std::hash::Hash;

use super::eval::Evaluator;
use super::faults::Faults;
use super::grid::{Grid, Point};
use super::idle;
use super::module::Module;
use super::trial::{Draft, Fields, Maker};
use super::version::Version;
use crate::diagnostic::{Code, Diagnostic};
use crate::spec::{Assembler, Experiment, Trial, describe_axes};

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
        let mut found = Vec::new();
        match maker.make(Fields::of(evaluator, point), point.axes.clone(), &mut found) {
            Ok(draft) => drafts.push(draft),
            Err(error) => found.push(error),
        }
        // Running into a limit is slow, and would be so for every trial.
        if let Some(limit) = found.pop_if(|fault| fault.code == Code::Limit && total > 1) {
            diagnostics.push(limit.note(format!("with {}; later trials were not checked", describe_axes(&point.axes))));
            break;
        }
        found.into_iter().for_each(|fault| faults.add(fault, &point.axes));
    }
    diagnostics.extend(faults.finish(total));

    // Trials that `--where` leaves out count too, so that it changes no trial's id.
    let place_of = |point: &Point| Fields::of(evaluator, point).place().ok();
    let mut places = points
        .iter()
        .filter(|point| !point.wanted)
        .filter_map(place_of)
        .chain(drafts.iter().map(|draft| draft.trial.place.clone()));
    let place_varies = places.next().is_some_and(|first| places.any(|other| other != first));

    let select = drafts.iter().find_map(|draft| draft.select.clone());
    let finish = |draft: Draft<_>| Trial { exclusive: draft.exclusive.unwrap_or(place_varies), ..draft.trial };
    let mut trials: Vec<_> = drafts.into_iter().map(finish).collect();
    let outline = &versions[0].outline;
    if total > 0 && trials.len() == total {
        diagnostics.extend(idle::check(outline, &mut trials, total == points.len()));
    }
    Experiment { name: outline.name.to_string(), select, trials }
}
