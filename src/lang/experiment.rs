//! An outline to all of its trials.

use std::hash::Hash;
use std::rc::Rc;

use super::eval::Evaluator;
use super::faults::Faults;
use super::grid::Grid;
use super::idle;
use super::module::Module;
use super::outline::Outline;
use super::scope::Owner;
use super::trial::{Draft, Fields, Maker};
use crate::diagnostic::{Code, Diagnostic};
use crate::spec::{Assembler, Experiment, Trial, describe_axes};

pub fn expand<A: Assembler<Network: Eq + Hash>>(
    evaluator: &mut Evaluator,
    maker: &mut Maker<A>,
    module: &Module,
    outline: &Outline,
    diagnostics: &mut Vec<Diagnostic>,
) -> Experiment<A::Network> {
    let definitions = Rc::from(outline.definitions.as_slice());
    let points = Grid::points(evaluator, outline, &definitions, module.frame.scope()).unwrap_or_else(|error| {
        diagnostics.push(error);
        Vec::new()
    });

    let (total, mut faults, mut drafts) = (points.len(), Faults::default(), Vec::new());
    for point in points {
        let frame = Owner::new(Rc::clone(&definitions), &point.scope);
        let mut found = Vec::new();
        match maker.make(Fields { evaluator, outline, frame: &frame }, point.axes.clone(), &mut found) {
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

    let place_varies = drafts.iter().any(|draft| draft.trial.place != drafts[0].trial.place);
    let select = drafts.iter().find_map(|draft| draft.select.clone());
    let finish = |draft: Draft<_>| Trial { exclusive: draft.exclusive.unwrap_or(place_varies), ..draft.trial };
    let mut trials: Vec<_> = drafts.into_iter().map(finish).collect();
    if total > 0 && trials.len() == total {
        diagnostics.extend(idle::check(outline, &mut trials));
    }
    Experiment { name: outline.name.to_string(), select, trials }
}
