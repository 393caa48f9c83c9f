//! Draws the trials of a hyperparameter search, as far as they are known before any result.

use crate::diagnostic::{Code, Diagnostic, plural};
use crate::frontend::{SearchSpaces, TrialErrors, World};
use crate::ir::model::Graph;
use crate::plan::search::Searcher;
use crate::spec::{Chooser, Experiment};

/// Replaces the trials that have probed the grid's ranges with random draws, and returns their diagnostics.
pub fn draw(world: &dyn World, spaces: &mut SearchSpaces, experiment: &mut Experiment<Graph>) -> Vec<Diagnostic> {
    let Some((search, seed)) = experiment.search.clone() else { return Vec::new() };
    let (mut searcher, mut errors, mut count, name) =
        (Searcher::new(seed), TrialErrors::default(), 0, &experiment.name);
    let mut too_few = None;
    experiment.trials.clear();
    for points in 0..search.points {
        let Some(point) = searcher.random(&mut |choose: Chooser| spaces.walk(world, name, choose)) else {
            let message = format!("this asks for {}, but the grid has only {points}", plural(search.points, "trial"));
            let warning = Diagnostic::warning(Code::Search, message).at(&search.span);
            too_few = Some(warning.help("an axis may be a distribution, such as `log_uniform(1e-4, 1)`"));
            break;
        };
        for drawn in spaces.draw(world, name, count, &mut |question| point.answer(question)) {
            count += 1;
            drawn.diagnostics.into_iter().filter(|_| drawn.is_wanted).for_each(|error| errors.add(error, &drawn.axes));
            if drawn.is_wanted { &mut experiment.trials } else { &mut experiment.left_out }.extend(drawn.trial);
        }
    }
    errors.finish(count).chain(too_few).collect()
}
